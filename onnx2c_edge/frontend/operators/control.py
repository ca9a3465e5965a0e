"""Control flow that is settled when compiling: the branch taken is inlined, and a short loop is unrolled."""

import itertools

import numpy as np

from onnx2c_edge.frontend.call import Unsupported, normal_axes, require
from onnx2c_edge.frontend.operators import pieces
from onnx2c_edge.frontend.operators.sequences import Structured, Value, stack, tensors
from onnx2c_edge.graph import Tensor

MAX_TURNS = 64  # each has its own layers, and its own copy of any weights

_REMEDY = "Export the model so that its path does not depend on the data, or run that part in your own code"


def branch(node: Structured) -> list[Value]:
    return node.run(
        node.call.attributes["then_branch" if _known(node.call.input(), "condition") else "else_branch"], []
    )


def loop(node: Structured) -> list[Value]:
    call, carried = node.call, list(node.values[2:])
    count = _known(call.input(0), "trip count") if call.optional(0) else None
    going: Value = call.optional(1) or call.constant(np.array(True))
    rows: list[list[Tensor]] = []
    for turn in itertools.count() if count is None else range(count):
        if call.optional(1) and not _known(tensors([going])[0], "condition"):
            break
        _check_turns(turn + 1)
        going, *results = node.run(call.attributes["body"], [call.constant(np.array(turn, np.int64)), going, *carried])
        carried, rows = results[: len(carried)], [*rows, tensors(results[len(carried) :])]
    if len(call.output_names) > len(carried):
        _check_some(len(rows))
    return [*carried, *(stack(call, column, 0) for column in zip(*rows, strict=True))]


def scan(node: Structured) -> list[Value]:
    call, scanned = node.call, node.call.attributes["num_scan_inputs"]
    if call.opset < 9:
        raise Unsupported("opset 8's batched form is not supported", "Export the model with opset 9 or later")
    require(0 < scanned <= len(node.values), f"it has no {scanned} inputs to scan")

    def setting(name: str, index: int) -> int:
        return int(call.attributes[name][index]) if name in call.attributes else 0

    carried, sources = list(node.values[:-scanned]), tensors(node.values[-scanned:])
    columns = [
        _slices(node, source, setting("scan_input_axes", index))[
            :: -1 if setting("scan_input_directions", index) else 1
        ]
        for index, source in enumerate(sources)
    ]
    require(len(set(map(len, columns))) == 1, "the inputs that it scans differ in length")
    rows: list[list[Tensor]] = []
    for items in zip(*columns, strict=True):
        results = node.run(call.attributes["body"], [*carried, *items])
        carried, rows = results[: len(carried)], [*rows, tensors(results[len(carried) :])]
    if not rows:  # a turn on stand-ins gives the shapes of the empty outputs, and nothing reads what it computes
        items = tuple(
            call.constant(np.zeros(_without(s, setting("scan_input_axes", i)), s.dtype)) for i, s in enumerate(sources)
        )
        samples = tensors(node.run(call.attributes["body"], [*carried, *items])[len(carried) :])
        empty = (call.constant(np.zeros((0, *sample.shape), sample.dtype)) for sample in samples)
        return [*carried, *(call.move_axis(each, 0, setting("scan_output_axes", i)) for i, each in enumerate(empty))]
    stacked = (
        stack(
            call, column[:: -1 if setting("scan_output_directions", index) else 1], setting("scan_output_axes", index)
        )
        for index, column in enumerate(zip(*rows, strict=True))
    )
    return [*carried, *stacked]


def _slices(node: Structured, source: Tensor, axis: int) -> list[Tensor]:
    [axis] = normal_axes([axis], len(source.shape))
    _check_turns(source.shape[axis])
    cuts = (pieces.cut(node.call, source, {axis: slice(turn, turn + 1)}) for turn in range(source.shape[axis]))
    return [node.call.reshape(cut, _without(source, axis)) for cut in cuts]


def _without(source: Tensor, axis: int) -> list[int]:
    return [size for index, size in enumerate(source.shape) if index != axis % len(source.shape)]


def _known(tensor: Tensor, role: str) -> int:
    if tensor.value is None:
        raise Unsupported(f"its {role} depends on the data", _REMEDY)
    require(tensor.count == 1, f"its {role} is not a single value")
    return int(tensor.value.item())


def _check_turns(count: int) -> None:
    if count > MAX_TURNS:
        reason = f"loops are unrolled, and this one passes the limit of {MAX_TURNS} turns"
        raise Unsupported(reason, "Export one turn as the model, and loop in your own code")


def _check_some(count: int) -> None:
    if not count:
        raise Unsupported("it makes no turn, so its outputs have no shape", "Remove it from the model")
