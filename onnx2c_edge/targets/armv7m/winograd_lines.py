"""Thumb-2 code for a transform of one row or column, and for loops over many."""

from collections.abc import Callable, Mapping, Sequence

from onnx2c_edge.kernels.assembly import Address, Assembly, Pointer, Shifted, unrolling
from onnx2c_edge.kernels.drivers.winograd.schemes import Step, Transform
from onnx2c_edge.targets.armv7m.thumb2 import op

_WORKING_REGISTERS = 2  # a run of loads leaves these for the steps' results


def repeat(
    asm: Assembly, count: int, most: int, counter: str, strides: Mapping[Pointer, int], body: Callable[[], None]
) -> None:
    """Run the body `count` times, at most `most` to a turn. The pointers stride after each time."""
    for times in unrolling(asm, counter, count, most, dict.fromkeys(strides, 0)):
        for _ in range(times):
            body()
            for pointer, stride in strides.items():
                pointer.skip(stride)


def transform_line(
    asm: Assembly,
    transform: Transform,
    registers: Sequence[str],
    address: Callable[[int], Address],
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
                asm(op("ldr", take(transform.inputs[index]), address(index)))
            for index in run:
                prepare(index, held[transform.inputs[index]])
        operands = [held.pop(name) if last_read[name] == time else held[name] for name in names]
        if isinstance(event, Step):
            right = Shifted(operands[1], "lsl", event.shift)
            asm(op("add" if event.sign == "+" else "sub", take(event.result), operands[0], right))
        else:
            store(transform.results.index(event), operands[0])


def _events(transform: Transform) -> list[Step | str]:
    """The steps, with the name of each result after the last step that touches it."""
    touched = {name: step for step in transform.steps for name in (step.result, step.left, step.right)}
    events: list[Step | str] = [name for name in transform.results if name not in touched]
    for step in transform.steps:
        events += [step, *(name for name in transform.results if touched.get(name) == step)]
    return events
