"""Parts of a model, for onnxruntime: up to the outputs that were asked for, and around custom operators."""

from collections.abc import Mapping, Sequence

import onnx

from onnx2c_edge.graph import Node, Tensor
from onnx2c_edge.importers.onnx.bodies import body_of

_ONNXRUNTIME_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")


def foreign_nodes(model: onnx.ModelProto, custom: Sequence[Node]) -> dict[Node, list[str]]:
    """Those custom nodes that onnxruntime can't judge, each with the names of its inputs."""
    functions = {(function.domain, function.name) for function in model.functions}
    inputs = {
        node.output[0]: [name for name in node.input if name]
        for node in model.graph.node
        if node.output and node.domain not in _ONNXRUNTIME_DOMAINS and (node.domain, node.op_type) not in functions
    }
    return {node: inputs[node.output.name] for node in custom if node.output.name in inputs}


def part(model: onnx.ModelProto, given: Mapping[str, Tensor], outputs: Sequence[str]) -> onnx.ModelProto:
    """What computes the outputs, from the model's inputs and from the given tensors in place of their nodes."""
    cut = onnx.ModelProto()
    cut.CopyFrom(model)
    graph, declared = cut.graph, {value.name: value for value in model.graph.output}
    for field in ("node", "output"):
        graph.ClearField(field)
    graph.node.extend(node for node in model.graph.node if given.keys().isdisjoint(node.output))
    graph.output.extend(declared.get(name, onnx.ValueInfoProto(name=name)) for name in dict.fromkeys(outputs))
    for name, tensor in given.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, code, tensor.shape))
    body = body_of(graph)
    inputs = [value for value in graph.input if value.name in body.read_names or value.name not in body.inputs]
    needed = onnx.GraphProto(node=body.nodes, input=inputs)
    for field in ("node", "input"):
        graph.ClearField(field)
    graph.MergeFrom(needed)
    return cut
