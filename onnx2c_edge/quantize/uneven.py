"""Finds features of such unlike ranges that no one scale serves them, where no scaler evens them out."""

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import FLOAT32, Array, Elementwise, Formula, Graph, Tensor
from onnx2c_edge.quantize.forms import MOVES
from onnx2c_edge.quantize.trials import Samples

_UNEVEN = 16  # the largest value, over the narrowest feature's span


def uneven_inputs(graph: Graph, samples: Samples) -> set[Tensor]:
    """Those that are rows of features."""
    return {
        port.tensor
        for index, port in enumerate(graph.inputs)
        if port.state is None and len(port.shape) <= 2 and port.tensor.dtype == FLOAT32
        if _is_uneven([sample[index] for sample in samples], port.shape[-1] if port.shape else 1)
    }


def uneven_tensors(graph: Graph, samples: Samples) -> set[Tensor]:
    """With their copies, and what elementwise work makes of them while they stay uneven."""
    found, traces = uneven_inputs(graph, samples), [oracle.trace(graph, sample) for sample in samples]
    for node in graph.nodes:
        made = node.output
        if made.dtype == FLOAT32 and not found.isdisjoint(node.inputs):
            pointwise = isinstance(node.op, Elementwise | Formula)
            if isinstance(node.op, MOVES) or (
                pointwise and _is_uneven([each[made] for each in traces], made.shape[-1])
            ):
                found.add(made)
    return found


def _is_uneven(values: list[Array], features: int) -> bool:
    rows = np.reshape(values, (-1, features or 1)).astype(np.float64)
    if not rows.size:
        return False
    spans = np.ptp(rows, axis=0)
    return bool(np.abs(rows).max() > _UNEVEN * spans[spans > 0].min(initial=np.inf))
