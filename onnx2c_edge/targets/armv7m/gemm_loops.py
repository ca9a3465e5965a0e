"""The loops of a Thumb-2 tile routine: over tiles, over groups of channels, and along the depth.

The routine is tiles(in, out, weights, staged, count). It stages a tile's pixels, then streams the weights past them,
one group of channels after another. r0 walks the staged pixels and r1 the weights; the arithmetic gets the other twelve
registers, so everything else lives on the stack.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

from onnx2c_edge.kernels.assembly import Assembly, Routine, unrolled
from onnx2c_edge.kernels.microkernel import Gemm
from onnx2c_edge.targets.armv7m import thumb2

_SPARE_WORDS = 5
OUT_END, STAGED_END, *SPARE = (f"[sp, #{4 * slot}]" for slot in range(_SPARE_WORDS))
IN, OUT, WEIGHTS, STAGED = (f"[sp, #{4 * (_SPARE_WORDS + slot)}]" for slot in range(4))
_STACK_BYTES = 4 * (_SPARE_WORDS + 13)
_COUNT = f"[sp, #{_STACK_BYTES}]"


class TileLoops(ABC):
    """A subclass supplies the arithmetic. A step is what it does with `step_bytes` of the staged pixels."""

    def __init__(
        self, asm: Assembly, gemm: Gemm, pixels: int, group: int, steps: int, step_bytes: int, unroll: int
    ) -> None:
        self.asm, self.gemm, self.pixels, self.group = asm, gemm, pixels, group
        self.steps, self.step_bytes, self.unroll = steps, step_bytes, unroll
        self.out_bytes = 1 + gemm.epilogue.wide

    def prepare(self) -> None:  # noqa: B027
        """Once a call, with r2 at the weights: may fill the SPARE slots, using r4 upwards."""

    @abstractmethod
    def stage(self) -> int:
        """From the pixels at r0 to the staging area at r1. Returns how far r0 moved."""

    @abstractmethod
    def start(self, channels: int, straight: bool) -> None:
        """Set up a group's sums. `straight`: the first step is outside the loop, and may finish the job."""

    @abstractmethod
    def multiply(self, channels: int, steps: int, first: bool) -> int:
        """Some steps, without moving r0 or r1. Returns the bytes of weights that they read."""

    @abstractmethod
    def finish(self, channels: int, staged_end: int) -> Iterable[tuple[str, int]]:
        """Rescale, and leave r1 at the next group. The staged steps end at r0 + staged_end.

        Returns the registers to store, none of r0, r2 and r3, with their places among the group's outputs.
        """

    def routine(self) -> Routine:
        asm, gemm = self.asm, self.gemm
        groups, rest = divmod(gemm.channels, self.group)
        self.enter()
        self.prepare()
        if self.steps > min(self.unroll, self._unroll_of(rest or self.group)):
            thumb2.add(asm, "r3", self.steps * self.step_bytes)
            asm(f"str r3, {STAGED_END}")
        with asm.loop(None) as next_tile:
            asm(f"ldr r1, {STAGED}")
            thumb2.add(asm, "r0", self.pixels * gemm.in_pitch * gemm.in_bytes - self.stage())
            asm(f"str r0, {IN}", f"ldr r0, {STAGED}", f"ldr r1, {WEIGHTS}")
            if groups > 1:
                asm(f"ldr r2, {OUT}")
                thumb2.add(asm, "r2", groups * self.group * self.out_bytes)
                asm(f"str r2, {OUT_END}")
                self.whole_groups(groups)
            elif groups:
                self._group(self.group, [])
            if rest:
                self._group(rest, [])
            thumb2.add(asm, "r2", (self.pixels * gemm.out_pitch - gemm.channels) * self.out_bytes)
            self.count_down(next_tile)
        return self.leave()

    def enter(self) -> None:
        self.asm(f"push {thumb2.listed([*thumb2.REGISTERS[:12], 'lr'])}", f"sub sp, #{4 * _SPARE_WORDS}")

    def whole_groups(self, groups: int) -> None:
        """Until the output reaches OUT_END. The count serves only the estimate."""
        with self.asm.loop(groups) as next_group:
            self._group(self.group, [f"ldr r3, {OUT_END}"])
            self.asm("cmp r2, r3", f"bne {next_group}")

    def count_down(self, next_tile: str) -> None:
        """With r2 at the next tile's output."""
        self.asm(f"ldr r3, {_COUNT}", f"ldr r0, {IN}", f"str r2, {OUT}")
        self.asm("subs r3, #1", f"str r3, {_COUNT}", f"bne {next_tile}")

    def leave(self) -> Routine:
        self.asm(f"add sp, #{4 * (_SPARE_WORDS + 4)}", f"pop {thumb2.listed([*thumb2.REGISTERS[4:12], 'pc'])}")
        return self.asm.finish(_STACK_BYTES)

    def staging_loop(self, turns: int, source_bytes: int, body: Callable[[int], None], counter: str) -> int:
        """Run body(offset from r0) for consecutive pieces of the source. Returns how far r0 moved."""
        before, per_turn, loops = unrolled(turns, max(self.unroll // 4, 1))
        if loops:
            self.asm(*thumb2.constant(counter, loops))
            with self.asm.loop(loops) as again:
                for piece in range(per_turn):
                    body(piece * source_bytes)
                thumb2.add(self.asm, "r0", per_turn * source_bytes)
                self.asm(f"subs {counter}, #1", f"bne {again}")
        for piece in range(before):
            body(piece * source_bytes)
        return loops * per_turn * source_bytes

    def _unroll_of(self, channels: int) -> int:
        """Leftover channels run once a tile, so beside many groups they are not worth as much code."""
        return (
            self.unroll if channels == self.group or self.gemm.channels < 4 * self.group else max(self.unroll // 2, 1)
        )

    def _group(self, channels: int, also_load: Sequence[str]) -> None:
        asm = self.asm
        before, per_turn, turns = unrolled(self.steps, self._unroll_of(channels))
        asm.note(f"{self.pixels} x {channels} sums" + (", for the channels left over" if channels < self.group else ""))
        self.start(channels, straight=before > 0)
        if before:
            thumb2.add(asm, "r1", self.multiply(channels, before, first=True))
        if turns:
            thumb2.add(asm, "r0", before * self.step_bytes)
            with asm.loop(turns) as again:
                thumb2.add(asm, "r1", self.multiply(channels, per_turn, first=False))
                thumb2.add(asm, "r0", per_turn * self.step_bytes)
                asm(f"ldr r2, {STAGED_END}", "cmp r0, r2", f"bne {again}")
        asm.note("Rescale and store")
        outputs = list(self.finish(channels, 0 if turns else before * self.step_bytes))
        asm(f"ldr r2, {OUT}", f"ldr r0, {STAGED}", *also_load)
        size = self.out_bytes
        asm(*(f"str{'bh'[size - 1]} {register}, [r2, #{offset * size}]" for register, offset in outputs))
        asm(f"adds r2, #{channels * size}", f"str r2, {OUT}")


class PairLoops(TileLoops):
    """A step is two inputs of each pixel, staged as a word of two int16, and each output has a register for its sum.

    The weights hold each group's biases before its steps and its multipliers after them, or one multiplier before all.
    """

    def __init__(
        self, asm: Assembly, gemm: Gemm, pixels: int, group: int, steps: int, unroll: int, shared_multiplier: bool
    ) -> None:
        super().__init__(asm, gemm, pixels, group, steps, 4 * pixels, unroll)
        self.shared_multiplier = shared_multiplier
        first_sum = len(thumb2.REGISTERS) - pixels * group
        self.spare = thumb2.REGISTERS[2:first_sum]
        self.sums = [thumb2.REGISTERS[first_sum + p * group :][:group] for p in range(pixels)]

    def prepare(self) -> None:
        if self.shared_multiplier:
            self.asm("ldr r4, [r2], #4", f"str r4, {SPARE[0]}", f"str r2, {WEIGHTS}")

    def load_biases(self, channels: int, stored: int, straight: bool) -> None:
        self.asm(thumb2.load_many("r1", self.sums[0][:stored]))
        if not straight:
            self.asm(*(f"mov {row[c]}, {self.sums[0][c]}" for row in self.sums[1:] for c in range(channels)))

    def input_loads(self, step: int) -> list[str]:
        return [f"ldr {{}}, [r0, #{step * self.step_bytes + 4 * p}]" for p in range(self.pixels)]

    def load_multipliers(self, stored: int) -> tuple[str, ...]:
        """Returns each channel's register."""
        multipliers = self.spare[:1] * stored if self.shared_multiplier else self.spare[:stored]
        self.asm(f"ldr r2, {SPARE[0]}" if self.shared_multiplier else thumb2.load_many("r1", multipliers))
        return multipliers

    def outputs(self, channels: int) -> list[tuple[str, int]]:
        return [(row[c], p * self.gemm.out_pitch + c) for p, row in enumerate(self.sums) for c in range(channels)]
