"""From a parsed file to the parts of a model that its outputs need."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx
from numpy.typing import ArrayLike

from onnx2c_edge.errors import InputError, Problem
from onnx2c_edge.importers.dimensions import Declaration
from onnx2c_edge.importers.faults import Malformed, refusal
from onnx2c_edge.importers.onnx.bodies import Body, body_of, nodes_within
from onnx2c_edge.importers.onnx.call import numpy_type
from onnx2c_edge.importers.onnx.dynamic import restate_dynamic_layers
from onnx2c_edge.importers.onnx.file import ModelFile
from onnx2c_edge.importers.onnx.leftovers import restate_leftovers
from onnx2c_edge.importers.onnx.schemas import schema_of
from onnx2c_edge.importers.onnx.states import drop_defaults, fix_inputs

OPSETS = range(7, 30)  # not the onnx package's newest, whose attributes and meanings the lowerings may not know


@dataclass(frozen=True)
class Model:
    opset: int
    inputs: tuple[Declaration, ...]
    body: Body
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]  # by domain, name and overload
    optional_outputs: frozenset[str]
    fixed: tuple[Declaration, ...] = ()  # the inputs that --const took


def read_model(
    file: ModelFile, outputs: Sequence[str] = (), constants: Mapping[str, ArrayLike] = {}, states: Collection[str] = ()
) -> Model:
    """With `outputs`, the model ends at those tensors, and keeps only the inputs that they need."""
    proto = file.copy()
    graph = proto.graph
    fixed = tuple(_declaration(value) for value in graph.input if value.name in constants)
    fix_inputs(graph, constants)
    drop_defaults(graph, states)
    if outputs:
        _check_outputs(graph, outputs)
        graph.ClearField("output")
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs))
    if not graph.output:
        raise Malformed("it has no outputs")
    opset = _opset(file, proto)
    for node in nodes_within([*graph.node, *(node for function in proto.functions for node in function.node)]):
        if (node.domain, node.op_type) == ("", "SimplifiedLayerNormalization"):  # onnxruntime's, in ONNX's domain
            node.domain = "com.microsoft"
    restate_leftovers(graph)
    restate_dynamic_layers(graph)
    body = body_of(graph)
    kept = body.read_names.intersection(body.inputs) if outputs else set(body.inputs)
    return Model(
        opset,
        tuple(_declaration(value) for value in graph.input if value.name in kept),
        body,
        {(function.domain, function.name, function.overload): function for function in proto.functions},
        frozenset(value.name for value in graph.output if value.type.HasField("optional_type")),
        fixed,
    )


def _opset(file: ModelFile, proto: onnx.ModelProto) -> int:
    """Each function has one of its own, which may be older."""
    opset = max((entry.version for entry in proto.opset_import if not entry.domain), default=OPSETS[-1])
    if 0 < opset < OPSETS[0] and all(_is_unchanged(node, opset) for node in nodes_within(proto.graph.node)):
        opset = OPSETS[0]
    unknown = [] if opset in OPSETS else [opset]
    for function in proto.functions:
        versions = (entry.version for entry in function.opset_import if entry.domain in ("", "ai.onnx"))
        unknown += [version for version in versions if not 0 < version <= OPSETS[-1]]
    if unknown:
        reason = f"only opsets {OPSETS[0]} to {OPSETS[-1]} are supported"
        raise refusal(file.path, Problem(f"opset {unknown[0]}", reason, "Export the model with one of those"))
    return opset


def _is_unchanged(node: onnx.NodeProto, opset: int) -> bool:
    """Whether the oldest opset that we read defines the operator just as this older one does."""
    schema = schema_of(node, OPSETS[0])
    return node.domain == "ai.onnx.ml" or (schema is not None and schema.since_version <= opset)


def _check_outputs(graph: onnx.GraphProto, outputs: Sequence[str]) -> None:
    names = [*(value.name for value in graph.input), *(name for node in graph.node for name in node.output if name)]
    for name in outputs:
        if name not in names:
            of_node = [output for node in graph.node if node.name == name for output in node.output]
            likely = " or ".join(f'"{each}"' for each in of_node or difflib.get_close_matches(name, names))
            advice = f"Did you mean {likely}?" if likely else "Name a node's output, not the node."
            raise InputError(f'--outputs: the model has no tensor "{name}". {advice}')


def _declaration(value: onnx.ValueInfoProto) -> Declaration:
    if not value.type.HasField("tensor_type"):
        return Declaration(value.name, None, ())
    declared = value.type.tensor_type
    dimensions = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param
        for size in declared.shape.dim
    )
    return Declaration(value.name, numpy_type(declared.elem_type), dimensions if declared.HasField("shape") else None)
