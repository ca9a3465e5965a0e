"""A model's own quantisation in integer form, with no data."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import Conv, Graph, Node, Quantization, Tensor
from onnx2c_edge.passes import with_each_node
from onnx2c_edge.quantize.calibrated import Quantized, rewritten
from onnx2c_edge.quantize.choose import choose_quantizations
from onnx2c_edge.quantize.distances import distances_in
from onnx2c_edge.quantize.floats import arithmetic_of
from onnx2c_edge.quantize.proven import proven_grids
from onnx2c_edge.quantize.thresholds import few_steps, with_finer_bias, with_fitted_thresholds, with_signs_in_layers
from onnx2c_edge.quantize.ties import with_exact_ties
from onnx2c_edge.quantize.weights import in_16_bits
from onnx2c_edge.quantize.wide import suits


def absorbed(joined: Graph) -> Quantized:
    """Tensors that have no scale get one if that leaves no float at all. Otherwise they stay as the model has them."""
    graph = with_signs_in_layers(joined, choose_quantizations(joined, {}))
    graph, exact = with_exact_ties(graph)
    if grids := proven_grids(graph, choose_quantizations(graph, {}), exact):
        with suppress(Refusal):
            found = _with_grids(graph, grids)
            if arithmetic_of(found.graph) == "integer":
                return replace(found, source=joined, limits={})
    return replace(_with_grids(graph, {}), source=joined)


def _with_grids(graph: Graph, grids: Mapping[Tensor, Quantization]) -> Quantized:
    chosen = choose_quantizations(graph, grids)
    floats = distances_in(graph) | {node.output for node in graph.every_node if not suits(node, chosen)}

    def fitted(node: Node) -> Node:
        source, output = chosen.get(node.inputs[0]), chosen.get(node.output)
        if not (isinstance(node.op, Conv) and source and output):
            return node
        if node.op.weight_scales is not None:
            if source.bits == 8 and (steps := few_steps(graph, node, chosen)):
                return replace(node, op=with_fitted_thresholds(node.op, source, output, steps))
            return replace(node, op=with_finer_bias(node.op, source, output))
        return replace(node, op=in_16_bits(node.op)) if 16 in (source.bits, output.bits) else node

    return rewritten(with_each_node(graph, fitted), grids, floats, calibrated=bool(grids))
