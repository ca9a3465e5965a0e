"""The independent judge: the model as written, in onnxruntime."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx2c_edge import oracle
from onnx2c_edge.data import from_onnx
from onnx2c_edge.errors import ToolError
from onnx2c_edge.graph import Array, Graph, Node, Tensor
from onnx2c_edge.verify.parts import foreign_nodes, part

_INTEGER_PRODUCTS = ("QLinearConv", "QLinearMatMul", "QGemm")
_INPUT_ZERO_POINT, _WEIGHTS, _WEIGHT_ZERO_POINT = 2, 3, 5  # their inputs


def run_onnxruntime(
    model: Path, graph: Graph, samples: Sequence[Sequence[Array]], custom: Sequence[Node] = ()
) -> dict[str, Array]:
    """Each output by name, with the samples in front. Samples are in ONNX's own shapes and types.

    `custom` has the user's operators as they were lowered. Their references stand in where onnxruntime has nothing.
    """
    inputs, outputs = [port.name for port in graph.inputs], [port.name for port in graph.model_outputs]
    proto, known = onnx.load(model, format="protobuf"), [dict(zip(inputs, sample, strict=True)) for sample in samples]
    given: dict[str, Tensor] = {}

    def compute(names: Sequence[str]) -> list[list[Array]]:
        wanted = list(dict.fromkeys(names))
        try:
            session = exact_session(part(proto, given, wanted))
            feeds = [{each.name: values[each.name] for each in session.get_inputs()} for values in known]
            results = [dict(zip(wanted, session.run(wanted, feed), strict=True)) for feed in feeds]
        except Exception as error:  # its exceptions share no narrower base class
            raise ToolError(f"onnxruntime can't run {model.name}: {str(error).strip()}") from None
        return [[result[name] for name in names] for result in results]

    for node, names in foreign_nodes(proto, custom).items():
        for values, operands in zip(known, compute(names), strict=True):
            values[node.output.name] = oracle.evaluate(node, operands)
        given[node.output.name] = node.output
    columns = zip(*(from_onnx(graph, result) for result in compute(outputs)), strict=True)
    return {port.name: np.stack(column) for port, column in zip(graph.outputs, columns, strict=True)}


def exact_session(model: onnx.ModelProto) -> Any:
    """An onnxruntime session that computes the model as written, on any processor."""
    import onnxruntime  # here, so that a build does not pay for loading it

    options = onnxruntime.SessionOptions()
    # Its fused int8 kernels can saturate on x86.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    model = copy.deepcopy(model)
    _avoid_saturation(model.graph)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _avoid_saturation(graph: onnx.GraphProto) -> None:
    """With AVX2, onnxruntime clips sums of uint8 times int8 to 16 bits. The same weights as uint8 are exact."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for index, node in enumerate(graph.node):
        if node.op_type not in _INTEGER_PRODUCTS:
            continue
        places = (_INPUT_ZERO_POINT, _WEIGHTS, _WEIGHT_ZERO_POINT)
        types = [stored[name].data_type for place, name in enumerate(node.input) if place in places and name in stored]
        if types == [onnx.TensorProto.UINT8, onnx.TensorProto.INT8, onnx.TensorProto.INT8]:
            for place in (_WEIGHTS, _WEIGHT_ZERO_POINT):
                shifted = onnx.numpy_helper.to_array(stored[node.input[place]]).astype(np.int16) + 128
                node.input[place] += f" as uint8 for node {index}"  # a copy, since other nodes may share it
                graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(shifted, np.uint8), node.input[place]))
