"""Matrix products on pairs.

MULS overwrites an operand, so each multiply needs a fresh one, and LDM is the cheapest source. A step therefore *holds*
one pair in r0, and *streams* others past it from r1, into sums from r4 up. One pixel by four channels streams the
weights. Two or four pixels by one channel stream the staged pixels, and so share the unpacking of one-byte weights.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from onnx2c_edge.kernels.armv6m.packing import Packing
from onnx2c_edge.kernels.armv6m.rescale import Rescaler
from onnx2c_edge.kernels.armv6m.thumb1 import CENTRE, Cursor, Thumb1, add_pair_product, fetch, keep
from onnx2c_edge.kernels.assembly import Routine, Unencodable, unrolled
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.product import Product, Tiles
from onnx2c_edge.kernels.shapes import Filters
from onnx2c_edge.kernels.thumb import listed

_UNROLLS = (2, 4, 8, 16, 26)  # steps
_MOST_STAGED_BYTES = 1200  # of a tile with several pixels

_SUMS = ("r4", "r5", "r6", "r7")
_HELD, _OUT, _ROUNDING, _MASK, _UNCENTRE = "r8", "r9", "r10", "r11", "r12"
_SLOTS = 7


def tiles(product: Product, filters: Filters, machine: Machine) -> Iterator[Tiles]:
    rescaler = Rescaler.of(product.ending, filters)
    if rescaler is None:
        return
    for pixels, weight_bytes in [(1, 1), (2, 1), (4, 1)] + [(1, 2)] * machine.spends_flash:
        offsets = (False, True) if pixels == 1 else (False,)
        packings = (Packing(product, pixels, weight_bytes, offset, rescaler) for offset in offsets)
        packing = next((packing for packing in packings if packing.holds(filters.weights)), None)
        if packing is None or (pixels > 1 and 4 * pixels * packing.steps > _MOST_STAGED_BYTES):
            continue
        variant, staged = f"pairs {pixels}x{packing.group} int{8 * weight_bytes}", 4 * pixels * packing.steps
        for unroll in sorted({min(unroll, packing.steps) for unroll in _UNROLLS}):
            with suppress(Unencodable):
                routine = _routine(packing, unroll)
                function = Function(f"tiles_{product.label}", "armv6m/tiles.c.j2", packing, routine=routine)
                yield Tiles(variant, function, pixels, packing, routine.fixed_cost, routine.cost_each, staged, True)


@cache
def _routine(packing: Packing, unroll: int) -> Routine:
    return (_OnePixel if packing.pixels == 1 else _OneChannel)(packing, unroll).routine()


class _Loops:
    """tiles(in, out, weights, staged, count): stages a tile's pixels, then takes the channels group by group."""

    def __init__(self, packing: Packing, unroll: int) -> None:
        self.packing, self.product, self.unroll = packing, packing.product, unroll
        # sp is the one pointer that costs no low register, but only steps outside a loop can use it.
        self.on_stack = packing.pixels == 1 and packing.steps < 2 * unroll
        base = 4 * packing.steps * self.on_stack
        self.asm = Thumb1(base + 4 * _SLOTS)
        slots = (f"[sp, #{base + 4 * slot}]" for slot in range(_SLOTS))
        self.source, self.weights, self.staged, self.staged_end, self.out_end, self.total, self.turns = slots

    def group(self, channels: int) -> None:
        """Leaves _OUT, and r0, at the next group's first output."""
        raise NotImplementedError

    def routine(self) -> Routine:
        asm, packing, product = self.asm, self.packing, self.product
        groups, rest = divmod(product.channels, packing.group)
        out_end = "lr" if packing.pixels == 1 else self.out_end
        asm(*["mov r3, sp"] * self.on_stack, keep("r1", _OUT), keep("r2", self.weights), keep("r3", self.staged))
        asm.advance("r3", 4 * packing.pixels * packing.steps, "r4")
        asm(keep("r3", self.staged_end))
        for place, value in ((_ROUNDING, packing.rescaler.rounding), (_MASK, 0x00FF00FF), (_UNCENTRE, -CENTRE)):
            asm.constant("r4", value)
            asm(keep("r4", place))
        with asm.repeat(None, spoils_lr=True):
            self._stage()
            asm(fetch("r1", self.weights), *[keep("r1", _HELD)] * (packing.pixels > 1))
            if groups > 1:
                asm.constant("r0", groups * packing.group)
                asm(f"add r0, {_OUT}", keep("r0", out_end))
                with asm.repeat(groups):
                    self.group(packing.group)
                    asm(*(["cmp r0, lr"] if out_end == "lr" else [fetch("r2", out_end), "cmp r0, r2"]))
            elif groups:
                self.group(packing.group)
            if rest:
                self.group(rest)
            asm.advance(_OUT, packing.pixels * product.out_pitch - product.channels, "r2")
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
        if self.product.in_pitch % 4 == 0:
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
            by_word = self.product.in_pitch % 4 == 0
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
        left = self.product.depth % 4
        for low in range(0, left, 2):
            pair(low, low + 1 if low + 1 < left else None, low // 2)
        asm.advance("r0", self.product.in_pitch - 4 * packing.quads, "r2")
        return 2 * packing.quads * step_bytes


class _OnePixel(_Loops):
    """_HELD walks the staged pixel, and r1 the weights."""

    def group(self, channels: int) -> None:
        asm, packing, sums = self.asm, self.packing, _SUMS[:channels]
        asm.note(f"1 x {channels} sums")
        asm(f"ldm r1!, {listed(sums)}")
        if packing.offsets:
            asm(fetch("r0", self.total))
            asm(*(line for total in sums for line in ("ldm r1!, {r2}", "muls r2, r0", f"adds {total}, {total}, r2")))
        before, per_turn, turns = unrolled(packing.steps, self.unroll)
        if self.on_stack and turns:
            before, per_turn, turns = 2 * self.unroll - packing.steps, packing.steps - self.unroll, 2
        elif turns:
            asm(fetch("r2", self.staged), keep("r2", _HELD))
        self._steps(before, sums, self.on_stack)
        if turns:
            if self.on_stack:
                asm(f"add r2, sp, #{4 * before}", keep("r2", _HELD))
            else:
                asm.advance(_HELD, 4 * before, "r2")
            with asm.repeat(turns):
                self._steps(per_turn, sums, False)
                asm.advance(_HELD, 4 * per_turn, "r2")
                asm(fetch("r2", self.staged_end), f"cmp r2, {_HELD}")
        asm.note("Rescale and store")
        asm(fetch("r0", _OUT))
        for c, total in enumerate(sums):
            loads = f"ldrh {{}}, [r1, #{4 * c}]", f"ldrh {{}}, [r1, #{4 * c + 2}]"
            packing.rescaler.finish(asm, total, loads, _ROUNDING)
            asm(f"strb r2, [r0, #{c}]")
        asm(f"adds r1, #{4 * channels}", f"adds r0, #{channels}", keep("r0", _OUT))

    def _steps(self, count: int, sums: tuple[str, ...], by_sp: bool) -> None:
        asm = self.asm
        for step in range(count):
            asm(*[fetch("r0", _HELD)] * (not by_sp), f"ldr r0, [{'sp' if by_sp else 'r0'}, #{4 * step}]")
            for first in range(0, len(sums), 2):
                streamed = ("r2", "r3")[: len(sums) - first]
                if self.packing.weight_bytes == 2:
                    asm(f"ldm r1!, {listed(streamed)}")
                else:
                    asm("ldm r1!, {r3}")
                    self.unpack("r3", "r2")
                for total, weight in zip(sums[first:], streamed, strict=False):
                    asm(*add_pair_product(total, weight, "r0"))


class _OneChannel(_Loops):
    """_HELD walks the weights, and r1 the staged pixels. Two pixels leave r6 and r7 to stand in for high registers."""

    def group(self, channels: int) -> None:
        asm, steps, sums = self.asm, self.packing.steps, _SUMS[: self.packing.pixels]
        roomy = len(sums) == 2
        asm.note(f"{len(sums)} x 1 sums")
        asm(fetch("r7", _HELD), "ldr r4, [r7, #0]", *(f"movs {total}, r4" for total in sums[1:]))
        asm(fetch("r1", self.staged))
        _, words_a_turn, turns = unrolled(steps // 2, max(self.unroll // 2, 1))
        left, walker = steps - 2 * words_a_turn * turns, "r7" if roomy else _HELD
        if turns:
            with asm.repeat(turns):
                self._steps(2 * words_a_turn, sums)
                asm.advance(walker, 4 * words_a_turn, "r2")
                asm(fetch("r2", self.staged_end))
                asm.advance("r2", -4 * len(sums) * left, "r3")
                asm("cmp r1, r2")
        self._steps(left, sums)
        asm.note("Rescale and store")
        at, out = 4 + 4 * ((left + 1) // 2), Cursor(asm, "r0", "r3")
        asm(fetch("r1", walker), f"adds r1, #{at}", "adds r0, r1, #4", keep("r0", _HELD), fetch("r0", _OUT))
        for pixel, total in enumerate(sums):
            self.packing.rescaler.finish(asm, total, ("ldrh {}, [r1, #0]", "ldrh {}, [r1, #2]"), _ROUNDING)
            asm(f"strb r2, {out.at(pixel * self.product.out_pitch)}")
        out.settle(1)
        asm(keep("r0", _OUT))

    def _steps(self, count: int, sums: tuple[str, ...]) -> None:
        asm, roomy = self.asm, len(sums) == 2
        for step in range(count):
            if step % 2 == 0 and roomy:
                asm(f"ldr r6, [r7, #{4 + 2 * step}]")
                self.unpack("r6", "r0")
            elif step % 2 == 0:
                asm(fetch("r2", _HELD), f"ldr r2, [r2, #{4 + 2 * step}]")
                self.unpack("r2", "r0")
                asm(keep("r2", "lr"))
            elif not roomy:
                asm(fetch("r0", "lr"))
            held = "r6" if step % 2 and roomy else "r0"
            for first, second in zip(sums[0::2], sums[1::2], strict=True):
                asm("ldm r1!, {r2, r3}", *add_pair_product(first, "r2", held), *add_pair_product(second, "r3", held))
