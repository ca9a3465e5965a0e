"""Order, variants, bands and arena offsets."""

from onnx2c_edge.graph import Graph
from onnx2c_edge.kernels import machine_of, variants
from onnx2c_edge.planner.choice import Goal, choices
from onnx2c_edge.planner.schedule import is_view, schedule, with_outputs_in_arena
from onnx2c_edge.planner.steps import Layer, Plan, Step
from onnx2c_edge.profile import Board

__all__ = ["Goal", "Layer", "Plan", "Step", "plan"]


def plan(graph: Graph, board: Board, goal: Goal = "balanced") -> Plan:
    """The best plan for the goal that fits the board's flash, or else the smallest."""
    graph, machine = with_outputs_in_arena(graph), machine_of(board, spends_flash=goal == "speed")
    for kernels in choices([variants(node, machine) for node in graph.nodes if not is_view(node)], goal):
        found = schedule(graph, board.name, kernels)
        if board.profile.flash is None or found.flash_bytes <= board.profile.flash:
            break
    return found
