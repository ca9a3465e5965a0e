"""What floating point costs, above all where the core has no instructions for it and calls the compiler's library."""

import math
from dataclasses import astuple, replace

import numpy as np

from onnx2c_edge import graph
from onnx2c_edge.graph import FLOAT32, FLOAT64, INT64, Clamp, Expression, Formula, Node
from onnx2c_edge.graph.classical import Couple, Forest
from onnx2c_edge.graph.scalars import SCALARS
from onnx2c_edge.kernels.costs import SoftFloat
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.idioms import with_idioms
from onnx2c_edge.kernels.work import Work

USUAL_COUPLING_TURNS = 5
_SIMPLE_STEP = 0.6  # instructions of C, for an integer operation that takes one cycle


def soft_float(machine: Machine, dtype: np.dtype[np.generic] = FLOAT32) -> SoftFloat:
    """All zero for integers, for a type that the FPU takes, and on the host."""
    in_hardware = machine.has_double_fpu if dtype == FLOAT64 else machine.has_fpu
    if dtype.kind != "f" or (single := machine.costs.soft_float) is None or in_hardware:
        return SoftFloat()
    return SoftFloat(*(2 * cost for cost in astuple(single))) if dtype == FLOAT64 else single


def function_work(function: str, dtype: np.dtype[np.generic], machine: Machine) -> Work:
    """Of one of libm's functions, or of the runtime's in its place."""
    scalar, soft, costs = SCALARS[function], soft_float(machine, dtype), machine.costs.floats
    if scalar.own and dtype == FLOAT32:
        calls = soft.add + soft.divide
        own = {"exp": costs.exponential, "logistic": costs.logistic + calls, "tanh": costs.tanh + calls}
        return Work(own[function])
    if dtype == FLOAT64 or not machine.has_fpu:
        return Work(soft.scalar(function), c=scalar.cost + 2)
    if machine.has_double_fpu and function == "log":  # newlib then has a shorter one
        return Work(c=0.6 * scalar.cost)
    return Work(c=scalar.cost * machine.costs.libm)


def q31_product_work(machine: Machine) -> Work:
    return Work(machine.costs.high_product, c=2 + 1.3 * machine.costs.long_multiply)


def formula_work(formula: Formula, machine: Machine) -> Work:
    """For one element, without the loop around it."""
    costs = machine.costs

    def work(step: Expression) -> Work:
        if not step.arguments:
            return Work(c=0 if step.function == "number" else 2 if step.dtype.kind == "f" else 1.2)
        if step.function.startswith("narrow"):
            return Work(costs.narrowing)
        if step.function == "long_product":
            factor = step.arguments[1]
            is_short = factor.function == "number" and len(f"{int(factor.value):b}".rstrip("0")) <= 16
            return Work(costs.high_product, c=0 if is_short else costs.long_multiply)
        if step.function == "unsigned_product":
            return Work(costs.high_product, c=costs.long_multiply / 2)
        if step.function == "high_product":
            return q31_product_work(machine)
        if step.function == "small_twice":
            return Work(c=3) + (Work() if step.arguments[1].value == 2**30 else q31_product_work(machine))
        if step.function in ("mul", "proven_mul") and step.dtype == INT64:
            return Work(costs.long_mac, c=3)
        types, scalar = [each.dtype for each in (step, *step.arguments)], SCALARS.get(step.function)
        is_real, is_wide = any(each.kind == "f" for each in types), any(each.itemsize == 8 for each in types)
        if scalar and scalar.libm and step.dtype.kind == "f":
            return function_work(step.function, step.dtype, machine)
        own: float = scalar.cost if scalar else 4 if is_real else 1
        if is_real and step.function not in ("where", "bit_cast", "is_nan") and (is_wide or not machine.has_fpu):
            return Work(soft_float(machine, FLOAT64 if is_wide else FLOAT32).scalar(step.function), c=own + 2)
        if step.function in ("shift_left", "shift_right") and step.arguments[1].function == "number":
            own = 0 if step.arguments[1].value == 32 else 1
        if not is_real and own <= 2:
            own = _SIMPLE_STEP * min(own, step.function != "cast")  # a load extends, and a store cuts short
        return Work(c=2 * own if is_wide else own)

    return sum(map(work, with_idioms(formula).steps), Work())


def with_soft_float(kernel: Kernel, machine: Machine) -> Kernel:
    """Adds the calls that every variant of the node makes. Products, formulas and transforms count their own."""
    if not (calls := _calls(kernel.node, machine)):
        return kernel
    workload = kernel.workload
    pieces = math.ceil(kernel.rows * workload.pieces_per_row)
    return replace(kernel, workload=replace(workload, per_piece=workload.per_piece + Work(calls / pieces)))


def _calls(node: Node, machine: Machine) -> float:
    op, output = node.op, node.output
    source = node.inputs[0] if node.inputs else output
    soft = soft_float(machine, output.dtype if output.is_float else source.dtype)
    if not soft.add:
        return 0
    exp, clamp = soft.scalar("exp"), getattr(op, "clamp", Clamp())
    clamping = output.count * soft.compare * (math.isfinite(clamp.low) + math.isfinite(clamp.high))
    work: float = 0
    match op:
        case graph.Elementwise():
            work = output.count * soft.scalar(op.function)
        case graph.MaxPool():  # it compares integers, and starts from the clamp's low end
            return output.count * soft.compare * math.isfinite(clamp.high)
        case graph.AveragePool():
            work = output.count * (math.prod(op.window.size) * soft.add + soft.divide)
        case graph.Softmax() | graph.MaskedSoftmax():
            work = output.count * (soft.compare + soft.add + soft.mac + soft.divide / output.shape[-1])
        case graph.Normalize():
            lines = output.count / math.prod(output.shape[axis] for axis in op.axes)
            work = output.count * (3 * soft.multiply + (2 + 4 * op.centred) * soft.add)
            work += lines * (3 * soft.divide + soft.root + 2 * soft.add)
        case graph.Reduce() | graph.Cumulate():
            each = {"max": soft.compare, "min": soft.compare, "product": soft.multiply, "log_sum_exp": exp + soft.mac}
            each |= dict.fromkeys(("l2", "squares"), soft.mac)
            last = {"mean": soft.divide, "l2": soft.root, "log_sum": exp, "log_sum_exp": exp}
            work = source.count * each.get(op.function, soft.add) + output.count * last.get(op.function, 0)
        case graph.Convert():
            work = output.count * (soft.convert + (soft.multiply if output.is_float else soft.divide + 2 * soft.mac))
        case graph.Interpolate():
            lines = output.count / output.shape[2] * source.shape[2]  # between the two passes
            work = soft.mac * (lines * op.rows.indices.shape[1] + output.count * op.columns.indices.shape[1])
        case graph.Determinant():
            work = source.count * (source.shape[1] * soft.mac / 3 + soft.divide / 2)
        case Forest() if output.is_float:
            work = output.shape[0] * len(op.roots) * op.leaves.shape[1] * soft.add
        case Couple():
            work = output.count * USUAL_COUPLING_TURNS * ((3 * output.shape[1] + 5) * soft.mac + 2 * soft.divide)
    return work + clamping
