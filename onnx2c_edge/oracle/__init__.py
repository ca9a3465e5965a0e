"""The specification, in plain numpy. It knows nothing of packing, boards or plans."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from onnx2c_edge.graph import Array, Control, Graph, Node, Tensor
from onnx2c_edge.oracle.arithmetic import dequantize, finish, quantize
from onnx2c_edge.oracle.batches import run_each, trace_each
from onnx2c_edge.oracle.control import turns
from onnx2c_edge.oracle.evaluate import evaluate, evaluate_in, operands, outputs_in, run, trace

__all__ = [
    "dequantize",
    "evaluate",
    "evaluate_each",
    "evaluate_in",
    "every_value",
    "finish",
    "operands",
    "outputs_in",
    "quantize",
    "run",
    "run_each",
    "run_in_turn",
    "trace",
    "trace_each",
    "with_bodies",
]


def evaluate_each(node: Node, lists: Mapping[Tensor, Array]) -> Array:
    """An elementwise node whose constants are one number each, on equally long lists in place of its variables."""
    values = [lists[tensor] if tensor.value is None else tensor.value.reshape(-1)[:1] for tensor in node.inputs]
    return evaluate(replace(node, output=replace(node.output, shape=lists[node.variable].shape)), values)


def every_value(graph: Graph, inputs: Sequence[Array]) -> Iterator[tuple[Tensor, Array]]:
    """As `trace`, and with the tensors of each body every time that it runs."""
    return with_bodies(graph, trace(graph, inputs))


def with_bodies(graph: Graph, values: Mapping[Tensor, Array]) -> Iterator[tuple[Tensor, Array]]:
    """The values of a trace, in order, with those of each body every time that it runs."""
    yield from ((port.tensor, values[port.tensor]) for port in graph.inputs)
    for node in graph.nodes:
        if isinstance(node.op, Control):
            for turn in turns(node.op, operands(node, values), run):
                yield from every_value(turn.body, turn.inputs)
        yield node.output, values[node.output]


def run_in_turn(graph: Graph, samples: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
    """The outputs for each sample. Any state starts as the first sample has it, and is carried from there."""
    outputs = None
    for sample in samples:
        outputs = run(graph, graph.carried(sample, outputs))
        yield outputs
