"""Inputs that steer an operator, such as shapes and axes, as opposed to its data and weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from onnx2c_edge.errors import Problem
from onnx2c_edge.graph import Node, Tensor
from onnx2c_edge.importers.onnx.schemas import schema_of

# As ONNX's schemas name them.
_NAMES = {
    *("shape", "size", "sizes", "scales", "roi", "image_shape", "block_shape", "output_shape", "repeats", "split"),
    *("axis", "axes", "starts", "ends", "steps", "pads", "constant_value", "min", "max", "ratio", "training_mode"),
    *("start", "limit", "delta", "depth", "count", "max_output_boxes_per_class", "iou_threshold", "score_threshold"),
    *("dft_length", "frame_step", "frame_length", "num_mel_bins", "sample_rate"),
    *("lower_edge_hertz", "upper_edge_hertz"),
}
_BY_OPERATOR = {("Loop", "M"), ("ConstantOfShape", "input"), ("TopK", "K"), ("Trilu", "k"), ("SequenceAt", "position")}
_QUANTIZATION = ("_scale", "_zero_point")


@dataclass(frozen=True)
class UnboundParameter(Problem):
    """A problem that goes away if these inputs of the model become constants."""

    inputs: tuple[str, ...]


def is_parameter(node: onnx.NodeProto, index: int, opset: int) -> bool:
    schema = schema_of(node, opset)
    if not (formals := schema.inputs if schema else []):
        return False
    name = formals[min(index, len(formals) - 1)].name
    return name in _NAMES or name.endswith(_QUANTIZATION) or (node.op_type, name) in _BY_OPERATOR


def sources(tensor: Tensor, nodes: Sequence[Node]) -> set[Tensor]:
    """The inputs of the model from which a tensor is computed."""
    found = {tensor}
    for node in reversed(nodes):
        if node.output in found:
            found.remove(node.output)
            found.update(source for source in node.inputs if source.value is None)
    return found
