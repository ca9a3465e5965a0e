"""Outputs that list the best few, as of detections. Near ties change their order, which is no loss."""

import numpy as np

from onnx2c_edge.graph import UNUSED_ROW, Array, Graph, Port, Rank, Suppress, Tensor

_ANOTHER_ROW = 0.5  # of the columns' spreads: a row that is further off is not the same one, rounded


def list_axes(graph: Graph) -> dict[str, int]:
    """For each output that is such a list, the axis of its rows."""
    lengths: dict[Tensor, int] = {}
    for node in graph.nodes:
        if isinstance(node.op, Rank | Suppress):
            lengths[node.output] = node.output.shape[node.op.axis if isinstance(node.op, Rank) else 0]
        elif known := [lengths[tensor] for tensor in node.inputs if tensor in lengths]:
            lengths[node.output] = known[0]
    found = {}
    for port in graph.results:
        if port.bound:
            found[port.name] = port.bound.axis
        elif (length := lengths.get(port.tensor, 1)) > 1 and length in port.shape:
            found[port.name] = port.shape.index(length)
    return found


def matched(port: Port, ours: Array, reference: Array, axis: int) -> tuple[Array, Array]:
    """Our rows in the reference's order, and for each row in use whether it has no match.

    Such a row takes the reference's values, so that it counts once, as a changed decision.
    """
    shape = np.moveaxis(reference, axis, 1).shape
    own, wanted = (np.nan_to_num(np.moveaxis(each, axis, 1).reshape(*shape[:2], -1)) for each in (ours, reference))
    unused = (UNUSED_ROW if port.dtype.kind == "i" else 0) if port.bound else np.nan
    ours_used, used = ((each != unused).any(axis=2) for each in (own, wanted))
    spreads = wanted[used].std(axis=0) if port.is_real and used.any() else np.zeros(1)
    spreads = np.where(spreads > 0, spreads, 1)
    result, changed = np.moveaxis(reference, axis, 1).reshape(wanted.shape).copy(), []
    for sample in range(len(wanted)):
        free = own[sample, ours_used[sample]]
        extra = max(len(free) - int(used[sample].sum()), 0)
        for row in np.flatnonzero(used[sample]):
            distances = (np.abs(free - wanted[sample, row]) / spreads).max(axis=1)
            changed.append(distances.min(initial=np.inf) > _ANOTHER_ROW)
            if not changed[-1]:
                result[sample, row] = free[distances.argmin()]
                free = np.delete(free, distances.argmin(), axis=0)
        changed += [True] * extra
    return np.moveaxis(result.reshape(shape), 1, axis), np.array(changed, bool)
