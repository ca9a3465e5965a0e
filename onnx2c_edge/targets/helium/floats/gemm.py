"""GEMM with channels across the lanes: each VFMA takes a vector of weights and one input, from a core register.

A VFMA holds its pipe for two cycles, and a load fits in the second, so each register is loaded again just after its
last use. Halves are summed in runs, which are added up as float32 on the stack.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from onnx2c_edge.graph import MatMul, Node
from onnx2c_edge.graph.halves import run_length
from onnx2c_edge.kernels.assembly import Address, Pointer, Processor, Routine, Unencodable, slot, unrolling
from onnx2c_edge.kernels.drivers.float_lanes import VECTOR_BYTES, Tiles
from onnx2c_edge.kernels.drivers.panels import PanelFormat, panels
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel, assembled
from onnx2c_edge.targets.armv6m.thumb1 import past
from onnx2c_edge.targets.helium.floats.lanes import FEATURE, VECTORS, Floats, convert
from onnx2c_edge.targets.helium.vectors import op

_SHAPES = ((3, 2), (2, 2), (1, 4))  # pixels x vectors
_NARROW_SHAPES = ((6, 1), (4, 1))
_UNROLLS = (3, 8)
_INPUTS, _POINTERS = ("r5", "r6", "r7"), ("r0", "r8", "r10")
_SCALAR_REACH = 4095


def microkernels(
    lane: int, weight_bytes: int, gemm: Gemm, envelope: Envelope, machine: Machine
) -> Iterator[Microkernel]:
    """Weights that came as bytes stay so, on the scalar kernels, unless there is flash to spend."""
    keeps_bytes = not machine.spends_flash and weight_bytes == 4
    if FEATURE not in machine.features or (keeps_bytes and envelope.byte_offset is not None):
        return
    lanes = VECTOR_BYTES // lane
    is_narrow = -(-gemm.channels // lanes) in (1, 3)  # vectors, which would leave a wide tile half empty
    for pixels, vectors in _SHAPES + _NARROW_SHAPES if is_narrow else _SHAPES:
        if pixels <= (gemm.count or pixels):
            tiles = Tiles(gemm, pixels, vectors * lanes, lane, weight_bytes)
            variant, unrolls = f"vfma {pixels}x{tiles.group}", [min(unroll, gemm.depth) for unroll in _UNROLLS]
            for each in assembled(variant, "lanes/gemm.c.j2", tiles, _write, machine.processor, unrolls):
                yield replace(each, reads_first=gemm.channels <= tiles.group)


def panel_kernels(node: Node, matmul: MatMul, machine: Machine) -> Iterator[Kernel]:
    def areas(gemm: Gemm) -> list[tuple[str, str, int]]:
        return [("float", "weights", 4 * gemm.channels * (gemm.depth + 1) + VECTOR_BYTES)]

    if not matmul.rescale:
        format_ = PanelFormat("armv7m/fpu/pack_panel.c.j2", 4, 5, partial(microkernels, 4, 4), areas)
        yield from panels(node, matmul, machine, format_)


def _write(processor: Processor, tiles: Tiles, unroll: int) -> Routine:
    return _Loops(Floats(processor, tiles.lane, "in", "out", "weights", "tiles"), tiles, unroll).routine()


class _Loops:
    """r1 walks the output and r4 the weights. r3, r11 and lr count tiles, groups and steps."""

    def __init__(self, asm: Floats, tiles: Tiles, unroll: int) -> None:
        self.asm, self.gemm, self.tiles, self.unroll = asm, tiles.gemm, tiles, unroll
        self.pixel_bytes = asm.lane * self.gemm.in_pitch
        self.sharing = (_SCALAR_REACH - asm.lane * (2 * unroll + 2)) // self.pixel_bytes + 1  # pixels to a pointer
        if tiles.pixels > self.sharing * len(_POINTERS):
            raise Unencodable("the pixels lie too far apart")
        self.pointers = [Pointer(asm, register) for register in _POINTERS[: -(-tiles.pixels // self.sharing)]]
        self.inputs = _INPUTS[: 2 if tiles.pixels == 4 else tiles.pixels]

    def routine(self) -> Routine:
        asm, gemm, pixels = self.asm, self.gemm, self.tiles.pixels
        for index, pointer in enumerate(self.pointers[1:], 1):
            asm.add(pointer.register, index * self.sharing * self.pixel_bytes, source="r0")
        with asm.counting("r3"):
            asm(op("mov", "r4", "r2"))
            whole, rest = divmod(gemm.channels, self.tiles.group)
            if whole:
                with asm.repeat("r11", whole):
                    self._group(self.tiles.group)
            if rest:
                self._group(rest)
            for pointer in self.pointers:
                pointer.advance(pixels * self.pixel_bytes)
            asm.add("r1", asm.lane * (pixels * gemm.out_pitch - gemm.channels))
        return asm.finish()

    def _group(self, channels: int) -> None:
        asm, depth = self.asm, self.gemm.depth
        self.counts = [min(asm.lanes, channels - first) for first in range(0, channels, asm.lanes)]  # of each vector
        free = iter(VECTORS)
        self.sums = [[next(free) for _ in self.counts] for _ in range(self.tiles.pixels)]
        self.spare = list(free)
        asm.note(f"{self.tiles.pixels} x {channels} accumulators")
        if asm.lane == 4:
            self._start_from_biases()
            self._run(depth)
        else:
            asm.add("r4", 2 * channels)
            if (run := run_length(depth)) < depth:
                self._in_runs(run)
            else:
                self._run(depth)
            self._add_biases(channels)
        for pointer in self.pointers:
            pointer.advance(-asm.lane * depth)
        self._epilogue(channels)

    def _start_from_biases(self) -> None:
        for vector, count in enumerate(self.counts):
            self._load_stored(first := self.sums[0][vector], count)
            for pixel, row in enumerate(self.sums[1:]):  # on two pipes in turn
                if pixel % 2 and self.tiles.weight_bytes == 4:
                    self.asm.load(row[vector], Address("r4", -4 * count))
                else:
                    self.asm(op("vmov", row[vector], first))

    def _add_biases(self, channels: int) -> None:
        self.asm.add("r12", -2 * channels * (self.gemm.depth + 1), source="r4")
        for vector, bias in enumerate(self.spare[: len(self.counts)]):
            self.asm.load(bias, Address("r12", VECTOR_BYTES * vector))
            self.asm(*(op("vadd.f16", row[vector], row[vector], bias) for row in self.sums))

    def _run(self, steps: int) -> None:
        """Halves start afresh."""
        asm, is_fresh = self.asm, self.asm.lane == 2
        for pixel in range(len(self.inputs)):
            self._load_input(pixel, 0)
        for vector in range(max(len(self.counts) - 1, 1)):
            self._load_weights(vector)
        if is_fresh and steps > 1:
            self._step(0, "vmul", goes_on=True)
            for pointer in self.pointers:
                pointer.skip(asm.lane)
        between = max(steps - 1 - is_fresh, 0)  # the first step and the last
        for count in unrolling(asm, "lr", between, self.unroll, dict.fromkeys(self.pointers, asm.lane)):
            for step in range(count):
                self._step(step, "vfma", goes_on=True)
        self._step(0, "vmul" if is_fresh and steps == 1 else "vfma", goes_on=False)
        for pointer in self.pointers:
            pointer.skip(asm.lane)

    def _step(self, step: int, mnemonic: str, *, goes_on: bool) -> None:
        """Of several vectors of weights it loads the last itself. The step before has loaded all else."""
        pixels, last = self.tiles.pixels, len(self.counts) - 1
        for vector in range(last + 1):
            for pixel in range(pixels):
                source = self.inputs[pixel % len(self.inputs)]
                self.asm(self.asm.on_lanes(mnemonic, self.sums[pixel][vector], self.spare[vector], source))
                later, follower = divmod(pixel + len(self.inputs), pixels)
                if vector == last and (goes_on or not later):
                    self._load_input(follower, step + later)
                if last and vector == pixel == 0:
                    self._load_weights(last)
                elif goes_on and last and pixels == 1:
                    self._load_weights(vector - 1)
                elif goes_on and pixel == pixels - 1 and vector < max(last, 1):
                    self._load_weights(vector)

    def _load_input(self, pixel: int, step: int) -> None:
        offset = pixel % self.sharing * self.pixel_bytes + self.asm.lane * step
        self.asm.load_one(self.inputs[pixel % len(self.inputs)], self.pointers[pixel // self.sharing].ahead(offset))

    def _load_weights(self, vector: int) -> None:
        self._load_stored(self.spare[vector], self.counts[vector])

    def _load_stored(self, vector: str, count: int) -> None:
        """Lanes past the last channel get the weights that follow, and are never stored."""
        address = past("r4", self.tiles.weight_bytes * count)
        if self.tiles.weight_bytes == self.asm.lane:
            self.asm.load(vector, address)
        else:
            self.asm(op("vldrh.u32", vector, address), convert("vcvtb.f32.f16", vector, vector))

    def _in_runs(self, run: int) -> None:
        asm, (wide, total, *_) = self.asm, self.spare
        sums = [each for row in self.sums for each in row]
        halves = enumerate(itertools.product(sums, "bt"))
        places = [(each, half, slot("totals", VECTOR_BYTES * at)) for at, (each, half) in halves]
        asm.reserve("totals", VECTOR_BYTES * len(places))
        asm(op("vmov.i32", total, 0), *(op("vstrw.32", total, place) for _, _, place in places))
        whole, rest = divmod(self.gemm.depth, run)
        for turns, steps in [(whole, run)] + [(1, rest)] * (rest > 0):
            with asm.repeat(slot("runs_left"), turns):
                self._run(steps)
                for pointer in self.pointers:
                    pointer.settle()
                asm.note("The run's sums join the totals")
                for each, half, place in places:
                    asm(convert(f"vcvt{half}.f32.f16", wide, each), op("vldrw.32", total, place))
                    asm(op("vadd.f32", total, total, wide), op("vstrw.32", total, place))
        for each, half, place in places:
            asm(op("vldrw.32", total, place), convert(f"vcvt{half}.f16.f32", each, total))

    def _epilogue(self, channels: int) -> None:
        asm, out = self.asm, Pointer(self.asm, "r1")
        asm.note("Epilogue")
        asm.limit(self.gemm.epilogue, [each for row in self.sums for each in row], self.spare[0])
        if channels % asm.lanes:
            asm.mask(channels % asm.lanes)
        for pixel, row in enumerate(self.sums):
            for vector, (each, count) in enumerate(zip(row, self.counts, strict=True)):
                offset = asm.lane * pixel * self.gemm.out_pitch + VECTOR_BYTES * vector
                asm.store(each, out.at(offset), masked=count < asm.lanes)
        out.advance(asm.lane * channels)
