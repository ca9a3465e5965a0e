"""Functions: those that a model defines, and those by which ONNX defines its own operators."""

from collections.abc import Iterable, Mapping, Sequence

import onnx

from onnx2c_edge.importers.faults import Malformed, require
from onnx2c_edge.importers.onnx.bodies import Body, body_of
from onnx2c_edge.importers.onnx.schemas import schema_of


def function_versions(schema: onnx.defs.OpSchema) -> list[int]:
    """The opsets in whose operators the schema has a body."""
    return sorted({*schema.function_opset_versions, *schema.context_dependent_function_opset_versions})  # type: ignore[attr-defined]


def has_function(node: onnx.NodeProto, opset: int) -> bool:
    schema = schema_of(node, opset)
    return bool(schema and function_versions(schema))


def standard_function(node: onnx.NodeProto, types: Sequence[onnx.TypeProto | None], opset: int) -> onnx.FunctionProto:
    """The newest body that the model's opset has, or else the oldest: each means the same."""
    schema = schema_of(node, opset)
    assert schema
    versions = function_versions(schema)
    version = max((each for each in versions if each <= opset), default=versions[0])
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        serialized = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        inputs = [(each or onnx.TypeProto()).SerializeToString() for each in types]
        serialized = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), inputs)  # type: ignore[attr-defined]
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(serialized)
    require(function.node, "its inputs and attributes don't agree")
    function.attribute_proto.extend(defaults)
    return function


def instantiate(function: onnx.FunctionProto, node: onnx.NodeProto) -> Body:
    """The body with the node's attributes filled in. It has those outputs that the node names."""
    if len(node.input) > len(function.input) or len(node.output) > len(function.output):
        raise Malformed(f'it has more inputs or outputs than function "{function.name}"')
    graph = onnx.GraphProto(
        node=function.node,
        input=[onnx.ValueInfoProto(name=name) for name in function.input],
        output=[
            onnx.ValueInfoProto(name=inner) for inner, outer in zip(function.output, node.output, strict=False) if outer
        ],
    )
    _fill_in(graph.node, {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)})
    return body_of(graph)


def _fill_in(nodes: Iterable[onnx.NodeProto], given: Mapping[str, onnx.AttributeProto]) -> None:
    """An attribute that refers to one which is not given is left out."""
    for node in nodes:
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if not attribute.ref_attr_name:
                _fill_in(attribute.g.node, given)
            elif attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                del node.attribute[index]
