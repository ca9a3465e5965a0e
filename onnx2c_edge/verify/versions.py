"""Restates a model in the versions that the installed onnxruntime takes. The onnx package stamps newer ones."""

from collections.abc import Callable
from contextlib import suppress

import onnx
import onnx.inliner
from onnx import helper

from onnx2c_edge.frontend.bodies import nodes_within
from onnx2c_edge.frontend.expansion import has_function

_ML = "ai.onnx.ml"
_PLAIN_IR, _PLAIN_OPSET = 8, 13  # which every release that we run with takes


def within_versions(model: onnx.ModelProto, load: Callable[[onnx.ModelProto], object]) -> onnx.ModelProto:
    """`load` raises for a model that is too new. It may change `model`.

    An operator that has changed since gives way to its function, if it has one. The others gained only types and
    attributes, and onnxruntime objects if those are used.
    """

    def newest(wanted: int, probe: Callable[[int], onnx.ModelProto]) -> int:
        for version in range(wanted, 0, -1):
            with suppress(Exception):  # its exceptions share no narrower base class
                load(probe(version))
                return version
        return wanted

    taken = {
        "": newest(onnx.defs.onnx_opset_version(), lambda version: _probe(_PLAIN_IR, {"": version})),
        _ML: newest(onnx.defs.onnx_ml_opset_version(), lambda version: _probe(_PLAIN_IR, {_ML: version})),
    }
    if changed := _changed_since(model, taken[""]):
        typed = onnx.shape_inference.infer_shapes(model)  # a function may depend on its inputs' types
        model = onnx.inliner.inline_selected_functions(typed, changed, inline_schema_functions=True)
    for entry in (*model.opset_import, *(entry for function in model.functions for entry in function.opset_import)):
        entry.version = min(entry.version, taken.get(entry.domain, entry.version))
    model.ir_version = newest(min(model.ir_version, onnx.IR_VERSION), lambda version: _probe(version, {}))
    return model


def _changed_since(model: onnx.ModelProto, older: int) -> list[tuple[str, str]]:
    """The standard operators that have a function, and whose definition is newer than that opset."""
    opset = max((entry.version for entry in model.opset_import if not entry.domain), default=older)
    nodes = nodes_within([*model.graph.node, *(node for function in model.functions for node in function.node)])
    defined = {node.op_type for node in nodes if opset > older and not node.domain and has_function(node, opset)}
    return [("", name) for name in sorted(defined) if onnx.defs.get_schema(name, opset).since_version > older]


def _probe(ir_version: int, opsets: dict[str, int]) -> onnx.ModelProto:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "probe", [x], [y])
    imports = [helper.make_opsetid(*entry) for entry in ({"": _PLAIN_OPSET} | opsets).items()]
    return helper.make_model(graph, ir_version=ir_version, opset_imports=imports)
