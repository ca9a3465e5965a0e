"""Rolls rounds that repeat, at even strides, into loops."""

from collections.abc import Iterator, Sequence

from onnx2c_edge.planner.steps import Action, Repeat

_LONGEST_PERIOD = 8  # rounds: layers behind strides of 2 work only in every second, fourth or eighth


def rolled(rounds: Sequence[Sequence[Action]]) -> Iterator[Action | Repeat]:
    start = 0
    while start < len(rounds):
        periods = range(1, min(_LONGEST_PERIOD, (len(rounds) - start) // 2) + 1)
        loops = [(period, loop) for period in periods if (loop := _loop(rounds[start:], period))]
        if loops:
            period, loop = max(loops, key=lambda found: found[0] * (found[1].turns - 1))
            yield loop
            start += period * loop.turns
        else:
            yield from rounds[start]
            start += 1


def _loop(rounds: Sequence[Sequence[Action]], period: int) -> Repeat | None:
    def turn(index: int) -> tuple[Action, ...]:
        return tuple(action for actions in rounds[index * period : (index + 1) * period] for action in actions)

    first, second = turn(0), turn(1)
    if not first or [action.form for action in first] != [action.form for action in second]:
        return None
    strides = tuple(tuple(map(int.__sub__, b.numbers, a.numbers)) for a, b in zip(first, second, strict=True))
    pattern, turns = Repeat(first, strides, 0), 2
    while (turns + 1) * period <= len(rounds) and tuple(pattern.turn(turns)) == turn(turns):
        turns += 1
    return Repeat(first, strides, turns)
