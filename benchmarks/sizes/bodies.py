"""Samples from functions compiled alone, for any arguments: all but those that whole networks are linked for."""

import random
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.meter.toolchain import Toolchain
from benchmarks.process import call
from benchmarks.sizes.fitting import Sample, Size
from onnx2c_edge.emit.assembly import definitions
from onnx2c_edge.graph import Control, Node, Result
from onnx2c_edge.kernels import Function, Kernel, aligned, variants
from onnx2c_edge.kernels.footprint import is_typical
from onnx2c_edge.profile import Board, load_board
from onnx2c_edge.resources import RUNTIME_C
from onnx2c_edge.targets import machine_of

# For shapes that were not measured, and for what the compiler does with a constant argument.
_MARGIN, _MARGIN_BYTES = 1.04, 4
_WIDE_MARGIN_BYTES, _LITTLE_KNOWN = 40, ("matmul/", "portable/filter_bank")  # the corpus has few of their shapes
_SAMPLES_A_TRAIT, _LEAST_SAMPLES = 7, 30


@dataclass(frozen=True)
class Body:
    code_bytes: int
    frame_bytes: int
    symbols: frozenset[str]  # the toolchain's routines that it calls


def kernels(nodes: Iterable[Node], board: Board) -> list[Kernel]:
    machine = machine_of(board, spends_flash=False)
    return [each for node in nodes if not isinstance(node.op, Control | Result) for each in variants(node, machine)]


def chosen(found: Iterable[Kernel]) -> list[Function]:
    """Enough functions of each template, those with the rarest traits first."""
    by_template = defaultdict(list)
    for function in dict.fromkeys(each for kernel in found for each in kernel.function.with_callees()):
        if function.traits and not is_typical(function):
            by_template[function.template].append(function)
    picked = []
    for functions in by_template.values():
        random.Random(0).shuffle(functions)
        users = defaultdict(list)
        for function in functions:
            for name, _ in function.traits:
                users[name].append(function)
        picked += [function for some in users.values() for function in some[:_SAMPLES_A_TRAIT]]
        picked += functions[: max(_LEAST_SAMPLES, 4 * min(len(users), 20))]
    return list(dict.fromkeys(picked))


def measure(functions: Sequence[Function], board: Board) -> dict[Function, Body]:
    """With their callees. A table holds each one's address, so that it is compiled for any arguments."""
    assert board.emulator
    every = dict.fromkeys(callee for function in functions for callee in function.with_callees())
    names = {function: f"f{index}" for index, function in enumerate(every)}
    lines = ["#include <math.h>", '#include "onnx2c_edge.h"', '#include "onnx2c_edge_kernels.h"']
    lines += [text for each in names for text in definitions(each, names)]
    lines.append(f"void *const table[] = {{{', '.join(names[function] for function in functions)}}};")
    with tempfile.TemporaryDirectory() as temporary:
        source, firmware = Path(temporary) / "bodies.c", Path(temporary) / "bodies.elf"
        source.write_text("\n".join(lines))
        tools = Toolchain(board.core, board.emulator)
        compiled = tools.compile(source, source.parent, f"-I{RUNTIME_C}", "-fstack-usage", "-fno-ipa-icf")
        flags = *board.core.flags, *board.emulator.flags, "-nostartfiles", "-Wl,-e,table,--defsym,__flash_size=16M"
        call(board.core.compiler, *flags, compiled, "-lm", "-o", firmware)
        sizes = tools.symbol_sizes(firmware)
        frames = dict(re.findall(r":(\w+)[\w.]*\t(\d+)\t", source.with_suffix(".su").read_text()))
        listing = call(board.core.compiler.removesuffix("gcc") + "objdump", "-r", compiled).decode()
    uses = defaultdict(str, re.findall(r"\[\.text\.(\w+)[\w.]*\]:\n((?:.+\n)*)", listing))
    found = {}
    for function, name in names.items():
        # RISC-V keeps float constants apart from the code, and every core does so with small tables.
        apart = len(set(re.findall(r" (\.LC\d+|\.s?rodata\S*|\w+\.\d+)$", uses[name], re.MULTILINE)))
        symbols = frozenset(re.findall(r" (?!f\d)([a-z_]\w*)$", uses[name], re.MULTILINE))
        found[function] = Body(aligned(sizes[name]) + 8 * apart, int(frames.get(name, 0)), symbols)
    return found


def samples(nodes: Iterable[Node], core: str) -> Iterator[Sample]:
    board = load_board(core)
    functions = chosen(kernels(nodes, board))
    sizes = measure(functions, board)
    for function in functions:
        traits, true = dict(function.traits), sizes[function]
        margin = _WIDE_MARGIN_BYTES if function.template.startswith(_LITTLE_KNOWN) else _MARGIN_BYTES
        frame = Size({"spills": traits.get("spills", 0)}, true.frame_bytes)
        yield Sample(function.template, (core,), True, Size(traits, true.code_bytes * _MARGIN + margin), frame)
