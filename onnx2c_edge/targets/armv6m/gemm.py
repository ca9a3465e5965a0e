"""Matrix products on pairs.

MULS overwrites an operand, so each multiply needs a fresh one, and LDM is the cheapest source. A step therefore *holds*
one pair in r0, and *streams* others past it from r1, into sums from r4 up. One pixel by four channels streams the
weights. Two or four pixels by one channel stream the staged pixels, and so share the unpacking of one-byte weights.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from onnx2c_edge.kernels.assembly import Routine, Unencodable, unrolled
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.targets.armv6m.epilogue import Requantizer
from onnx2c_edge.targets.armv6m.gemm_loops import HELD, OUT, ROUNDING, TileLoops
from onnx2c_edge.targets.armv6m.packing import Packing
from onnx2c_edge.targets.armv6m.thumb1 import Cursor, add_pair_product, fetch, keep
from onnx2c_edge.targets.armv7m.thumb2 import listed

_UNROLLS = (2, 4, 8, 16, 26)  # steps
_MOST_STAGED_BYTES = 1200  # of a tile with several pixels

_SUMS = ("r4", "r5", "r6", "r7")


def tiles(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[Microkernel]:
    requantizer = Requantizer.of(gemm.epilogue, filters)
    if requantizer is None:
        return
    for pixels, weight_bytes in [(1, 1), (2, 1), (4, 1)] + [(1, 2)] * machine.spends_flash:
        offsets = (False, True) if pixels == 1 else (False,)
        packings = (Packing(gemm, pixels, weight_bytes, offset, requantizer) for offset in offsets)
        packing = next((packing for packing in packings if packing.holds(filters.weights)), None)
        if packing is None or (pixels > 1 and 4 * pixels * packing.steps > _MOST_STAGED_BYTES):
            continue
        variant, staged = f"pairs {pixels}x{packing.group} int{8 * weight_bytes}", 4 * pixels * packing.steps
        for unroll in sorted({min(unroll, packing.steps) for unroll in _UNROLLS}):
            with suppress(Unencodable):
                routine = _routine(packing, unroll)
                function = Function(f"tiles_{gemm.label}", "armv6m/tiles.c.j2", packing, routine=routine)
                yield Microkernel(
                    variant, function, pixels, packing, routine.fixed_cost, routine.cost_each, staged, True
                )


@cache
def _routine(packing: Packing, unroll: int) -> Routine:
    return (_OnePixel if packing.pixels == 1 else _OneChannel)(packing, unroll).routine()


class _OnePixel(TileLoops):
    """HELD walks the staged pixel, and r1 the weights."""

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
            asm(fetch("r2", self.staged), keep("r2", HELD))
        self._steps(before, sums, self.on_stack)
        if turns:
            if self.on_stack:
                asm(f"add r2, sp, #{4 * before}", keep("r2", HELD))
            else:
                asm.advance(HELD, 4 * before, "r2")
            with asm.repeat(turns):
                self._steps(per_turn, sums, False)
                asm.advance(HELD, 4 * per_turn, "r2")
                asm(fetch("r2", self.staged_end), f"cmp r2, {HELD}")
        asm.note("Rescale and store")
        asm(fetch("r0", OUT))
        for c, total in enumerate(sums):
            loads = f"ldrh {{}}, [r1, #{4 * c}]", f"ldrh {{}}, [r1, #{4 * c + 2}]"
            packing.requantizer.finish(asm, total, loads, ROUNDING)
            asm(f"strb r2, [r0, #{c}]")
        asm(f"adds r1, #{4 * channels}", f"adds r0, #{channels}", keep("r0", OUT))

    def _steps(self, count: int, sums: tuple[str, ...], by_sp: bool) -> None:
        asm = self.asm
        for step in range(count):
            asm(*[fetch("r0", HELD)] * (not by_sp), f"ldr r0, [{'sp' if by_sp else 'r0'}, #{4 * step}]")
            for first in range(0, len(sums), 2):
                streamed = ("r2", "r3")[: len(sums) - first]
                if self.packing.weight_bytes == 2:
                    asm(f"ldm r1!, {listed(streamed)}")
                else:
                    asm("ldm r1!, {r3}")
                    self.unpack("r3", "r2")
                for total, weight in zip(sums[first:], streamed, strict=False):
                    asm(*add_pair_product(total, weight, "r0"))


class _OneChannel(TileLoops):
    """HELD walks the weights, and r1 the staged pixels. Two pixels leave r6 and r7 to stand in for high registers."""

    def group(self, channels: int) -> None:
        asm, steps, sums = self.asm, self.packing.steps, _SUMS[: self.packing.pixels]
        roomy = len(sums) == 2
        asm.note(f"{len(sums)} x 1 sums")
        asm(fetch("r7", HELD), "ldr r4, [r7, #0]", *(f"movs {total}, r4" for total in sums[1:]))
        asm(fetch("r1", self.staged))
        _, words_a_turn, turns = unrolled(steps // 2, max(self.unroll // 2, 1))
        left, walker = steps - 2 * words_a_turn * turns, "r7" if roomy else HELD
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
        asm(fetch("r1", walker), f"adds r1, #{at}", "adds r0, r1, #4", keep("r0", HELD), fetch("r0", OUT))
        for pixel, total in enumerate(sums):
            self.packing.requantizer.finish(asm, total, ("ldrh {}, [r1, #0]", "ldrh {}, [r1, #2]"), ROUNDING)
            asm(f"strb r2, {out.at(pixel * self.gemm.out_pitch)}")
        out.settle(1)
        asm(keep("r0", OUT))

    def _steps(self, count: int, sums: tuple[str, ...]) -> None:
        asm, roomy = self.asm, len(sums) == 2
        for step in range(count):
            if step % 2 == 0 and roomy:
                asm(f"ldr r6, [r7, #{4 + 2 * step}]")
                self.unpack("r6", "r0")
            elif step % 2 == 0:
                asm(fetch("r2", HELD), f"ldr r2, [r2, #{4 + 2 * step}]")
                self.unpack("r2", "r0")
                asm(keep("r2", "lr"))
            elif not roomy:
                asm(fetch("r0", "lr"))
            held = "r6" if step % 2 and roomy else "r0"
            for first, second in zip(sums[0::2], sums[1::2], strict=True):
                asm("ldm r1!, {r2, r3}", *add_pair_product(first, "r2", held), *add_pair_product(second, "r3", held))
