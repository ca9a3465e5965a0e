"""The independent judge: the model as written, in onnxruntime."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import ArrayLike

from onnx2c_edge import oracle
from onnx2c_edge.data import from_onnx
from onnx2c_edge.data.raw import model_values
from onnx2c_edge.errors import ToolError
from onnx2c_edge.graph import Array, Graph, Node, Port, Tensor
from onnx2c_edge.importers.apart import CAN_FORK, crashed
from onnx2c_edge.importers.onnx.bodies import declared_sizes, nodes_within, subgraphs
from onnx2c_edge.importers.onnx.file import ModelFile
from onnx2c_edge.importers.onnx.leftovers import restate_leftovers
from onnx2c_edge.importers.onnx.parts import foreign_nodes, part
from onnx2c_edge.importers.onnx.qonnx_reference import restate_quantizers
from onnx2c_edge.importers.onnx.sessions import Ended, Sessions, in_another_process, plain_session
from onnx2c_edge.importers.onnx.states import drop_defaults, fix_inputs
from onnx2c_edge.importers.onnx.versions import load_in_older_versions
from onnx2c_edge.importers.runtime import Runtime, Samples
from onnx2c_edge.progress import tracked

# Among each one's inputs: the data's zero point, or None if it quantises to uint8 itself, and the weights with theirs.
_INTEGER_PRODUCTS: dict[str, tuple[int | None, dict[int, int]]] = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (2, {3: 5})),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (2, {1: 3})),
    "MatMulIntegerToFloat": (4, {1: 5}),
    "QAttention": (6, {1: 7}),
    "DynamicQuantizeMatMul": (None, {1: 3}),
    "DynamicQuantizeLSTM": (None, {1: 9, 2: 11}),
}


@dataclass(frozen=True)
class OnnxRuntime(Runtime):
    name = "onnxruntime"

    file: ModelFile
    custom: Sequence[Node]  # the user's operators as they were lowered, whose references stand in for them
    constants: Mapping[str, ArrayLike]  # --const, in the inputs' shapes

    def run(self, graph: Graph, samples: Samples) -> Iterator[dict[str, Array]]:
        """Where there is fork, all of this is already apart."""
        with nullcontext(Sessions()) if CAN_FORK else in_another_process() as sessions:
            yield from self._results(sessions, graph, samples)

    def _results(self, sessions: Sessions, graph: Graph, samples: Samples) -> Iterator[dict[str, Array]]:
        proto = self.file.copy()
        _open_zeros(proto.graph)
        restate_leftovers(proto.graph)
        fix_inputs(proto.graph, self.constants)
        drop_defaults(proto.graph, [port.name for port, _ in graph.states])
        given: dict[str, Tensor] = {}
        stand_ins = []
        for node, names in foreign_nodes(proto, self.custom).items():
            stand_ins.append((node, _Part(sessions, self.file.path, part(proto, given, names), names)))
            given[node.output.name] = node.output
        names = [port.name for port in graph.model_outputs]
        rest, last = _Part(sessions, self.file.path, part(proto, given, names), names), None
        for sample in tracked(samples, self.name):
            inputs = graph.carried(sample, last)
            known = {port.name: model_values(port, values) for port, values in zip(graph.inputs, inputs, strict=True)}
            for node, before in stand_ins:
                known[node.output.name] = oracle.evaluate(node, before.run(known))
            last = from_onnx(graph, rest.run(known))
            yield {port.name: _fitting(port, values)[None] for port, values in zip(graph.outputs, last, strict=True)}


def _fitting(port: Port, values: Array) -> Array:
    if values.size != math.prod(port.shape):
        raise ToolError(
            f'On one sample, onnxruntime gives "{port.name}" the shape {list(values.shape)}, not {list(port.shape)}. '
            "Keep every index and size that the model computes within its range."
        )
    return values


def _open_zeros(graph: onnx.GraphProto) -> None:
    """onnxruntime holds an input to a size of 0, which may stand for any."""
    for size in declared_sizes(graph):
        if not size.dim_value:
            size.ClearField("dim_value")


class _Part:
    def __init__(self, sessions: Sessions, path: Path, model: onnx.ModelProto, outputs: Sequence[str]) -> None:
        self._sessions, self._path, self._outputs = sessions, path, outputs
        with self._blamed():
            self._number, self._inputs = load_in_older_versions(model, lambda each: sessions.load(_exact(each)))

    def run(self, known: Mapping[str, Array]) -> list[Array]:
        wanted = list(dict.fromkeys(self._outputs))
        with self._blamed():
            feed = {name: known[name] for name in self._inputs}
            found = dict(zip(wanted, self._sessions.run(self._number, wanted, feed), strict=True))
        return [found[name] for name in self._outputs]

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Ended as ending:
            raise crashed(OnnxRuntime.name, *ending.args) from None
        except Exception as error:  # its exceptions share no narrower base class
            raise ToolError(f"onnxruntime can't run {self._path.name}: {str(error).strip()}") from None


def exact_session(model: onnx.ModelProto) -> Any:
    """An onnxruntime session that computes the model as written, on any processor."""
    return plain_session(_exact(model))


def _exact(model: onnx.ModelProto) -> bytes:
    model = copy.deepcopy(model)
    restate_quantizers(model)
    if any(node.op_type in _INTEGER_PRODUCTS for function in model.functions for node in nodes_within(function.node)):
        model = onnx.inliner.inline_local_functions(model)  # which brings them and their weights together
    _avoid_saturation(model.graph, {})
    _avoid_cancellation(model.graph)
    _widen_indices(model.graph)
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        _avoid_crashes(nodes)
    return bytes(model.SerializeToString())


def _avoid_crashes(nodes: Iterable[onnx.NodeProto]) -> None:
    """onnxruntime follows a null pointer where a DFT's axis is left out by an empty name."""
    for node in nodes:
        if node.op_type == "DFT" and node.input[2:] == [""]:
            del node.input[2]
        for attribute in node.attribute:
            _avoid_crashes(attribute.g.node)


