"""State lives outside the arena. Layers read it where it is, and the new state replaces it when they are done."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from onnx2c_edge.graph import Graph, Node, Port, Reshape, Slice, Tensor, Transpose
from onnx2c_edge.kernels import Machine, aligned, mover
from onnx2c_edge.planner.request import Request
from onnx2c_edge.planner.steps import STATE, Move, is_slow


def with_outputs_outside_state(graph: Graph) -> Graph:
    """An output that is a view of the old state would change under the caller, or before it is saved."""
    old = {before.tensor for before, _ in graph.states} | {port.tensor for port in graph.borrowed}
    for node in graph.nodes:
        if isinstance(node.op, Reshape | Slice) and node.inputs[0] in old:
            old.add(node.output)
    copies = {
        tensor: Node(Transpose(tuple(range(len(tensor.shape)))), (tensor,), replace(tensor))
        for tensor in dict.fromkeys(port.tensor for port in graph.outputs)
        if tensor in old
    }

    def moved(port: Port) -> Port:
        return replace(port, tensor=copies[port.tensor].output) if port.tensor in copies else port

    return Graph(graph.inputs, tuple(map(moved, graph.outputs)), (*graph.nodes, *copies.values()))


def saving(graph: Graph, places: Mapping[Tensor, int], machine: Machine, request: Request) -> Iterator[Move]:
    for (_, after), offset in zip(graph.states, graph.state_offsets, strict=True):
        source = places[after.tensor]
        waiting = request.slow_ram.cycles_a_byte if request.slow_ram and is_slow(source) else 0
        move = Move(source, STATE + offset, aligned(after.tensor.nbytes), mover(machine, words=True), waiting)
        if move.source != move.target:
            yield from move.within(request.step_cost)
