"""Convolutions whose tiles read each window where it lies, with no im2col."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from onnx2c_edge.kernels.kernel import Bands, Callee, Function, Kernel, Storage, aligned, reading
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.portable.building import Parameters
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.neon.bands import BLOCK_BYTES, GROUP_BYTES, Image, in_blocks
from onnx2c_edge.targets.neon.epilogue import Finish
from onnx2c_edge.targets.neon.gemm import Filtering, Walk, tile_pixels, tiles
from onnx2c_edge.targets.neon.products import product_for

_FEWEST_TILES = 4  # that a group's weights serve each time that they are read, however deep the pixels


def kernels(layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    if layer.conv.groups > 1:
        return
    geometry, y, x = layer.geometry, layer.geometry.y, layer.geometry.x
    image = Image(layer, is_copied=y.padded or x.padded)
    filtering = _filtering(image, machine)
    constants = filtering(layer.filters)
    width = x.outputs
    if geometry.pointwise:
        rows = layer.node.output.shape[0] * y.outputs
        pixels = tile_pixels(filtering, width if width > 2 else rows * width)
        callee = _line(filtering, pixels, geometry.inputs, width, rows * width)
        workload = Workload(callee.fixed + reading(constants), callee.per_turn, Fraction(width))
        storage = Storage(Bands(rows, rows, run=width))
        yield Kernel(layer.node, _variant(filtering, pixels), callee.function, workload, storage, constants)
        return
    if width == 1:  # tiles go down the rows
        pixels = tile_pixels(filtering, y.outputs)
        parts = [(_line(filtering, pixels, y.stride * image.pitch, 1, y.outputs), 0)]
    else:
        pixels = tile_pixels(filtering, width)
        parts = [(tiles(filtering, walk), column) for walk, column in Walk.along_rows(image, pixels)]
    yield in_blocks(image, _variant(filtering, pixels), f"conv{y.taps}x{x.taps}_{geometry.label}", parts, constants)


def _variant(filtering: Filtering, pixels: int) -> str:
    return f"{filtering.product.NAME} {pixels}x{filtering.group}"


def _filtering(image: Image, machine: Machine) -> Filtering:
    layer, geometry = image.layer, image.layer.geometry
    run, loops = geometry.inputs, list[tuple[int, int]]()
    for axis, pitch in (geometry.x, geometry.inputs), (geometry.y, image.pitch):
        if axis.dilation * pitch == run and not loops:
            run *= axis.taps
        elif axis.taps > 1:
            loops.insert(0, (axis.taps, axis.dilation * pitch))
    finish = Finish.of(layer.epilogue, layer.envelope, image.lane, spends_flash=machine.spends_flash)
    product = product_for(image.lane, finish, layer.envelope, machine, run)
    filtering = Filtering(product, geometry.outputs, run, tuple(loops))
    # Weights that pass the cache are read again for each tile, so then a tile had better have many pixels.
    is_deep = filtering.group_bytes > GROUP_BYTES
    return replace(filtering, is_halved=is_deep and geometry.x.outputs >= product.most_pixels(product.group // 2))


def _line(filtering: Filtering, pixels: int, in_pitch: int, unit: int, total: int) -> Callee:
    """function(in, out, constants..., pixels), for a multiple of `unit` up to `total`. A turn is a pixel."""
    sizes = (pixels, 1) if unit % pixels else (pixels,)
    whole, *single = (tiles(filtering, Walk.flat(size, in_pitch, filtering.channels)) for size in sizes)
    block = aligned(max(BLOCK_BYTES // (in_pitch * filtering.product.source.size), _FEWEST_TILES * pixels), pixels)
    if not single and pixels == 1:
        return whole
    parameters = Parameters(
        source=filtering.product.source.element,
        element=filtering.product.finish.epilogue.element,
        constants=filtering.declared,
        pixels=pixels,
        block=block,
        in_pitch=in_pitch,
        out_pitch=filtering.channels,
    )
    calls = tuple(callee.function for callee in (whole, *single))
    function = Function(f"pixels_{filtering.depth}to{filtering.channels}", "neon/pixels.c.j2", parameters, calls=calls)
    a_pixel = 1 / pixels * whole.per_turn + (total > block) / block * whole.fixed
    fixed = whole.fixed + Work(25)
    for callee in single:
        fixed += callee.fixed + Work((pixels - 1) / 2 * max(callee.per_turn.core - a_pixel.core, 0))
    return Callee(function, fixed, a_pixel)
