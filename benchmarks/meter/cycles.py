"""A program's cycles with memory that never waits, from how often each of its blocks ran."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from benchmarks.meter.disassembly import Line, is_branch
from onnx2c_edge.kernels.assembly import Instruction
from onnx2c_edge.kernels.assembly.instruction import Timing

_REMEMBERED = 16  # instructions, after which no pipeline's past matters


@dataclass(frozen=True)
class Program:
    lines: Mapping[int, Line]  # by address
    decode: Callable[[Line], Instruction]
    timing: Timing

    def cycles_by_function(self, blocks: str) -> Counter[str]:
        """`blocks` is what blocks.c wrote.

        QEMU also ends its blocks at page boundaries. Undo that, so that the cost doesn't depend on where code lies.
        """
        cost: Counter[str] = Counter()
        for row in blocks.splitlines():
            address, end, runs, taken = map(int, row.split())
            pipeline = self.timing.start()
            while address < end and address + self.lines[address].size <= end:
                line = self.lines[address]
                cost[line.function] += runs * pipeline(last := self.decode(line))
                address += line.size
            if address < end:  # QEMU only peeked at an instruction that straddles two pages; the next block runs it
                taken = 0
            cost[line.function] += taken * self.timing.refill(last)
            if runs > taken and not is_branch(last):
                following = list(islice(self._up_to_a_branch(address), _REMEMBERED))
                cost[line.function] += (runs - taken) * (sum(map(pipeline, following)) - self.timing.cycles(*following))
        return cost

    def clock(self) -> Iterator[tuple[int, int, int, int]]:
        """Each instruction's address, size, cycles after those that lie before it, and what a jump from it adds."""
        pipeline = self.timing.start()
        for address, line in sorted(self.lines.items()):
            instruction = self.decode(line)
            yield address, line.size, pipeline(instruction), self.timing.refill(instruction)
            if is_branch(instruction):
                pipeline = self.timing.start()

    def _up_to_a_branch(self, address: int) -> Iterator[Instruction]:
        while line := self.lines.get(address):
            yield (instruction := self.decode(line))
            if is_branch(instruction):
                return
            address += line.size
