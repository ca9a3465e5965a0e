"""Convolution in plain C: register tiles for matrix products, and direct loops for everything else."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Envelope, Filters, zero_padded
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, Storage, aligned, reading
from onnx2c_edge.kernels.layout import Constant, plain
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution, Gemm, Microkernel, Packing
from onnx2c_edge.kernels.portable.building import c_function, declared
from onnx2c_edge.kernels.portable.soft_float import soft_float
from onnx2c_edge.kernels.work import Work, Workload

_SHAPES = ((2, 4), (1, 4))  # pixels x channels
_INT32_LIMIT = 1 << 31
_AFTER_RELU = 0.88  # of a MAC's calls, on every core: libgcc's routines return early on a zero


def library_cost(epilogue: Epilogue, machine: Machine) -> float:
    """What a MAC costs in calls, where there is no FPU."""
    if epilogue.shift is not None:
        return 0
    return soft_float(machine).mac * (_AFTER_RELU if machine.expects_zeros else 1)


@dataclass(frozen=True)
class _Packing(Packing):
    """Weights are [group of channels][depth][channel in the group], the last group filled up with zeros."""

    element: str
    weight: str
    shared_multiplier: bool
    offset: int | None  # in float32: the weights are bytes that count steps from here, and the biases are in steps

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        channels = aligned(self.gemm.channels, self.group)
        stored, bias, scales = filters.weights, filters.bias, filters.multipliers
        if self.offset is not None:
            stored, bias, scales = filters.in_steps(self.offset)
        weights = zero_padded(stored, (channels, self.gemm.depth))
        weights = weights.reshape(-1, self.group, self.gemm.depth).swapaxes(1, 2)
        bias = zero_padded(bias, (channels,))
        if self.offset is not None:
            return plain("weights", weights), plain("bias", bias), plain("multipliers", scales, "scales")
        if self.element == "float":
            return plain("weights", weights), plain("bias", bias)
        return (
            plain("weights", weights.astype(self.weight.removesuffix("_t"))),
            plain("bias", bias.astype(np.int32)),
            *rescaling(filters[:1] if self.shared_multiplier else filters),
        )


def rescaling(filters: Filters) -> Iterator[Constant]:
    yield plain("multipliers", filters.multipliers.astype(np.int32))
    if filters.shifts.size:
        yield plain("shifts", (filters.shifts + filters.offset).astype(np.int32 if filters.offset else np.int8))


def second_rounding(epilogue: Epilogue, machine: Machine) -> float:
    """What TFLite's arithmetic adds to an output in C."""
    simple, general = machine.costs.second_rounding
    return simple if epilogue.is_simple else general if epilogue.twice else 0


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    element, weight, offset = "float", "float", None
    if integer := gemm.epilogue.shift is not None:
        largest = 32768 if gemm.wide_inputs else 128
        partial_sum = envelope.bound("partial sum", lambda f: (abs(f.bias) + largest * abs(f.weights).sum(1)).max())
        if partial_sum >= _INT32_LIMIT:
            return
        element, weight = f"int{8 * gemm.in_bytes}_t", f"int{8 * envelope.weight_bytes}_t"
    elif not machine.spends_flash and (offset := envelope.byte_offset) is not None:
        weight = "int8_t"
    for pixels, most in _SHAPES:
        group = min(most, gemm.channels)
        packing = _Packing(gemm, pixels, group, element, weight, envelope.shares_multiplier, offset)
        sums = pixels * group
        function = Function(f"gemm_{gemm.label}", "portable/gemm.c.j2", packing)
        calls = library_cost(gemm.epilogue, machine) * gemm.depth * (sums + 0.3 * group * (offset is not None))
        calls += 3 * gemm.depth * group * (offset is not None)
        loops = gemm.depth * (1.25 * sums + pixels + group + 3) + 9 * sums + 8
        if integer:
            spills = machine.costs.spills
            a_mac = spills.pixel * pixels + spills.weight_byte * envelope.weight_bytes
            calls += sums * (gemm.depth * a_mac + spills.output)
            loops *= machine.costs.integer_tile
        elif machine.has_fpu:
            loops *= machine.costs.float_tile
        per_group = Work(calls + sums * second_rounding(gemm.epilogue, machine), c=loops)
        callee = Callee(function, Work(c=12), -(-gemm.channels // group) * per_group)
        yield Microkernel(f"c {pixels}x{group}", callee, pixels, packing)


def direct(layer: Convolution, machine: Machine) -> Kernel:
    """Takes any convolution. Sums that could pass int32 are formed in int64."""
    conv, geometry, filters, envelope = layer.conv, layer.geometry, layer.filters, layer.envelope
    offset = None if conv.rescale or machine.spends_flash else envelope.byte_offset
    if offset is not None:
        stored, bias, scales = filters.in_steps(offset)
        constants = [plain("weights", stored), plain("bias", bias), plain("multipliers", scales, "scales")]
    elif conv.rescale is None:
        constants = [plain("weights", filters.weights), plain("bias", filters.bias)]
    else:
        constants = [
            plain("weights", filters.weights.astype(f"i{envelope.weight_bytes}")),
            plain("bias", conv.bias.astype(np.int32 if envelope.largest_sum < _INT32_LIMIT else np.int64)),
            *rescaling(filters),
        ]
    inputs = geometry.inputs // conv.groups
    function = c_function(
        layer.node,
        f"direct_{geometry.label}",
        "direct",
        geometry=geometry,
        groups=conv.groups,
        constants=declared(constants),
        zero_point=layer.node.inputs[0].zero_point,
        epilogue=layer.epilogue,
        offset=offset,  # as in _Packing
    )
    a_mac = library_cost(layer.epilogue, machine)
    if offset is not None:
        a_mac = 1.3 * a_mac + 2
    elif envelope.largest_sum >= _INT32_LIMIT:
        a_mac += machine.costs.long_sum
    a_tap = (7 if inputs == 1 else 8 + 6 * inputs) + 2.5 * geometry.x.padded
    if conv.rescale is None and machine.has_fpu:  # no zero point to take off
        a_tap -= 2
    loops = 16 + 5 * geometry.y.taps + geometry.taps * a_tap
    core = a_mac * geometry.taps * inputs + second_rounding(layer.epilogue, machine)
    per_pixel = geometry.outputs * Work(core, c=loops) + reading(constants)
    workload = Workload(Work(30), geometry.x.outputs * per_pixel)
    return Kernel(layer.node, "c direct", function, workload, Storage(geometry.bands()), tuple(constants))
