"""Rolls rounds that repeat, at even strides, into loops."""

from collections.abc import Iterator, Sequence
from itertools import chain
from operator import sub

from onnx2c_edge.planner.steps import Action, Repeat

_LONGEST_PERIOD = 8  # rounds: layers behind strides of 2 work only in every second, fourth or eighth


def rolled(rounds: Sequence[Sequence[Action]]) -> Iterator[Action | Repeat]:
    forms = [[action.form for action in actions] for actions in rounds]
    numbers = [[number for action in actions for number in action.numbers] for actions in rounds]

    def strides(first: int, period: int) -> list[int]:
        return list(map(sub, numbers[first + period], numbers[first]))

    def turns(start: int, period: int) -> int:
        end = start + period
        while end < len(rounds) and forms[end] == forms[end - period]:
            if end >= start + 2 * period and strides(end - period, period) != strides(end - 2 * period, period):
                break
            end += 1
        return (end - start) // period

    start = 0
    while start < len(rounds):
        loops = ((period, turns(start, period)) for period in range(1, _LONGEST_PERIOD + 1))
        period, count = max(loops, key=lambda loop: loop[0] * (loop[1] - 1))
        body = tuple(chain(*rounds[start : start + period]))
        if count > 1 and body:
            pairs = zip(body, chain(*rounds[start + period : start + 2 * period]), strict=True)
            yield Repeat(body, tuple(tuple(map(sub, b.numbers, a.numbers)) for a, b in pairs), count)
        else:
            yield from body
        start += period * count
