"""Print the cycles of a turn of each innermost loop of our assembly, by our timing table and by llvm-mca.

    python -m benchmarks.cross_check --board cortex-m7 --board cortex-m55 --llvm-mca llvm-mca-22

Our tables for those two cores follow LLVM's models, so this finds slips, and says nothing of silicon.
"""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.layer_models import KINDS, LAYERS
from benchmarks.process import Failure, call
from onnx2c_edge.compiler import compile_model
from onnx2c_edge.errors import InputError
from onnx2c_edge.kernels.assembly import Instruction, Label, Routine, Unit
from onnx2c_edge.options import Options
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of

_ROW = "{:<40}{:>14}{:>8}{:>10}{:>8}"
_TURNS = 50


def innermost_loops(routine: Routine) -> Iterator[list[Instruction]]:
    """Those with no label inside."""
    label, body = "", list[Instruction]()
    for line in routine.body:
        if isinstance(line, Instruction):
            body.append(line)
            if any(isinstance(each, Label) and f"{each.number}:" == label for each in line.operands):
                yield list(body)
        elif line.endswith(":"):
            label, body = line, []


def by_llvm(program: str, core: str, loop: Sequence[Instruction]) -> float:
    lines = [each.text for each in loop if each.unit is not Unit.LOOP_END]  # LLVM has no timing for those
    source = re.sub(r"\b\d+b$", "again", "\n".join(["again:", *lines]))
    source = re.sub(r"\.L[\w+]+", "0", source)  # a slot's offset
    command = (program, "-mtriple=thumb-none-eabi", f"-mcpu={core}", "-all-views=false", "-summary-view")
    summary = call(*command, f"-iterations={_TURNS}", stdin=f"{source}\n".encode()).decode()
    return int(re.findall(r"Total Cycles: +(\d+)", summary)[0]) / _TURNS


def _routines(board: str, kinds: Sequence[str], floats: bool) -> dict[Routine, str]:
    found: dict[Routine, str] = {}
    for layer in LAYERS:
        if layer.kind in kinds and layer.round is None:
            options = Options(calibrate=None if floats else layer.samples(), optimize="speed")
            for planned in compile_model(layer.model(), board, options).plan.layers:
                found |= {each.routine: each.stem for each in planned.kernel.function.with_callees() if each.routine}
    return found


def _print_board(name: str, options: argparse.Namespace) -> None:
    board = load_board(name)
    timing, totals = machine_of(board).costs.timing, np.zeros(2)
    print(_ROW.format(board.name, "instructions", "ours", "llvm-mca", ""))
    for routine, stem in _routines(name, options.kind or KINDS, options.float).items():
        for loop in innermost_loops(routine):
            ours = timing.cycles(*loop) + timing.refill(loop[-1])
            theirs = by_llvm(options.llvm_mca, board.core.name, loop)
            totals += ours, theirs
            print(_ROW.format(stem, len(loop), ours, f"{theirs:.1f}", f"{ours / theirs - 1:+.0%}"), flush=True)
    if totals.all():
        print(_ROW.format("all", "", *(f"{each:.0f}" for each in totals), f"{totals[0] / totals[1] - 1:+.1%}"))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.cross_check", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--board", action="append", required=True, help="with an Arm core; may repeat")
    parser.add_argument("--kind", action="append", choices=KINDS, help="only these layers; may repeat")
    parser.add_argument("--float", action="store_true", help="keep the layers in float32")
    parser.add_argument("--llvm-mca", default="llvm-mca", help="the program")
    options = parser.parse_args(arguments)
    try:
        for name in options.board:
            _print_board(name, options)
    except (Failure, InputError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
