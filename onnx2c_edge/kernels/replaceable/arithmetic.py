"""Work on each element, as a formula whose numbers are operands."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import (
    INT8,
    INT16,
    INT32,
    INT64,
    Clamp,
    DType,
    Elementwise,
    Expression,
    Formula,
    Node,
    Tensor,
    stored_limits,
)
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.elementwise import Arithmetic
from onnx2c_edge.kernels.portable.formula import formulas
from onnx2c_edge.kernels.portable.idioms import long_product, masked_shift

HIGH_WORD_SHIFT = 33  # at which the high word of a product holds halves of a step


class _Numbers:
    """Collects them as a formula is written."""

    def __init__(self) -> None:
        self._taken: list[Expression] = []

    def __call__(self, value: float, dtype: DType = INT32) -> Expression:
        """Integers wrap."""
        stored = np.asarray(value).astype(dtype).item()
        self._taken.append(Expression("number", dtype, value=stored))
        return self._taken[-1]

    def kernels(self, node: Node, result: Expression, machine: Machine) -> Iterator[Kernel]:
        """A constant for each type. Nothing is proven of their values, so all arithmetic wraps."""
        steps = Formula(result).steps
        used = [each for each in self._taken if each in steps]
        types = list(dict.fromkeys(each.dtype for each in used))
        order = sorted(used, key=lambda each: types.index(each.dtype))
        new = {each: operand(len(node.inputs) + at, each.dtype) for at, each in enumerate(order)}
        for step in (step for step in steps if step not in new):
            arguments = tuple(new[each] for each in step.arguments)
            new[step] = replace(step, function=step.function.removeprefix("proven_"), arguments=arguments)
        constants = tuple(
            Constant(
                "numbers" if dtype == INT32 else f"{dtype.name}_numbers",
                np.array([each.value for each in order if each.dtype == dtype], dtype),
            )
            for dtype in types
        )
        for source in formulas, *machine.target.formulas:
            yield from source(node, Formula(new[result]), machine, constants)


def meets_quantized(node: Node) -> bool:
    return any(tensor.quantization and not tensor.is_float for tensor in (*node.inputs, node.output))


def lifted(node: Node, op: Formula, machine: Machine) -> Iterator[Kernel]:
    """All its numbers but those that saturate its output. In a float formula, integers count or select, and stay."""
    numbers, output = _Numbers(), node.output
    is_quantized = meets_quantized(node)
    limits = stored_limits(output, Clamp()) if output.dtype in (INT8, INT16) else ()
    saturating = {step.arguments[1] for step in op.steps if step.function in ("less", "greater")}
    new: dict[Expression, Expression] = {}
    for step in op.steps:
        may_change = step.dtype.kind == "f" or (is_quantized and step.dtype.kind != "b")
        if step.function == "number" and may_change and not (step in saturating and step.value in limits):
            new[step] = numbers(step.value, step.dtype)
        elif is_quantized and (product := long_product(step)):
            value, factor = product.arguments
            new[step] = replace(product, arguments=(new[value], numbers(factor.value)))
        elif is_quantized and _shifts_by_number(step):
            value, bits = step.arguments
            is_high_word = long_product(value) and bits.value == 32
            new[step] = new[value] >> 32 if is_high_word else masked_shift(new[value], numbers(bits.value, step.dtype))
        else:
            new[step] = replace(step, arguments=tuple(new[each] for each in step.arguments))
    return numbers.kernels(node, new[op.result], machine)


def _shifts_by_number(step: Expression) -> bool:
    if step.function != "shift_right" or step.dtype not in (INT32, INT64):
        return False
    bits = step.arguments[1]
    return bits.function == "number" and 0 <= bits.value < 8 * step.dtype.itemsize


def elementwise(node: Node, op: Elementwise, machine: Machine) -> Iterator[Kernel]:
    assert op.rescale
    numbers, output, shift = _Numbers(), node.output, op.rescale.shift
    a, b = (operand(position, tensor.dtype).cast(INT32) for position, tensor in enumerate(node.inputs))
    zeros = [each.zero_point for each in node.inputs]
    if op.function == "mul":
        product = (a - numbers(zeros[0])) * (b - numbers(zeros[1])) * numbers(1 << HIGH_WORD_SHIFT - shift)
        high = Expression("long_product", INT64, (product, numbers(int(op.rescale.multipliers.item())))) >> 32
        steps = high.cast(INT32) + numbers(2 * output.zero_point + 1) >> 1
    else:
        offset = (2 * output.zero_point + 1 << shift - 1) + op.bias - op.gains[0] * zeros[0] - op.gains[1] * zeros[1]
        dtype = INT32 if abs(offset) + 128 * sum(map(abs, op.gains)) < 2**31 else INT64
        total = a.cast(dtype) * numbers(op.gains[0], dtype) + b.cast(dtype) * numbers(op.gains[1], dtype)
        steps = masked_shift(total + numbers(offset, dtype), numbers(shift, dtype)).cast(INT32)
    yield from numbers.kernels(node, _stored(steps, output, op.clamp, numbers), machine)


def plain_add(node: Node, op: Elementwise) -> Arithmetic | None:
    """If it is of int8 tensors of one shape, within 32 bits, and only saturates."""
    layer = Arithmetic.of(node, op)
    if any(each.dtype != INT8 for each in (*node.inputs, node.output)) or layer.loops or layer.offset is None:
        return None
    return None if layer.epilogue.has_low or layer.epilogue.has_high else layer


def _stored(steps: Expression, output: Tensor, clamp: Clamp, numbers: _Numbers) -> Expression:
    (low, high), (lowest, highest) = stored_limits(output, clamp), stored_limits(output, Clamp())
    if (low, high) == (lowest, highest):
        return steps.clamped(low, high).cast(output.dtype)
    return steps.at_least(numbers(low)).at_most(numbers(high)).cast(output.dtype)
