"""Order, variants, bands and arena offsets."""

from onnx2c_edge.graph import Graph
from onnx2c_edge.kernels import machine_of, variants
from onnx2c_edge.planner.choice import choose
from onnx2c_edge.planner.schedule import is_view, schedule, with_outputs_in_arena
from onnx2c_edge.planner.steps import Layer, Plan, Step
from onnx2c_edge.profile import Board

__all__ = ["Layer", "Plan", "Step", "plan"]


def plan(graph: Graph, board: Board) -> Plan:
    graph, machine = with_outputs_in_arena(graph), machine_of(board)
    kernels = choose([variants(node, machine) for node in graph.nodes if not is_view(node)])
    return schedule(graph, board.name, kernels)
