"""Joining the results of one recurrent layer."""

from dataclasses import replace

from onnx2c_edge.graph import Recurrent
from onnx2c_edge.importers import Request, read_source
from onnx2c_edge.passes.recurrences import join_recurrences
from tests.models import normal, parse


def test_the_sequence_is_stacked_first_whatever_the_order_of_the_nodes():
    """The kernels write it from the output's first row."""
    text = "(float[7,2,9] x) => (y, h) { y, h = GRU<hidden_size=3>(x, w, r) }"
    graph = read_source(parse(text, w=normal(1, 9, 9), r=normal(1, 9, 3))).lower(Request()).graph
    layers = [node for node in graph.nodes if isinstance(node.op, Recurrent)]
    assert len(layers) == 2
    others = [node for node in graph.nodes if node not in layers]
    for order in (layers, layers[::-1]):
        joined = join_recurrences(replace(graph, nodes=(*order, *others)))
        assert [node.op.parts for node in joined.nodes if isinstance(node.op, Recurrent)] == [("sequence", "hidden")]
