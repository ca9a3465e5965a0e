"""One program, from sources to figures."""

import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.meter.disassembly import Line
from benchmarks.meter.toolchain import METER, Toolchain
from benchmarks.process import Failure, call
from onnx2c_edge.kernels.assembly.instruction import Timing
from onnx2c_edge.profile import Board
from onnx2c_edge.targets import machine_of

_HEADLESS = ("-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none")


@dataclass(frozen=True)
class Measurement:
    output: bytes  # all that the program wrote
    cost_by_function: Counter[str]  # in the unit of `cost_unit`
    code_bytes: int
    flash_bytes: int
    ram_bytes: int  # without the stack
    compile_seconds: float


def cost_unit(board: Board) -> str:
    return machine_of(board).costs.unit or "instructions"


def measure(board: Board, sources: Sequence[Path], given: bytes, flags: Sequence[str] = ()) -> Measurement:
    """`given` is what board_read() reads. Sizes leave out the start-up code and the meter."""
    if board.emulator is None:
        raise Failure(f"the board {board.name} has no emulator")
    tools = Toolchain(board.core, board.emulator, flags)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        firmware, empty = folder / "firmware.elf", folder / "empty.elf"
        start_up = tools.compile_start_up(folder)
        started = time.perf_counter()
        tools.link([*start_up, *sources], firmware)
        seconds = time.perf_counter() - started
        tools.link([*start_up, METER / "empty.c"], empty)
        sizes = tools.section_sizes(firmware) - tools.section_sizes(empty)

        (folder / "in.bin").write_bytes(given)
        _emulate(tools, firmware)
        timing = machine_of(board).costs.timing
        return Measurement(
            output=(folder / "out.bin").read_bytes(),
            cost_by_function=_tally(timing, tools.disassemble(firmware), (folder / "blocks.txt").read_text()),
            code_bytes=sizes["text"],
            flash_bytes=sizes["text"] + sizes["rodata"] + sizes["data"],
            ram_bytes=sizes["data"] + sizes["bss"],
            compile_seconds=seconds,
        )


def _emulate(tools: Toolchain, firmware: Path) -> None:
    """Leaves out.bin and blocks.txt beside the firmware."""
    call("gcc", "-O2", "-shared", "-fPIC", METER / "plugin.c", "-o", firmware.parent / "plugin.so")
    emulator, address = tools.emulator, tools.symbols(firmware)
    machine = [emulator.program, "-M", emulator.machine, *emulator.options, *_HEADLESS, "-semihosting"]
    plugin = f"./plugin.so,on={address['meter_on']},off={address['meter_off']}"
    call(*machine, "-plugin", plugin, "-kernel", firmware.name, folder=firmware.parent)


def _tally(timing: Timing, code: dict[int, Line], blocks: str) -> Counter[str]:
    """QEMU also ends its blocks at page boundaries. Undo that, so that the cost doesn't depend on where code lies."""
    cost: Counter[str] = Counter()
    decoded = cache(lambda line: line.instruction)
    for row in blocks.splitlines():
        address, end, runs, taken = map(int, row.split())
        before = None
        while address < end and address + code[address].size <= end:
            last = code[address]
            cost[last.function] += runs * timing.cycles(decoded(last), before)
            address, before = address + last.size, decoded(last)
        if address < end:  # QEMU only peeked at an instruction that straddles two pages; the next block runs it
            taken = 0
        cost[last.function] += taken * timing.taken_branch
        if runs > taken and not last.is_branch and (following := code.get(address)):
            overlap = timing.cycles(decoded(following), None) - timing.cycles(decoded(following), before)
            cost[following.function] -= (runs - taken) * overlap
    return cost
