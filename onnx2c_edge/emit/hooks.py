"""What firmware that times the layers is told about them."""

from collections import defaultdict
from dataclasses import dataclass

from onnx2c_edge.emit.names import string_literal
from onnx2c_edge.planner import Fork, Move, Plan, Step
from onnx2c_edge.templating import comment_text

MOVES = 0  # the number under which the copies between layers are timed; layers count from 1


@dataclass(frozen=True)
class Timed:
    name: str  # a C literal
    estimate: int


def timed(plan: Plan, *, estimated: bool) -> list[Timed]:
    """By number. On a core that we know nothing of, nothing is `estimated`."""
    numbers = {layer: number for number, layer in enumerate(plan.layers, 1)}
    costs: defaultdict[int, float] = defaultdict(float)
    for action in plan.actions():
        if isinstance(action, Step | Fork | Move):
            costs[MOVES if isinstance(action, Move) else numbers[action.layer]] += action.cost
    names = ["(moves)", *(layer.node.origins[0].name if layer.node.origins else layer.summary for layer in plan.layers)]
    return [
        Timed(string_literal(comment_text(name)), round(costs[number]) if estimated else 0)
        for number, name in enumerate(names)
    ]
