"""A formula as C statements."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from onnx2c_edge.graph import FLOAT16, INT32, INT64, DType, Expression, Formula
from onnx2c_edge.graph.scalars import SCALARS
from onnx2c_edge.kernels.c_text import c_literal, c_type
from onnx2c_edge.kernels.portable.idioms import C_FORMS, with_idioms

_LONGEST_NESTED = 48  # characters; a longer part gets a line of its own
_SHIFTS = ("shift_left", "shift_right")
_ARGUMENT = re.compile(r"\{(\d)\}")


def c_statements(formula: Formula, operands: Sequence[str]) -> tuple[list[str], str]:
    """Declarations of t0, t1 and so on, and then the result, given the C for each operand's element."""
    formula = with_idioms(formula)
    uses: Counter[Expression] = Counter()
    for step in formula.steps:
        uses.update(step.arguments[int(position)] for position in _ARGUMENT.findall(_form(step)))
    lines: list[str] = []
    texts: dict[Expression, str] = {}

    def named(text: str, dtype: DType) -> str:
        lines.append(f"const {c_type(dtype)} t{len(lines)} = {text};")
        return f"t{len(lines) - 1}"

    for step in formula.steps:
        if step.function == "operand":
            texts[step] = operands[int(step.value)]
        elif step.function == "number":
            texts[step] = c_literal(step.value, c_type(step.dtype))
        elif step.function == "bit_cast":
            (source,), name = step.arguments, f"t{len(lines)}"
            members = f"{c_type(source.dtype)} from; {c_type(step.dtype)} to;"
            lines.append(f"const union {{ {members} }} {name} = {{{texts[source]}}};")
            texts[step] = f"{name}.to"
        else:
            arguments: list[str] = []
            for argument in step.arguments:
                text = texts[argument]
                warns = argument.dtype.kind != "f" and _draws_warnings(step, argument, repeated=text in arguments)
                arguments.append(named(text, argument.dtype) if warns else text)
            text = _filled(_form(step), arguments)
            is_part = step is not formula.result
            texts[step] = (
                named(text, step.dtype) if is_part and (uses[step] > 1 or len(text) > _LONGEST_NESTED) else text
            )
    return lines, texts[formula.result]


def _draws_warnings(step: Expression, integer: Expression, *, repeated: bool) -> bool:
    """Compilers warn of a test whose result they can see, such as `x >= 0u`. A variable hides it from them."""
    if step.function.removeprefix("proven_") in ("add", "sub", "mul", "where", "high_product", *C_FORMS):
        return False
    if integer.function == "number" and integer.dtype.kind != "b" and step.function not in ("div", "fmod"):
        limits = np.iinfo(integer.dtype)
        return (step.function in _SHIFTS and not _is_plain_shift(step)) or integer.value in (limits.min, limits.max)
    return repeated or integer.function in ("number", "cast", "not", "and", "or")


def _is_plain_shift(step: Expression) -> bool:
    """Whether it is a shift whose distance is fixed, and within the type's width."""
    if step.function not in _SHIFTS:
        return False
    shifted, distance = step.arguments
    return shifted.function != distance.function == "number" and 0 <= distance.value < 8 * step.dtype.itemsize


def _form(step: Expression) -> str:
    if not step.arguments:
        return ""
    if step.function in C_FORMS:
        return C_FORMS[step.function]
    source = step.arguments[-1].dtype
    if step.function == "cast":
        return _cast(source, step.dtype)
    if step.function == "bit_cast":
        return "{0}"
    form = SCALARS[step.function].c_form(source)
    assert form
    if _is_plain_shift(step):
        form = "({t})(({u}){0} << {1})" if step.function == "shift_left" else "({t})({0} >> {1})"
    typed = any(argument.function != "number" for argument in step.arguments[-2:])
    if source in (INT32, INT64) and typed and step.function not in ("add", "sub", "mul", "neg", "shift_left"):
        form = re.sub(r"^\(\{t\}\)\((.*)\)$", r"\1", form)  # nothing was promoted, so nothing needs a cast back
    return _typed(form, source)


def _typed(form: str, source: DType) -> str:
    unsigned, suffix = ("uint64_t", "") if source.itemsize == 8 else ("uint32_t", "f")
    fields = {"t": c_type(source), "u": unsigned, "f": suffix, "F": suffix.upper()}
    return form.format("{0}", "{1}", "{2}", bits=8 * source.itemsize, **fields)


def _cast(source: DType, target: DType) -> str:
    element = c_type(target)
    if FLOAT16 in (source, target):
        return "o2c_narrow({0})" if target == FLOAT16 else "o2c_widen_checked({0})"
    if target.kind == "b":
        return _typed("!O2C_COMPARE{F}({0}, ==, 0)", source) if source.kind == "f" else "{0} != 0"
    if source.kind != "f" or target.kind == "f":
        return f"({element}){{0}}"
    limits = np.iinfo(target)
    above, below = (c_literal(float(limit), c_type(source)) for limit in (limits.max + 1, limits.min))
    high, low = f"{target.name.upper()}_MAX", f"{target.name.upper()}_MIN" if limits.min else "0"
    is_nan = _typed("o2c_is_nan{f}({0})", source)
    return f"({element})({is_nan} ? 0 : {{0}} >= {above} ? {high} : {{0}} > {below} ? ({element}){{0}} : {low})"


def _filled(form: str, arguments: Sequence[str]) -> str:
    def argument(place: re.Match[str]) -> str:
        text, before, after = arguments[int(place[1])], form[: place.start()], form[place.end() :]
        delimited = before.endswith(("(", ", ", "{ ")) and after.startswith((")", ",", " }"))
        joins_sign = text.startswith("-") and before.endswith("-")
        return text if delimited or (_is_one_term(text) and not joins_sign) else f"({text})"

    return _ARGUMENT.sub(argument, form)


def _is_one_term(text: str) -> bool:
    """Binary operators have spaces around them."""
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == " " and not depth:
            return False
    return not text.startswith("!")
