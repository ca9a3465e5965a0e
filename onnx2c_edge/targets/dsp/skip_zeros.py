"""A dense layer with SMLAD that skips each pair of inputs which are both zero.

Pairing the weights of any two inputs would skip twice as many, but takes half as long again for each.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnx2c_edge.kernels.assembly import Address, Processor, Routine, Shifted, encoded, slot
from onnx2c_edge.kernels.drivers.gemm import gemm_of
from onnx2c_edge.kernels.drivers.slices import Cut
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import zero_padded
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage, aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.portable.skip_zeros import USUALLY_ZERO, may_skip_zeros
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.armv6m.thumb1 import past
from onnx2c_edge.targets.armv7m.thumb2 import load_many
from onnx2c_edge.targets.dsp.instructions import Dsp, op, requantized
from onnx2c_edge.targets.dsp.smlad import Halves, packing_for

_SUMS = tuple(f"r{number}" for number in range(4, 12))
_STEPS_A_TURN = 4
_STEP_BYTES = 2 * len(_SUMS)  # of weights
_OUT, _LIST, _END, _LAST, _MULTIPLIER = map(slot, ("out", "list", "end", "last", "multiplier"))


@dataclass(frozen=True)
class _Dense:
    packing: Halves  # of all the groups, of which the last steps back to be whole
    outputs: int
    zero_point: int  # of the input


def skipping_zeros(layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    outputs, depth = layer.geometry.outputs, aligned(layer.geometry.inputs)
    if not may_skip_zeros(layer, machine) or outputs < len(_SUMS):
        return
    channels = Cut(1, outputs, len(_SUMS), 0).indices.ravel()
    packing = packing_for(gemm_of(layer, len(_SUMS)), layer.envelope[channels])
    if not packing or not packing.blended:  # no register is left to extract a second channel
        return
    # A tensor is whole words, and zero weights meet what follows its last element.
    packing = replace(packing, gemm=replace(packing.gemm, depth=depth, channels=len(channels)), group=len(_SUMS))
    weights = zero_padded(layer.filters.weights, (outputs, depth))
    constants = packing(replace(layer.filters, weights=weights, bias=layer.conv.bias.astype(int))[channels])
    dense = _Dense(packing, outputs, layer.node.inputs[0].zero_point)
    worst, usual = (encoded(_write, machine.processor, dense, live) for live in (1, 1 - USUALLY_ZERO**2))
    if worst and usual:
        function = Function(f"skipping_{depth}to{outputs}", "dsp/skip_zeros.c.j2", dense, routine=worst)
        size = constants[0].values.nbytes
        yield Kernel(
            layer.node,
            "smlad skipping zeros",
            function,
            Workload(worst.fixed + Work(weight_bytes=size)),
            Storage(scratch=8 * (packing.steps + _STEPS_A_TURN + 1), in_place=True),
            constants,
            usual_work=usual.fixed + Work(weight_bytes=size - USUALLY_ZERO**2 * depth * len(channels)),
        )


def _write(processor: Processor, p: _Dense, live: float) -> Routine:
    """`live` is the share of the pairs that count, for the estimate."""
    asm, packing = Dsp(processor, "in", "out", "weights", "list", spare="r3", flash="r2"), p.packing
    if packing.shared_multiplier:
        asm(load_many("r2", ["r4"]), op("str", "r4", _MULTIPLIER))
    asm.add("r4", p.outputs - len(_SUMS), source="r1", spare="r4")
    asm.keep("r4", _LAST)
    _list_pairs(asm, p)
    asm.fetch("r1", "r2")
    with asm.repeat(slot("groups"), packing.gemm.channels // len(_SUMS)):
        asm(load_many("r1", _SUMS), op("ldr", "r0", _LIST), op("ldr", "r2", Address("r0")))
        turns = min(live * packing.steps + _STEPS_A_TURN / 2, aligned(packing.steps, _STEPS_A_TURN)) / _STEPS_A_TURN
        with asm.until("r0", _END, turns):
            for step in range(_STEPS_A_TURN):
                _multiply(asm, 8 * step)
            asm.add("r0", 8 * _STEPS_A_TURN)
        asm.add("r1", _STEP_BYTES * packing.steps)
        _finish(asm, packing)
    return asm.finish()


def _list_pairs(asm: Dsp, p: _Dense) -> None:
    asm.note("List where the weights of each pair lie in a group, and its values. The next overwrites a pair of zeros")
    asm.constant("r12", (-p.zero_point & 0xFFFF) * 0x10001)
    asm(op("mov", "r1", "r3"), op("mov", "r4", 0))
    with asm.repeat("lr", p.packing.steps // 2):
        asm(op("ldr", "r6", past("r0", 4)))
        for rotation in (0, 8):
            asm(op("sxtab16", "r5", "r12", Shifted("r6", "ror", rotation)), op("strd", "r4", "r5", Address("r1")))
            asm(op("adds", "r4", _STEP_BYTES), op("cmp", "r5", 0), op("it", "ne"), op("addne", "r1", 8))
    asm.note(f"Pad it with zeros to whole turns of {_STEPS_A_TURN}, and at least one")
    asm(op("mov", "r4", 0), op("mov", "r5", 0))
    asm(*(op("strd", "r4", "r5", Address("r1", 8 * step)) for step in range(_STEPS_A_TURN + 1)))
    asm(op("subs", "r1", "r1", "r3"), op("subs", "r1", 1), op("usat", "r1", 31, "r1"))
    asm(op("orr", "r1", "r1", 8 * _STEPS_A_TURN - 1), op("adds", "r1", 1), op("add", "r1", "r3"))
    asm.keep("r1", _END)


def _multiply(asm: Dsp, entry: int) -> None:
    """r2 says where this entry's weights lie, and then the next one's."""
    asm(op("add", "r2", "r1"), op("ldr", "lr", Address("r0", entry + 4)))
    for half in range(2):
        asm(op("ldr", "r3", Address("r2", 8 * half)), op("ldr", "r12", Address("r2", 8 * half + 4)))
        if half:
            asm(op("ldr", "r2", Address("r0", entry + 8)))
        for word, (even, odd) in (("r3", _SUMS[4 * half :][:2]), ("r12", _SUMS[4 * half :][2:4])):
            asm(op("smlad", odd, "lr", word, odd), op("sxtb16", word, word), op("smlad", even, "lr", word, even))


def _finish(asm: Dsp, packing: Halves) -> None:
    asm.note("Epilogue")
    asm(*(op("sub", odd, odd, even) for even, odd in zip(_SUMS[0::2], _SUMS[1::2], strict=True)))
    requantizers = Requantizer(packing.gemm.epilogue), Requantizer(packing.gemm.epilogue, extra=8)
    for register, requantizer in zip(("r0", "lr"), requantizers, strict=True):
        asm.constant(register, requantizer.rounding)
    if packing.shared_multiplier:
        asm.fetch("r2", _MULTIPLIER)
    for even, odd in zip(_SUMS[0::2], _SUMS[1::2], strict=True):
        if not packing.shared_multiplier:
            asm(load_many("r1", ["r2", "r3"]))
        asm(*requantized(requantizers[0], even, "r2", "r0"))
        asm(*requantized(requantizers[1], odd, "r2" if packing.shared_multiplier else "r3", "lr"))
    asm(op("ldr", "r2", _OUT), op("ldr", "r3", _LAST), op("subs", "r3", "r3", "r2"))
    asm(*(op("strb", total, Address("r2", channel)) for channel, total in enumerate(_SUMS)))
    asm(op("cmp", "r3", len(_SUMS)), op("it", "gt"), op("movgt", "r3", len(_SUMS)))
    asm(op("add", "r2", "r3"), op("str", "r2", _OUT))