def _widen_indices(graph: onnx.GraphProto) -> None:
    """PyTorch writes istft's sum as a ScatterND with int32 indices, which onnxruntime refuses."""
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "ScatterND":
            given, node.input[1] = node.input[1], f"indices of {node.output[0]} in int64"
            graph.node.insert(place, onnx.helper.make_node("Cast", [given], node.input[1:2], to=onnx.TensorProto.INT64))


def _avoid_cancellation(graph: onnx.GraphProto) -> None:
    """onnxruntime takes a distance as a difference of squares, which in float32 is noise far from the origin."""
    floats = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type != "CDist" or floats.isdisjoint(node.input):
            continue
        wide = [f"{node.output[0]} in double, {index}" for index in range(3)]
        graph.node.insert(place + 1, onnx.helper.make_node("Cast", wide[2:], node.output, to=onnx.TensorProto.FLOAT))
        for name, double in zip(node.input, wide[:2], strict=True):
            graph.node.insert(place, onnx.helper.make_node("Cast", [name], [double], to=onnx.TensorProto.DOUBLE))
        node.input[:], node.output[:] = wide[:2], wide[2:]


def _avoid_saturation(graph: onnx.GraphProto, outer: Mapping[str, onnx.TensorProto]) -> None:
    """With AVX2, onnxruntime clips sums of uint8 times int8 to 16 bits. The same weights as uint8 are exact."""
    stored = {**outer, **{tensor.name: tensor for tensor in graph.initializer}}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            stored[node.output[0]] = node.attribute[0].t
        if node.op_type == "DynamicQuantizeLinear":
            stored[node.output[-1]] = onnx.TensorProto(data_type=onnx.TensorProto.UINT8)  # only its type is read
        for body in subgraphs(node):
            _avoid_saturation(body, stored)
        if node.op_type not in _INTEGER_PRODUCTS:
            continue
        data, weights = _INTEGER_PRODUCTS[node.op_type]
        types = {place: stored[name].data_type for place, name in enumerate(node.input) if name in stored}
        places, is_unsigned = (*weights, *weights.values()), data is None or types.get(data) == onnx.TensorProto.UINT8
        if is_unsigned and all(types.get(place) == onnx.TensorProto.INT8 for place in places):
            for place in places:
                shifted = onnx.numpy_helper.to_array(stored[node.input[place]]).astype(np.int16) + 128
                node.input[place] += f" as uint8 for {''.join(node.output)}, {place}"  # other nodes may share it
                graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(shifted, np.uint8), node.input[place]))
