"""What a family of cores supplies: its products, and any transform for which it has better than plain C."""

from dataclasses import dataclass, replace

from onnx2c_edge.kernels.assembly import Routine
from onnx2c_edge.kernels.drivers.winograd.buffers import Block, Outputs, Products, Spread
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine


@dataclass(frozen=True)
class Part:
    function: Function
    cost: float  # of a call
    cost_each: float = 0  # of a channel, where their count is an argument

    def assembled(self, routine: Routine) -> "Part":
        """With this body in front of the C."""
        return Part(replace(self.function, routine=routine), routine.fixed_cost, routine.cost_each)


class Transforms:
    """Each in plain C, for a subclass to put assembly in front of."""

    tiles: int
    group: int
    lift = 0
    strides: tuple[int, ...] = (1,)  # at 2 it saves too little to beat the direct sum, on most cores

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.spreading, self.gathering, self.rescaling = machine.costs.winograd

    def spread(self, spread: Spread) -> Part:
        """function(patch, one tile's place among the spread inputs)"""
        line = spread.block.scheme.spread
        function = Function(f"winograd_spread_{spread.inputs}", "winograd/spread.c.j2", spread)
        return Part(function, spread.pairs * 2 * line.size * line.operations * self.spreading)

    def multiply(self, products: Products) -> Part:
        """function(spread inputs, a group's weights, sums)"""
        spread, block = products.spread, products.spread.block
        function = Function(f"winograd_multiply_{spread.inputs}", "winograd/multiply.c.j2", products, 200)
        return Part(function, 12 * self.machine.c_cost * block.positions * spread.pitch * products.channels)

    def gather(self, block: Block) -> Part:
        """function(sums): down the columns, in place."""
        line = block.scheme.gather
        function = Function("winograd_gather", "winograd/gather.c.j2", block)
        return Part(function, line.size * block.sums * line.operations * self.gathering)

    def finish(self, outputs: Outputs) -> Part:
        """function(one tile's place among the sums, biases and multipliers, out, channels): along the rows."""
        operations, rescaling = outputs.block.scheme.gather.operations, outputs.columns * self.rescaling
        function = Function(f"winograd_finish_{outputs.rows}x{outputs.columns}", "winograd/finish.c.j2", outputs)
        return Part(function, 20 * self.machine.c_cost, outputs.rows * (operations * self.gathering + rescaling))
