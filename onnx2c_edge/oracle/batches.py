"""Many samples at once, each value with the samples on a new first axis.

The results are those of one sample at a time. But on a small tensor, a call of numpy costs more than its arithmetic.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from onnx2c_edge.graph import (
    Array,
    AveragePool,
    Clip,
    Concat,
    Conv,
    Convert,
    Elementwise,
    Formula,
    Gather,
    Graph,
    Interpolate,
    Lookup,
    MaxPool,
    Node,
    Normalize,
    Pad,
    Primitive,
    Rank,
    Reduce,
    Remap,
    Reshape,
    Slice,
    Softmax,
    Swish,
    Tensor,
    Transpose,
)
from onnx2c_edge.oracle import halves
from onnx2c_edge.oracle.evaluate import evaluate, evaluate_in

_BATCH_BYTES = 1 << 24  # of all the tensors of a batch
_MOST_ELEMENTS = 1 << 15  # of a tensor in one call, so that its temporaries stay in the cache
_ON_IMAGES = Conv | MaxPool | AveragePool | Remap | Interpolate  # their first axis counts images already


def trace_each(graph: Graph, samples: Iterable[Sequence[Array]]) -> Iterator[dict[Tensor, Array]]:
    """What `trace` gives for each sample."""
    for count, values in _traced_batches(graph, samples):
        for index in range(count):
            yield {tensor: batch[index, ...] for tensor, batch in values.items()}


def run_each(graph: Graph, samples: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
    """What `run` gives for each sample. No state is carried from one to the next."""
    for count, values in _traced_batches(graph, samples):
        halves.check_range(graph, values)
        outputs = [_of(port.tensor, values, count).reshape(count, *port.stored_shape) for port in graph.outputs]
        for index in range(count):
            yield [batch[index, ...] for batch in outputs]


def _traced_batches(graph: Graph, samples: Iterable[Sequence[Array]]) -> Iterator[tuple[int, dict[Tensor, Array]]]:
    """Each batch's number of samples, and its values."""
    traced = sum(port.tensor.nbytes for port in graph.inputs) + sum(node.output.nbytes for node in graph.nodes)
    pending, size = iter(samples), max(_BATCH_BYTES // max(traced, 1), 1)
    while batch := list(islice(pending, size)):
        values = {
            port.tensor: np.stack([x.reshape(port.tensor.shape) for x in given])
            for port, given in zip(graph.inputs, zip(*batch, strict=True), strict=True)
        }
        for node in graph.nodes:
            values[node.output] = evaluate_batch(node, values, len(batch))
        yield len(batch), values


def evaluate_batch(node: Node, known: Mapping[Tensor, Array], count: int) -> Array:
    """What `evaluate_in` gives for each of `count` samples."""
    given = {tensor: known[tensor] for tensor in node.inputs if tensor.value is None}
    largest = max(tensor.count for tensor in (*given, node.output))
    step = max(_MOST_ELEMENTS // max(largest, 1), 1)
    if count <= step:
        return _at_once(node, given, count)
    parts = [
        _at_once(node, {tensor: x[first : first + step] for tensor, x in given.items()}, min(step, count - first))
        for first in range(0, count, step)
    ]
    return np.concatenate(parts)


def _at_once(node: Node, given: Mapping[Tensor, Array], count: int) -> Array:
    shape = node.output.shape
    if node.tail or not given:
        return _one_by_one(node, given, count)
    if isinstance(node.op, _ON_IMAGES):
        images = given[node.inputs[0]].reshape(-1, *node.inputs[0].shape[1:])
        output = replace(node.output, shape=(count * shape[0], *shape[1:]))
        return evaluate(replace(node, output=output), [images]).reshape(count, *shape)
    if op := _with_first_axis(node.op):
        output = replace(node.output, shape=(count, *shape))
        return evaluate(replace(node, op=op, output=output), [_of(tensor, given, count) for tensor in node.inputs])
    return _one_by_one(node, given, count)


def _one_by_one(node: Node, given: Mapping[Tensor, Array], count: int) -> Array:
    samples = ({tensor: x[index, ...] for tensor, x in given.items()} for index in range(count))
    return np.stack([evaluate_in(node, sample) for sample in samples])


def _of(tensor: Tensor, known: Mapping[Tensor, Array], count: int) -> Array:
    """A constant is the same for every sample."""
    return known[tensor] if tensor.value is None else np.broadcast_to(tensor.value, (count, *tensor.value.shape))


def _with_first_axis(op: Primitive) -> Primitive | None:
    """The primitive that does the same at each place along a new first axis, if there is one."""
    match op:
        case Elementwise() | Formula() | Clip() | Lookup() | Swish() | Convert() | Softmax() | Reshape():
            return op
        case Transpose():
            return Transpose((0, *(axis + 1 for axis in op.permutation)))
        case Pad():
            return replace(op, before=(0, *op.before))
        case Slice():
            return Slice((0, *op.starts), (1, *op.steps))
        case Concat() | Rank():
            return replace(op, axis=op.axis + 1)
        case Reduce() | Normalize() | Gather():
            return replace(op, axes=tuple(axis + 1 for axis in op.axes))
    return None
