"""Adds up what a model asks of the compiler, so that it stops before time or memory runs out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from onnx2c_edge import limits
from onnx2c_edge.errors import Problem
from onnx2c_edge.graph import Conv, Graph, MatMul, Node, Reshape, Transpose
from onnx2c_edge.importers.faults import TooLarge
from onnx2c_edge.oracle.effort import operations

_SMALLER = "Use a smaller model, or smaller inputs"
_LESS_FOLDING = "Use smaller constants, or store the results in the model"
_MACS_AN_OPERATION = 16  # calibration makes them in float matrix products


@dataclass(frozen=True)
class Demand:
    what: str
    most: int
    unit: str
    remedy: str


NODES = Demand("the inlined functions and loops", limits.MAX_NODES, "nodes", "Export the model with fewer of them")
FOLDED_BYTES = Demand("the constants computed", limits.MAX_FOLDED_BYTES, "bytes", _LESS_FOLDING)
FOLDED_OPERATIONS = Demand("the constants computed", limits.MAX_FOLDED_OPERATIONS, "operations", _LESS_FOLDING)
_LAYERS = Demand("the lowered nodes", limits.MAX_LAYERS, "layers", _SMALLER)
_WEIGHTS = Demand("the weights and tables", limits.MAX_WEIGHTS, "numbers", _SMALLER)
_TENSOR_BYTES = Demand("the run-time tensors", limits.MAX_TENSOR_BYTES, "bytes", _SMALLER)


class Tally:
    def __init__(self) -> None:
        self._totals = Counter[Demand]()

    def add(self, demand: Demand, amount: int) -> None:
        self._totals[demand] += amount
        if self._totals[demand] > demand.most:
            raise TooLarge(f"{demand.what} up to here pass the limit of {demand.most:,} {demand.unit}", demand.remedy)

    def add_layer(self, node: Node) -> None:
        self.add(_LAYERS, 1)
        if not isinstance(node.op, Reshape | Transpose):  # most of those cancel
            self.add(_TENSOR_BYTES, node.output.nbytes)
            fields = (value for op in {node.op, *node.products} for value in vars(op).values())
            stored = (*fields, *(tensor.value for tensor in node.inputs))
            self.add(_WEIGHTS, sum(each.size for each in stored if isinstance(each, np.ndarray)))


def _calibrating(node: Node) -> int:
    macs = node.macs if isinstance(node.op, Conv | MatMul) else 0
    return operations(node) - macs + macs // _MACS_AN_OPERATION


def endless_run(graph: Graph, will_calibrate: bool) -> Iterator[Problem]:
    """Names the node at which a run has taken too many operations."""
    most = limits.MAX_CALIBRATED_OPERATIONS if will_calibrate else limits.MAX_OPERATIONS
    effort = _calibrating if will_calibrate else operations
    for node, total in zip(graph.nodes, accumulate(map(effort, graph.nodes)), strict=True):
        if total > most:
            reason = f"a run up to here may pass the limit of {most:,} operations"
            if will_calibrate:
                reason += " for calibrating"
            yield Problem(node.where, reason, "Use fewer turns, smaller windows or smaller inputs")
            return
