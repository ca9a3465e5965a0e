"""Writes the table in onnx2c_edge/kernels/footprint, or with --check tries its bounds on other layers.

python -m benchmarks.sizes [--check] [--board CORE]... [--every N] [--output FILE]
"""

import argparse
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from benchmarks.footprint import CORES
from benchmarks.sizes import bodies, corpus, networks, routines
from benchmarks.sizes.fitting import fitted
from onnx2c_edge.graph import Node
from onnx2c_edge.kernels.footprint.libraries import operations
from onnx2c_edge.kernels.footprint.table import PATH, Table
from onnx2c_edge.profile import load_board

_NETWORKS, _ROUNDS, _CHECKED_ROUNDS = 400, 48, 12


def measure(cores: Sequence[str], every: int) -> Table:
    nodes = list(corpus.nodes(0, _ROUNDS, every))
    samples = [sample for core in cores for sample in bodies.samples(nodes, core)]
    samples += networks.samples(math.ceil(_NETWORKS / every), cores)
    return Table(
        cores={core: load_board(core).core.kernels for core in cores},
        bodies=fitted(samples, cores),
        routines={core: routines.table(routines.measure(load_board(core))) for core in cores},
    )


def write(path: Path, table: Table) -> None:
    """A line for each trait or operation."""
    text = re.sub(r"(?<=\d)\.0(?=,?\n)", "", json.dumps(msgspec.to_builtins(table), indent=1))
    for innermost in (r"\[\n[^\]]*\]", r'\{\s*"stack_bytes"[^}]*\}'):
        text = re.sub(innermost, lambda found: json.dumps(json.loads(found[0])), text)
    path.write_text(text + "\n", encoding="utf-8")


def shortfalls(nodes: Sequence[Node], core: str) -> Iterator[str]:
    board = load_board(core)
    kernels, linked = bodies.kernels(nodes, board), routines.measure(board)
    functions = bodies.chosen(kernels)
    sizes = bodies.measure(functions, board)
    for each in functions:
        if (true := sizes[each]).code_bytes > each.c_bytes or true.frame_bytes > each.c_stack_bytes:
            code, frame = f"{each.c_bytes} for {true.code_bytes}", f"{each.c_stack_bytes} for {true.frame_bytes}"
            yield f"{each.stem}: code {code}, frame {frame}"
    for kernel in (kernel for kernel in kernels if kernel.function in sizes):
        counted = {symbol for name in operations(kernel) if name in linked for symbol in linked[name].symbols}
        if missed := {symbol for each in kernel.function.with_callees() for symbol in sizes[each].symbols} - counted:
            yield f"{kernel.function.stem} also calls {', '.join(sorted(missed))}"
    estimate, total = sum(each.c_bytes for each in functions), sum(sizes[each].code_bytes for each in functions)
    yield f"{len(functions)} functions, {estimate:,} bytes for {total:,}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="list what the table underestimates")
    parser.add_argument("--board", action="append", choices=CORES, help="every core by default")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take one in N of the layers and networks")
    parser.add_argument("--output", type=Path, help="in place of the compiler's own table")
    arguments = parser.parse_args()
    cores, every = arguments.board or CORES, max(arguments.every, 1)
    if arguments.check:
        nodes = list(corpus.nodes(1, _CHECKED_ROUNDS, every))
        for core in cores:
            print(core, *shortfalls(nodes, core), sep="\n  ")
    elif (arguments.board or every > 1) and not arguments.output:
        parser.error("the compiler needs the whole table; give a part of it --output FILE")
    else:
        write(arguments.output or PATH, measure(cores, every))


if __name__ == "__main__":
    main()
