"""Restates a model in the versions that the installed onnxruntime takes. The onnx package stamps newer ones."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import onnx
import onnx.inliner
from onnx import helper

from onnx2c_edge.importers.onnx.bodies import nodes_within
from onnx2c_edge.importers.onnx.expansion import has_function

_Session = TypeVar("_Session")

_ML = "ai.onnx.ml"
_PLAIN_IR, _PLAIN_OPSET = 8, 13  # which every release that we run with takes


def load_in_older_versions(model: onnx.ModelProto, load: Callable[[onnx.ModelProto], _Session]) -> _Session:
    """`load` raises for a model that it can't take.

    Newer opsets mostly add types and attributes, so the older stamp is tried first. Failing that, the operators that
    have changed give way to their functions, and at last so do all the recent ones, of which it may lack a kernel.
    """

    def newest(last: int, probe: Callable[[int], onnx.ModelProto]) -> int:
        for version in range(last, 0, -1):
            with suppress(Exception):  # its exceptions share no narrower base class
                load(probe(version))
                return version
        return last

    ir_version = newest(onnx.IR_VERSION, lambda version: _probe(version, {}))
    opsets = {
        "": newest(onnx.defs.onnx_opset_version(), lambda version: _probe(_PLAIN_IR, {"": version})),
        _ML: newest(onnx.defs.onnx_ml_opset_version(), lambda version: _probe(_PLAIN_IR, {_ML: version})),
    }
    try:
        return load(_stamped(model, ir_version, opsets))
    except Exception:
        for older in (opsets[""], _PLAIN_OPSET):
            if changed := _changed_since(model, older):
                with suppress(Exception):
                    expanded = onnx.inliner.inline_selected_functions(
                        _typed(model), changed, inline_schema_functions=True
                    )
                    return load(_stamped(expanded, ir_version, opsets))
        raise


def _stamped(model: onnx.ModelProto, ir_version: int, opsets: dict[str, int]) -> onnx.ModelProto:
    """With no version newer than these."""
    model = copy.deepcopy(model)
    model.ir_version = min(model.ir_version, ir_version)
    for entry in (*model.opset_import, *(entry for function in model.functions for entry in function.opset_import)):
        entry.version = min(entry.version, opsets.get(entry.domain, entry.version))
    return model


def _typed(model: onnx.ModelProto) -> onnx.ModelProto:
    """A function may depend on its inputs' types, and the inliner doesn't look for them among the initialisers."""
    typed = onnx.shape_inference.infer_shapes(model)
    graph = typed.graph
    graph.value_info.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer)
    return typed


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
