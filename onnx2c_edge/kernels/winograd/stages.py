"""What a family of cores supplies: its products, and any transform for which it has better than plain C."""

from dataclasses import dataclass

from onnx2c_edge.kernels.assembly import Routine
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.winograd.layout import Block, Outputs, Spread


@dataclass(frozen=True)
class Stage:
    function: Function
    cost: float  # of a call
    cost_each: float = 0  # of a channel, where their count is an argument

    def assembled(self, routine: Routine) -> "Stage":
        """With this body in front of the C."""
        c = self.function
        return Stage(Function(c.stem, c.template, c.parameters, routine=routine), routine.fixed_cost, routine.cost_each)


class Stages:
    """Each in plain C, for a subclass to put assembly in front of."""

    tiles: int
    group: int
    lift = 0

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def spread(self, spread: Spread) -> Stage:
        """function(patch, one tile's place among the spread inputs)"""
        scheme = spread.block.scheme
        line = scheme.spread.operations + 3
        function = Function(f"winograd_spread_{spread.inputs}", "winograd/spread.c.j2", spread, 120 + 12 * line)
        return Stage(function, self.machine.c_cost * spread.inputs * (12 + 2 * scheme.points * line))

    def multiply(self, spread: Spread) -> Stage:
        """function(spread inputs, a group's weights, sums)"""
        function = Function(f"winograd_multiply_{spread.inputs}", "winograd/multiply.c.j2", spread, 200)
        return Stage(function, self.machine.c_cost * 12 * spread.block.positions * spread.pairs * spread.block.sums)

    def gather(self, block: Block) -> Stage:
        """function(sums): down the columns, in place."""
        line = block.scheme.gather.operations + 3
        function = Function("winograd_gather", "winograd/gather.c.j2", block, 40 + 6 * line)
        return Stage(function, self.machine.c_cost * block.scheme.points * block.sums * line)

    def finish(self, outputs: Outputs) -> Stage:
        """function(one tile's place among the sums, biases and multipliers, out, channels): along the rows."""
        line = outputs.block.scheme.gather.operations + 3 + 6 * outputs.columns
        function = Function(
            f"winograd_finish_{outputs.rows}x{outputs.columns}", "winograd/finish.c.j2", outputs, 80 + 6 * line
        )
        return Stage(function, 20 * self.machine.c_cost, self.machine.c_cost * (8 + outputs.rows * line))
