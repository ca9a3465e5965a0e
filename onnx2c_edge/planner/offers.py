"""All that a plan may be made of: the graph as it will run, in order, with the variants of each layer."""

from dataclasses import dataclass, replace

from onnx2c_edge.graph import Control, Conv, Graph, MaxPool, Node, Reshape
from onnx2c_edge.kernels import Kernel, Machine, variants
from onnx2c_edge.kernels.portable.skip_zeros import follows_relu
from onnx2c_edge.planner import pausing
from onnx2c_edge.planner.buffers import assign_buffers, with_outputs_in_arena
from onnx2c_edge.planner.control import BodyPlanner, nestings
from onnx2c_edge.planner.cores import shared
from onnx2c_edge.planner.dense import in_parts
from onnx2c_edge.planner.in_place import with_writes_in_state
from onnx2c_edge.planner.order import low_peak_order
from onnx2c_edge.planner.request import Request
from onnx2c_edge.planner.state import with_outputs_outside_state
from onnx2c_edge.planner.tails import with_tails
from onnx2c_edge.planner.timeline import Timeline
from onnx2c_edge.profile import Board


def weight_count(node: Node) -> int:
    return sum(conv.weights.size for conv in node.products)


@dataclass(frozen=True, eq=False)
class Offers:
    machine: Machine
    board: Board
    request: Request
    plan_body: BodyPlanner
    compresses_above: float  # weights: a layer with more is offered compressed too

    def timeline(self, graph: Graph) -> Timeline:
        graph, request = self._as_it_runs(graph), self.request
        buffers = assign_buffers(graph)
        offered = {node: self._variants(node, graph, buffers.alignment) for node in low_peak_order(graph, buffers)}
        if request.sieve:
            places = {node: place for place, node in enumerate(graph.nodes)}
            offered = {node: request.sieve(places[node], kernels) for node, kernels in offered.items()}
        pushed = None
        if request.push_rows:
            arrival = pausing.arrival(graph, buffers, offered, self.machine)
            offered, pushed = {arrival.node: [arrival], **offered}, buffers.of(arrival.node.output)
        return Timeline(graph, buffers, list(offered), list(offered.values()), pushed, request, self.machine)

    def _as_it_runs(self, graph: Graph) -> Graph:
        graph, request = with_outputs_outside_state(with_outputs_in_arena(graph)), self.request
        if request.step_cost:  # layers then stay apart, as that makes for shorter steps
            graph = pausing.with_dense_layers_split(graph, self.machine, request.step_cost)
        else:
            graph = with_tails(graph, but_dense=request.cores > 1)
        return with_writes_in_state(graph, pauses=request.pauses)

    def _variants(self, node: Node, graph: Graph, alignment: int) -> list[Kernel]:
        if isinstance(node.op, Control):
            return nestings(node, node.op, self.board, self.plan_body, self.machine)
        machine, cores = self._machine_for(node, graph), self.request.cores
        found = variants(node, machine)
        if cores == 1:
            return found
        divisible = [*found, *in_parts(node, cores, machine)]
        return [*found, *shared(divisible, cores, self.board, machine, alignment)]

    def _machine_for(self, node: Node, graph: Graph) -> Machine:
        """Only a convolution after a Relu meets many zeros."""
        machine, is_conv = self.machine, isinstance(node.op, Conv)
        is_float_conv = is_conv and node.output.is_float
        return replace(
            machine,
            compresses=weight_count(node) > self.compresses_above,
            skips_zeros=machine.skips_zeros and is_conv and follows_relu(node, graph),
            expects_zeros=machine.expects_zeros and is_float_conv and follows_relu(node, graph, Reshape | MaxPool),
        )
