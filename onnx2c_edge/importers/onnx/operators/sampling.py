"""Operators that read a float image at positions which are known only at run time."""

import math

import numpy as np

from onnx2c_edge.graph import FLOAT32, Array, PoolRegions, Sample, Tensor
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.faults import check_size, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import convolution
from onnx2c_edge.importers.onnx.operators.images import from_image, sliding, to_image
from onnx2c_edge.importers.pieces import cut, join
from onnx2c_edge.importers.windows import Slide

_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
_MOST_SAMPLES = 2**12


def grid_sample(call: Call) -> Tensor:
    source, grid, corners = call.real(0), call.real(1), bool(call.attributes.get("align_corners"))
    mode, padding = call.attributes.get("mode", "linear"), call.attributes.get("padding_mode", "zeros")
    require(mode in _TAPS and padding in ("zeros", "border", "reflection"), f'its modes are "{mode}" and "{padding}"')
    batch, channels, *sizes = source.shape
    fits = sizes and len(grid.shape) == len(source.shape) and (grid.shape[0], grid.shape[-1]) == (batch, len(sizes))
    require(fits, f"a grid of {list(grid.shape)} does not fit an input of {list(source.shape)}")
    check_size([_TAPS[mode]] * len(sizes))

    halves = call.constant((np.array(sizes[::-1], np.float32) - corners) / 2)
    points = call.formula(lambda at, half: (at + 1) * half - (0 if corners else 0.5), grid, halves)
    points = call.reshape(points, (batch, math.prod(grid.shape[1:-1]), len(sizes)))
    if padding == "reflection":
        op = Sample(_TAPS[mode], "reflect" if corners else "mirror")
    else:
        op = Sample(_TAPS[mode], "zero" if padding == "zeros" else "edge")
    values = call.compute(op, [call.move_axis(source, 1, -1), points], (*points.shape[:2], channels))
    return call.move_axis(call.reshape(values, (*grid.shape[:-1], channels)), -1, 1)


def affine_grid(call: Call) -> Tensor:
    """A sum of one term for each axis, so that no constant is as large as the grid."""
    theta, (batch, _, *sizes) = call.real(), call.integers("size", 1) or []
    axes = len(sizes)
    require(min(sizes, default=0) > 0, f"its grid's sizes are {sizes}")
    require(theta.shape == (batch, axes, axes + 1), f"theta of {list(theta.shape)} does not fit {axes} axes")
    check_size((batch, *sizes, axes))

    def column(index: int) -> Tensor:
        return call.reshape(cut(call, theta, {2: slice(index, index + 1)}), (batch, *(1,) * axes, axes))

    grid = column(axes)
    for axis, size in enumerate(sizes):
        edge = 1 if call.attributes.get("align_corners") else 1 - 1 / size
        steps = call.constant(np.linspace(-edge, edge, size, dtype=np.float32).reshape(size, *(1,) * (axes - axis)))
        grid = call.formula(lambda total, slope, at: total + slope * at, grid, column(axes - 1 - axis), steps)
    return grid


def deform_conv(call: Call) -> Tensor:
    """Samples what each tap reads, and then it is a convolution whose window is one pixel."""
    source, kernel, offsets, sets = call.real(0), call.real(1), call.real(2), call.attributes.get("offset_group", 1)
    convolution.check_weights(call, source, kernel)
    (batch, channels, *sizes), slides = source.shape, sliding(call, kernel.shape[2:])
    axes, window, outputs = len(sizes), kernel.shape[2:], tuple(slide.outputs for slide in slides)
    taps, pixels = math.prod(window), math.prod(outputs)
    require(sets >= 1 and channels % sets == 0, f"{channels} channels do not divide into {sets} offset group(s)")
    require(offsets.shape == (batch, sets * taps * axes, *outputs), "its offsets do not fit its window and its output")

    def spread(starts: list[Array]) -> Tensor:
        return call.constant(np.stack(np.meshgrid(*starts, indexing="ij"), -1).reshape(-1, axes).astype(np.float32))

    corners = spread([slide.positions()[:, 0] for slide in slides])
    within = call.reshape(spread([np.arange(slide.taps) * slide.dilation for slide in slides]), (taps, 1, axes))
    moves = call.move_axis(call.reshape(offsets, (batch * sets, taps, axes, pixels)), 2, 3)
    points = call.formula(lambda corner, tap, move: corner + tap + move, corners, within, moves)
    points = call.reshape(cut(call, points, {3: slice(None, None, -1)}), (batch * sets, taps * pixels, axes))
    images = call.move_axis(call.reshape(source, (batch * sets, channels // sets, *sizes)), 1, -1)
    values = call.compute(Sample(2, "zero"), [images, points], (*points.shape[:2], channels // sets))
    if call.optional(4):
        require(call.real(4).shape == (batch, sets * taps, *outputs), "its mask does not fit its window and its output")
        values = combine(call, "mul", values, call.reshape(call.real(4), (*points.shape[:2], 1)))

    windows = call.reshape(call.move_axis(values, 2, 1), (batch, channels * taps, pixels))
    weights = call.reshape(kernel, (kernel.shape[0], kernel.shape[1] * taps, 1))
    result = convolution.convolve(call, windows, weights, call.optional(3), [Slide(pixels, pixels)])
    return call.reshape(result, (batch, kernel.shape[0], *outputs))


def roi_align(call: Call) -> Tensor:
    boxes, images, mode = call.real(1), call.input(2), call.attributes.get("mode", "avg")
    default = "half_pixel" if call.opset >= 16 else "output_half_pixel"
    origin = call.attributes.get("coordinate_transformation_mode", default)
    samples = call.attributes.get("sampling_ratio", 0)
    require(
        mode in ("avg", "max") and origin in ("half_pixel", "output_half_pixel"),
        f'its modes are "{mode}" and "{origin}"',
    )
    require(0 <= samples <= _MOST_SAMPLES, f"sampling_ratio is not from 0 to {_MOST_SAMPLES}")
    require(boxes.shape == (images.count, 4), f"regions of {list(boxes.shape)} do not fit {images.count} batch indices")
    regions = join(call, [call.reshape(call.cast(images, FLOAT32), (images.count, 1)), boxes], 1)
    scale = call.attributes.get("spatial_scale", 1.0)
    op = PoolRegions("average" if mode == "avg" else "largest term", scale, origin == "half_pixel", samples)
    return _pool_regions(call, op, regions, [call.attributes.get(f"output_{side}", 1) for side in ("height", "width")])


def max_roi_pool(call: Call) -> Tensor:
    op = PoolRegions("largest pixel", call.attributes.get("spatial_scale", 1.0))
    return _pool_regions(call, op, call.real(1), call.attributes["pooled_shape"])


def _pool_regions(call: Call, op: PoolRegions, regions: Tensor, bins: list[int]) -> Tensor:
    source = call.real()
    require(len(source.shape) == 4 and regions.shape[1:] == (5,), "it needs 2-D images, and a list of regions")
    require(len(bins) == 2 and min(bins) >= 1, f"it can't divide a region into {bins} bins")
    pooled = call.compute(op, [to_image(call, source), regions], (regions.shape[0], *bins, source.shape[1]))
    return from_image(call, pooled, 4)
