"""GEMM on pairs of inputs; `pairs` has the arithmetic."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2c_edge.kernels.assembly import (
    LOADED,
    Address,
    Instruction,
    Operation,
    Place,
    Pointer,
    Shifted,
    schedule,
    slot,
    unrolling,
)
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope, Filters, up_to
from onnx2c_edge.kernels.kernel import aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel, assembled
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.targets.armv6m.thumb1 import LOW
from onnx2c_edge.targets.armv7m.epilogue import requantized
from onnx2c_edge.targets.armv7m.gemm_loops import STAGED, PairLoops
from onnx2c_edge.targets.armv7m.pairs import CHANNEL_SHIFT, INDEX_BITS, WEIGHT_BITS, Pairs, split
from onnx2c_edge.targets.armv7m.thumb2 import load_many, op
from onnx2c_edge.targets.armv7m.widening import widening

_SHAPES = ((3, 2), (1, 6))  # pixels x channels: six accumulators leave registers for all of a step's loads in one run
_NARROW_SHAPES = ((2, 2), (1, 4))  # where r9 is reserved
_UNROLLS = (2, 4, 8, 11, 14, 16)
_EVEN_BYTES, _RAISED_BYTES = 0x00FF00FF, 0x00800080
_WORD = LOADED[0]
_LEFT = slot("left")  # how many more remainders a tile may take
_AN_ENTRY, _A_PRODUCT, _GUARDING = 6, 3, 9  # cycles for a remainder: to read it, for each pixel, and to distrust it


def _with_room_in_list(count: int) -> int:
    """The count varies from training to training as that of rare events does."""
    return 3 * count // 2 + 6 * math.isqrt(count) + 8


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    def most_remainders(filters: Filters) -> int:
        by_group = split(filters.weights)[1].reshape(-1, gemm.channels * aligned(gemm.depth, 2))
        return int(np.count_nonzero(by_group, axis=1).max())

    if gemm.wide_inputs:
        return
    largest = envelope.bound("remainder", lambda filters: np.abs(split(filters.weights)[1]).max(), up_to(255))
    listable = largest < 1 << WEIGHT_BITS - 1 and 3 * (gemm.depth + 1) <= 1 << INDEX_BITS
    if not listable or not Requantizer(gemm.epilogue).holds(envelope.largest_sum):
        return
    count = envelope.bound(f"remainders in {gemm.channels} channels", most_remainders, _with_room_in_list)
    processor, limit = machine.processor, count if envelope.is_open else 0
    unrolls = [min(unroll, (gemm.depth + 1) // 2) for unroll in _UNROLLS]
    for pixels, group in _NARROW_SHAPES if "r9" in machine.reserved else _SHAPES:
        listing = Work(count * (_AN_ENTRY + _A_PRODUCT * pixels) + limit * _GUARDING)
        if count:
            listing += Work(gemm.channels * processor.timing.taken_branch)
        for wide in (False, True) if machine.spends_flash else (False,):
            packing = Pairs(gemm, pixels, group, envelope.shares_multiplier, wide, count > 0, count, limit)
            variant, staged = f"{'wide pairs' if wide else 'pairs'} {pixels}x{group}", 4 * pixels * packing.steps
            template = "armv7m/gemm.c.j2"
            for each in assembled(variant, template, packing, _Loops.write, processor, unrolls, staged, widening):
                yield replace(each, callee=replace(each.callee, per_turn=each.callee.per_turn + listing))


class _Loops(PairLoops[Pairs]):
    @property
    def mask(self) -> str | None:
        """One pixel needs no register for products. It can hold a mask, which lets an AND shift as well."""
        return self.spare[-1] if self.pixels == 1 and not self.packing.wide else None

    def stage(self, source: Pointer) -> int:
        asm, pixels, target = self.asm, range(self.pixels), Pointer(self.asm, "r1")
        (whole_words, singles), free = divmod(self.gemm.depth, 4), asm.registers[3:-3]
        if self.packing.limit:
            asm.constant("r2", self.packing.limit)
            asm.keep("r2", _LEFT)
        asm.note("Widen the pixels to pairs of int16, the first of each lowered by 128")
        if whole_words:
            asm(op("movw", "r11", 0x8080), op("mov", "r12", 0xFF00))

        def widen(word: int, p: int) -> Operation:
            even, odd = (target.ahead((2 * word + half) * self.step_bytes + 4 * p) for half in (0, 1))
            high = Shifted(_WORD, "asr", 8)
            instructions = [op("eor", _WORD, _WORD, "r11"), op("orr", "r2", "r12", high), op("str", "r2", odd)]
            instructions += [op("lsls", _WORD, _WORD, 8), op("orr", _WORD, "r12", high), op("str", _WORD, even)]
            return Operation([("ldr", source.ahead(p * self.gemm.in_pitch + 4 * word))], instructions)

        for words in unrolling(asm, "lr", whole_words, self.unroll // 3, {source: 4, target: 2 * self.step_bytes}):
            schedule(asm, [widen(word, p) for word in range(words) for p in pixels], free)
        lowering = (op("subs", _WORD, 128),), ()
        copies = [self.single(source, k, p, target.ahead(0), *lowering[k % 2]) for k in range(singles) for p in pixels]
        schedule(asm, copies, free)
        return 4 * whole_words

    def start(self, channels: int, straight: bool) -> None:
        self.load_biases(channels, channels, straight)
        if self.mask:
            self.asm(op("mov", self.mask, _EVEN_BYTES))

    def multiply(self, channels: int, steps: int, first: bool) -> int:
        wide, words, operations = self.packing.wide, -(-channels // self.packing.channels_a_word), []
        free = self.spare[:-1] if self.pixels > 1 or self.mask else self.spare
        for step, word in np.ndindex(steps, words):
            starting = first and step == 0
            if wide:
                instructions = self._accumulate(word, _WORD, starting)
            else:
                instructions = [op("and", free[-1], _WORD, _EVEN_BYTES), op("sub", free[-1], free[-1], _RAISED_BYTES)]
                instructions += self._accumulate(2 * word, free[-1], starting)
            if not wide and 2 * word + 1 < channels:
                if self.mask:
                    instructions.append(op("and", _WORD, self.mask, Shifted(_WORD, "lsr", 8)))
                else:
                    instructions += [op("lsrs", _WORD, _WORD, 8), op("and", _WORD, _WORD, _EVEN_BYTES)]
                instructions += [
                    op("sub", _WORD, _WORD, _RAISED_BYTES),
                    *self._accumulate(2 * word + 1, _WORD, starting),
                ]
            operations.append(Operation(self.loads(step, step * words + word), instructions))
        schedule(self.asm, operations, free if wide else free[:-1])
        return 4 * steps * words

    def _accumulate(self, channel: int, weights: str, starting: bool) -> list[Instruction]:
        """At the start only the first pixel's sum holds the bias, so that pixel goes last. It uses up the weights."""
        found, in_place = [], "muls" if self.spare[-1] in LOW else "mul"  # only low registers have the short form
        for p in reversed(range(self.pixels)):
            product, before = self.spare[-1] if p else weights, self.sums[0 if starting else p][channel]
            found.append(op("mul" if p else in_place, product, LOADED[p + 1], weights))
            found.append(op("add", self.sums[p][channel], before, Shifted(product, "asr", 16)))
        return found

    def finish(self, channels: int, staged_end: int) -> list[tuple[str, int]]:
        if self.packing.has_remainders:
            self._add_remainders(channels)
        for c, multiplier in enumerate(self.load_multipliers(channels)):
            shift: Place = Address("r1", 4 * c)
            if self.gemm.epilogue.has_shifts and channels < len(self.spare):
                self.asm.fetch(self.spare[channels], shift)
                shift = self.spare[channels]
            for row in self.sums:
                self.asm(*requantized(Requantizer(self.gemm.epilogue), row[c], multiplier, "r0", shift))
        self.pass_shifts(channels)
        return self.outputs(channels)

    def _add_remainders(self, channels: int) -> None:
        """The list is sorted by channel. How long it is varies, so `microkernels` adds the cost of its entries."""
        asm, inputs = self.asm, self.spare[3:][: self.pixels]
        asm(load_many("r1", ["r2"]), op("ldr", "r0", STAGED))
        for c in range(channels):
            done, is_later = asm.new_label(), op("cmp", "r2", c + 1 << CHANNEL_SHIFT)
            asm(is_later, op("bhs", done))
            with asm.sometimes(0), asm.loop(1) as again:
                if self.packing.limit:
                    asm(op("ldr", "r3", _LEFT), op("subs", "r3", 1), op("blo", done), op("str", "r3", _LEFT))
                asm(op("ubfx", "r3", "r2", WEIGHT_BITS, INDEX_BITS))
                if self.packing.limit:
                    asm.constant("r4", 2 * self.pixels * (self.steps - 1) + 1)
                    asm(op("cmp", "r3", "r4"), op("it", "hi"), op("movhi", "r3", "r4"))
                asm(op("sbfx", "r4", "r2", 0, WEIGHT_BITS))
                asm(op("add", "r3", "r0", Shifted("r3", "lsl", 1)), load_many("r1", ["r2"]))
                asm(*(op("ldrsh", x, Address("r3", 4 * p)) for p, x in enumerate(inputs)))
                asm(*(op("mla", row[c], x, "r4", row[c]) for row, x in zip(self.sums, inputs, strict=True)))
                asm(is_later, op("blo", again))
            asm.place(done)
