"""The layers as the page lists them, with those inside loops and branches."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx2c_edge.emit.layers import layers_of
from onnx2c_edge.kernels import why_untuned
from onnx2c_edge.planner import Layer, Nesting, Plan


@dataclass(frozen=True, eq=False)
class Row:
    number: str  # as in the C's comments
    layer: Layer
    function: str
    cost: float  # estimated; within a body, of one turn
    why_untuned: str | None

    @property
    def name(self) -> str:
        return self.layer.node.name

    @property
    def depth(self) -> int:
        return self.number.count(".")

    @property
    def bodies(self) -> tuple[Plan, ...]:
        return bodies_of(self.layer)

    @property
    def roles(self) -> list[tuple[str, Plan]]:
        """Each body, and when it runs."""
        return list(zip(("if true", "if false") if self.bodies[1:] else ("each turn",), self.bodies, strict=False))


def rows_of(plan: Plan) -> dict[Layer, Row]:
    """Each is followed by those of its bodies."""
    costs = {layer: cost for each in _plans(plan) for layer, cost in each.layer_costs.items()}
    return {
        each.layer: Row(
            each.number,
            each.layer,
            each.function,
            costs[each.layer],
            why_untuned(each.layer.kernel, each.layer.offered, plan.machine),
        )
        for each in layers_of(plan)
    }


def bodies_of(layer: Layer) -> tuple[Plan, ...]:
    return layer.kernel.bodies if isinstance(layer.kernel, Nesting) else ()


def _plans(plan: Plan) -> Iterator[Plan]:
    yield plan
    for layer in plan.layers:
        for body in bodies_of(layer):
            yield from _plans(body)
