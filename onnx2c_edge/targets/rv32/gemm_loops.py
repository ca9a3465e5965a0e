"""The assembly of tiles(in, out, weights, staged if any, count).

a0 walks the pixels and a1 the weights. The arithmetic gets every other register, so the loops count on the stack.
"""

from collections.abc import Iterator
from functools import cache

from onnx2c_edge.kernels.assembly import Routine, unrolled
from onnx2c_edge.kernels.kernel import aligned
from onnx2c_edge.targets.rv32 import outer, quads, riscv
from onnx2c_edge.targets.rv32.epilogue import Requantizer
from onnx2c_edge.targets.rv32.lanes import Lanes
from onnx2c_edge.targets.rv32.outer import SPARE, Sums
from onnx2c_edge.targets.rv32.packing import Packing
from onnx2c_edge.targets.rv32.riscv import REGISTERS, Pointer

_SLOTS = 8
_IN, _OUT, _WEIGHTS, _STAGED, _COUNT, _OUT_END, _WEIGHTS_END, _PARTS = (f"{4 * slot}(sp)" for slot in range(_SLOTS))
_ENDING_REGISTERS = 7
_OUTPUT, _VALUE, _BIAS, _MULTIPLIER, _LIMIT = "a0", "a3", "a4", "a5", "a6"  # once the sums are made
_STAGED_A_TURN = 24  # inputs


def most_words_beside(words: int) -> int:
    """How long a tile's other side can be."""
    return max(n for n in range(1, len(REGISTERS)) if _first_sum(words, n) + words * n <= len(REGISTERS))


def _first_sum(rows: int, columns: int) -> int:
    return max(outer.registers_taken(rows, columns), _ENDING_REGISTERS)


@cache
def routine(packing: Packing, loop_bytes: int) -> Routine:
    return _Tiles(packing, loop_bytes).routine()


