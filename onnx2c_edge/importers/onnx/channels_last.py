"""--io-layout nhwc: the C exchanges images channels-last, where the model has them channels-first."""

import itertools
from collections import defaultdict
from dataclasses import replace

from onnx2c_edge.graph import Graph, Node, Port, Transpose
from onnx2c_edge.importers.onnx.operators import Axes, find_operator
from onnx2c_edge.importers.onnx.reading import Model


def store_images_channels_last(graph: Graph, model: Model, ranks: dict[str, int]) -> Graph:
    """`ranks` has every run-time tensor. The Transposes added here cancel those of the first and last layers."""
    images = _channels_first_images(model, ranks)
    first: list[Node] = []
    last: list[Node] = []

    def convert(port: Port, is_input: bool) -> Port:
        if port.name not in images or port.bound or port.state is not None or (rank := len(port.shape)) < 3:
            return port
        stored = replace(port.tensor, shape=replace(port, channels_last=True).stored_shape)
        if is_input:
            first.append(Node(Transpose((0, rank - 1, *range(1, rank - 1))), (stored,), port.tensor))
        else:
            last.append(Node(Transpose((0, *range(2, rank), 1)), (port.tensor,), stored))
        return replace(port, tensor=stored, channels_last=True)

    inputs = tuple(convert(port, is_input=True) for port in graph.inputs)
    outputs = tuple(convert(port, is_input=False) for port in graph.outputs)
    return Graph(inputs, outputs, (*first, *graph.nodes, *last))


def _channels_first_images(model: Model, ranks: dict[str, int]) -> set[str]:
    """What convolutions and pools read and write, and all that is tied to those axis for axis."""
    pending: list[str] = []
    tied = defaultdict(list)
    for node in model.body.nodes:
        operator, outputs = find_operator(node.domain, node.op_type), [name for name in node.output if name in ranks]
        if operator is None or not outputs:
            continue
        if operator.axes is Axes.IMAGE and not any(a.name == "channels_last" and a.i for a in node.attribute):
            pending += [node.input[0], outputs[0]]
        elif operator.axes is not Axes.CHANGED:
            for name, output in itertools.product(node.input, outputs):
                if ranks.get(name) == ranks[output]:
                    tied[name].append(output)
                    tied[output].append(name)
    images = set()
    while pending:
        if (name := pending.pop()) not in images:
            images.add(name)
            pending += tied[name]
    return images
