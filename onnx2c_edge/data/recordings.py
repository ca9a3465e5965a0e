"""Samples of a model with state, each made to stand alone."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from onnx2c_edge import oracle
from onnx2c_edge.data.dataset import Dataset
from onnx2c_edge.data.paging import Lazy
from onnx2c_edge.data.ports import stored_inputs
from onnx2c_edge.graph import Array, Graph
from onnx2c_edge.progress import tracked


def stored_samples(graph: Graph, dataset: Dataset) -> Sequence[list[Array]]:
    """For a graph in float form. A state that the data lacks is as after a reset."""
    return Lazy(partial(stored_inputs, graph), dataset.samples(graph))


def float_samples(graph: Graph, dataset: Dataset, label: str) -> Iterator[list[Array]]:
    """Unless the data has every state, it is one recording to run through."""
    return in_turn(graph, tracked(stored_samples(graph, dataset), label), is_recording=dataset.is_recording(graph))


def in_turn(graph: Graph, samples: Iterable[Sequence[Array]], *, is_recording: bool) -> Iterator[list[Array]]:
    """Each with the state that it meets."""
    outputs = None
    for sample in samples:
        given = zip(graph.inputs, graph.carried(sample, outputs), strict=True)
        carried = [values.reshape(port.tensor.shape) for port, values in given]
        yield carried
        outputs = oracle.run(graph, carried) if is_recording else None
