"""Which cases the project means to compile. That follows from a model's types and operators, never from its result."""

from collections.abc import Iterator
from enum import Enum

import onnx

from benchmarks.conformance.cases import Case


class Scope(Enum):
    IN = "in scope"
    OUT = "out of scope"


_OUT = {
    *("StringConcat", "StringSplit", "StringNormalizer", "RegexFullMatch", "TfIdfVectorizer"),  # text
    *("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", "Adagrad", "Adam", "Momentum", "Gradient"),  # training
    *("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Compress", "NonZero", "Unique"),  # the shape depends on the data
    "ImageDecoder",
}
_TYPES = {
    onnx.TensorProto.DataType.Value(name)
    for name in (
        *("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "BOOL"),
        *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
    )
}


def scope_of(case: Case) -> Scope:
    graph = case.model.graph
    nodes = list(_nodes(graph))
    operators = {case.operator, *(node.op_type for node in nodes)}
    edge = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}  # 0 if it is not a tensor
    if operators & _OUT or not edge <= _TYPES or any(_is_training(node, case) for node in nodes):
        return Scope.OUT
    return Scope.IN


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _is_training(node: onnx.NodeProto, case: Case) -> bool:
    if node.op_type == "Dropout" and len(node.input) == 3:
        return bool(case.inputs[-1])
    return any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)
