"""The loops of a Thumb-1 tile routine, over tiles and over groups of channels, and the staging of inputs as pairs."""

from abc import ABC, abstractmethod

from onnx2c_edge.kernels.assembly import Routine, unrolled
from onnx2c_edge.targets.armv6m.packing import Packing
from onnx2c_edge.targets.armv6m.thumb1 import CENTRE, Thumb1, add_pair_product, fetch, keep

HELD, OUT, ROUNDING, _MASK, _UNCENTRE = "r8", "r9", "r10", "r11", "r12"
_SLOTS = 7


class TileLoops(ABC):
    """tiles(in, out, weights, staged, count): stages a tile's pixels, then takes the channels group by group."""

    def __init__(self, packing: Packing, unroll: int) -> None:
        self.packing, self.gemm, self.unroll = packing, packing.gemm, unroll
        # sp is the one pointer that costs no low register, but only steps outside a loop can use it.
        self.on_stack = packing.pixels == 1 and packing.steps < 2 * unroll
        base = 4 * packing.steps * self.on_stack
        self.asm = Thumb1(base + 4 * _SLOTS)
        slots = (f"[sp, #{base + 4 * slot}]" for slot in range(_SLOTS))
        self.source, self.weights, self.staged, self.staged_end, self.out_end, self.total, self.turns = slots

    @abstractmethod
    def group(self, channels: int) -> None:
        """Leaves OUT, and r0, at the next group's first output."""

    def routine(self) -> Routine:
        asm, packing, gemm = self.asm, self.packing, self.gemm
        groups, rest = divmod(gemm.channels, packing.group)
        out_end = "lr" if packing.pixels == 1 else self.out_end
        asm(*["mov r3, sp"] * self.on_stack, keep("r1", OUT), keep("r2", self.weights), keep("r3", self.staged))
        asm.advance("r3", 4 * packing.pixels * packing.steps, "r4")
        asm(keep("r3", self.staged_end))
        for place, value in ((ROUNDING, packing.requantizer.rounding), (_MASK, 0x00FF00FF), (_UNCENTRE, -CENTRE)):
            asm.constant("r4", value)
            asm(keep("r4", place))
        with asm.repeat(None, spoils_lr=True):
            self._stage()
            asm(fetch("r1", self.weights), *[keep("r1", HELD)] * (packing.pixels > 1))
            if groups > 1:
                asm.constant("r0", groups * packing.group)
                asm(f"add r0, {OUT}", keep("r0", out_end))
                with asm.repeat(groups):
                    self.group(packing.group)
                    asm(*(["cmp r0, lr"] if out_end == "lr" else [fetch("r2", out_end), "cmp r0, r2"]))
            elif groups:
                self.group(packing.group)
            if rest:
                self.group(rest)
            asm.advance(OUT, packing.pixels * gemm.out_pitch - gemm.channels, "r2")
            asm(fetch("r0", self.source), fetch("r2", asm.fifth), "subs r2, #1", keep("r2", asm.fifth))
        return asm.leave()

    def unpack(self, word: str, first: str) -> None:
        """Leaves the word's first pair in `first`, and its second in `word`."""
        self.asm(fetch(first, _MASK), f"ands {first}, {word}", f"subs {word}, {word}, {first}")
        self.asm(f"lsrs {word}, {word}, #8", f"add {first}, {_UNCENTRE}", f"add {word}, {_UNCENTRE}")

    def _stage(self) -> None:
        asm, pixels = self.asm, self.packing.pixels
        asm.note("Stage the inputs as pairs")
        asm(fetch("r1", self.staged))
        if self.gemm.in_pitch % 4 == 0:
            asm(fetch("r6", _MASK), fetch("r7", _UNCENTRE), "lsls r5, r7, #8", "adds r5, r5, r7", "negs r5, r5")
        if pixels == 1:
            self._stage_pixel()
        else:
            asm(f"movs r2, #{pixels}")
            with asm.repeat(pixels):
                asm(keep("r2", self.turns))
                asm.advance("r1", 4 - self._stage_pixel(), "r2")
                asm(fetch("r2", self.turns), "subs r2, #1")
        asm(keep("r0", self.source))
        if self.packing.offsets:
            asm.note("Sum the inputs, for the offsets")
            asm.constant("r0", 0x00010001)
            asm(fetch("r1", self.staged), fetch("r3", self.staged_end), "movs r4, #0")
            with asm.repeat(self.packing.steps):
                asm("ldm r1!, {r2}", *add_pair_product("r4", "r2", "r0"), "cmp r1, r3")
            asm(keep("r4", self.total))

    def _stage_pixel(self) -> int:
        """From r0, which moves to the next pixel, to r1. Returns how far r1 moved."""
        asm, packing, step_bytes = self.asm, self.packing, 4 * self.packing.pixels

        def pair(low: int, high: int | None, step: int) -> None:
            asm(f"ldrb r2, [r0, #{low}]", "sxtb r2, r2")
            if high is not None:
                asm(f"ldrb r3, [r0, #{high}]", "sxtb r3, r3", "lsls r3, r3, #16", "adds r2, r2, r3")
            asm(f"str r2, [r1, #{step * step_bytes}]")

        def quads(count: int) -> None:
            by_word = self.gemm.in_pitch % 4 == 0
            for quad in range(count):
                if not by_word:
                    pair(4 * quad, 4 * quad + 2, 2 * quad)
                    pair(4 * quad + 1, 4 * quad + 3, 2 * quad + 1)
                    continue
                asm("ldm r0!, {r2}", "eors r2, r5", "lsrs r3, r2, #8", "ands r2, r6", "ands r3, r6")
                asm("adds r2, r2, r7", "adds r3, r3, r7")
                stores = (f"str r{2 + half}, [r1, #{(2 * quad + half) * step_bytes}]" for half in (0, 1))
                asm(*(["stm r1!, {r2, r3}"] if packing.pixels == 1 else stores))
            asm.advance("r0", 0 if by_word else 4 * count, "r2")
            asm.advance("r1", 0 if by_word and packing.pixels == 1 else 2 * count * step_bytes, "r2")

        before, per_turn, turns = unrolled(packing.quads, min(max(self.unroll // 2, 1), 4))
        quads(before)
        if turns:
            asm.constant("r4", turns)
            with asm.repeat(turns):
                quads(per_turn)
                asm("subs r4, #1")
        left = self.gemm.depth % 4
        for low in range(0, left, 2):
            pair(low, low + 1 if low + 1 < left else None, low // 2)
        asm.advance("r0", self.gemm.in_pitch - 4 * packing.quads, "r2")
        return 2 * packing.quads * step_bytes
