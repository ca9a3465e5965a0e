"""Operators that rename, move, cut, join or repeat elements, and the arithmetic on shapes that exporters write."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from fuzz.builder import SAMPLES, Builder, Value
from fuzz.recipes import recipe
from fuzz.recipes.operands import (
    WITH_AXES,
    code,
    fed_or_fixed,
    flag,
    integers,
    like,
    numbers,
    operand,
    resized,
    some_axes,
    with_list,
)
from onnx2c_edge.graph import FLOAT32, INT32, INT64


def parts_of(b: Builder, size: int, count: int) -> list[int]:
    """Sizes that add up to this one. At times one is 0."""
    cuts = b.rng.choice(size + 1, count - 1) if b.chance(0.1) else b.rng.permutation(np.arange(1, size))[: count - 1]
    return list(np.diff([0, *sorted(cuts), size]).tolist())


@recipe("Reshape", weight=2, integer=True)
def reshape(b: Builder) -> Value:
    x, shape = operand(b, "Reshape"), list[int]()
    for _ in range(b.integer(0, 4)):
        left = x.size // math.prod(shape)
        shape.append(b.choice([n for n in (*x.shape, *range(1, 9)) if left % n == 0]))
    if math.prod(shape) < x.size:
        shape.insert(b.integer(0, len(shape)), x.size // math.prod(shape))
    literal = flag(b, since=14)
    shape = [0 if x.shape[i : i + 1] == (n,) and not literal and b.chance(0.3) else n for i, n in enumerate(shape)]
    if shape and b.chance(0.5):
        shape[b.integer(0, len(shape) - 1)] = -1
    return b.node("Reshape", x, integers(b, shape), allowzero=literal)


@recipe("Flatten", "Squeeze", "Unsqueeze", weight=1.5, integer=True)
def rename(b: Builder) -> Value:
    x = operand(b, name := b.choice(["Flatten", "Squeeze", "Unsqueeze"]))
    if name == "Flatten":
        return b.node(name, x, axis=b.choice([None, b.integer(-x.rank * (b.opset >= 11), x.rank)]))
    if name == "Unsqueeze":
        rank = b.integer(x.rank + 1, min(x.rank + 2, 6))
        return with_list(b, name, x, "axes", some_axes(b, rank, rank)[x.rank :], 13)
    return with_list(b, name, x, "axes", [a for a in some_axes(b, x.rank, 0) if x.shape[a] == 1] or None, 13)


@recipe("Transpose", weight=2, integer=True)
def transpose(b: Builder) -> Value:
    x = operand(b, "Transpose", WITH_AXES)
    usual = [[0, *range(2, x.rank), 1], [0, x.rank - 1, *range(1, x.rank - 1)]] * (x.rank > 2)
    return b.node("Transpose", x, perm=b.choice([None, *usual, *(b.rng.permutation(x.rank).tolist() for _ in "abc")]))


@recipe("Slice", weight=2, integer=True)
def strided_slice(b: Builder) -> Value:
    x, dtype = operand(b, "Slice", WITH_AXES), b.choice([INT64, INT64, INT32])
    axes, beyond, rows = some_axes(b, x.rank)[:3], int(np.iinfo(dtype).max), []
    for size in (x.shape[axis] for axis in axes):
        step = b.choice([1, 1, 1, 2, 3, -1, -2, 20]) if b.opset >= 10 else 1
        first, last = sorted(b.integer(0, size - 1) for _ in range(2))[:: np.sign(step)]
        end, far = last + int(np.sign(step)), beyond if step > 0 else -beyond - 1
        ends = [end, end - size, far] if 0 <= end < size else [far, size if step > 0 else -size - 1]
        rows.append((b.choice([first, first - size, -100 if step > 0 else 100]), b.choice(ends), step))
    starts, stops, steps = map(list, zip(*rows, strict=True))
    given = None if axes == list(range(len(axes))) and b.chance(0.7) else axes
    if b.opset < 10:
        return b.node("Slice", x, starts=starts, ends=stops, axes=given)
    lists = (starts, stops, given, None if set(steps) == {1} and b.chance(0.5) else steps)
    return b.node("Slice", x, *(each and np.array(each, dtype) for each in lists))


@recipe("Pad", weight=2, integer=True)
def pad(b: Builder) -> Value:
    x = operand(b, "Pad", WITH_AXES)
    mode = b.choice([None, "constant", "edge", "reflect", *["wrap"] * (b.opset >= 19)])
    named = some_axes(b, x.rank) if b.opset >= 18 and b.chance(0.4) else None
    sides, spatial = [], b.chance(0.5) and x.rank > 2
    for axis in named or range(x.rank):
        size = x.shape[axis]
        crop = b.integer(0, size - 1) * b.chance(0.15)
        most = min(3, size - crop - 1) if mode == "reflect" else 3
        if spatial and axis % x.rank < 2:
            most = 0
        widths = [b.choice([0, b.integer(0, most)]), -crop or b.choice([0, b.integer(0, most)])]
        sides.append(widths[:: b.choice([1, -1])])
    pads, value = np.transpose(sides).ravel().tolist(), b.choice([None, numbers(b, (), x.dtype)])
    if b.opset < 11:
        return b.node("Pad", x, pads=pads, mode=mode, value=value if value is None else float(value))
    fill = like(b, x, ()) if b.chance(0.15) else value
    return b.node("Pad", x, integers(b, pads), fill, named, mode=mode)


@recipe("CenterCropPad", weight=0.3, since=18, integer=True)
def center_crop_pad(b: Builder) -> Value:
    x = operand(b, "CenterCropPad", WITH_AXES)
    axes = b.choice([None, some_axes(b, x.rank)])
    sizes = [max(1, x.shape[axis] + b.integer(-3, 3)) for axis in axes or range(x.rank)]
    return b.node("CenterCropPad", x, integers(b, sizes), axes=axes)


@recipe("Concat", weight=2, integer=True)
def concat(b: Builder) -> Value:
    x = operand(b, "Concat", WITH_AXES)
    axis, parts = b.axis(x.rank), [x]
    fitting = [v for v in b.pool if (v.dtype, v.rank) == (x.dtype, x.rank)]
    fitting = [v for v in fitting if resized(v.shape, axis, 0) == resized(x.shape, axis, 0)]
    for _ in range(b.choice([0, 1, 1, 1, 2, 4])):
        if b.chance(0.05):
            part = b.constant(np.zeros(resized(x.shape, axis, 0), x.dtype))
        elif fitting and b.chance(0.6):
            part = b.choice(fitting)
        else:
            part = like(b, x, resized(x.shape, axis, b.integer(1, 5)))
        parts.insert(b.integer(0, len(parts)), part)
    return b.node("Concat", *parts, axis=axis)


@recipe("Split", integer=True)
def split(b: Builder) -> Sequence[Value]:
    x = operand(b, "Split", WITH_AXES)
    axis = b.axis(x.rank)
    sizes = parts_of(b, x.shape[axis], b.integer(1, 4))
    if b.chance(0.3):
        parts = b.nodes(len(sizes), "Split", x, axis=axis or None, num_outputs=len(sizes) if b.opset >= 18 else None)
    elif b.opset < 13:
        parts = b.nodes(len(sizes), "Split", x, axis=axis, split=sizes)
    else:
        parts = b.nodes(len(sizes), "Split", x, integers(b, sizes), axis=axis)
    return [part for part in parts if part.size and b.chance(0.8)] or [max(parts, key=lambda part: part.size)]


@recipe("Tile", "Expand", since=8, integer=True)
def repeat(b: Builder) -> Value:
    x = operand(b, name := b.choice(["Tile", "Expand"]))
    if name == "Tile":
        return b.node(name, x, integers(b, [b.choice([1, 1, 2, 3]) for _ in x.shape]))
    sizes = [b.integer(1, 4) if size == 1 else b.choice([1, size]) for size in (*[1] * (x.rank < 5), *x.shape)]
    return b.node(name, x, integers(b, sizes[b.integer(0, len(sizes)) :]))


@recipe("DepthToSpace", "SpaceToDepth", integer=True)
def blocks(b: Builder) -> Value:
    block, spreads = b.choice([1, 2, 2, 2, 3, 4]), b.chance(0.5)
    name = "DepthToSpace" if spreads else "SpaceToDepth"
    x, sizes = operand(b, name, 4), (1, block**2, 1, 1) if spreads else (1, 1, block, block)
    if any(size % unit for size, unit in zip(x.shape, sizes, strict=True)):
        x = b.pick(dtype=x.dtype, shape=tuple(b.integer(1, 3) * unit for unit in sizes))
    mode = b.choice([None, "DCR", "CRD"]) if b.opset >= (11 if spreads else 28) else None
    return b.node(name, x, blocksize=block, mode=mode)


@recipe("Trilu", weight=0.5, since=14, integer=True)
def triangle(b: Builder) -> Value:
    x = operand(b, "Trilu", range(2, 6))
    diagonal = fed_or_fixed(b, b.array((SAMPLES,), INT64, (-5, 5))) if b.chance(0.7) else b.choice([None, 99])
    return b.node("Trilu", x, diagonal, upper=flag(b))


@recipe("Shape", "Gather", "Concat", "Reshape", since=9, integer=True)
def exported_reshape(b: Builder) -> Value:
    """x.view(x.size(i), -1) and its like, as exporters spell them."""
    x, sizes = operand(b, "Shape", WITH_AXES), []
    for axis in some_axes(b, x.rank)[:3]:
        if b.opset >= 15 and b.chance(0.4):
            sizes.append(b.node("Shape", x, start=axis, end=axis + 1 or None))
        else:
            size = b.node("Gather", b.node("Shape", x), integers(b, axis))
            size = b.node("Div", b.node("Mul", size, 3), b.choice([3, 6]) if x.shape[axis] % 2 == 0 else 3)
            size = b.node("Cast", b.node("Cast", size, to=code(b.choice([FLOAT32, INT32]))), to=code(INT64))
            sizes.append(with_list(b, "Unsqueeze", size, "axes", [0], 13))
    sizes.insert(b.integer(0, len(sizes)), integers(b, [-1]))
    return b.node("Reshape", x, b.node("Concat", *sizes, axis=0))


@recipe("Constant", "ConstantOfShape", "EyeLike", "Range", "Size", weight=0.7, since=12, integer=True)
def computed_constant(b: Builder) -> Value:
    x, kind = operand(b, "Add", WITH_AXES), b.choice(["Constant", "ConstantOfShape", "EyeLike", "Range", "Size"])
    if kind == "Constant":
        forms = {"value_float": b.real(-2, 2), "value_floats": b.array(x.shape[-1:]).tolist()}
        forms |= {"value_int": b.integer(-3, 3), "value_ints": b.array(x.shape[-1:], INT64).tolist()}
        made = b.node(kind, **dict([b.choice(list(forms.items()))]))
    elif kind == "ConstantOfShape":
        value = b.choice([None, onnx.numpy_helper.from_array(numbers(b, (1,), x.dtype))])
        made = b.node(kind, b.node("Shape", x), value=value)
    elif kind == "EyeLike":
        x = x if x.rank == 2 else b.node("Flatten", x)
        made = b.node(kind, x, k=b.choice([None, b.integer(-3, 3)]), dtype=b.choice([None, code(INT32)]))
    elif kind == "Range":
        dtype = b.choice([FLOAT32, INT32, INT64])
        start, step = b.integer(-5, 5), b.choice([1, -1, 3, -2]) * b.choice([1, 0.3 if dtype == FLOAT32 else 2])
        limit = start + step * x.shape[-1] - (step / 2 if dtype == FLOAT32 else np.sign(step) * (abs(step) > 1))
        made = b.node(kind, *(np.array(each, dtype) for each in (start, limit, step)))
    else:
        made = b.node(kind, x)
    may_leave_the_range = made.dtype.kind == "f" and x.dtype.kind != "f"  # and such a cast is undefined
    b.require(not may_leave_the_range)
    return b.node(b.choice(["Add", "Mul"]), x, b.node("Cast", made, to=code(x.dtype)))
