"""Resize and Upsample, as tables of where each output lies along each axis."""

import math
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import INT8, UINT8, Array, Interpolate, Pad, Quantization, Remap, Tensor
from onnx2c_edge.graph.resampling import Taps
from onnx2c_edge.importers.faults import Unsupported, check_size, normal_axes, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import quantizing
from onnx2c_edge.oracle.resampling import cubic

_TIE = 1e-6  # how near to a half a position counts as one


@dataclass(frozen=True)
class _Axis:
    size: int
    outputs: int
    scale: float = 1
    region: tuple[float, float] = (0, 1)


def resize(call: Call) -> Tensor:
    source, mode, axes = call.input(), call.attributes.get("mode", "nearest"), _axes(call)
    require(mode in ("nearest", "linear", "cubic"), f'its mode is "{mode}"')
    shape = tuple(axes[axis].outputs if axis in axes else size for axis, size in enumerate(source.shape))
    check_size(shape)
    if 0 in shape:
        return call.constant(np.zeros(shape, source.dtype))
    require(source.count, "its input is empty")

    tables, before = {}, [0] * len(shape)
    fill = np.asarray(call.attributes.get("extrapolation_value", 0)).astype(source.dtype)
    for axis, way in axes.items():
        positions = _positions(call, way, np.float32 if mode == "nearest" else np.float64)
        if _transformation(call) == "tf_crop_and_resize":
            inside = (positions >= 0) & (positions <= way.size - 1)
            if not inside.any():
                return call.constant(np.full(shape, fill))
            positions, before[axis] = positions[inside], int(inside.argmax())
        tables[axis] = _nearest(call, way, positions) if mode == "nearest" else _weighted(call, way, positions)

    if mode == "nearest" or source.dtype not in (INT8, UINT8):
        result = _along_axes(call, source if mode == "nearest" else call.real(), tables)
    else:
        result = _on_integers(call, source, tables)
    return result if result.shape == shape else call.move(Pad(tuple(before), value=fill.item()), result, shape)


def _axes(call: Call) -> dict[int, _Axis]:
    """Those that change."""
    shape = call.input().shape
    axes = normal_axes(call.attributes.get("axes") or range(len(shape)), len(shape))
    old = np.array([shape[axis] for axis in axes])

    def given(index: int, role: str, count: int = len(axes)) -> Array | None:
        if (tensor := call.optional(index)) is None or not tensor.count:
            return None
        require(tensor.count == count, f"its {role} must be {count} numbers")
        return call.value(index, role).ravel()

    scales, sizes = given(1 if call.opset < 11 else 2, "scales"), given(3, "sizes")
    scales = np.array(call.attributes["scales"], np.float32) if "scales" in call.attributes else scales
    require((scales is None) != (sizes is None), "it needs either scales or sizes")
    if sizes is None:
        assert scales is not None
        require(((scales > 0) & (scales < np.inf)).all(), "its scales must be above 0")
        sizes = np.floor(scales * old.astype(np.float32))
    elif (policy := call.attributes.get("keep_aspect_ratio_policy", "stretch")) == "stretch":
        scales = sizes / old
    else:
        require(policy in ("not_larger", "not_smaller"), f'keep_aspect_ratio_policy is "{policy}"')
        scales = np.full(len(axes), (min if policy == "not_larger" else max)(sizes / old))
        sizes = np.floor(scales * old + 0.5)
    require((sizes >= 0).all(), "its sizes must not be negative")
    require(np.isfinite(sizes).all(), "its scales give sizes beyond any number")
    roi = given(1, "roi", 2 * len(axes)) if _transformation(call) == "tf_crop_and_resize" else None
    regions = [(0, 1)] * len(axes) if roi is None else map(tuple, roi.reshape(2, -1).T.tolist())
    ways = map(_Axis, old.tolist(), map(int, sizes), scales.tolist(), regions)
    return {axis: way for axis, way in zip(axes, ways, strict=True) if way != _Axis(way.size, way.size)}


def _transformation(call: Call) -> str:
    return str(call.attributes.get("coordinate_transformation_mode", "asymmetric" if call.opset < 11 else "half_pixel"))


