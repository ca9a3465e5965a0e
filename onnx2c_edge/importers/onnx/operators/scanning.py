"""Scan, as a loop in the C over the first axis of each input."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from onnx2c_edge.graph import Loop, Tensor, where
from onnx2c_edge.importers.faults import Unsupported, normal_axes, require
from onnx2c_edge.importers.gathering import take
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators.sequences import Structured, Value, only_tensors, stack
from onnx2c_edge.importers.outlining import carried_on, outline, write_control
from onnx2c_edge.importers.pieces import cut
from onnx2c_edge.limits import MAX_UNROLLED_TURNS

_Turn = Callable[[list[Tensor]], list[Tensor]]


def scan(node: Structured) -> list[Value]:
    call, count = node.call, node.call.attributes["num_scan_inputs"]
    given = only_tensors(node.values[1:] if call.opset < 9 else node.values)
    require(0 < count <= len(given), f"it has no {count} inputs to scan")
    if call.opset < 9:
        return [*_batched(node, given, count)]
    states = len(given) - count

    def settings(name: str, number: int) -> list[int]:
        found = list(call.attributes.get(name, [0] * number))
        require(len(found) == number, f"its {name} has {len(found)} values, and not {number}")
        return found

    def scanned(how: Callable[..., list[Tensor]]) -> list[Value]:
        axes = zip(given[states:], settings("scan_input_axes", count), strict=True)
        sources = [call.move_axis(source, normal_axes([axis], len(source.shape))[0], 0) for source, axis in axes]
        rows = len(call.attributes["body"].output) - states
        inputs, outputs = settings("scan_input_directions", count), settings("scan_output_directions", rows)
        results = how(call, partial(_turn, node), given[:states], sources, _flagged(inputs), _flagged(outputs))
        axes = zip(results[states:], settings("scan_output_axes", rows), strict=True)
        return [*results[:states], *(call.move_axis(t, 0, normal_axes([axis], len(t.shape))[0]) for t, axis in axes)]

    rolled = partial(scanned, _rolled)
    return node.attempt(rolled) or node.attempt(partial(scanned, _unrolled)) or rolled()


def _batched(node: Structured, given: Sequence[Tensor], count: int) -> list[Tensor]:
    """Opset 8 has a batch axis first, and a length for each sequence. Rows past that length are 0."""
    call, states = node.call, len(given) - count
    require(all(len(source.shape) > 1 for source in given[states:]), "an input has no batch and sequence axes")
    lengths, backwards = call.optional(0), _flagged(call.attributes.get("directions", []))
    if lengths and lengths.value is not None and (lengths.value == given[-1].shape[1]).all():
        lengths = None

    def sequence(items: list[Tensor]) -> list[Tensor]:
        if lengths is None:
            return _rolled(call, partial(_turn, node), items[:states], items[states:], backwards)
        *items, length = items
        times = call.constant(np.arange(given[-1].shape[1], dtype=np.int64))
        if backwards:  # each starts from its own end
            order = call.formula(lambda time, end: (end - 1 - time).at_least(0), times, length)
            items = [take(call, t, order, 0) if i - states in backwards else t for i, t in enumerate(items)]

        def turn(inputs: list[Tensor]) -> list[Tensor]:
            *inputs, time = inputs
            results = carried_on(inputs[:states], _turn(node, inputs))
            idle = [*inputs[:states], *(call.constant(np.zeros((), t.dtype)) for t in results[states:])]
            valid = call.formula(lambda time, end: time < end, time, length)
            return [call.formula(where, valid, *pair) for pair in zip(results, idle, strict=True)]

        return _rolled(call, turn, items[:states], [*items[states:], times])

    return _rolled(call, sequence, [], [*given, lengths] if lengths else given)


def _turn(node: Structured, inputs: list[Tensor]) -> list[Tensor]:
    return only_tensors(node.run(node.call.attributes["body"], inputs))


def _flagged(directions: Sequence[int]) -> set[int]:
    return {index for index, direction in enumerate(directions) if direction}


def _length(sources: Sequence[Tensor]) -> int:
    require(len({source.shape[:1] for source in sources}) == 1 and sources[0].shape, "its inputs differ in length")
    return sources[0].shape[0]


def _rolled(
    call: Call,
    turn: _Turn,
    starts: Sequence[Tensor],
    sources: Sequence[Tensor],
    from_the_end: Collection[int] = (),
    to_the_front: Collection[int] = (),
) -> list[Tensor]:
    """The last carried values, and then the rows. The two collections number the sources and rows that go backwards."""
    turns, states = _length(sources), len(starts)
    shapes = [*((start, start.shape) for start in starts), *((source, source.shape[1:]) for source in sources)]
    body = outline(call, shapes, lambda given: carried_on(given[:states], turn(given)))
    if not turns:
        return [*starts, *(call.constant(np.zeros((0, *t.shape), t.dtype)) for t in body.outputs[states:])]
    graph = body.closed(body.captured, states)
    backwards = [*(graph.scanned[index] for index in from_the_end), *(graph.results[index] for index in to_the_front)]
    op = Loop((graph,), turns, backwards=frozenset(port.name for port in backwards))
    return write_control(call, op, [*starts, *sources, *body.captured], body)


def _unrolled(
    call: Call,
    turn: _Turn,
    starts: Sequence[Tensor],
    sources: Sequence[Tensor],
    from_the_end: Collection[int],
    to_the_front: Collection[int],
) -> list[Tensor]:
    """For a body that needs constants of what it scans or carries."""
    if not 0 < (turns := _length(sources)) <= MAX_UNROLLED_TURNS:
        raise Unsupported(f"it passes the limit of {MAX_UNROLLED_TURNS} turns", "Loop in your own code")
    carried, rows = list(starts), []
    for number in range(turns):
        places = (turns - 1 - number if index in from_the_end else number for index in range(len(sources)))
        cuts = (cut(call, source, {0: slice(at, at + 1)}) for source, at in zip(sources, places, strict=True))
        results = turn([*carried, *(call.reshape(cut, cut.shape[1:]) for cut in cuts)])
        carried = results[: len(starts)]
        rows.append(results[len(starts) :])
    columns = enumerate(zip(*rows, strict=True))
    return [*carried, *(stack(call, column[:: -1 if index in to_the_front else 1], 0) for index, column in columns)]
