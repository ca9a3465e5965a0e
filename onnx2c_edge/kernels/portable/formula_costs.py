"""What a formula takes: time, code, and calls into the toolchain's libraries."""

import math
from collections import Counter

from onnx2c_edge.graph import FLOAT32, FLOAT64, DType, Expression, Formula
from onnx2c_edge.graph.scalars import SCALARS
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.soft_float import libm_instructions, soft_float

_ALIKE = {"sub": "add", "or": "and", "xor": "and", "not": "and"}


def instructions(formula: Formula, machine: Machine) -> float:
    """For one element."""

    def cost(step: Expression) -> float:
        if not step.arguments:
            return 2 * (step.function == "operand")
        own = SCALARS[step.function].cost if step.function in SCALARS else 1 + 3 * _is_real(step)
        if _is_emulated(step, machine):
            soft = soft_float(machine, FLOAT64 if _is_wide(step) else FLOAT32)
            return own + 2 + soft.scalar(step.function) / machine.c_cost
        return (libm_instructions(step.function, machine) if _calls_libm(step) else own) * (1 + _is_wide(step))

    return 3 + sum(map(cost, formula.steps))


def traits(formula: Formula) -> Counter[str]:
    """Its steps, by what decides their code."""
    return Counter(map(_trait, formula.steps))


def _trait(step: Expression) -> str:
    kind = _kind(step.arguments[-1].dtype if step.arguments else step.dtype)
    if step.function == "cast":
        return f"{kind} to {'bool' if step.dtype.kind == 'b' else _kind(step.dtype)}"
    if step.function == "number" and kind == "narrow" and abs(step.value) < 256:
        return "small number"
    if step.function in ("neg", "abs", "copysign", "sqrt", "bit_cast") or not step.arguments:
        return f"{step.function} of {kind}"
    if _calls_libm(step):
        return f"call of {kind}"
    name = "test" if SCALARS[step.function].is_test else step.function.removeprefix("proven_")
    is_fixed = name.startswith("shift") and step.arguments[1].function == "number"
    return f"{'fixed ' * is_fixed}{_ALIKE.get(name, name)} of {kind}"


def _kind(dtype: DType) -> str:
    return dtype.name if dtype.kind == "f" else "int64" if dtype.itemsize == 8 else "narrow"


def operations(formula: Formula) -> set[str]:
    """What it may leave to the toolchain's routines, as `measured.calling` names it."""
    found = {name for step in formula.steps for name in _operations(step)}
    for step in filter(_may_be_narrowed, formula.steps):
        found |= {name.replace("float64", "float32") for name in _operations(step)}
    if any(step.function == "neg" or (step.function == "number" and step.value < 0) for step in formula.steps):
        # The compiler folds a sign into a sum or a difference, which turns one into the other.
        sums = [name.split()[1] for name in found if name.startswith(("add ", "sub "))]
        found |= {f"{name} {kind}" for kind in sums for name in ("add", "sub")}
    return found


def _may_be_narrowed(step: Expression) -> bool:
    """The compiler works in float32 on values widened from it, where the result is the same."""
    computed = [each for each in step.arguments if each.function != "number"]
    widened = all(each.function == "cast" and each.arguments[0].dtype == FLOAT32 for each in computed)
    return widened and step.function != "cast" and (step.function == "sqrt" or not _calls_libm(step))


def _operations(step: Expression) -> tuple[str, ...]:
    if not step.arguments or step.function == "is_nan":
        return ()
    name, kind = step.function.removeprefix("proven_"), _promoted(step.arguments[-1].dtype)
    numbers = [abs(each.value) for each in step.arguments if each.function == "number"]
    if name == "cast":
        if step.dtype.kind == "b":
            return (f"equal {kind}",)
        target = _promoted(step.dtype)
        source = step.arguments[0].dtype
        unsigned = f"{_promoted(source, signed=False)} to {_promoted(step.dtype, signed=False)}"
        return f"{kind} to {target}", unsigned, *[f"order {kind}"] * (step.dtype.kind != "f")
    if name in ("less", "less_equal", "greater", "greater_equal"):
        return (f"order {kind}",)
    if name in ("equal", "not_equal"):
        return f"equal {kind}", *[f"order {kind}", f"is_nan {kind}"] * (math.inf in numbers)
    if step.dtype.kind == "f":
        if name == "div" and step.arguments[1].function == "number" and math.frexp(numbers[-1])[0] == 0.5:
            return f"mul {kind}", *[f"add {kind}"] * (numbers[-1] == 0.5)
        if name == "pow" and numbers:  # a square is a product, and the power -1 a quotient
            return f"pow {kind}", f"mul {kind}", f"div {kind}"
        return f"{name} {kind}", *[f"add {kind}"] * (name == "mul" and 2 in numbers)
    if name == "pow" or (name == "mul" and _is_wide(step)):
        return ("mul int64",)
    if name.startswith("shift"):
        return ("shift int64",) * _is_wide(step)
    return f"{name} {kind}", *[f"{name} uint32"] * (step.arguments[-1].dtype.itemsize < 4)


def _promoted(dtype: DType, *, signed: bool = True) -> str:
    """C widens to int32, but the compiler may choose uint32 for a value that it knows is not negative."""
    return dtype.name if dtype.itemsize >= 4 else "int32" if signed or dtype.kind == "i" else "uint32"


def needs_libm(formula: Formula) -> bool:
    return any(map(_calls_libm, formula.steps))


def _calls_libm(step: Expression) -> bool:
    return step.dtype.kind == "f" and step.function in SCALARS and SCALARS[step.function].libm


def _is_real(step: Expression) -> bool:
    return any(each.dtype in (FLOAT32, FLOAT64) for each in (step, *step.arguments))


def _is_wide(step: Expression) -> bool:
    return any(each.dtype.itemsize == 8 for each in (step, *step.arguments))


def _is_emulated(step: Expression, machine: Machine) -> bool:
    computes = bool(step.arguments) and step.function not in ("where", "bit_cast", "is_nan")
    return computes and _is_real(step) and (_is_wide(step) or not machine.has_fpu)