def _positions(call: Call, way: _Axis, real: type[np.floating]) -> Array:
    """Of each output, in input pixels. Nearest picks in float32, as the frameworks that trained the model do."""
    at, scale, last = np.arange(way.outputs, dtype=real), real(way.scale), way.size - 1
    name, centres, single = _transformation(call), (at + 0.5) / scale, way.outputs == 1
    (start, end), steps = map(real, way.region), max(way.outputs - 1, 1)
    margin = way.size / 2 * (1 - way.outputs / (scale * way.size))
    positions = {
        "asymmetric": at / scale,
        "align_corners": at * last / steps,
        "half_pixel": centres - 0.5,
        "half_pixel_symmetric": margin + (at.astype(np.float64) + 0.5) / scale - 0.5,
        "pytorch_half_pixel": at if single else centres - 0.5,
        "tf_crop_and_resize": start * last + (at + 0.5 * single) * (end - start) * last / steps,
        "tf_half_pixel_for_nn": centres,
    }
    require(name in positions, f'coordinate_transformation_mode is "{name}"')
    return np.asarray(positions[name], real)


def _nearest(call: Call, way: _Axis, positions: Array) -> Taps:
    default = "round_prefer_floor" if call.opset >= 11 else "ceil" if way.scale < 1 else "floor"
    name, exact = call.attributes.get("nearest_mode", default), positions.astype(np.float64)
    roundings = {
        "floor": np.floor(exact),
        "ceil": np.ceil(exact),
        "round_prefer_floor": np.ceil(exact - 0.5 - _TIE),
        "round_prefer_ceil": np.floor(exact + 0.5 + _TIE),
    }
    require(name in roundings, f'nearest_mode is "{name}"')
    return _picks(np.clip(roundings[name], 0, way.size - 1).astype(np.int64))


def _picks(indices: Array) -> Taps:
    return Taps(indices[:, None], np.ones((len(indices), 1), np.float32))


def _weighted(call: Call, way: _Axis, positions: Array) -> Taps:
    """Antialiasing widens the filter by as much as the image shrinks."""
    is_cubic = call.attributes["mode"] == "cubic"
    narrowing = min(way.scale, 1) if call.attributes.get("antialias") else 1
    reach = math.ceil((1 + is_cubic) / narrowing)
    check_size((len(positions), 2 * reach))
    indices = np.floor(positions).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distances = (indices - positions[:, None]) * narrowing
    if is_cubic:
        weights = cubic(distances, call.attributes.get("cubic_coeff_a", -0.75))
    else:
        weights = np.fmax(1 - abs(distances), 0)
    if call.attributes.get("exclude_outside"):
        weights = weights * ((indices >= 0) & (indices < way.size))
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    if not np.isfinite(weights).all():
        raise Unsupported("one of its outputs has no pixel to come from", "Export it without exclude_outside")
    used = weights.any(axis=0)
    return Taps(np.clip(indices, 0, way.size - 1)[:, used], weights[:, used])


def _on_integers(call: Call, source: Tensor, tables: dict[int, Taps]) -> Tensor:
    """Interpolates stored numbers, and rounds to the nearest."""
    meaning = source.quantization or Quantization(1, 0)
    grid = call.constant(np.array(meaning.scale, np.float32)), call.constant(np.array(meaning.zero_point, source.dtype))
    real = quantizing.dequantize_linear(call.given(source, *grid))
    return quantizing.quantize_linear(call.given(_along_axes(call, real, tables), *grid))


def _along_axes(call: Call, source: Tensor, tables: dict[int, Taps]) -> Tensor:
    if min(tables, default=0) < 2:
        return _in_pairs(call, source, tables)
    # It is channels-first, most likely, and the layers around it store the channels last.
    moved = {axis - 1: taps for axis, taps in tables.items()}
    return call.move_axis(_in_pairs(call, call.move_axis(source, 1, -1), moved), -1, 1)


def _in_pairs(call: Call, source: Tensor, tables: dict[int, Taps]) -> Tensor:
    """Two neighbouring axes at a time, as the rows and columns of an image."""
    if not tables:
        return source
    axis = 1 if len(source.shape) == 4 and min(tables) == 2 else min(tables)
    has_columns = axis + 1 in tables or len(source.shape) - axis > 2
    end = axis + (2 if has_columns else 1)
    outer, inner, sizes = source.shape[:axis], source.shape[end:], (*source.shape[axis:end], 1)[:2]
    rows, columns = (tables.get(axis + at) or _picks(np.arange(size)) for at, size in enumerate(sizes))
    image = call.reshape(source, (math.prod(outer), *sizes, math.prod(inner)))
    shape = (image.shape[0], len(rows.indices), len(columns.indices), image.shape[3])
    if rows.indices.shape[1] == columns.indices.shape[1] == 1:
        y, x = rows.indices[:, 0], columns.indices[:, 0]
        image = call.move(Remap(y, x, np.zeros_like(y), np.zeros_like(x)), image, shape)
    else:
        image = call.compute(Interpolate(rows, columns), [image], shape)
    result = call.reshape(image, (*outer, *shape[1 : 1 + end - axis], *inner))
    return _in_pairs(call, result, {later: taps for later, taps in tables.items() if later >= end})
