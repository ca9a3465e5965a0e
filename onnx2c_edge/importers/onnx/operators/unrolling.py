"""Loops that can't be loops in the C: they change a value's shape, carry a sequence, or need their counter constant."""

import itertools

import numpy as np

from onnx2c_edge.graph import Tensor
from onnx2c_edge.importers.faults import Unsupported
from onnx2c_edge.importers.onnx.operators.sequences import Structured, Value, stack, tensors
from onnx2c_edge.limits import MAX_UNROLLED_TURNS


def loop(node: Structured) -> list[Value]:
    call, carried = node.call, list(node.values[2:])
    going: Value = call.optional(1) or call.constant(np.array(True))
    rows: list[list[Tensor]] = []
    for turn in range(call.number(0, "trip count", "i")) if call.optional(0) else itertools.count():
        if call.optional(1) and not call.given(*tensors([going])).number(0, "condition"):
            break
        if turn == MAX_UNROLLED_TURNS:
            raise Unsupported(f"it passes the limit of {MAX_UNROLLED_TURNS} turns", "Loop in your own code")
        going, *results = node.run(call.attributes["body"], [call.constant(np.array(turn, np.int64)), going, *carried])
        carried, rows = results[: len(carried)], [*rows, tensors(results[len(carried) :])]
    if len(call.output_names) > len(carried) and not rows:
        raise Unsupported("it makes no turn, so its outputs have no shape", "Remove it from the model")
    return [*carried, *(stack(call, column, 0) for column in zip(*rows, strict=True))]
