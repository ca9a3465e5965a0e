"""Arithmetic on two broadcast operands."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx2c_edge.graph import Elementwise, Node
from onnx2c_edge.kernels.kernel import Bands, Function, Kernel, Pace, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import Ending, Loop, c_type, element_bands, loops_over, strides


@dataclass(frozen=True)
class _Elementwise:
    function: str
    element: str
    loops: tuple[Loop, ...]  # none where both operands have the output's shape, and the count is an argument
    zero_points: tuple[int, ...]
    gains: tuple[int, int]
    multiplier: int
    ending: Ending

    @property
    def offset(self) -> int | None:
        """For an integer add within int32: all its constant terms, so that only a shift remains."""
        if self.function != "add" or self.ending.shift is None or self.multiplier != 1:
            return None
        offset = (2 * self.ending.zero_point + 1) << self.ending.shift - 1
        offset -= sum(gain * zero for gain, zero in zip(self.gains, self.zero_points, strict=True))
        return offset if abs(offset) + 128 * sum(map(abs, self.gains)) < 1 << 31 else None


def elementwise(node: Node, op: Elementwise, machine: Machine) -> Iterator[Kernel]:
    output = node.output
    flat = all(operand.shape == output.shape for operand in node.inputs)
    parameters = _Elementwise(
        op.function,
        c_type(output.dtype),
        () if flat else loops_over(output.shape, *(strides(operand.shape) for operand in node.inputs)),
        tuple(operand.zero_point for operand in node.inputs),
        op.gains,
        int(op.rescale.multipliers.item()) if op.rescale else 1,
        Ending.of(output, op.clamp, op.rescale),
    )
    bands: Bands | None = element_bands(output) if flat else None

    def kernel(variant: str, template: str, code_bytes: int, per_element: float) -> Kernel:
        pace = Pace(15, machine.c_cost * per_element * output.count / (bands.rows if bands else 1))
        function = Function(op.function, template, parameters, code_bytes)
        return Kernel(node, variant, function, pace, Storage(bands, in_place=True))

    yield kernel("c", "portable/elementwise.c.j2", 90 + 30 * len(parameters.loops), 9 if parameters.offset else 12)
    if machine.family == "dsp" and flat and parameters.offset is not None and max(map(abs, op.gains)) < 1 << 15:
        yield kernel("smlad 4", "dsp/add.c.j2", 200, 5)
