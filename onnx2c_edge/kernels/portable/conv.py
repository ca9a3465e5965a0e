"""Convolution in plain C: register tiles for matrix products, and direct loops for everything else."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Conv, Node
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters, zero_padded
from onnx2c_edge.kernels.kernel import Constant, Function, Kernel, Storage, aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.kernels.portable.soft_float import soft_float
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload

_SHAPES = ((2, 4), (1, 4))  # pixels x channels
_INT32_LIMIT = 1 << 31


def library_cost(epilogue: Epilogue, machine: Machine) -> float:
    """What a MAC costs in calls, where there is no FPU."""
    return soft_float(machine).mac if epilogue.shift is None else 0


@dataclass(frozen=True)
class _Packing:
    """Weights are [group of channels][depth][channel in the group], the last group filled up with zeros."""

    gemm: Gemm
    pixels: int
    group: int
    element: str
    weight: str
    shared_multiplier: bool
    offset: int | None = (
        None  # in float32: the weights are bytes that count steps from here, and the biases are in steps
    )

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        channels = aligned(self.gemm.channels, self.group)
        stored, bias, scales = filters.weights, filters.bias, filters.multipliers
        if self.offset is not None:
            stored, bias, scales = filters.in_steps(self.offset)
        weights = zero_padded(stored, (channels, self.gemm.depth))
        weights = weights.reshape(-1, self.group, self.gemm.depth).swapaxes(1, 2)
        bias = zero_padded(bias, (channels,))
        if self.offset is not None:
            return Constant("weights", weights), Constant("bias", bias), Constant("scales", scales)
        if self.element == "float":
            return Constant("weights", weights), Constant("bias", bias)
        return (
            Constant("weights", weights.astype(self.weight.removesuffix("_t"))),
            Constant("bias", bias.astype(np.int32)),
            Constant("multipliers", filters.multipliers[: 1 if self.shared_multiplier else None].astype(np.int32)),
        )


def tiles(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[Microkernel]:
    integer, largest = gemm.epilogue.shift is not None, 32768 if gemm.wide_inputs else 128
    if integer and (np.abs(filters.bias) + largest * np.abs(filters.weights).sum(axis=1)).max() >= _INT32_LIMIT:
        return
    element = "int16_t" if gemm.wide_inputs else "int8_t" if integer else "float"
    offset = None if integer or machine.spends_flash else filters.byte_offset
    weight = "int16_t" if integer and not filters.fit_int8 else "int8_t" if integer or offset is not None else element
    for pixels, most in _SHAPES:
        group = min(most, gemm.channels)
        packing = _Packing(gemm, pixels, group, element, weight, filters.share_multiplier, offset)
        sums = pixels * group
        function = Function(f"tiles_{gemm.label}", "portable/tiles.c.j2", packing)
        per_group = gemm.depth * (1.25 * sums + pixels + group + 3) + 9 * sums + 8
        if not integer and machine.has_fpu:
            per_group *= machine.costs.float_tile
        calls = library_cost(gemm.epilogue, machine) * gemm.depth * (sums + 0.3 * group * (offset is not None))
        calls += 3 * gemm.depth * group * (offset is not None)
        if integer and machine.target.has_few_registers and (gemm.wide_inputs or pixels > 1):  # the sums spill
            calls += sums * (gemm.depth * (1 + 0.75 * pixels) + 25)
        cost = (machine.c_cost * per_group + calls) * -(-gemm.channels // group)
        yield Microkernel(f"c {pixels}x{group}", function, pixels, packing, 12 * machine.c_cost, cost)


@dataclass(frozen=True)
class _Direct:
    geometry: Geometry
    groups: int
    element: str
    weight: str
    sum: str
    zero_point: int
    epilogue: Epilogue
    offset: int | None  # as in _Packing


def direct(node: Node, conv: Conv, machine: Machine) -> Kernel:
    """Takes any convolution. Sums that could pass int32 are formed in int64."""
    geometry, source = Geometry.of(node, conv.window), node.inputs[0]
    filters = Filters.of(conv, source)
    offset = None if conv.rescale or machine.spends_flash else filters.byte_offset
    if offset is not None:
        constants = list(map(Constant, ("weights", "bias", "scales"), filters.in_steps(offset)))
    elif conv.rescale is None:
        constants = [Constant("weights", filters.weights), Constant("bias", filters.bias)]
    else:
        constants = [
            Constant("weights", filters.narrowest),
            Constant("bias", conv.bias.astype(np.int32 if filters.largest_sum < _INT32_LIMIT else np.int64)),
            Constant("multipliers", filters.multipliers.astype(np.int32)),
        ]
    weight, total = (c_type(constant.values.dtype) for constant in constants[:2])
    epilogue = Epilogue.of(node.output, conv.clamp, conv.rescale)
    parameters = _Direct(
        geometry, conv.groups, c_type(source.dtype), weight, total, source.zero_point, epilogue, offset
    )
    function = Function(f"direct_{geometry.label}", "portable/direct.c.j2", parameters)
    inputs = geometry.inputs // conv.groups
    per_output = 16 + 5 * geometry.y.taps + geometry.taps * (7 if inputs == 1 else 8 + 6 * inputs)
    calls = (
        (library_cost(epilogue, machine) * (1 if offset is None else 1.3) + 2 * (offset is not None))
        * geometry.taps
        * inputs
    )
    workload = Workload(Work(30), Work((machine.c_cost * per_output + calls) * geometry.x.outputs * geometry.outputs))
    return Kernel(node, "c direct", function, workload, Storage(geometry.bands()), tuple(constants))
