"""Runs the layers one after another, each as a single band, and reuses memory as soon as it is dead."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Graph, Node, Reshape, Tensor
from onnx2c_edge.kernels import ALIGNMENT, Kernel, aligned
from onnx2c_edge.planner.arena import Block, extent, place
from onnx2c_edge.planner.steps import Layer, Plan, Step


def is_view(node: Node) -> bool:
    return isinstance(node.op, Reshape) and node.inputs[0].value is None


def with_outputs_in_arena(graph: Graph) -> Graph:
    """A constant output still has to be where the caller looks for it."""
    copies = {
        port.tensor: Node(Reshape(), (port.tensor,), replace(port.tensor, value=None))
        for port in graph.outputs
        if port.tensor.value is not None
    }
    outputs = tuple(replace(p, tensor=copies[p.tensor].output) if p.tensor in copies else p for p in graph.outputs)
    return Graph(graph.inputs, outputs, (*graph.nodes, *copies.values()))


def schedule(graph: Graph, board_name: str, kernels: Sequence[Kernel]) -> Plan:
    blocks = _tensor_blocks(graph, kernels)
    scratch = {}
    for time, kernel in enumerate(kernels):
        if size := kernel.storage.scratch_bytes(kernel.rows):
            scratch[kernel] = Block(size, time, time)
        output = blocks[kernel.node.output]
        dying = [
            blocks[t]
            for t in kernel.node.inputs
            if t in blocks and blocks[t].last == time and t.nbytes >= kernel.node.output.nbytes
        ]
        if kernel.storage.in_place and dying:
            output.start_at(dying[0])
    offsets = place([*dict.fromkeys(blocks.values()), *scratch.values()])

    in_use = np.zeros(len(kernels) + 2, np.int64)
    for block in offsets:
        in_use[block.first + 1 + (block.anchor is not None) : block.last + 2] += block.size
    steps = tuple(
        Step(
            Layer(kernel, int(in_use[time + 1])),
            range(kernel.rows),
            tuple(offsets[blocks[tensor]] if tensor in blocks else None for tensor in kernel.node.inputs),
            offsets[blocks[kernel.node.output]],
            offsets[scratch[kernel]] if kernel in scratch else None,
        )
        for time, kernel in enumerate(kernels)
    )
    ports = {port.tensor: offsets[blocks[port.tensor]] for port in (*graph.inputs, *graph.outputs)}
    return Plan(graph, board_name, tuple(step.layer for step in steps), steps, ports, max(extent(offsets), ALIGNMENT))


def _tensor_blocks(graph: Graph, kernels: Sequence[Kernel]) -> dict[Tensor, Block]:
    """Inputs are live before the first step and outputs after the last. A view shares its source's block."""
    times = {kernel.node: time for time, kernel in enumerate(kernels)}
    blocks = {port.tensor: Block(aligned(port.tensor.nbytes), -1, -1) for port in graph.inputs}
    for node in graph.nodes:
        if is_view(node):
            blocks[node.output] = blocks[node.inputs[0]]
            continue
        for tensor in node.inputs:
            if tensor in blocks:
                blocks[tensor].last = times[node]
        blocks[node.output] = Block(aligned(node.output.nbytes), times[node], times[node])
    for port in graph.outputs:
        blocks[port.tensor].last = len(kernels)
    return blocks
