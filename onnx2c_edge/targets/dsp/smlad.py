"""GEMM with SMLAD: two MACs an instruction, from weights of one byte each.

Inputs are staged as pairs of int16. A weight word serves two inputs and two channels, A and B. SXTB16 extracts A. B
needs no instruction at all if each half is *blended* as the number 256 B + A: the word as it stands then sums to
256 sum(B) + sum(A), and one subtraction for each output parts the two. That takes 8 spare bits in the sums,
which int16 inputs seldom leave: then a second SXTB16 extracts B.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from onnx2c_edge.graph import INT8, MatMul, Node
from onnx2c_edge.kernels.assembly import LOADED, Address, Instruction, Operation, Pointer, schedule, unrolling
from onnx2c_edge.kernels.drivers.panels import PanelFormat, panels
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope, Filters, centring_offsets, in_pairs, zero_padded
from onnx2c_edge.kernels.kernel import Kernel, aligned
from onnx2c_edge.kernels.layout import Constant, Part
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel, assembled
from onnx2c_edge.targets.armv6m.thumb1 import past
from onnx2c_edge.targets.armv7m.gemm_loops import SHIFT, PairLoops, PairPacking
from onnx2c_edge.targets.dsp.instructions import Dsp, all_requantized, odd_bytes, op

_SHAPES = ((2, 4), (1, 6))  # pixels x channels: the most accumulators that leave registers for a run of loads
_NARROW_SHAPES = ((2, 2), (1, 4))  # where r9 is reserved
_FEW_PIXELS = 30  # of which an odd one out wastes enough to try tiles of three
_UNROLLS = (2, 4, 8, 16, 18)
_WORD = LOADED[0]


@dataclass(frozen=True)
class Halves(PairPacking):
    """Between a group's biases and its multipliers lie its weights step by step, then any offsets.

    A group is padded to an even number of channels.
    """

    blended: bool
    offsets: bool  # weights of nine bits are stored as a byte plus an offset for each channel
    long: bool = False  # the accumulators take 64 bits

    @property
    def whole_words(self) -> int:
        """Words of int8 inputs that are staged whole, which SXTB16 delivers in the order 0, 2, 1, 3."""
        return 0 if self.gemm.wide_inputs else self.gemm.depth // 4

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        channels, offsets = aligned(len(filters.weights), 2), centring_offsets(filters.weights) * self.offsets
        weights = zero_padded(in_pairs(filters.weights - offsets[:, None], self.whole_words), (channels, self.steps, 2))
        a, b = weights[0::2], weights[1::2]
        halves = (256 * b + (a if self.blended else a & 0xFF)).astype(np.int16)
        bias, offsets = (zero_padded(values, (channels,)) for values in (filters.bias, offsets))
        for values in (bias, offsets) if self.blended else ():
            values[1::2] = 256 * values[1::2] + values[0::2]

        def parts(group: slice) -> list[Part]:
            own: list[Part] = [
                ("bias", bias[group]),
                ("weights", halves[group.start // 2 : group.stop // 2].swapaxes(0, 1)),
            ]
            return [*own, ("offsets", offsets[group])] if self.offsets else own

        return self.packed(map(parts, self.groups()), filters, channels)


def packing_for(gemm: Gemm, envelope: Envelope) -> Halves | None:
    """How such weights are best stored, whatever the tile's shape. None if SMLAD can't serve them exactly."""
    if not Requantizer(gemm.epilogue).holds(envelope.largest_sum) or not envelope.fits_int8_with_offsets:
        return None
    offsets = envelope.weight_bytes > 1

    def overflows(filters: Filters) -> bool:
        stored = filters.weights - centring_offsets(filters.weights)[:, None] * offsets
        paired = stored.reshape(-1, gemm.channels, gemm.depth)[:, : gemm.channels // 2 * 2]
        return bool(((paired[:, 1::2] == -128) & (paired[:, 0::2] < 0)).any())

    has_room = Requantizer(gemm.epilogue, extra=8).holds(envelope.largest_sum)
    blended = has_room and not envelope.bound(
        f"blend of {gemm.channels} channels overflows",
        overflows,
        lambda own: own or offsets or envelope.weights[0] < -127,
    )
    return Halves(gemm, *_SHAPES[0], envelope.shares_multiplier, blended, offsets)


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    if stored := packing_for(gemm, envelope):
        stored = replace(stored, shared_multiplier=envelope.shares_factor)
        in_threes = gemm.count % 6 == 3 and gemm.count < _FEW_PIXELS and not stored.offsets
        yield from Loops.microkernels(stored, machine, [(3, 2)] * in_threes)


def panel_kernels(
    node: Node,
    matmul: MatMul,
    machine: Machine,
    tiles: Callable[[Halves, Machine], Iterator[Microkernel]] | None = None,
) -> Iterator[Kernel]:
    """On the tiles in assembly, unless given others."""

    def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
        if Requantizer(gemm.epilogue).holds(envelope.largest_sum):
            offsets = node.inputs[1].zero_point != 0
            yield from (tiles or Loops.microkernels)(Halves(gemm, 0, 0, True, blended=False, offsets=offsets), machine)

    def areas(gemm: Gemm) -> list[tuple[str, str, int]]:
        return [("uint32_t", "weights", 4 + aligned(gemm.channels, 2) * (aligned(gemm.depth, 2) + 8))]

    if matmul.rescale and node.inputs[0].dtype == node.inputs[1].dtype == INT8:
        yield from panels(node, matmul, machine, PanelFormat("dsp/pack_panel.c.j2", 1, 4.5, microkernels, areas))


class Loops(PairLoops[Halves]):
    ASSEMBLY = Dsp
    NAME = "smlad"
    SHAPES: ClassVar[tuple[Sequence[tuple[int, int]], ...]] = _SHAPES, _NARROW_SHAPES

    @classmethod
    def microkernels(
        cls, stored: Halves, machine: Machine, more: Sequence[tuple[int, int]] = ()
    ) -> Iterator[Microkernel]:
        """Every shape of tile, for weights that are stored this way."""
        unrolls = [min(unroll, stored.steps) for unroll in _UNROLLS]
        for pixels, group in (*cls.SHAPES["r9" in machine.reserved], *more):
            if stored.gemm.count == 1 < pixels:
                continue
            packing, staged = replace(stored, pixels=pixels, group=group), 4 * pixels * (stored.steps + stored.offsets)
            variant = f"{cls.NAME} {pixels}x{group}"
            yield from assembled(variant, "dsp/smlad.c.j2", packing, cls.write, machine.processor, unrolls, staged)

    def stage(self, source: Pointer) -> int:
        asm, size, pixels = self.asm, self.gemm.in_bytes, range(self.pixels)
        pitch, (fours, singles) = size * self.gemm.in_pitch, divmod(self.gemm.depth, 4)
        asm.note("Stage the pixels as pairs of int16")
        totals = ("r10", "r11")[: self.pixels] if self.packing.offsets else ()
        if totals:
            asm(*(op("mov", total, 0) for total in totals), op("mov", "r12", 0x00010001))

        def stage_fours(offset: int, count: int) -> None:
            registers = asm.registers[2:][: 2 * count * self.pixels]
            places = [(word, p, registers[2 * word * self.pixels + p :]) for word in range(count) for p in pixels]
            for (word, p, at), half in itertools.product(places, range(size)):
                asm(op("ldr", at[half * self.pixels], source.ahead(offset + p * pitch + 4 * (size * word + half))))
            for _, p, at in places:
                even, odd = at[0], at[self.pixels]
                if size == 1:
                    asm(odd_bytes(odd, even), op("sxtb16", even, even))
                asm(*(op("smlad", totals[p], pair, "r12", totals[p]) for pair in (even, odd) if totals))
            asm(op("stm", past("r1"), registers))

        at_once = (asm.registers.index("r10") - 2) // (2 * self.pixels)
        batches, rest = divmod(fours, at_once)
        for count in unrolling(asm, "lr", batches, self.unroll // 4, {source: 4 * size * at_once}):
            for batch in range(count):
                stage_fours(4 * size * at_once * batch, at_once)
        if rest:
            stage_fours(0, rest)
            source.skip(4 * size * rest)
        adding = [[op("add", total, _WORD)] for total in totals] or [[] for _ in pixels]
        copies = [self.single(source, k, p, Address("r1"), *adding[p]) for k in range(singles) for p in pixels]
        schedule(asm, copies, asm.registers[2:8])
        end = (singles + 1) // 2 * self.step_bytes
        asm(*(op("str", total, Address("r1", end + 4 * p)) for p, total in enumerate(totals)))
        return 4 * size * fours

    def start(self, channels: int, straight: bool) -> None:
        self.load_biases(channels, aligned(channels, 2), straight)

    def multiply(self, channels: int, steps: int, first: bool) -> int:
        pairs, blended, operations = (channels + 1) // 2, self.packing.blended, []
        for step, pair in np.ndindex(steps, pairs):
            starting, instructions = first and step == 0, []
            if 2 * pair + 1 < channels:
                if not blended:
                    instructions.append(odd_bytes(self.spare[-1], _WORD))
                instructions += self.accumulate(2 * pair + 1, _WORD if blended else self.spare[-1], starting)
            instructions += [op("sxtb16", _WORD, _WORD), *self.accumulate(2 * pair, _WORD, starting)]
            operations.append(Operation(self.loads(step, step * pairs + pair), instructions))
        schedule(self.asm, operations, self.spare if blended else self.spare[:-1])
        return 4 * steps * pairs

    def accumulate(self, channel: int, weights: str, starting: bool) -> list[Instruction]:
        """At the start only the first pixel's sum holds the bias, so that pixel goes last."""
        return [
            op("smlad", self.sums[p][channel], LOADED[p + 1], weights, self.sums[0 if starting else p][channel])
            for p in reversed(range(self.pixels))
        ]

    def load_rounding(self) -> None:
        self.asm.constant("r0", Requantizer(self.gemm.epilogue).rounding)

    def finish(self, channels: int, staged_end: int) -> list[tuple[str, int]]:
        stored = aligned(channels, 2)
        if self.packing.offsets:
            corrections = [
                Operation(
                    [("ldr", Address("r0", staged_end + 4 * p)), ("ldr", Address("r1", 4 * c))],
                    [op("mla", row[c], *LOADED[:2], row[c])],
                )
                for c in range(channels)
                for p, row in enumerate(self.sums)
            ]
            schedule(self.asm, corrections, self.spare)
            self.asm.add("r1", 4 * stored)
        self.requantize(channels, self.load_multipliers(stored))
        self.pass_shifts(stored)
        return self.outputs(channels)

    def requantize(self, channels: int, multipliers: tuple[str, ...]) -> None:
        asm, blended = self.asm, self.packing.blended
        a, b = Requantizer(self.gemm.epilogue), Requantizer(self.gemm.epilogue, extra=8 * blended)
        if blended:
            asm(*(op("sub", row[c], row[c], row[c - 1]) for row in self.sums for c in range(1, channels, 2)))
        if is_fixed := not (self.gemm.epilogue.twice or self.gemm.epilogue.has_shifts):
            self.load_rounding()
        has_shifts, is_shared = self.gemm.epilogue.has_shifts, self.packing.shared_multiplier
        if has_shifts and is_shared:
            asm.fetch("r0", SHIFT)
        for parity, requantizer in enumerate((a, b)[:channels]):
            if is_fixed and requantizer.right != a.right:
                asm(op("lsls", "r0", "r0", requantizer.right - a.right))
            for c in range(parity, channels, 2):
                if has_shifts and not is_shared:
                    asm.fetch("r0", Address("r1", 4 * c))
                asm(*all_requantized(requantizer, [row[c] for row in self.sums], multipliers[c], "r0"))
