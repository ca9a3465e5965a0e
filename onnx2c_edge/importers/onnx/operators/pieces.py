"""Operators that cut tensors apart and join them. An empty piece is a constant, since it holds no data."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Concat, Slice, Tensor
from onnx2c_edge.importers.faults import normal_axes, require
from onnx2c_edge.importers.onnx.call import Call


def concat(call: Call) -> Tensor:
    given = [call.input(index) for index in range(len(call.inputs))]
    parts = [part for part in given if part.count] or given
    first = parts[0]
    [axis] = normal_axes([call.attributes["axis"]], len(first.shape))
    across = {(len(part.shape), *part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}
    require(len(across) == 1, f"its inputs' shapes must agree but for axis {axis}")
    require(all(part.dtype == first.dtype for part in given), "its inputs' types differ")
    if len(parts) == 1:
        return first
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    # Integers are joined as they are, whatever they mean; `adopt_quantizations` makes the meanings agree.
    meanings = [part.quantization for part in parts if part.value is None]
    quantization = meanings[0] if meanings and all(meanings) else None
    return call.write(Concat(axis), parts, Tensor(call.name, shape, first.dtype, quantization))


def split(call: Call) -> list[Tensor]:
    source, count = call.input(), len(call.output_names)
    [axis] = normal_axes([call.attributes.get("axis", 0)], len(source.shape))
    size, sizes = source.shape[axis], call.integers("split", 1)
    if sizes:
        fits = len(sizes) == count and sum(sizes) == size and min(sizes) >= 0
        require(fits, f"sizes {sizes} do not divide {size} elements among {count} outputs")
    else:
        require(call.attributes.get("num_outputs", count) == count, f"num_outputs is not its {count} outputs")
        require(call.opset >= 18 or size % count == 0, f"{size} elements do not divide evenly among {count} outputs")
        sizes = [-(-size // count)] * count
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [
        cut(replace(call, name=name), source, {axis: slice(*ends)})
        for name, ends in zip(call.output_names, edges, strict=True)
    ]


def strided_slice(call: Call) -> Tensor:
    source, starts, ends = call.input(), call.integers("starts", 1) or [], call.integers("ends", 2) or []
    axes = normal_axes(call.integers("axes", 3) or range(len(starts)), len(source.shape))
    steps = call.integers("steps", 4) or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its starts, ends, axes and steps differ in number")
    require(all(steps), "a step is zero")
    # Going backwards from before the first element, ONNX starts at it, where Python takes nothing.
    slices = {
        axis: slice(max(start, -source.shape[axis]), end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    return cut(call, source, slices)


def cut(call: Call, source: Tensor, slices: Mapping[int, slice]) -> Tensor:
    """The elements that Python's slices take, by axis."""
    whole = [range(size) for size in source.shape]
    taken = [indices[slices.get(axis, slice(None))] for axis, indices in enumerate(whole)]
    if taken == whole:
        return source
    shape = tuple(map(len, taken))
    if 0 in shape:
        return call.constant(np.zeros(shape, source.dtype))
    steps = tuple(indices.step if len(indices) > 1 else 1 for indices in taken)
    output = call.move(Slice(tuple(indices.start for indices in taken), steps), source, shape)
    if source in call.program.steps:
        call.program.steps[output] = call.program.steps[source][np.ix_(*taken)]
    return output
