"""GEMM with VMLADAVA: sixteen MACs an instruction into a scalar accumulator, from weights of one byte each.

Nothing is widened or staged. A tile's first few input vectors stay in registers while a block of channels streams
past, and the rest are loaded between the multiplications, where they overlap with them. The block's sums go to
scratch, and are then requantised eight at a time.

A depth that isn't whole vectors has its short piece first. That piece of the inputs is loaded under a mask, so the
weights need no padding.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from onnx2c_edge.kernels.assembly import Address, Instruction, Place, Pointer, Processor, Routine, slot, unrolled
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel, assembled
from onnx2c_edge.targets.armv6m.thumb1 import past
from onnx2c_edge.targets.helium.dot_packing import LARGEST_BLOCK, UNIT, Blocks
from onnx2c_edge.targets.helium.vectors import VECTOR_BYTES, Helium, has_vector_clamp, op

_SHAPES = ((3, 2), (2, 2), (1, 4))  # pixels x channels
_UNROLLS = (4, 18)  # products of vectors in a turn of the innermost loop, for each accumulator

# Only even registers can accumulate. r1 walks the weights, r9 the scratch and r11 the output; r12 counts tiles.
_ACCUMULATORS = ("r0", "r2", "r4", "r6", "r8", "r10")
_PIXELS = ("r3", "r5", "r7")
_TOTALS, _OFFSET = _ACCUMULATORS[4:], _PIXELS[2]  # for weights with offsets, in place of a third pixel
_CHANNELS_LEFT, _SCRATCH = slot("channels_left"), slot("scratch")

_Walks: TypeAlias = Sequence[Iterator[Address]]  # of each pixel's pointer


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    offsets = envelope.weight_bytes > 1
    if not Requantizer(gemm.epilogue).holds(envelope.largest_sum) or not envelope.fits_int8_with_offsets:
        return
    if gemm.wide_inputs or not has_vector_clamp(gemm.epilogue):
        return
    trimmings = (False, True) if gemm.channels % UNIT and gemm.channels < LARGEST_BLOCK else (False,)
    for (pixels, group), trimmed in itertools.product(_SHAPES[offsets:], trimmings):
        packing = Blocks(gemm, pixels, group, offsets, envelope.shares_multiplier, trimmed)
        variant, scratch = f"vmladav {pixels}x{group}", 4 * pixels * packing.block
        for each in assembled(variant, "helium/dot.c.j2", packing, _write, machine.processor, _UNROLLS, scratch):
            yield replace(each, reads_first=packing.blocks == 1)


def _write(processor: Processor, packing: Blocks, unroll: int) -> Routine:
    return _Loops(Helium(processor, "in", "out", "weights", "scratch", "tiles", spare="lr"), packing, unroll).routine()


class _Loops:
    def __init__(self, asm: Helium, packing: Blocks, unroll: int) -> None:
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
        self.sums_at = "r9"
        if "r9" not in asm.registers and packing.pixels + packing.offsets < len(_PIXELS):
            self.sums_at = _PIXELS[packing.pixels]

    def routine(self) -> Routine:
        asm, packing, gemm = self.asm, self.packing, self.gemm
        asm(op("ldr", "r12", slot("tiles")), op("mov", "r11", "r1"))
        for pixel in self.pixels:
            asm.add(_PIXELS[pixel], self.rest + pixel * gemm.in_pitch, source="r0")
        if not self.ragged:
            self._mask_short_piece()
        with asm.counting("r12"):
            asm.fetch("r1", slot("weights"))
            if packing.blocks == 1:
                self._block()
            else:
                asm.constant("r0", gemm.channels)
                asm.keep("r0", _CHANNELS_LEFT)
                with asm.loop(packing.blocks) as next_block:
                    self._block()
                    asm(
                        op("ldr", "r0", _CHANNELS_LEFT),
                        op("subs", "r0", packing.block),
                        op("str", "r0", _CHANNELS_LEFT),
                    )
                    asm(op("add", "r11", "r11", packing.block * gemm.out_bytes), op("bgt", next_block))
            written = packing.blocks * packing.block if packing.blocks > 1 else 0
            asm.add("r11", (packing.pixels * gemm.out_pitch - written) * gemm.out_bytes)
            for pixel in self.pixels:
                asm.add(_PIXELS[pixel], packing.pixels * gemm.in_pitch)
        return asm.finish()

    def _mask_short_piece(self) -> None:
        if short := self.gemm.depth % VECTOR_BYTES:
            self.asm(op("movs", "r0", short), op("vctp.8", "r0"))

    def _block(self) -> None:
        asm = self.asm
        if self.ragged:
            self._mask_short_piece()
        for piece in range(self.first_pieces):
            vectors = [vector for (held, _), vector in self.held.items() if held == piece]
            addresses = (Address(pointer, self.packing.start(piece) - self.rest) for pointer in _PIXELS)
            asm.access("vldrb.8", vectors, addresses, masked=piece == 0 and self.gemm.depth % VECTOR_BYTES != 0)
        if self.packing.offsets:
            asm.note("Each pixel's total, which the channels' offsets multiply")
            asm(*(op("mov", _TOTALS[pixel], 0) for pixel in self.pixels))
            self._along_depth(self._add_up)
        asm.fetch(self.sums_at, _SCRATCH)
        asm.note(f"{self.packing.pixels} x {self.packing.group} accumulators at a time")
        self._across_block(self.packing.group, self._group, nested=self.turns > 0, size=self.packing.pieces)
        self._epilogue()

    def _across_block(self, width: int, body: Callable[[int], None], *, nested: bool = False, size: int) -> None:
        """body(channels) for every `width` channels. `size` is about the products of vectors that it is worth."""
        whole, rest = divmod(self.gemm.channels, width)
        if turns := whole if self.packing.trimmed else (whole + (rest > 0)) / self.packing.blocks:
            self._repeat(turns, width, partial(body, width), nested, size)
        if self.packing.trimmed and rest:
            body(rest)

    def _repeat(self, turns: float, width: int, body: Callable[[], None], nested: bool, size: int) -> None:
        asm, block = self.asm, self.packing.block
        counter: Place = slot("groups_left") if nested else "lr"
        fitting = [n for n in range(2, self.unroll // (size + 1) + 1) if turns % n == 0 and not (nested or self.uneven)]
        together = max(fitting, default=1)
        if self.uneven:
            asm(op("ldr", "lr", _CHANNELS_LEFT), op("cmp", "lr", block), op("it", "gt"), op("movgt", "lr", block))
            asm(op("add", "lr", "lr", width - 1), op("lsr", "lr", "lr", width.bit_length() - 1))
            asm(op("str", "lr", counter) if nested else op("dls", "lr", "lr"))
        with asm.counting(counter, turns) if self.uneven else asm.repeat(counter, int(turns) // together):
            for _ in range(together):
                body()

    def _along_depth(self, work: Callable[[range, _Walks], None]) -> None:
        """work(pieces, the addresses of those not held) over the whole depth. The pointers end where they began."""
        straight = range(self.first_pieces + self.before)
        moved = VECTOR_BYTES * self.before if self.turns else 0
        pointers = [Pointer(self.asm, _PIXELS[pixel]) for pixel in self.pixels]

        def run(pieces: range, origin: int, end: int) -> None:
            offsets = [
                [self.packing.start(piece) - origin for piece in pieces if (piece, pixel) not in self.held]
                for pixel in self.pixels
            ]
            work(pieces, [pointer.walk(own, end) for pointer, own in zip(pointers, offsets, strict=True)])
            for pointer in pointers:
                pointer.advance(end)

        run(straight, self.rest, moved)
        if self.turns:
            looped = range(straight.stop, straight.stop + self.per_turn)
            with self.asm.repeat("lr", self.turns):
                run(looped, self.rest + moved, VECTOR_BYTES * self.per_turn)
            for pointer in pointers:
                pointer.advance(self.rest - self.gemm.depth)

    def _input(self, piece: int, pixel: int, walks: _Walks, spare: str) -> str:
        if (piece, pixel) not in self.held:
            self.asm(op("vldrb.8", spare, next(walks[pixel])))
        return self.held.get((piece, pixel), spare)

    def _add_up(self, pieces: range, walks: _Walks) -> None:
        for piece, pixel in itertools.product(pieces, self.pixels):
            self.asm(op("vaddva.s8", _TOTALS[pixel], self._input(piece, pixel, walks, "q0")))

    def _sum(self, pixel: int, channel: int) -> str:
        return _ACCUMULATORS[pixel * self.packing.group + channel]

    def _group(self, group: int) -> None:
        asm = self.asm
        for channel in range(group) if self.packing.offsets else ():
            asm(op("ldrsh", _OFFSET, past("r1", 2)))
            asm(*(op("mul", self._sum(pixel, channel), _OFFSET, _TOTALS[pixel]) for pixel in self.pixels))
        self._along_depth(partial(self._multiply, range(group)))
        for pixel, channel in reversed([(p, c) for p in self.pixels for c in range(0, group, 2)]):
            offset = 4 * (pixel * self.packing.block + channel)
            address = Address(self.sums_at, offset) if offset else past(self.sums_at, 4 * group)
            asm(op("strd", self._sum(pixel, channel), self._sum(pixel, channel + 1), address))

    def _multiply(self, channels: range, pieces: range, walks: _Walks) -> None:
        """A piece's last product waits for the next piece's first load, since two loads in a row can't overlap."""
        asm, waiting = self.asm, list[Instruction]()
        for piece in pieces:
            mnemonic = "vmladava.s8" if piece or self.packing.offsets else "vmladav.s8"
            weights = past("r1", self.packing.start(piece + 1) - self.packing.start(piece))
            if len(self.pixels) == 1 or (piece, self.pixels[-1]) in self.held:
                inputs = [self._input(piece, pixel, walks, "q1") for pixel in self.pixels]
                for channel in channels:
                    asm(op("vldrb.8", "q0", weights))
                    asm(*(op(mnemonic, self._sum(pixel, channel), inputs[pixel], "q0") for pixel in self.pixels))
                continue
            asm(op("vldrb.8", "q0", weights), *waiting)
            for pixel in self.pixels:
                source = self._input(piece, pixel, walks, "q2")
                for channel in channels:
                    product = op(mnemonic, self._sum(pixel, channel), source, f"q{channel}")
                    if pixel == 0 and channel:
                        asm(op("vldrb.8", f"q{channel}", weights))
                    if channel and (pixel, channel) == (self.pixels[-1], channels[-1]):
                        waiting = [product]
                    else:
                        asm(product)
        asm(*waiting)

    def _epilogue(self) -> None:
        asm, packing, epilogue = self.asm, self.packing, self.gemm.epilogue
        asm.note("Epilogue, eight channels at a time")
        if packing.shared_multiplier:
            asm(op("ldr", "r0", past("r1", 4)), op("vdup.32", "q6", "r0"))
        asm.fetch("r0", _SCRATCH)
        asm(
            *(op("add", _ACCUMULATORS[p], "r0", 4 * p * packing.block) for p in self.pixels[1:]), op("mov", "r6", "r11")
        )
        asm.load_zero_point(epilogue, "r10", Address("r1", 64))
        if counts_down := self.ragged and not packing.trimmed:
            asm(op("ldr", "r8", _CHANNELS_LEFT) if packing.blocks > 1 else op("mov", "r8", self.gemm.channels))
        results = [f"q{pixel}" for pixel in self.pixels]
        loaded = ("q4", "q5") if packing.shared_multiplier else ("q4", "q5", "q6", "q7")

        def whole_unit() -> None:
            asm(*(op("vldrb.8", vector, past("r1", VECTOR_BYTES)) for vector in loaded))
            for pixel, even in enumerate(results):
                odd, sums = f"q{pixel + 1}", _ACCUMULATORS[pixel]
                asm(op("vld20.32", (even, odd), Address(sums)), op("vld21.32", (even, odd), Address(sums, 0, "before")))
                asm(op("vadd.i32", even, even, "q4"), op("vadd.i32", odd, odd, "q5"))
                # Beside the last of three pixels no register is free, but the biases are then done with.
                shifts = [("q3" if pixel < 2 else "q4", Address("r1", VECTOR_BYTES * half)) for half in (0, 1)]
                halves = (even, "q6"), (odd, "q6" if packing.shared_multiplier else "q7")
                asm.requantize(epilogue, halves, "r10", shifts)
            asm.add("r1", 4 * UNIT * epilogue.has_shifts)

        def half_unit() -> None:
            asm(*(op("vldrb.8", vector, Address("r1", 32 * index)) for index, vector in enumerate(loaded[::2])))
            for pixel, vector in enumerate(results):
                asm(op("vldrw.32", vector, Address(_ACCUMULATORS[pixel])), op("vadd.i32", vector, vector, "q4"))
                asm.requantize(epilogue, ((vector, "q6"),), "r10", [("q5", Address("r1", 64))])

        def unit(channels: int) -> None:
            lanes, requantize = (UNIT, whole_unit) if channels > UNIT // 2 else (UNIT // 2, half_unit)
            requantize()
            asm.clamp(epilogue, results, "q3")
            bits, masked = 128 // lanes, counts_down or channels < lanes
            if counts_down:
                asm(op("vctp.16", "r8"), op("sub", "r8", "r8", UNIT))
            elif masked:
                asm(op("mov", "r8", channels), op(f"vctp.{bits}", "r8"))
            size, store = self.gemm.out_bytes, f"vstr{'h' if epilogue.wide else 'b'}.{bits}"
            out, pitch, end = Pointer(asm, "r6"), size * self.gemm.out_pitch, size * UNIT if channels == UNIT else 0
            asm.access(store, results, out.walk([p * pitch for p in self.pixels], end), masked, pitch)
            out.advance(end)

        self._across_block(UNIT, unit, size=8)
