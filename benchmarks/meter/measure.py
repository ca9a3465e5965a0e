"""One program, from sources to figures."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.meter import stalls
from benchmarks.meter.cycles import Program
from benchmarks.meter.disassembly import from_aarch64, from_arm, from_riscv
from benchmarks.meter.toolchain import METER, Toolchain
from benchmarks.process import Failure, call, children_seconds
from onnx2c_edge.kernels.assembly.instruction import COUNTED
from onnx2c_edge.profile import Board
from onnx2c_edge.targets import machine_of

_DECODERS = {"arm": from_arm, "aarch64": from_aarch64, "riscv32": from_riscv}
_HEADLESS = ("-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none")


@dataclass(frozen=True)
class Measurement:
    output: bytes  # all that the program wrote
    cost_by_function: Counter[str]  # in the unit of `cost_unit`, stalls included
    instructions: int
    stalls: dict[str, Counter[str]]  # by kind, then by function. Empty where the board's flash has no wait states
    code_bytes: int
    flash_bytes: int
    ram_bytes: int  # without the stack
    compile_seconds: float  # of CPU time


def cost_unit(board: Board) -> str:
    return machine_of(board).costs.unit or "instructions"


def measure(board: Board, sources: Sequence[Path], given: bytes, flags: Sequence[str] = ()) -> Measurement:
    """`given` is what board_read() reads. Sizes leave out the start-up code and the meter."""
    if board.emulator is None:
        raise Failure(f"the board {board.name} has no emulator")
    if board.emulator.macros:
        raise Failure(f"the meter can't time {board.name}, as its core is only modelled. Use verify --on qemu")
    tools = Toolchain(board.core, board.emulator, flags)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        firmware, empty = folder / "firmware.elf", folder / "empty.elf"
        start_up = tools.compile_start_up(folder)
        started = children_seconds()
        tools.link([*start_up, *sources], firmware)
        seconds = children_seconds() - started
        tools.link([*start_up, METER / "empty.c"], empty)
        sizes = tools.section_sizes(firmware) - tools.section_sizes(empty)

        decode = _DECODERS[board.emulator.program.removeprefix("qemu-system-")]
        program = Program(tools.disassemble(firmware), decode, machine_of(board).costs.timing)
        plugins: dict[str, dict[str, int]] = {"blocks": {}}
        if board.memory.wait_states:
            plugins["stalls"] = stalls.prepare(program, board.memory, tools.section_addresses(firmware), folder)
        (folder / "in.bin").write_bytes(given)
        _emulate(tools, firmware, plugins)
        blocks = (folder / "blocks.txt").read_text()
        stalled = stalls.by_kind_and_function(program, folder) if "stalls" in plugins else {}
        return Measurement(
            output=(folder / "out.bin").read_bytes(),
            cost_by_function=sum(stalled.values(), program.cycles_by_function(blocks)),
            instructions=replace(program, timing=COUNTED).cycles_by_function(blocks).total(),
            stalls=stalled,
            code_bytes=sizes["text"],
            flash_bytes=sizes["text"] + sizes["rodata"] + sizes["data"],
            ram_bytes=sizes["data"] + sizes["bss"],
            compile_seconds=seconds,
        )


def _emulate(tools: Toolchain, firmware: Path, plugins: dict[str, dict[str, int]]) -> None:
    """Leaves out.bin, and a text file of each plugin's name, beside the firmware."""
    emulator, address = tools.emulator, tools.symbols(firmware)
    command = [emulator.program, "-M", emulator.machine, *emulator.options, *_HEADLESS, "-semihosting"]
    for name, own in plugins.items():
        call("gcc", "-O2", "-shared", "-fPIC", METER / f"{name}.c", "-o", firmware.parent / f"{name}.so")
        arguments = {"on": address["meter_on"], "off": address["meter_off"]} | own
        command += ["-plugin", ",".join([f"./{name}.so", *(f"{key}={value:d}" for key, value in arguments.items())])]
    call(*command, "-kernel", firmware.name, folder=firmware.parent)