class _Tiles:
    def __init__(self, packing: Packing, loop_bytes: int) -> None:
        self.asm, self.packing, self.loop_bytes = riscv.assembly(), packing, loop_bytes
        self.gemm, self.pixels = packing.gemm, packing.pixels
        self.inputs, self.weights = Pointer(self.asm, "a0", SPARE), Pointer(self.asm, "a1", SPARE)
        self.first_sum = _first_sum(self.pixels.words, packing.columns(packing.group))

    def routine(self) -> Routine:
        asm, packing, gemm = self.asm, self.packing, self.gemm
        used = max(self.first_sum + self.pixels.words * packing.columns(packing.group), 4 + self.pixels.count)
        totals = self.pixels.count * packing.group.count * (packing.parts > 1)
        with riscv.frame(asm, REGISTERS[:used], 4 * (_SLOTS + totals)) as stack_bytes:
            arguments = (_OUT, _WEIGHTS, *[_STAGED] * bool(packing.staged), _COUNT)
            asm(*(f"sw a{number}, {slot}" for number, slot in enumerate(arguments, 1)))
            with asm.loop(None) as next_tile:
                asm(f"sw a0, {_IN}")
                if packing.staged:
                    self._stage()
                asm(f"lw a1, {_WEIGHTS}")
                for group, times in packing.groups:
                    self._groups(group, times)
                asm(*riscv.add("a0", "a0", self.pixels.count * gemm.out_pitch - gemm.channels, SPARE))
                asm(f"sw a0, {_OUT}", f"lw a0, {_IN}")
                self.inputs.advance(self.pixels.count * gemm.in_pitch)
                self._count_down(_COUNT, next_tile)
        return asm.finish(stack_bytes)

    def _count_down(self, slot: str, again: str) -> None:
        self.asm(f"lw a2, {slot}", "addi a2, a2, -1", f"sw a2, {slot}")
        riscv.far_branch(self.asm, "a2", "zero", again)

    def _stage(self) -> None:
        asm, pixels, staged = self.asm, self.pixels, self.weights
        values = REGISTERS[4:][: pixels.count]

        def pack(inputs: int) -> None:
            for k in range(inputs):
                for pixel, value in enumerate(values):
                    asm(f"lb {value}, {self.inputs.at(k + pixel * self.gemm.in_pitch)}")
                for word, guests in enumerate(pixels.guests):
                    for guest, shift in guests:
                        asm(f"slli a2, {values[guest]}, {shift}", f"add {values[word]}, {values[word]}, a2")
                    asm(f"sw {values[word]}, {staged.at(4 * (k * pixels.words + word))}")
            self.inputs.advance(inputs)
            staged.advance(4 * inputs * pixels.words)

        asm.note(f"Pack {pixels.count} pixels into {pixels.words} words, for sums of {pixels.bits} bits")
        asm(f"lw a1, {_STAGED}")
        rest, per_turn, turns = unrolled(self.gemm.depth, _STAGED_A_TURN // pixels.count)
        if turns:
            asm(*riscv.add("a3", "a0", turns * per_turn, "a3"))
            with asm.loop(turns) as again:
                pack(per_turn)
                asm(f"bne a0, a3, {again}")
        pack(rest)

    def _groups(self, group: Lanes, times: int) -> None:
        """Leaves a0 at the first pixel's next output."""
        asm = self.asm
        if times == 1:
            self._group(group)
            return
        asm(f"lw a0, {_OUT}", *riscv.add("a0", "a0", times * group.count, SPARE), f"sw a0, {_OUT_END}")
        with asm.loop(times) as again:
            self._group(group)
            asm(f"lw a2, {_OUT_END}")
            riscv.far_branch(asm, "a0", "a2", again)

    def _group(self, group: Lanes) -> None:
        asm, packing = self.asm, self.packing
        columns = packing.columns(group)
        sums = [REGISTERS[self.first_sum + row * columns :][:columns] for row in range(self.pixels.words)]
        asm.note(f"{self.pixels.count} x {group.count} sums in {self.pixels.words} x {columns} registers")
        asm(f"lw a0, {_STAGED if packing.staged else _IN}")
        if packing.parts == 1:
            self._part(group, sums)
            self._finish(group, self._unpacked(group, sums))
            return
        outputs = [(pixel, channel) for channel in range(group.count) for pixel in range(self.pixels.count)]
        totals = {output: f"{4 * (_SLOTS + index)}(sp)" for index, output in enumerate(outputs)}
        asm(*(f"sw zero, {total}" for total in totals.values()), f"li a2, {packing.parts}", f"sw a2, {_PARTS}")
        with asm.loop(packing.parts) as again:
            self._part(group, sums)
            asm.note("Unpack, and add to the totals")
            for pixel, channel, value, lines in self._unpacked(group, sums):
                total = totals[pixel, channel]
                asm(*lines, f"lw a2, {total}", f"add a2, a2, {value}", f"sw a2, {total}")
            self._count_down(_PARTS, again)
        self._finish(group, ((*output, _VALUE, [f"lw {_VALUE}, {total}"]) for output, total in totals.items()))

    def _part(self, group: Lanes, sums: Sums) -> None:
        """The first step sets the sums, so it stays outside the loop."""
        asm, rows, columns = self.asm, len(sums), len(sums[0])
        steps = self.gemm.depth // self.packing.parts - 1
        most = outer.most_steps(rows, columns, self.loop_bytes)
        before, per_turn, turns = unrolled(steps, max(min(most, steps // 2), 1))
        self._multiply(group, sums, 1 + before, first=True)
        if turns:
            length = turns * per_turn * self.packing.step_bytes(group)
            asm(*riscv.add("a2", "a1", length, "a2"), f"sw a2, {_WEIGHTS_END}")
            with asm.loop(turns) as again:
                self._multiply(group, sums, per_turn, first=False)
                asm(f"lw a2, {_WEIGHTS_END}", f"bne a1, a2, {again}")
        if self.packing.quads:
            quads.remove_offsets(asm, sums[0])

    def _multiply(self, group: Lanes, sums: Sums, steps: int, first: bool) -> None:
        asm, packing, rows, columns = self.asm, self.packing, len(sums), len(sums[0])
        pixel_load, pitch, step_bytes = ("lw", 4, 4 * rows) if packing.staged else ("lb", self.gemm.in_pitch, 1)
        size = packing.weight_bytes
        weight_load = {1: "lb", 2: "lh", 4: "lw"}[size]
        for step in range(steps):
            if packing.quads:
                source, offset = self.inputs.at(step), step * packing.step_bytes(group)
                quads.step(asm, source, self.weights, offset, sums[0], first and step == 0)
                continue
            pixels = [(pixel_load, self.inputs, step * step_bytes + row * pitch) for row in range(rows)]
            weights = [(weight_load, self.weights, (step * columns + column) * size) for column in range(columns)]
            outer.step(asm, pixels, weights, sums, first and step == 0)
        self.inputs.advance(steps * step_bytes)
        self.weights.advance(steps * packing.step_bytes(group))

    def _unpacked(self, group: Lanes, sums: Sums) -> Iterator[tuple[int, int, str, list[str]]]:
        """Pixel, channel, the register of its sum and the way there, one channel after another."""
        if self.packing.staged:
            for channel, column in enumerate(zip(*sums, strict=True)):
                for pixel, value, lines in self.pixels.unpack(column, _VALUE):
                    yield pixel, channel, value, lines
        elif self.packing.quads:
            for channel, (value, lines) in zip(range(group.count), quads.unpack(sums[0], _VALUE), strict=False):
                yield 0, channel, value, lines
        else:
            for alike in zip(*(group.unpack(row, _VALUE) for row in sums), strict=True):
                for pixel, (channel, value, lines) in enumerate(alike):
                    yield pixel, channel, value, lines

    def _finish(self, group: Lanes, outputs: Iterator[tuple[int, int, str, list[str]]]) -> None:
        asm, packing, requantizer = self.asm, self.packing, Requantizer(self.gemm.epilogue)
        weight_bytes = self.gemm.depth * packing.step_bytes(group)
        biases = aligned(weight_bytes) - weight_bytes
        multipliers = biases + 4 * group.count
        out, loaded = Pointer(asm, _OUTPUT, SPARE), None
        asm.note("Rescale and store")
        asm(f"lw {_OUTPUT}, {_OUT}")
        requantizer.prepare(asm, _LIMIT)
        for pixel, channel, value, lines in outputs:
            if channel != loaded:
                asm(f"lw {_BIAS}, {self.weights.at(biases + 4 * channel)}")
                if loaded is None or not packing.shared_multiplier:
                    asm(f"lw {_MULTIPLIER}, {self.weights.at(multipliers + 4 * channel)}")
                loaded = channel
            asm(*lines, f"add {_VALUE}, {value}, {_BIAS}")
            requantizer.apply(asm, _VALUE, _MULTIPLIER, _LIMIT)
            asm(f"sb {_VALUE}, {out.at(pixel * self.gemm.out_pitch + channel)}")
        self.weights.advance(multipliers + 4 * (1 if packing.shared_multiplier else group.count))
        out.advance(group.count)
        asm(f"sw {_OUTPUT}, {_OUT}")
