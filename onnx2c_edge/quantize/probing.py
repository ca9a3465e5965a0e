"""The values of a few nodes, for which only the part of the model that leads to them is run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import Array, Graph, Node, Port
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.quantize.examples import Samples


def values_of(graph: Graph, nodes: Sequence[Node], samples: Samples) -> list[Array]:
    """For each node, with the samples along a first axis."""
    ports = tuple(Port(node.name, node.output.shape, node.output.dtype, node.output) for node in nodes)
    inputs = tuple(replace(port, state=None) for port in graph.inputs)
    part = remove_dead_code(Graph(inputs, ports, graph.nodes))
    rows = list(oracle.run_each(part, samples)) if nodes else []
    return [np.array(values) for values in zip(*rows, strict=True)]
