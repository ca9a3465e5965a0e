"""Kernels whose code holds nothing that retraining changes: all of that is in constants, which lie in a blob.

A blob may hold any bytes, so no kernel here takes a count, an offset or an unbounded shift from one.

Convolutions keep their tuned kernels, on envelopes that leave room. Other layers read their numbers.
"""

from collections.abc import Iterable
from dataclasses import replace

from onnx2c_edge import graph
from onnx2c_edge.graph import Node, Tensor
from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.graph.tflite import Q31Softmax
from onnx2c_edge.graph.tflite_signal import Signal
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Machine, Variants
from onnx2c_edge.kernels.portable.maps import flips_sign, lookups
from onnx2c_edge.kernels.replaceable import arithmetic, layers
from onnx2c_edge.kernels.replaceable.convolutions import convolutions
from onnx2c_edge.kernels.replaceable.streams import from_blob
from onnx2c_edge.kernels.replaceable.swish import swishes

__all__ = ["is_in_blob", "replaceable", "why_not_replaceable"]

# They move or compare stored numbers, whatever those mean.
_BLIND = (
    graph.Reshape
    | graph.Transpose
    | graph.Slice
    | graph.Concat
    | graph.Gather
    | graph.Remap
    | graph.MaxPool
    | graph.Rank
    | graph.Pad
)
_WITH_NUMBERS = (
    graph.Conv
    | graph.Elementwise
    | graph.Formula
    | graph.Lookup
    | graph.Swish
    | graph.Convert
    | graph.AveragePool
    | graph.Softmax
    | Q31Softmax
)
_FLOATS_WITH_WEIGHTS = graph.Recurrent | graph.Normalize | Distances


def why_not_replaceable(node: Node) -> str | None:
    if node.bodies:
        return "the layers inside a loop or a branch can't take their weights from a blob"
    if isinstance(node.op, Forest):
        return "the shape of its trees steers the code, and changes with every training"
    if isinstance(node.op, graph.Custom):
        return "nothing shows that a plugin's code is safe on any weights"
    if (
        not arithmetic.meets_quantized(node)
        or isinstance(node.op, _BLIND | _WITH_NUMBERS | Signal)
        or layers.is_total(node)
    ):
        return None
    return "in integers, its code holds its scales"


def is_in_blob(node: Node, operand: Tensor) -> bool:
    """Of a constant operand. Indices, masks and the like stay in the code."""
    if node.tail:
        return any(is_in_blob(part, operand) for part in node.parts if operand in part.inputs)
    if isinstance(node.op, graph.Formula | graph.Swish) and arithmetic.meets_quantized(node):
        return operand.dtype.kind != "b"
    return operand in node.data_inputs and (operand.is_float or operand.quantization is not None)


def replaceable(node: Node, machine: Machine, usual: Variants) -> list[Kernel]:
    """A kernel that isn't made to take its numbers from the blob keeps them in its code, where pack compares them."""
    if isinstance(node.op, graph.Conv):
        return list(convolutions(node, node.op, machine, usual))
    tuned = (
        each for offer in machine.target.replaceable.get(type(node.op), ()) for each in offer(node, node.op, machine)
    )
    if found := [*_with_numbers(node, machine, usual), *tuned]:
        return [from_blob(replace(kernel, node=node), machine) for kernel in found]
    stand_in = _without_zero_points(node) if isinstance(node.op, _BLIND) else node
    return [replace(kernel, node=node) for kernel in usual(stand_in, machine)]


def _with_numbers(node: Node, machine: Machine, usual: Variants) -> Iterable[Kernel]:
    match op := node.op:
        case graph.Formula() if arithmetic.meets_quantized(node) or node.output.is_float:
            return arithmetic.lifted(node, op, machine)
        case graph.Elementwise() if op.rescale:
            return arithmetic.elementwise(node, op, machine)
        case graph.Swish():
            return swishes(node, op, machine)
        case graph.Convert():
            return [layers.conversion(node)]
        case graph.Lookup() if node.inputs[0].dtype == graph.INT16:
            return usual(node, machine)
        case graph.Lookup() if not flips_sign(node):
            return lookups(node, op, machine)
        case graph.AveragePool() if op.rescale:
            return layers.average_pools(node, op, machine)
        case graph.Reduce() if layers.is_total(node):
            return layers.totals(node, op, machine)
        case graph.Softmax() if op.rescale:
            return [layers.softmax(node, op, machine)]
        case Q31Softmax():
            return usual(replace(node, op=layers.with_whole_table(op)), machine)
        case graph.Pad() if node.output.quantization and not node.output.is_float:
            return layers.paddings(node, op)
    return usual(node, machine) if isinstance(op, _FLOATS_WITH_WEIGHTS) else ()


def _without_zero_points(node: Node) -> Node:
    """So that like layers share a function, or don't, whatever theirs are."""
    *inputs, output = (
        replace(tensor, quantization=tensor.quantization and graph.Quantization(1, 0, tensor.quantization.bits))
        for tensor in (*node.inputs, node.output)
    )
    return replace(node, inputs=tuple(inputs), output=output)
