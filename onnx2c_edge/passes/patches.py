"""Sees through assignments to slices, with which streaming models update their caches a part at a time."""

from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import Concat, Graph, Node, Scatter, Slice, Tensor
from onnx2c_edge.passes.editing import rebuild


@dataclass(frozen=True)
class _Patched:
    """A tensor as its base, with other tensors laid over it side by side along one axis."""

    base: Tensor
    axis: int
    patches: dict[range, Tensor]


def resolve_patches(graph: Graph) -> Graph:
    """Fires on Scatters whose constant indices form a range. A Slice of what they left alone reads the original, and
    once they have replaced everything, the result is a Concat. Any other stays, since it can work in place.
    """
    known: dict[Tensor, _Patched] = {}
    nodes = []
    for node in graph.nodes:
        if patched := _patched(node, known):
            known[node.output] = patched
            parts = [patched.patches[span] for span in sorted(patched.patches, key=min)]
            covered = sum(map(len, patched.patches)) == node.output.shape[patched.axis]
            if covered and any(part.value is None for part in parts):
                node = replace(node, op=Concat(patched.axis), inputs=tuple(parts))
        elif isinstance(node.op, Slice) and (patched := known.get(node.inputs[0])):
            first, step, count = (each[patched.axis] for each in (node.op.starts, node.op.steps, node.output.shape))
            low, high = sorted((first, first + step * (count - 1)))
            if patched.base.value is None and not _meets(range(low, high + 1), patched):
                node = replace(node, inputs=(patched.base,))
        nodes.append(node)
    return rebuild(graph, nodes)


def _patched(node: Node, known: dict[Tensor, _Patched]) -> _Patched | None:
    if not isinstance(node.op, Scatter) or node.op.function != "replace" or len(node.op.axes) > 1:
        return None
    (data, indices, patch), [axis], output = node.inputs, node.op.axes, node.output
    if indices.value is None or any(t.quantization != output.quantization for t in (data, patch) if not t.is_float):
        return None
    span = range(first := int(indices.value.flat[0]), first + patch.shape[axis])
    full = data.shape == output.shape == (*patch.shape[:axis], data.shape[axis], *patch.shape[axis + 1 :])
    in_range = first >= 0 and span.stop <= output.shape[axis] and indices.shape[axis] == len(span)
    if not (full and in_range and np.array_equal(indices.value.ravel(), span)):
        return None
    earlier = known.get(data)
    if earlier is None or earlier.axis != axis or _meets(span, earlier):
        return _Patched(data, axis, {span: patch})
    return replace(earlier, patches=earlier.patches | {span: patch})


def _meets(span: range, patched: _Patched) -> bool:
    return any(span.start < other.stop and other.start < span.stop for other in patched.patches)
