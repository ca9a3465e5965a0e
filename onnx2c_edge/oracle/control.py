"""Branches and loops."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from onnx2c_edge.graph import Array, Control, Graph, Loop, Result, Tensor

Runner: TypeAlias = Callable[[Graph, Sequence[Array]], list[Array]]


class Turn(NamedTuple):
    body: Graph
    inputs: Sequence[Array]
    outputs: Sequence[Array]


def turns(op: Control, values: Sequence[Array], run: Runner) -> Iterator[Turn]:
    """Each run of a body, given the node's inputs."""
    if not isinstance(op, Loop):
        body = op.bodies[0 if values[0].item() else 1]
        yield Turn(body, values[1:], run(body, values[1:]))
        return
    [body], outputs = op.bodies, None
    for turn in range(op.turns):
        rows = [
            x.reshape(op.turns, -1)[op.row(port.name, turn)] if port in body.scanned else x
            for port, x in zip(body.inputs, values, strict=True)
        ]
        inputs = body.carried(rows, outputs)
        if not all(x.item() for port, x in zip(body.inputs, inputs, strict=True) if port.name == op.condition):
            return
        outputs = run(body, inputs)
        yield Turn(body, inputs, outputs)


def packed(op: Control, values: Sequence[Array], output: Tensor, run: Runner) -> Array:
    words, body = np.zeros(output.shape, output.dtype), op.bodies[0]
    places = {}
    for port in body.outputs:
        tensor, rows = port.tensor, op.turns if port.state is None else 1
        places[port.name] = _view(words, op.offsets[port.name], tensor, rows)
        places[port.name][:] = tensor.zero_point
    for before, after in body.states:
        places[after.name][0] = values[body.inputs.index(before)].ravel()
    for number, turn in enumerate(turns(op, values, run)):
        for port, value in zip(body.outputs, turn.outputs, strict=True):
            row = op.row(port.name, number) if isinstance(op, Loop) and port.state is None else 0
            places[port.name][row] = value.ravel()
    return words


def result(op: Result, words: Array, output: Tensor) -> Array:
    return _view(words, op.offset, output, 1).reshape(output.shape)


def _view(words: Array, offset: int, row: Tensor, rows: int) -> Array:
    return words.view(np.uint8)[offset : offset + rows * row.nbytes].view(row.dtype).reshape(rows, -1)
