"""Matrix products with VMLADAVA: sixteen MACs an instruction into a scalar sum, from weights of one byte each.

Nothing is widened or staged. A tile's first few input vectors stay in registers while a block of channels streams
past, and the rest are loaded between the multiplications, where they overlap with them. The block's sums go to
scratch, and are then rescaled eight at a time.

A depth that isn't whole vectors has its short piece first. That piece of the inputs is loaded under a mask, so the
weights need no padding.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Routine, Unencodable, unrolled
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.helium import vectors
from onnx2c_edge.targets.helium.dot_packing import LARGEST_BLOCK, UNIT, Packing
from onnx2c_edge.targets.helium.vectors import VECTOR_BYTES, Cursor, counted

_SHAPES = ((3, 2), (2, 2), (1, 4))  # pixels x channels
_UNROLLS = (4, 18)  # products of vectors in a turn of the innermost loop, for each sum

# Only even registers can hold a sum. r1 walks the weights, r9 the scratch and r11 the output; r12 counts tiles.
_SUMS = ("r0", "r2", "r4", "r6", "r8", "r10")
_PIXELS = ("r3", "r5", "r7")
_TOTALS, _OFFSET = _SUMS[4:], _PIXELS[2]  # for weights with offsets, in place of a third pixel
_GROUPS_LEFT, _CHANNELS_LEFT, _WEIGHTS, _SCRATCH = (f"[sp, #{4 * slot}]" for slot in range(4))
_STACK_BYTES = 4 * 13 + vectors.SAVED_VECTOR_BYTES


def tiles(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[Microkernel]:
    offsets = not filters.fit_int8
    if not Requantizer(gemm.epilogue).holds(filters.largest_sum) or not filters.fit_int8_with_offsets:
        return
    trimmings = (False, True) if gemm.channels % UNIT and gemm.channels < LARGEST_BLOCK else (False,)
    for (pixels, group), trimmed in itertools.product(_SHAPES[offsets:], trimmings):
        packing = Packing(gemm, pixels, group, offsets, filters.share_multiplier, trimmed)
        with suppress(Unencodable):
            for routine in dict.fromkeys(_routine(packing, unroll, machine.instructions) for unroll in _UNROLLS):
                function = Function(f"tiles_{gemm.label}", "helium/dot.c.j2", packing, routine=routine)
                costs, scratch = (routine.fixed_cost, routine.cost_each), 4 * pixels * packing.block
                yield Microkernel(
                    f"vmladav {pixels}x{group}", function, pixels, packing, *costs, scratch, packing.blocks == 1
                )


@cache
def _routine(packing: Packing, unroll: int, instructions: InstructionSet) -> Routine:
    return _Loops(Assembly(instructions, vectors.CONDITION), packing, unroll).routine()


class _Loops:
    def __init__(self, asm: Assembly, packing: Packing, unroll: int) -> None:
        self.asm, self.packing, self.gemm, self.unroll = asm, packing, packing.gemm, unroll
        self.pixels = range(packing.pixels)
        # The other vector registers take turns with the weights and the inputs that aren't held.
        wanted = [(piece, pixel) for piece in range(packing.pieces) for pixel in self.pixels]
        room = 7 if len(wanted) <= 7 else 6 if packing.pixels == 1 else 5
        self.held = {place: f"q{7 - index}" for index, place in enumerate(wanted[:room])}
        self.first_pieces = wanted[:room][-1][0] + 1
        self.before, self.per_turn, self.turns = unrolled(packing.pieces - self.first_pieces, unroll)
        # Pixel pointers rest where their accesses are likeliest to be within reach.
        self.rest = packing.start(min(packing.pieces - 1, self.first_pieces if self.turns else 7))
        self.ragged = self.gemm.channels % UNIT != 0
        self.uneven = packing.blocks > 1 and self.gemm.channels % packing.block != 0

    def routine(self) -> Routine:
        asm, packing, gemm = self.asm, self.packing, self.gemm
        asm("push {r4, r5, r6, r7, r8, r9, r10, r11, lr}", "ldr r12, [sp, #36]", f"vpush {vectors.SAVED_VECTORS}")
        asm("push {r0, r1, r2, r3}", "mov r11, r1")
        for pixel in self.pixels:
            thumb2.add(asm, "r0", gemm.in_pitch if pixel else self.rest)
            asm(f"mov {_PIXELS[pixel]}, r0")
        if not self.ragged:
            self._mask_short_piece()
        with asm.loop(None) as next_tile:
            asm(f"ldr r1, {_WEIGHTS}")
            if packing.blocks == 1:
                self._block()
            else:
                asm(*thumb2.constant("r0", gemm.channels), f"str r0, {_CHANNELS_LEFT}")
                with asm.loop(packing.blocks) as next_block:
                    self._block()
                    asm(f"ldr r0, {_CHANNELS_LEFT}", f"subs r0, #{packing.block}", f"str r0, {_CHANNELS_LEFT}")
                    asm(f"add r11, r11, #{packing.block}", f"bgt {next_block}")
            written = packing.blocks * packing.block if packing.blocks > 1 else 0
            thumb2.add(asm, "r11", packing.pixels * gemm.out_pitch - written)
            for pixel in self.pixels:
                thumb2.add(asm, _PIXELS[pixel], packing.pixels * gemm.in_pitch)
            asm("subs r12, #1", f"bne {next_tile}")
        asm("add sp, #16", f"vpop {vectors.SAVED_VECTORS}", "pop {r4, r5, r6, r7, r8, r9, r10, r11, pc}")
        return asm.finish(_STACK_BYTES)

    def _mask_short_piece(self) -> None:
        if short := self.gemm.depth % VECTOR_BYTES:
            self.asm(f"movs r0, #{short}", "vctp.8 r0")

    def _block(self) -> None:
        asm = self.asm
        if self.ragged:
            self._mask_short_piece()
        for (piece, pixel), vector in self.held.items():
            address = f"[{_PIXELS[pixel]}, #{self.packing.start(piece) - self.rest}]"
            if masked := piece == 0 and self.gemm.depth % VECTOR_BYTES != 0:
                asm(*["vps" + "t" * len(self.pixels)] * (pixel == 0))
            asm(f"vldrb{'t' * masked}.8 {vector}, {address}")
        if self.packing.offsets:
            asm.note("Each pixel's total, which the channels' offsets multiply")
            asm(*(f"mov {_TOTALS[pixel]}, #0" for pixel in self.pixels))
            self._along_depth(self._add_up)
        asm(f"ldr r9, {_SCRATCH}")
        asm.note(f"{self.packing.pixels} x {self.packing.group} sums at a time")
        self._across_block(self.packing.group, self._group, nested=self.turns > 0, size=self.packing.pieces)
        self._rescale()

    def _across_block(self, width: int, body: Callable[[int], None], *, nested: bool = False, size: int) -> None:
        """body(channels) for every `width` channels. `size` is about the products of vectors that it is worth."""
        whole, rest = divmod(self.gemm.channels, width)
        if turns := whole if self.packing.trimmed else (whole + (rest > 0)) / self.packing.blocks:
            self._repeat(turns, width, partial(body, width), nested, size)
        if self.packing.trimmed and rest:
            body(rest)

    def _repeat(self, turns: float, width: int, body: Callable[[], None], nested: bool, size: int) -> None:
        asm, block = self.asm, self.packing.block
        if self.uneven:
            asm(f"ldr lr, {_CHANNELS_LEFT}", f"cmp lr, #{block}", "it gt", f"movgt lr, #{block}")
            asm(f"add lr, lr, #{width - 1}", f"lsr lr, lr, #{width.bit_length() - 1}")
        if nested:
            asm(*[f"mov lr, #{int(turns)}"] * (not self.uneven))
            with asm.loop(turns) as again:
                asm(f"str lr, {_GROUPS_LEFT}")
                body()
                asm(f"ldr lr, {_GROUPS_LEFT}", "subs lr, #1", f"bne {again}")
            return
        fitting = [n for n in range(2, self.unroll // (size + 1) + 1) if not self.uneven and turns % n == 0]
        together = max(fitting, default=1)
        with counted(asm, turns / together, "lr" if self.uneven else None):
            for _ in range(together):
                body()

    def _along_depth(self, work: Callable[[range, Sequence[Cursor]], None]) -> None:
        """work(pieces, each pixel's cursor) over the whole depth. The pointers end where they began."""
        straight = range(self.first_pieces + self.before)
        moved = VECTOR_BYTES * self.before if self.turns else 0

        def run(pieces: range, origin: int, end: int) -> None:
            offsets = [
                [self.packing.start(piece) - origin for piece in pieces if (piece, pixel) not in self.held]
                for pixel in self.pixels
            ]
            cursors = [Cursor(self.asm, _PIXELS[pixel], offsets[pixel], end) for pixel in self.pixels]
            work(pieces, cursors)
            for cursor in cursors:
                cursor.close()

        run(straight, self.rest, moved)
        if self.turns:
            with counted(self.asm, self.turns):
                run(
                    range(straight.stop, straight.stop + self.per_turn), self.rest + moved, VECTOR_BYTES * self.per_turn
                )
            for pixel in self.pixels:
                thumb2.add(self.asm, _PIXELS[pixel], self.rest - self.gemm.depth)

    def _input(self, piece: int, pixel: int, cursors: Sequence[Cursor], spare: str) -> str:
        if (piece, pixel) not in self.held:
            cursors[pixel].access("vldrb.8", spare)
        return self.held.get((piece, pixel), spare)

    def _add_up(self, pieces: range, cursors: Sequence[Cursor]) -> None:
        for piece in pieces:
            for pixel in self.pixels:
                self.asm(f"vaddva.s8 {_TOTALS[pixel]}, {self._input(piece, pixel, cursors, 'q0')}")

    def _sum(self, pixel: int, channel: int) -> str:
        return _SUMS[pixel * self.packing.group + channel]

    def _group(self, group: int) -> None:
        asm = self.asm
        for channel in range(group * self.packing.offsets):
            asm(f"ldrsh {_OFFSET}, [r1], #2")
            asm(*(f"mul {self._sum(pixel, channel)}, {_OFFSET}, {_TOTALS[pixel]}" for pixel in self.pixels))
        self._along_depth(partial(self._multiply, range(group)))
        for pixel, channel in reversed([(p, c) for p in self.pixels for c in range(0, group, 2)]):
            offset = 4 * (pixel * self.packing.block + channel)
            address = f"[r9, #{offset}]" if offset else f"[r9], #{4 * group}"
            asm(f"strd {self._sum(pixel, channel)}, {self._sum(pixel, channel + 1)}, {address}")

    def _multiply(self, channels: range, pieces: range, cursors: Sequence[Cursor]) -> None:
        asm = self.asm
        for piece in pieces:
            mnemonic = "vmladava.s8" if piece or self.packing.offsets else "vmladav.s8"
            step = self.packing.start(piece + 1) - self.packing.start(piece)
            if len(self.pixels) == 1 or (piece, self.pixels[-1]) in self.held:
                inputs = [self._input(piece, pixel, cursors, "q1") for pixel in self.pixels]
                for channel in channels:
                    asm(f"vldrb.8 q0, [r1], #{step}")
                    asm(*(f"{mnemonic} {self._sum(pixel, channel)}, {inputs[pixel]}, q0" for pixel in self.pixels))
                continue
            for pixel in self.pixels:
                source = self._input(piece, pixel, cursors, "q2")
                for channel in channels:
                    asm(*[f"vldrb.8 q{channel}, [r1], #{step}"] * (pixel == 0))
                    asm(f"{mnemonic} {self._sum(pixel, channel)}, {source}, q{channel}")

    def _rescale(self) -> None:
        asm, packing, epilogue = self.asm, self.packing, self.gemm.epilogue
        asm.note("Rescale and store, eight channels at a time")
        if packing.shared_multiplier:
            asm("ldr r0, [r1], #4", "vdup.32 q6, r0")
        asm(f"ldr r0, {_SCRATCH}", *(f"add {_SUMS[p]}, r0, #{4 * p * packing.block}" for p in self.pixels[1:]))
        asm("mov r6, r11", *thumb2.constant("r10", epilogue.zero_point))
        if counts_down := self.ragged and not packing.trimmed:
            asm(f"ldr r8, {_CHANNELS_LEFT}" if packing.blocks > 1 else f"mov r8, #{self.gemm.channels}")
        results = [f"q{pixel}" for pixel in self.pixels]
        constants = ("q4", "q5", "q6") if packing.shared_multiplier else ("q4", "q5", "q6", "q7")

        def whole_unit() -> None:
            asm(*(f"vldrb.8 {vector}, [r1], #16" for vector in constants[: 2 if packing.shared_multiplier else 4]))
            for pixel, even in enumerate(results):
                odd, sums = f"q{pixel + 1}", _SUMS[pixel]
                asm(f"vld20.32 {{{even}, {odd}}}, [{sums}]", f"vld21.32 {{{even}, {odd}}}, [{sums}]!")
                asm(f"vadd.i32 {even}, {even}, q4", f"vadd.i32 {odd}, {odd}, q5")
                vectors.rescale(asm, epilogue, ((even, "q6"), (odd, constants[-1])), "r10")

        def half_unit() -> None:
            asm("vldrb.8 q4, [r1]", *["vldrb.8 q6, [r1, #32]"] * (not packing.shared_multiplier))
            for pixel, vector in enumerate(results):
                asm(f"vldrw.32 {vector}, [{_SUMS[pixel]}]", f"vadd.i32 {vector}, {vector}, q4")
                vectors.rescale(asm, epilogue, ((vector, "q6"),), "r10")

        def unit(channels: int) -> None:
            lanes, rescaled = (UNIT, whole_unit) if channels > UNIT // 2 else (UNIT // 2, half_unit)
            rescaled()
            vectors.clamp(asm, epilogue, results, "q3")
            bits, masked = 128 // lanes, counts_down or channels < lanes
            if counts_down:
                asm("vctp.16 r8", f"sub r8, r8, #{UNIT}")
            elif masked:
                asm(f"mov r8, #{channels}", f"vctp.{bits} r8")
            out = Cursor(asm, "r6", [pixel * self.gemm.out_pitch for pixel in self.pixels], UNIT * (channels == UNIT))
            out.access(f"vstrb.{bits}", *results, masked=masked)
            out.close()

        self._across_block(UNIT, unit, size=8)
