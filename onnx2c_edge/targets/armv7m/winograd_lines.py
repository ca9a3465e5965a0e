"""Thumb-2 code for a transform of one row or column, and for loops over many."""

from collections.abc import Callable, Mapping, Sequence

from onnx2c_edge.kernels.assembly import Assembly, unrolled
from onnx2c_edge.kernels.drivers.winograd.schemes import Step, Transform
from onnx2c_edge.targets.armv7m import thumb2

_REACH = range(-255, 4096)
_WORKING_REGISTERS = 2  # a run of loads leaves these for the steps' results


class Cursor:
    """A pointer whose register is moved only when an offset can't reach, or a loop turns."""

    def __init__(self, asm: Assembly, register: str) -> None:
        self._asm, self.register = asm, register
        self.lead = 0  # bytes by which the pointer is ahead of the register

    def at(self, offset: int) -> str:
        if self.lead + offset not in _REACH:
            self.settle(-offset)
        return f"[{self.register}, #{self.lead + offset}]"

    def settle(self, lead: int = 0) -> None:
        thumb2.add(self._asm, self.register, self.lead - lead)
        self.lead = lead


def repeat(
    asm: Assembly, count: int, most: int, counter: str, strides: Mapping[Cursor, int], body: Callable[[], None]
) -> None:
    """Run the body `count` times, at most `most` to a turn. The cursors stride after each time."""

    def straight(times: int) -> None:
        for _ in range(times):
            body()
            for cursor, stride in strides.items():
                cursor.lead += stride

    before, per_turn, turns = unrolled(count, max(most, 1))
    if turns:
        leads = {cursor: cursor.lead for cursor in strides}
        with thumb2.repeat(asm, counter, turns):
            straight(per_turn)
            for cursor, lead in leads.items():
                cursor.settle(lead)
    straight(before)


def transform_line(
    asm: Assembly,
    transform: Transform,
    registers: Sequence[str],
    address: Callable[[int], str],
    store: Callable[[int, str], None],
    prepare: Callable[[int, str], None] = lambda index, register: None,
) -> None:
    """Loads word i from address(i), prepares it, and hands each result to `store`, which may overwrite it.

    Given two registers more than inputs, it loads them all before the first store, and so can work in place.
    """
    events = _events(transform)
    reads = [(event.left, event.right) if isinstance(event, Step) else (event,) for event in events]
    last_read = {name: time for time, names in enumerate(reads) for name in names}
    waiting = [name for name in last_read if name in transform.inputs]
    held: dict[str, str] = {}

    def take(name: str) -> str:
        held[name] = next(register for register in registers if register not in held.values())
        return held[name]

    for time, (event, names) in enumerate(zip(events, reads, strict=True)):
        if needed := len(set(names) - set(held)):
            count = max(needed, len(registers) - len(held) - _WORKING_REGISTERS)
            run, waiting = sorted(map(transform.inputs.index, waiting[:count])), waiting[count:]
            for index in run:
                asm(f"ldr {take(transform.inputs[index])}, {address(index)}")
            for index in run:
                prepare(index, held[transform.inputs[index]])
        operands = [held.pop(name) if last_read[name] == time else held[name] for name in names]
        if isinstance(event, Step):
            shift = f", lsl #{event.shift}" if event.shift else ""
            asm(f"{'add' if event.sign == '+' else 'sub'} {take(event.result)}, {', '.join(operands)}{shift}")
        else:
            store(transform.results.index(event), operands[0])


def _events(transform: Transform) -> list[Step | str]:
    """The steps, with the name of each result after the last step that touches it."""
    touched = {name: step for step in transform.steps for name in (step.result, step.left, step.right)}
    events: list[Step | str] = [name for name in transform.results if name not in touched]
    for step in transform.steps:
        events += [step, *(name for name in transform.results if touched.get(name) == step)]
    return events
