"""Which tensors change type together, and which are wide before any trial."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from onnx2c_edge.graph import Clip, Concat, Convert, Graph, Node, Recurrent, Tensor
from onnx2c_edge.passes.editing import families
from onnx2c_edge.quantize.calibrate import Calibration
from onnx2c_edge.quantize.forms import SELECTIONS
from onnx2c_edge.quantize.front_end import features, gives_features, integer_transforms, on_the_way_back, samples_of
from onnx2c_edge.quantize.splicing import spliced
from onnx2c_edge.quantize.wide import jumps, takes_int16

Group: TypeAlias = frozenset[Tensor]

SMALL_INPUT = 256  # elements. A larger one is float32 only if it needs to be, as that takes the most RAM

_LEAST_SHARE = 1 / 16  # of an output's range, for each part that is joined into it


def groups_to_widen(graph: Graph, calibration: Calibration) -> list[Group]:
    """Tensors that hold the same numbers change type together, and only if all their nodes can."""
    graph = spliced(graph)
    links = [(tensor, node.output) for node in graph.nodes if _copies(node) for tensor in node.data_inputs]
    links += ((before.tensor, after.tensor) for before, after in graph.states)
    narrow = (node for node in graph.nodes if isinstance(node.op, Convert) or not takes_int16(node))
    fixed = {tensor for node in narrow for tensor in (*node.inputs, node.output)} | calibration.in_int32
    read = ((node, tensor) for node in graph.nodes for tensor in node.inputs if tensor in calibration.ranges)
    fixed |= {tensor for node, tensor in read if jumps(node, calibration.grid(tensor, wide=True))}
    return [frozenset(group) for group in families(calibration.ranges, links) if fixed.isdisjoint(group)]


def with_followers(graph: Graph, floats: Iterable[Tensor]) -> frozenset[Tensor]:
    """These layers' outputs, with all else that must then be float32: copies, states, and small inputs."""
    graph, found = spliced(graph), set(floats)
    inputs, count = {port.tensor for port in graph.inputs}, 0
    while count < len(found):
        count, wanted = len(found), set[Tensor]()
        for node in reversed(graph.nodes):
            if node.output in (wanted if _copies(node) else found):
                wanted.update(node.data_inputs)
        found |= {tensor for tensor in wanted & inputs if tensor.is_float and tensor.count <= SMALL_INPUT}
        for node in graph.nodes:
            if _copies(node) and node.output.is_float and not found.isdisjoint(node.data_inputs):
                found.add(node.output)
        for pair in ({before.tensor, after.tensor} for before, after in graph.states):
            found |= pair if pair & found else set()
    return frozenset(found)


def wide_states(graph: Graph, groups: Sequence[Group]) -> Group:
    """A state's errors build up. An LSTM's other results share the scale of its cell, and would be lost in int8."""
    cells = {node.output for node in graph.every_node if isinstance(node.op, Recurrent) and "cell" in node.op.parts}
    return _all_of(groups, cells | {port.tensor for port, _ in graph.states})


def wide_results(graph: Graph, calibration: Calibration, groups: Sequence[Group]) -> Group:
    """Those whose loss in int8 no trial would show, since it lies in what the samples lack."""
    # One row's classes share a range, so a rare one can go as far as the others. A lone score has no such guide.
    alone = {tensor for tensor in calibration.reaches if tensor.count == 1 or tensor in calibration.room.untried}
    capped = set(filter(calibration.is_capped, alone))
    delicate = (calibration.room.delicate | calibration.woken) - calibration.bounded - calibration.saturating
    delicate |= calibration.room.decisive
    # A transform is no slower in int16, and sound or features that are the results must show quiet sounds too.
    transforms = [node for node, _ in integer_transforms(graph)]
    signals = samples_of(graph, transforms) | {node.inputs[0] for node in transforms}
    signals |= on_the_way_back(graph)
    signals |= features(graph) if gives_features(graph) else set()
    return _all_of(groups, {*capped, *delicate, *signals, *_dwarfed_parts(graph, calibration, groups)})


def work_of(graph: Graph, groups: Sequence[Group]) -> dict[Group, int]:
    """Widening a group slows every layer that reads or writes it."""
    flat = spliced(graph)
    layers = {g: {node for t in g for node in (flat.producers.get(t), *flat.consumers[t]) if node} for g in groups}
    return {group: 1 + sum(node.macs + node.output.count for node in nodes) for group, nodes in layers.items()}


def _copies(node: Node) -> bool:
    return isinstance(node.op, SELECTIONS) and not isinstance(node.op, Clip)


def _all_of(groups: Iterable[Group], tensors: set[Tensor]) -> Group:
    return frozenset[Tensor]().union(*(group for group in groups if group & tensors))


def _dwarfed_parts(graph: Graph, calibration: Calibration, groups: Sequence[Group]) -> set[Tensor]:
    """Such as a detector's scores, joined to its boxes in one output."""
    results = {tensor for group in groups if group & graph.output_tensors for tensor in group}
    joins = [node for node in graph.nodes if isinstance(node.op, Concat) and node.output in results]
    steps = {tensor: calibration.grid(tensor, wide=False).scale for tensor in results}
    found = set[Tensor]()
    for node in joins:
        found.update(part for part in node.inputs if part in steps and steps[part] < _LEAST_SHARE * steps[node.output])
    return found
