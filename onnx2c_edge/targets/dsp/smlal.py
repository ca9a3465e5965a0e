"""GEMM with SMLAL: three MACs an instruction, from weights of two bytes each.

An operand holds two values, 21 bits apart, so a 64-bit sum has three fields. For pixels p and channels A and B:

    (p0, p1) x (A, B)  ->  p0.A | p0.B + p1.A | p1.B
    (p1, p2) x (A, B)  ->  p1.A | p1.B + p2.A | p2.B

Each middle field has one term that the other sum holds alone, so two multiplies yield six dot products. Parting them
costs about three instructions an output, which layers with some 24 inputs or more earn back.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.kernels.assembly import Address, Instruction, Pointer, Processor, Routine, Shifted, unrolled, unrolling
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope, Filters, zero_padded
from onnx2c_edge.kernels.kernel import aligned
from onnx2c_edge.kernels.layout import Constant, Part, packed
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel, Packing, Runs, assembled
from onnx2c_edge.targets.armv6m.thumb1 import past
from onnx2c_edge.targets.armv6m.widening import ARGUMENTS
from onnx2c_edge.targets.armv7m.gemm_loops import OUT, WEIGHTS, GemmLoops
from onnx2c_edge.targets.armv7m.thumb2 import sized
from onnx2c_edge.targets.armv7m.widening import load_widened
from onnx2c_edge.targets.dsp.instructions import Dsp, all_requantized, op

LARGEST_SUM = (1 << 20) - (1 << 12)  # a field's range, less what its neighbours may borrow

_FIELD = 21
_STEP_BYTES = 8
_DEPTHS = range(16, 385)  # shallower layers never gain, and deeper ones would stage over 3 KB
_UNROLLS = (16, 24, 32, 64)
_BATCH, _BATCH_BYTES = 3, 62  # inputs that are staged at once, and the code for that
_FRAME_BYTES = 32  # of code, outside the loop over tiles
_LEAD = 12  # bytes by which r1 lags between groups: the loads that move it leave it so
_END_MARK = 1 << 30
_SHORT_REACH = 120  # bytes
_WORDS = ("r4", "r5")  # of weights
_LARGEST_WEIGHT = 1 << 9
# For each pair of channels: the low and high words of the sum for (p0, p1), then of that for (p1, p2).
_SUMS = (("r6", "r7", "r10", "r11"), ("r8", "r9", "r12", "lr"))


@dataclass(frozen=True)
class _Packing(Packing):
    """A group of channels is: a 64-bit starting sum for each pair, weights input by input, multipliers, any shifts.

    A group is padded to an even number of channels.
    """

    roomy: bool  # a middle field holds both its terms, without spilling into the top one

    @property
    def pair_shift(self) -> int:
        return _FIELD

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        channels = aligned(len(filters.weights), 2)
        weights = zero_padded(filters.weights.astype(np.int64), (channels, self.gemm.depth))
        bias, multipliers = (zero_padded(values, (channels,)) for values in (filters.bias, filters.multipliers))
        weights, bias = (values[0::2] + (values[1::2] << _FIELD) for values in (weights, bias.astype(np.int64)))
        starts = (bias + (bias << _FIELD)).astype("<u8")
        parts: list[Part] = []
        for group in self.groups():
            pairs = slice(group.start // 2, group.stop // 2)
            parts += [("bias", starts[pairs]), ("weights", weights[pairs].T), ("multipliers", multipliers[group])]
            parts += [(role, shifts[group]) for role, shifts in filters.shift_parts(channels)]
        return (packed(*parts),)


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    exact = envelope.largest_sum < LARGEST_SUM and envelope.largest_weight <= _LARGEST_WEIGHT
    suits = machine.spends_flash and not gemm.wide_inputs and gemm.depth in _DEPTHS
    if suits and exact and Requantizer(gemm.epilogue).holds(envelope.largest_sum):
        packing, staged = _Packing(gemm, 3, 4, 2 * envelope.largest_sum < LARGEST_SUM), _STEP_BYTES * (gemm.depth + 1)
        unrolls = (min(unroll, gemm.depth) for unroll in _UNROLLS)
        template, processor = "dsp/smlal.c.j2", machine.processor
        yield from assembled("smlal 3x4", template, packing, _Loops.write, processor, unrolls, staged, _widening)


def _widening(processor: Processor, runs: Runs) -> Routine:
    def spread(data: Sequence[str]) -> Iterator[Instruction]:
        for first, word in zip(data[0::2], data[1::2], strict=True):
            yield from (op("sxtb", "lr", Shifted(word, "ror", 16)), op("sxtb", first, word))
            yield op("add", first, first, Shifted("lr", "lsl", _FIELD))
            yield op("and", "lr", "r1", Shifted(word, "asr", 24 - _FIELD))
            yield op("sxtab", word, "lr", Shifted(word, "ror", 8))

    asm = Dsp(processor, *ARGUMENTS, spare="r4")
    asm.constant("r1", -1 << _FIELD)
    return load_widened(asm, runs, spread)


class _Loops(GemmLoops[_Packing]):
    ASSEMBLY = Dsp
    OUTPUT, OUTPUT_END = "r4", "r10"

    def __init__(self, processor: Processor, packing: _Packing, unroll: int) -> None:
        super().__init__(processor, packing, unroll)
        self.steps, self.step_bytes = self.gemm.depth, _STEP_BYTES
        self._staged, self._weights = Pointer(self.asm, "r0"), Pointer(self.asm, "r1")
        self.batches_a_turn = min(unroll // 4, 8)  # of the staging

    @classmethod
    def write(cls, processor: Processor, packing: _Packing, unroll: int) -> Routine:
        """With the staging unrolled less, if a whole tile then fits the cache."""
        loops = cls(processor, packing, unroll)
        routine, batches = loops.routine(), packing.gemm.depth // _BATCH

        def staging_bytes(most: int) -> int:
            return _BATCH_BYTES * sum(unrolled(batches, most)[:2])

        room = processor.loop_bytes + _FRAME_BYTES - routine.code_bytes + staging_bytes(loops.batches_a_turn)
        fitting = [most for most in range(1, loops.batches_a_turn + 1) if staging_bytes(most) <= room]
        if not fitting or fitting[-1] == loops.batches_a_turn:
            return routine
        loops = cls(processor, packing, unroll)
        loops.batches_a_turn = fitting[-1]
        return loops.routine()

    def prepare(self) -> None:
        self.asm(op("subs", "r2", _LEAD), op("str", "r2", WEIGHTS))

    def stage(self, source: Pointer) -> int:
        asm, pitch = self.asm, self.gemm.in_pitch
        asm.note("Pack each input as (p0, p1) and (p1, p2)")

        def pack(offset: int, count: int) -> None:
            kept = asm.REGISTERS[2:][: 2 * count]
            inputs = list(zip(kept[0::2], kept[1::2], asm.REGISTERS[8:], strict=False))
            for k, pixels in enumerate(inputs):
                asm(*(op("ldrsb", value, source.ahead(offset + k + p * pitch)) for p, value in enumerate(pixels)))
            for p0, p1, p2 in inputs:
                asm(op("add", p0, p0, Shifted(p1, "lsl", _FIELD)), op("add", p1, p1, Shifted(p2, "lsl", _FIELD)))
            asm(op("stm", past("r1"), kept))

        batches, rest = divmod(self.gemm.depth, _BATCH)
        for count in unrolling(asm, "lr", batches, self.batches_a_turn, {source: _BATCH}):
            for batch in range(count):
                pack(_BATCH * batch, _BATCH)
        if rest:
            pack(0, rest)
        return _BATCH * batches

    def start(self, channels: int, straight: bool) -> None:
        self._staged.lead, self._weights.lead = 0, _LEAD
        for register in (register for sums in _SUMS[: (channels + 1) // 2] for register in sums[:2]):
            self.asm(op("ldr", register, self._weights.ahead(0)))
            self._weights.skip(4)

    def mark_end(self) -> None:
        """No register is free to compare r0 with, so a step that no pixels can make follows the last."""
        self.asm.add("r3", self.steps * self.step_bytes)
        self.asm.constant("r5", Requantizer(self.gemm.epilogue).rounding)
        self.asm(op("mov", "r4", _END_MARK), op("strd", "r4", "r5", Address("r3")))

    def along_depth(self, channels: int, before: int, per_turn: int, turns: int) -> None:
        """Each step loads the operands of the next. What the last one loads is the rounding and the multipliers."""
        asm = self.asm
        self._load(channels, settles=turns > 0 and not before)
        asm(*(op("mov", sums[word + 2], sums[word]) for sums in _SUMS[: (channels + 1) // 2] for word in (0, 1)))
        if turns:
            self._steps(channels, before)
            with asm.loop(turns) as again:
                self._steps(channels, per_turn)
                asm(op("cmp", "r2", _END_MARK))
                asm.branch("ne", again, "r2")
        else:
            self.multiply(channels, before, first=True)
            asm.constant("r3", Requantizer(self.gemm.epilogue).rounding)

    def multiply(self, channels: int, steps: int, first: bool) -> int:
        for left in reversed(range(steps)):
            self._products(channels)
            self._load(channels, pixels=left > 0)
        return 0

    def _steps(self, channels: int, steps: int) -> None:
        for left in reversed(range(steps)):
            self._products(channels)
            self._load(channels, settles=not left)

    def _products(self, channels: int) -> None:
        for weights, sums in zip(_WORDS, _SUMS[: (channels + 1) // 2], strict=False):
            self.asm(op("smlal", *sums[:2], "r2", weights), op("smlal", *sums[2:], "r3", weights))

    def _load(self, channels: int, *, pixels: bool = True, settles: bool = False) -> None:
        """A pointer's last load also moves it, if it `settles` or the next would be out of a short load's reach."""
        for pointer, registers in (
            (self._staged, ("r2", "r3") * pixels),
            (self._weights, _WORDS[: (channels + 1) // 2]),
        ):
            for register in registers:
                address = pointer.ahead(0)
                if register == registers[-1] and address.offset and (settles or address.offset >= _SHORT_REACH):
                    address, pointer.lead = address._replace(update="before"), 0
                self.asm(op("ldr", register, address))
                pointer.skip(4)

    def finish(self, channels: int, staged_end: int) -> list[tuple[str, int]]:
        """The first pair."""
        if channels == 2:
            self.asm(op("ldr", "r5", self._weights.ahead(0)))
        return self._finish_pair(0, channels, ("r0", "r2"), _WORDS)

    def store(self, channels: int, staged_end: int, loads: Sequence[Instruction]) -> None:
        """Twelve outputs need more registers than there are, so each pair is stored as soon as it is finished."""
        asm, weights, size = self.asm, self._weights, self.out_bytes

        def store_pair(outputs: list[tuple[str, int]]) -> None:
            asm(*(op(sized("str", size), value, Address(self.OUTPUT, offset * size)) for value, offset in outputs))

        outputs = self.finish(channels, staged_end)
        asm(op("ldr", self.OUTPUT, OUT))
        if channels > 2:
            asm(op("ldr", "r5", weights.ahead(4)))
            store_pair(outputs)
            asm(op("ldr", "r2", weights.ahead(0)), *loads)
            store_pair(self._finish_pair(1, channels, ("r6", "r7"), ("r2", "r5")))
        else:
            store_pair(outputs)
            asm(*loads)
        if channels == self.group:
            weights.skip(8 + 4 * channels * self.gemm.epilogue.has_shifts)
            weights.settle(_LEAD)

    def _finish_pair(
        self, pair: int, channels: int, spare: tuple[str, str], multipliers: tuple[str, str]
    ) -> list[tuple[str, int]]:
        """Of a group with so many channels. The last step has loaded a multiplier for each of its pairs."""
        asm, (a0, a1), (b0, b1, a2, b2) = self.asm, spare, _SUMS[pair]
        asm(op("sbfx", a0, b0, 0, _FIELD), op("sbfx", a1, a2, 0, _FIELD))
        for low, high, known in ((b0, b1, a1), (a2, b2, b1)):
            # Each carry returns what a negative field borrowed from the one above.
            asm(op("lsrs", low, low, _FIELD), op("adc", low, low, Shifted(high, "lsl", 32 - _FIELD)))
            asm(op("sub", low, low, known), op("sbfx", low, low, 0, _FIELD))
            if not self.packing.roomy:
                asm(op("sub", high, high, Shifted(known, "asr", 32 - _FIELD)))
            asm(op("asrs", high, high, 2 * _FIELD - 32), op("adc", high, high, 0))
        outputs = []
        for c, values in enumerate(((a0, a1, a2), (b0, b1, b2))[: channels - 2 * pair]):
            if self.gemm.epilogue.has_shifts:
                asm.fetch("r3", self._weights.ahead(4 * ((channels + 1) // 2 + 2 * pair + c)))
            asm(*all_requantized(Requantizer(self.gemm.epilogue), values, multipliers[c], "r3"))
            outputs += [(value, p * self.gemm.out_pitch + 2 * pair + c) for p, value in enumerate(values)]
        return outputs
