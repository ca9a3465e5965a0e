"""Thumb-2's form of the loader that widens bytes to pairs of int16."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from onnx2c_edge.kernels.assembly import Instruction, Processor, Routine, Shifted
from onnx2c_edge.kernels.microkernel import Runs
from onnx2c_edge.targets.armv6m.thumb1 import CENTRE, past
from onnx2c_edge.targets.armv6m.widening import ARGUMENTS, load_runs
from onnx2c_edge.targets.armv7m.thumb2 import Thumb2, load_many, op

_AT_ONCE = 8  # words that are stored


def load_widened(asm: Thumb2, runs: Runs, spread: Callable[[Sequence[str]], Iterable[Instruction]]) -> Routine:
    """`spread` gets registers of which each second holds a stored word, and makes that the two that it stands for."""

    def widen(words: int) -> None:
        for left in range(words, 0, -_AT_ONCE):
            data = asm.registers[4:][: min(left, _AT_ONCE)]
            asm(load_many("r0", data[1::2]), *spread(data), op("stm", past("r3"), data))

    return load_runs(asm, runs, widen)


def widening(processor: Processor, runs: Runs) -> Routine:
    def spread(data: Sequence[str]) -> Iterator[Instruction]:
        for first, word in zip(data[0::2], data[1::2], strict=True):
            yield from (op("and", first, word, "r1"), op("and", word, "r1", Shifted(word, "lsr", 8)))
        yield from (op("sub", word, word, CENTRE) for word in data)

    asm = Thumb2(processor, *ARGUMENTS, spare="r4")
    asm.constant("r1", 0x00FF00FF)
    return load_widened(asm, runs, spread)
