"""The specification, in plain numpy. It knows nothing of packing, boards or plans."""

from collections.abc import Iterable, Iterator, Sequence

from onnx2c_edge.graph import Array, Graph, Tensor
from onnx2c_edge.oracle.arithmetic import dequantize, finish, quantize
from onnx2c_edge.oracle.evaluate import evaluate

__all__ = ["dequantize", "evaluate", "finish", "quantize", "run", "run_in_turn", "trace"]


def trace(graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    """Every run-time tensor's value for one sample. Inputs are stored numbers, in the stored order."""
    values = {port.tensor: x.reshape(port.tensor.shape) for port, x in zip(graph.inputs, inputs, strict=True)}
    for node in graph.nodes:
        values[node.output] = evaluate(node, [values[t] if t.value is None else t.value for t in node.inputs])
    return values


def run(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs for one sample, as the C stores them."""
    values = trace(graph, inputs)
    return [
        (values[port.tensor] if port.tensor.value is None else port.tensor.value).reshape(port.stored_shape)
        for port in graph.outputs
    ]


def run_in_turn(graph: Graph, samples: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
    """The outputs for each sample. Any state starts as the first sample has it, and is carried from there."""
    outputs = None
    for sample in samples:
        outputs = run(graph, graph.carried(sample, outputs))
        yield outputs
