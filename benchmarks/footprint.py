"""Reported flash and stack beside the linked program's: python -m benchmarks.footprint MODEL"""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.meter.stack import Frame, deepest, frames
from benchmarks.meter.toolchain import Toolchain
from benchmarks.process import Failure
from onnx2c_edge import emit
from onnx2c_edge.cli.arguments import PATH, Command, compiling
from onnx2c_edge.cli.parsing import options_from
from onnx2c_edge.compiler import compile_model
from onnx2c_edge.emit.names import distinct
from onnx2c_edge.emit.self_test import KnownAnswer
from onnx2c_edge.errors import Error
from onnx2c_edge.graph.halves import computes_halves
from onnx2c_edge.kernels import Function
from onnx2c_edge.kernels.footprint import specialised
from onnx2c_edge.options import Options
from onnx2c_edge.planner import Plan
from onnx2c_edge.profile import Board, load_board
from onnx2c_edge.run import on_qemu

CORES = ("cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "rv32imc")
_ENTRIES = ("net_run", "net_step", "net_push_row", "net_begin", "net_reset", "net_self_test")
_NO_CORES = "void net_core_start(int core, void (*work)(void *), void *argument) {}\nvoid net_core_wait(int core) {}\n"


@dataclass(frozen=True)
class Footprint:
    """Of the library linked alone, with all that it takes from the toolchain."""

    flash_bytes: int
    static_bytes: int  # RAM that the toolchain's routines own, such as errno
    stack_bytes: int  # on the deepest path of calls
    sizes: Mapping[str, int]  # of each function and constant; a clone counts for its original
    frames: Mapping[str, Frame]


def linked(plan: Plan, board: Board, answer: KnownAnswer | None = None) -> Footprint:
    """With an `answer`, the library has its self-test."""
    if board.emulator is None:
        raise Failure(f"the board {board.name} has no emulator, whose linker script this needs")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        files = emit.render(plan, "net", "net", answer=answer)
        if plan.cores > 1:
            files["net_cores.c"] = _NO_CORES
        if computes_halves(plan.graph):
            files["overflow.c"] = "void net_overflow(void) {}\n"
        for name in (name for name in files if name.endswith((".c", ".h")) and "/" not in name):
            (folder / name).write_text(files[name])
        tools = Toolchain(board.core, board.emulator)
        objects = [tools.compile(source, folder, "-fstack-usage") for source in sorted(folder.glob("*.c"))]
        entries = [name for name in _ENTRIES if re.search(rf"^\w+ {name}\(", files["net.c"], re.MULTILINE)]
        firmware = folder / "net.elf"
        roots = [f"-Wl,-e,{entries[0]}", *(f"-Wl,-u,{name}" for name in entries)]
        Toolchain(board.core, board.emulator, roots).link(objects, firmware)
        sections = tools.section_sizes(firmware)
        found = frames(tools.disassemble(firmware), "".join(path.read_text() for path in folder.glob("*.su")))
        return Footprint(
            flash_bytes=sections["text"] + sections["library"] + sections["rodata"] + sections["data"],
            static_bytes=sections["data"] + sections["bss"],
            stack_bytes=max(deepest(found, name) for name in entries),
            sizes=tools.symbol_sizes(firmware),
            frames=found,
        )


def is_close(reported: int, true: int) -> bool:
    """An upper bound, within 10% or 512 bytes."""
    return true <= reported <= max(1.1 * true, true + 512)


def compared(reported: int, true: int) -> str:
    return f"{reported:,} for {true:,}" + ("" if is_close(reported, true) else " MISSED")


def named_functions(plan: Plan) -> dict[str, Function]:
    return dict(zip(distinct(function.stem for function in plan.functions), plan.functions, strict=True))


def plan_of(model: Path, board: str, options: Options) -> Plan:
    return compile_model(model, board, options).plan


def painted_stack(plan: Plan, board: Board) -> int:
    """The deepest that a run on random inputs writes under QEMU."""
    random = np.random.default_rng(0)
    sample = [random.uniform(0, 2, port.tensor.shape).astype(port.tensor.dtype) for port in plan.graph.inputs]
    files, flags = emit.render(plan, "net", "net"), ["-ffunction-sections", "-fdata-sections"]
    return on_qemu(files, plan.graph, "net", board, [sample], flags=flags).stack_bytes


def by_function(plan: Plan, true: Footprint) -> Iterator[str]:
    functions = named_functions(plan)
    yield f"  {'':44}{'':34}{'code':>7}{'true':>7}{'stack':>7}{'true':>7}{'frame':>7}"
    for name in dict.fromkeys([*functions, *true.frames]):
        size, frame = true.sizes.get(name, 0), true.frames.get(name)
        stack = f"{deepest(true.frames, name):7}{frame.own_bytes:7}" if frame else ""
        if function := functions.get(name):
            if function in plan.calls.known:
                function = specialised(function, plan.machine.sizes, plan.calls.known[function])
            body = function.template.removesuffix(".c.j2") + (" (assembly)" if function.routine else "")
            is_under = function.code_bytes + function.doubt_bytes < size
            line = f"  {name:44}{body:34}{function.code_bytes:7}{size:7}{function.stack_bytes:7}{stack}"
            yield f"{line}  under" if is_under or function.stack_bytes < deepest(true.frames, name) else line
        else:
            yield f"  {name:78}{plan.calls.code_bytes if name == 'net_run' else '':7}{size:7}{'':7}{stack}"


def _print_board(plan: Plan, board: Board, functions: bool, qemu: bool) -> None:
    true = linked(plan, board)
    cells = [
        f"flash {compared(plan.flash_bytes, true.flash_bytes)}",
        f"stack {compared(plan.stack_bytes, true.stack_bytes + true.static_bytes)}",
    ]
    if qemu:
        cells.append(f"painted {painted_stack(plan, board):,}")
    click.echo(f"{board.name:15}" + ", ".join(cells))
    if functions:
        click.echo("\n".join(by_function(plan, true)))


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.option("--board", "boards", multiple=True, default=CORES, help="Each kind of core by default. May be repeated.")
@click.option("--functions", is_flag=True, help="List each function's estimate and true size.")
@click.option("--qemu", is_flag=True, help="Also measure the stack by painting it.")
@compiling
def main(model: Path, boards: Sequence[str], functions: bool, qemu: bool, **given: Any) -> None:
    """Print the flash and the stack that MODEL's plan counts, beside those of the linked library."""
    try:
        options = options_from(**given)
        for name in boards:
            _print_board(plan_of(model, name, options), load_board(name), functions, qemu)
    except (Failure, Error) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
