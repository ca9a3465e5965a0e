"""Tiles of a product in halves: each FMLA takes a vector of weights and one lane of a vector of inputs."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx2c_edge.graph.halves import run_length
from onnx2c_edge.kernels.drivers.float_lanes import Tiles
from onnx2c_edge.kernels.drivers.gemm import gemm_of
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, evenly
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution, Gemm, Microkernel
from onnx2c_edge.kernels.portable.building import Parameters
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.targets.neon.bands import Image, in_blocks
from onnx2c_edge.targets.neon.gemm import A_CALL, A_GROUP, Walk
from onnx2c_edge.targets.neon.halves.lanes import BITS, HELPERS, LANES, limited
from onnx2c_edge.targets.neon.vectors import TURN, Lane, with_size

_MOST_PIXELS = {1: 8, 2: 8, 3: 6, 4: 4}  # by the vectors of a group. With their inputs, they must fit the registers
# Instructions, for a vector: to load weights, to finish sums, to add a run's to the totals, and to store only a part.
_A_WEIGHT, _AN_OUTPUT, _A_TOTAL, _A_REMNANT = 0.55, 3, 8, 6
# Instructions of code, which bound what gcc makes.
_PRODUCT_CODE, _WEIGHT_CODE, _LOOP_CODE, _TOTAL_CODE, _OUTPUT_CODE, _REMNANT_CODE = 1.15, 0.3, 1.8, 9.5, 1.7, 5
_MOST_KEPT_RUNS = 4


class _Stretch(NamedTuple):
    """Like pieces of a window, each of inputs that lie together."""

    offset: int
    length: int
    times: int
    step: int

    @property
    def turns(self) -> dict[int, int]:
        """Of each loop along a piece, by the inputs that one takes."""
        turns = {LANES: self.length // LANES, 4: self.length % LANES // 4, 1: self.length % 4}
        return {inputs: count for inputs, count in turns.items() if count}


class _Image(Image):
    @property
    def lane(self) -> Lane:
        return BITS


def microkernels(gemm: Gemm, _envelope: Envelope, _machine: Machine) -> Iterator[Microkernel]:
    vectors = _vectors(gemm)
    for pixels in sorted({min(most, gemm.count or most) for most in (1, 4, _MOST_PIXELS[vectors])}):
        tiles = Tiles(gemm, pixels, vectors * LANES, 2, 2)
        callee = _tiles(tiles, Walk.flat(pixels, gemm.in_pitch, gemm.out_pitch), gemm.depth, 0)
        yield Microkernel(f"halves {pixels}x{tiles.group}", callee, pixels, tiles)


def kernels(layer: Convolution, _machine: Machine) -> Iterator[Kernel]:
    """Windows are read where they lie, a row of taps at a time."""
    geometry, y, x = layer.geometry, layer.geometry.y, layer.geometry.x
    if layer.conv.groups > 1 or geometry.pointwise or x.dilation > 1 or x.outputs == 1:
        return
    image, gemm = _Image(layer, is_copied=y.padded or x.padded), gemm_of(layer, geometry.outputs)
    vectors = _vectors(gemm)
    pixels = evenly(x.outputs, _MOST_PIXELS[vectors])
    tiles, row, pitch = Tiles(gemm, pixels, vectors * LANES, 2, 2), x.taps * geometry.inputs, y.dilation * image.pitch
    parts = [(_tiles(tiles, walk, row, pitch), column) for walk, column in Walk.along_rows(image, pixels)]
    stem = f"conv{y.taps}x{x.taps}_{geometry.label}"
    yield in_blocks(image, f"halves {pixels}x{tiles.group}, direct", stem, parts, tiles(layer.filters))


def _vectors(gemm: Gemm) -> int:
    """Of a group."""
    return evenly(BITS.vectors(gemm.channels), max(_MOST_PIXELS))


def _runs(depth: int, row: int, pitch: int) -> Iterator[tuple[_Stretch, ...]]:
    """What each run of the sum reads of a window, whose rows have so many inputs and lie a pitch apart."""
    for first in range(0, depth, run := run_length(depth)):
        end = min(first + run, depth)
        cuts = [first, *range(first // row * row + row, end, row), end]
        pieces = [(start // row * pitch + start % row, stop - start) for start, stop in itertools.pairwise(cuts)]
        alike = (list(group) for _, group in itertools.groupby(pieces, lambda piece: piece[1] == row or piece))
        yield tuple(_Stretch(*group[0], len(group), pitch) for group in alike)


def _tiles(tiles: Tiles, walk: Walk, row: int, pitch: int) -> Callee:
    """function(in, out, weights, turns)"""
    gemm, runs = tiles.gemm, tuple(_runs(tiles.gemm.depth, row, pitch))
    whole = gemm.channels // tiles.group * tiles.group
    widths = tuple((a, b, min(tiles.group, b - a)) for a, b in ((0, whole), (whole, gemm.channels)) if a < b)
    result, limiting = limited("sum", gemm.epilogue)
    parameters = Parameters(tiles=tiles, walk=walk, row=row, pitch=pitch, runs=runs, widths=widths, result=result)
    function = Function(f"gemm_{gemm.label}_by{walk.pixels}", "neon/halves/tiles.c.j2", parameters, calls=(HELPERS,))
    function = _sized(function, runs, [width for _, _, width in widths], walk.pixels, limiting)
    vectors, groups = BITS.vectors(gemm.channels), len(tiles.groups())
    loads = sum(each.times * sum(each.turns.values()) for run in runs for each in run)
    totalling = _A_TOTAL * len(runs) if runs[1:] else 0
    an_output = _AN_OUTPUT + limiting + totalling + _A_REMNANT * (gemm.channels % LANES > 0) / vectors
    a_vector = gemm.depth * (walk.pixels + _A_WEIGHT) + walk.pixels * an_output
    a_tile = vectors * a_vector + groups * (loads * (walk.pixels + TURN) + A_GROUP)
    return Callee(function, Work(A_CALL + groups * A_GROUP), Work(walk.across * a_tile))


def _sized(
    function: Function, runs: Sequence[Sequence[_Stretch]], widths: Sequence[int], pixels: int, limiting: int
) -> Function:
    """Each run is spelled out, and gcc may keep the sums of several on the stack before it adds them up."""
    loops = [inputs for run in runs for each in run for inputs in each.turns]
    totalled, length = len(runs) if runs[1:] else 0, 0.0
    for width in widths:
        vectors, is_ragged = BITS.vectors(width), width % LANES > 0
        a_sum = _PRODUCT_CODE * sum(loops) + _TOTAL_CODE * totalled + _OUTPUT_CODE * (_AN_OUTPUT + limiting)
        length += vectors * (pixels * a_sum + _WEIGHT_CODE * sum(loops))
        length += _LOOP_CODE * len(loops) * (pixels + TURN) + _REMNANT_CODE * pixels * is_ragged
    spilled = BITS.vectors(widths[0]) * pixels * min(totalled, _MOST_KEPT_RUNS) + 2 * totalled
    return with_size(function, length, spilled)
