"""Scales and shifts by channel, such as a lone batch norm, as depthwise convolutions.

An int8 operand would give every channel's constant the same step. A convolution has a multiplier and a 32-bit bias
for each, and a whole chain of them rounds only once.
"""

import math
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import FLOAT32, Array, Clamp, Conv, Elementwise, Graph, Node, Origin, Reshape, Tensor
from onnx2c_edge.passes.editing import spliced
from onnx2c_edge.passes.scalings import factor_and_offset


@dataclass(frozen=True)
class _Affine:
    """clamp(source * scales + shifts), along the last axis."""

    source: Tensor
    scales: Array
    shifts: Array
    clamp: Clamp
    origins: tuple[Origin, ...]

    def after(self, first: "_Affine") -> "_Affine":
        shifts = first.shifts * self.scales + self.shifts
        return _Affine(first.source, first.scales * self.scales, shifts, self.clamp, first.origins + self.origins)


def fuse_channel_affines(graph: Graph) -> Graph:
    """Leaves alone what already has an exact integer form: one step by a scalar, or by the author's own integers."""
    affines: dict[Tensor, _Affine] = {}
    replacements: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if not (affine := _as_affine(node)):
            continue
        link = affine.source
        first = affines.get(link)
        if first and first.clamp == Clamp() and len(graph.consumers[link]) == 1 and link not in graph.output_tensors:
            affine = affine.after(first)
            replacements[graph.producers[link]] = []
            replacements[node] = _as_nodes(affine, node.output)
        elif _needs_finer_steps(node, affine):
            replacements[node] = _as_nodes(affine, node.output)
        affines[node.output] = affine
    return spliced(graph, replacements)


def _needs_finer_steps(node: Node, affine: _Affine) -> bool:
    varies = bool(np.ptp(affine.scales) or np.ptp(affine.shifts))
    divides = isinstance(node.op, Elementwise) and node.op.function == "div"
    return varies and (divides or not any(tensor.quantization for tensor in node.inputs))


def _as_affine(node: Node) -> _Affine | None:
    if not isinstance(node.op, Elementwise) or not node.output.shape:
        return None
    constant_first = node.inputs[0].value is not None
    source, constant = node.inputs[::-1] if constant_first else node.inputs
    if constant.value is None or source.value is not None or source.shape != node.output.shape:
        return None
    if constant.count != constant.shape[-1] or not np.isfinite(constant.value).all():
        return None
    if node.op.function == "div" and not constant.value.all():
        return None
    values = constant.value.reshape(-1) * np.ones(source.shape[-1])
    line = factor_and_offset(node.op, values, constant_first=constant_first)
    return _Affine(source, *line, node.op.clamp, node.origins) if line else None


def scaler_nodes(
    source: Tensor, scales: Array, shifts: Array, output: Tensor, origins: tuple[Origin, ...]
) -> list[Node]:
    return _as_nodes(_Affine(source, scales, shifts, Clamp(), origins), output)


def _as_nodes(affine: _Affine, output: Tensor) -> list[Node]:
    channels = output.shape[-1]
    weights = affine.scales.astype(FLOAT32).reshape(channels, 1, 1, 1)
    conv = Conv(weights, affine.shifts.astype(FLOAT32), groups=channels, clamp=affine.clamp)
    if len(output.shape) == 4:
        return [Node(conv, (affine.source,), output, affine.origins)]
    image = (1, math.prod(output.shape[:-1]), 1, channels)
    before, after = Tensor(affine.source.name, image), Tensor(output.name, image)
    return [
        Node(Reshape(), (affine.source,), before, affine.origins),
        Node(conv, (before,), after, affine.origins),
        Node(Reshape(), (after,), output, affine.origins),
    ]
