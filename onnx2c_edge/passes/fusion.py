"""Folds float arithmetic into the node before it."""

from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import (
    AveragePool,
    Clamp,
    Clip,
    Concat,
    Conv,
    Elementwise,
    Graph,
    MatMul,
    MaxPool,
    Node,
    Normalize,
    Primitive,
    Remap,
    Slice,
    Tensor,
    Transpose,
)
from onnx2c_edge.passes.editing import joined_origins, rebuild, sole_consumer
from onnx2c_edge.passes.scalings import constant_operand, factor_and_offset, only_rounds


def fuse(graph: Graph) -> Graph:
    """Clips join their producer's clamp, and per-channel constants join a Conv's weights and bias. Slices merge.

    It fires only on a float32 tensor that nothing else reads, so never across a Convert, whose rounding is part of the
    model. The layout pass has already taken Reshapes and Transposes out of the way.
    """
    nodes: dict[Tensor, Node] = {}
    for node in graph.nodes:
        sources = [tensor for tensor in node.inputs if tensor.value is None]
        follows_one = len(sources) == 1 and sources[0].is_float and sources[0] in nodes
        if follows_one and sole_consumer(graph, sources[0]) and not only_rounds(graph, node):
            producer = nodes[sources[0]]
            if op := _fused(producer, node):
                del nodes[producer.output]
                node = Node(op, producer.inputs, node.output, joined_origins(producer, node))
            elif parts := _moved_up(graph, nodes, producer, node):
                del nodes[producer.output]
                nodes.update((part.output, part) for part in parts)
                node = replace(producer, output=node.output)
        nodes[node.output] = node
    return rebuild(graph, nodes.values())


def _moved_up(graph: Graph, nodes: dict[Tensor, Node], move: Node, node: Node) -> list[Node]:
    """The producers of what a Concat or a Remap moves, each with the node after it. Empty unless all can take it."""
    if not (isinstance(move.op, Concat | Remap) and isinstance(node.op, Clip | Elementwise)):
        return []
    parts = []
    for tensor in move.inputs:
        if tensor not in nodes or not sole_consumer(graph, tensor) or not (moved := _applied_to(tensor, node)):
            return []
        if op := _fused(nodes[tensor], moved):
            parts.append(replace(nodes[tensor], op=op, origins=joined_origins(nodes[tensor], node)))
        elif further := _moved_up(graph, nodes, nodes[tensor], node):
            parts += further
        else:
            return []
    return parts


def _applied_to(tensor: Tensor, node: Node) -> Node | None:
    """The node on another tensor, through whose channels its constant repeats."""
    inputs = []
    for operand in node.inputs:
        if operand.value is not None:
            if operand.count != operand.shape[-1] or tensor.shape[-1] % operand.count:
                return None
            value = np.resize(operand.value, (*operand.shape[:-1], tensor.shape[-1]))
            inputs.append(replace(operand, shape=value.shape, value=value))
        elif operand.shape == node.output.shape:
            inputs.append(tensor)
        else:
            return None
    return replace(node, inputs=tuple(inputs), output=tensor)


def _fused(producer: Node, node: Node) -> Primitive | None:
    match producer.op, node.op:
        case Conv() | MatMul() | MaxPool() | AveragePool() | Elementwise() | Normalize() | Clip() as op, Clip(outer):
            low, high = (min(max(limit, outer.low), outer.high) for limit in (op.clamp.low, op.clamp.high))
            return replace(op, clamp=Clamp(low, high))
        case Conv() as conv, Elementwise() as arithmetic if conv.clamp == Clamp():
            return _conv_with_constant(conv, arithmetic, node) if node.output.shape == producer.output.shape else None
        case MatMul() as product, Transpose((1, 0, 2)):
            batch, rows, columns = product.orders[2]
            return replace(product, orders=(*product.orders[:2], (rows, batch, columns)))
        case Normalize() as norm, Elementwise() as arithmetic if node.output.shape == producer.output.shape:
            return _norm_with_constant(norm, arithmetic, node)
        case Slice() as first, Slice() as second:
            starts = (a + step * b for a, step, b in zip(first.starts, first.steps, second.starts, strict=True))
            return Slice(tuple(starts), tuple(a * b for a, b in zip(first.steps, second.steps, strict=True)))
    return None


@np.errstate(all="ignore")
def _conv_with_constant(conv: Conv, op: Elementwise, node: Node) -> Conv | None:
    value, constant_first = constant_operand(node)
    pixels = value.reshape(-1, value.shape[-1])
    constant = np.broadcast_to(pixels[0].astype(np.float64), conv.bias.shape)
    if (pixels != pixels[0]).any() or not (line := factor_and_offset(op, constant, constant_first=constant_first)):
        return None
    factor, offset = line
    weights = (conv.weights * factor[:, None, None, None]).astype(np.float32)
    bias = (conv.bias * factor + offset).astype(np.float32)
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return None
    scales = conv.weight_scales
    if scales is not None:
        scaled = (scales * np.abs(factor)).astype(scales.dtype)
        scales = np.where(scaled > 0, scaled, scales)  # weights of zero lie on any grid
    return replace(conv, weights=weights, bias=bias, weight_scales=scales, clamp=op.clamp)


@np.errstate(all="ignore")
def _norm_with_constant(norm: Normalize, op: Elementwise, node: Node) -> Normalize | None:
    """The norm with the arithmetic that follows it, unless that would give it a scale and bias for every element."""
    value, constant_first = constant_operand(node)
    shape = np.broadcast_shapes(norm.scale.shape, value.shape)
    within_line = all(axis in norm.axes for axis, size in enumerate(shape) if size > 1)
    count = int(np.prod(shape))
    if norm.clamp != Clamp() or not (line := factor_and_offset(op, value, constant_first=constant_first)):
        return None
    if count > max(norm.scale.size, value.size) or (count == node.output.count and not within_line):
        return None
    factor, offset = line
    scale, bias = np.broadcast_arrays(norm.scale * factor, norm.bias * factor + offset)
    return replace(norm, scale=scale, bias=bias, clamp=op.clamp) if np.isfinite([scale, bias]).all() else None
