"""Samples from kernels compiled side by side, with no plan."""

import random
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.meter.stack import stated_frames
from benchmarks.meter.toolchain import Toolchain
from benchmarks.process import call
from onnx2c_edge.emit.assembly import definitions
from onnx2c_edge.graph import Control, Conv, Graph, Node, Port, Reshape, Result
from onnx2c_edge.graph.halves import narrowed
from onnx2c_edge.kernels import Function, Kernel, Machine, aligned, variants
from onnx2c_edge.kernels.footprint import Known, c_text
from onnx2c_edge.kernels.replaceable import why_not_replaceable
from onnx2c_edge.profile import Board, Memory
from onnx2c_edge.quantize.halves.rewriting import has_half_form, with_halves
from onnx2c_edge.quantize.leeway import with_leeway
from onnx2c_edge.resources import RUNTIME_C
from onnx2c_edge.targets import machine_of

_MORE = {"portable/formula.c.j2": 10, "portable/elementwise.c.j2": 2, "portable/reduce.c.j2": 2}  # of many forms
_DEEP = 128  # inputs of an output. Few convolutions have so many, so all of those are measured in halves
_OPENING = """\
#include <math.h>
#include "onnx2c_edge.h"
#include "onnx2c_edge_blob_kernels.h"
__attribute__((noipa)) void overflow(void) {}
#define O2C_OVERFLOW overflow
#include "onnx2c_edge_halves.h"
"""


@dataclass(frozen=True)
class Body:
    template: str
    text: str
    known: Known
    code_bytes: int
    frame_bytes: int
    symbols: frozenset[str] = frozenset()  # the toolchain's routines that it calls, where those were listed


def samples(nodes: Iterable[Node], board: Board, count: int, skipped: Container[str] = ()) -> Iterator[Body]:
    """About `count` for each template that isn't skipped."""
    machine = replace(machine_of(board), skips_zeros=True)
    slow = replace(machine, memory=Memory(wait_states=3))
    kernels: list[Kernel] = []
    for index, node in enumerate(nodes):
        if not isinstance(node.op, Control | Result):
            own = slow if index % 3 == 1 else machine
            kernels += variants(node, replace(own, spends_flash=index % 2 == 0, compresses=index % 9 == 0))
            if index % 4 == 3:
                kernels += _replaceable(node, replace(machine, is_replaceable=True, slice_bytes=512 * (index % 8 == 3)))
            is_deep = isinstance(node.op, Conv) and node.op.weights[0].size >= _DEEP
            if index % 5 == 2 or (machine.halves and is_deep):
                kernels += _in_halves(node, machine)
    bodies = _measured(_chosen(kernels, machine, count, skipped), board, machine)
    return (body for body in bodies if body.template not in skipped)


def _replaceable(node: Node, machine: Machine) -> list[Kernel]:
    """Those that have templates of their own."""
    if why_not_replaceable(node):
        return []
    marked, _ = with_leeway(Graph((), (), (node,)), None, calibrated=False)
    offered = (kernel for each in marked.nodes for kernel in variants(each, machine))
    return [kernel for kernel in offered if kernel.function.template.startswith("replaceable/")]


def _in_halves(node: Node, machine: Machine) -> list[Kernel]:
    """As --precision float16 leaves it before a product. An elementwise node or a pool is then in halves too."""
    if not has_half_form(node) or not all(np.isfinite(narrowed(conv.weights)).all() for conv in node.products):
        return []
    given = dict.fromkeys(tensor for tensor in node.inputs if tensor.value is None)
    flat = replace(node.output, shape=(1, 1, node.output.count, 1))
    product = Node(
        Conv(np.ones((2, 1, 1, 1), np.float32), np.zeros(2, np.float32)),
        (flat,),
        replace(flat, shape=(*flat.shape[:3], 2)),
    )
    nodes = (node, Node(Reshape(), (node.output,), flat), product)
    inputs, outputs = (tuple(Port("", t.shape, t.dtype, t) for t in each) for each in (given, [product.output]))
    made = {each.output for each in nodes}
    graph = with_halves(Graph(inputs, outputs, nodes), made if machine.halves else set(), made)
    kernels = [kernel for each in graph.nodes for kernel in variants(each, machine)]
    if machine.halves and isinstance(node.op, Conv):  # in plain C, and as the product of a recurrence
        half = next(each for each in graph.nodes if isinstance(each.op, Conv))
        kernels += variants(half, replace(machine, features=frozenset()))
        rows, depth = len(node.op.weights), node.op.weights[0].size
        dense = Conv(narrowed(node.op.weights).astype(np.float32).reshape(rows, 1, 1, depth), node.op.bias)
        source, output = (replace(flat, shape=(1, node.output.shape[1], 1, size)) for size in (depth, rows))
        kernels += variants(Node(replace(dense, halves="sums"), (source,), output), machine)
    return kernels


def _chosen(kernels: Sequence[Kernel], machine: Machine, count: int, skipped: Container[str]) -> list[Kernel]:
    """Functions that differ only in their numbers come last."""
    users = {function: kernel for kernel in kernels for function in kernel.function.with_callees()}
    functions = [function for function in users if function.is_estimated and function.template not in skipped]
    random.Random(0).shuffle(functions)
    seen, repeats = Counter[str](), {}
    for function in functions:
        seen[form := re.sub(r"\d\d+|[2-9]", "", c_text(function, machine.sizes, Known()))] += 1
        repeats[function] = seen[form]
    chosen, taken = {}, defaultdict[str, set[Function]](set)
    for function in sorted(functions, key=repeats.__getitem__):
        if len(taken[function.template]) < count * _MORE.get(function.template, 1):
            chosen[users[function].function] = users[function]
            for each in users[function].function.with_callees():
                taken[each.template].add(each)
    return list(chosen.values())


def _measured(kernels: Sequence[Kernel], board: Board, machine: Machine) -> Iterator[Body]:
    """Every other kernel is called once, on all its rows. A table holds the rest, so they take any arguments."""
    assert board.emulator
    every = dict.fromkeys(callee for kernel in kernels for callee in kernel.function.with_callees())
    names = {function: f"f{index}" for index, function in enumerate(every)}
    inner = {callee for function in every for callee in function.calls}
    called = [kernel for kernel in kernels[::2] if kernel.function not in inner]
    known = {kernel.function: Known(same=True, divisor=(_band(kernel) or [0])[-1]) for kernel in called}
    roots = [kernel.function for kernel in kernels if kernel.function not in known]
    with tempfile.TemporaryDirectory() as temporary:
        source, firmware = Path(temporary) / "bodies.c", Path(temporary) / "bodies.elf"
        source.write_text(_program(names, called, roots, has_assembly=board.core.assembly))
        tools = Toolchain(board.core, board.emulator)
        compiled = tools.compile(source, source.parent, f"-I{RUNTIME_C}", "-fstack-usage", "-fno-ipa-icf", "-w")
        symbols = "-Wl,-e,table,--defsym,__flash_size=16M,--defsym,arrays=0x10000000"
        flags = *board.core.flags, *board.emulator.flags, "-nostartfiles", symbols
        if tools.library:  # which only the emulator's script puts within reach of its callers
            Toolchain(board.core, board.emulator, [symbols]).link([compiled], firmware)
        else:
            call(board.core.compiler, *flags, compiled, "-lm", "-o", firmware)
        sizes = tools.symbol_sizes(firmware)
        frames = stated_frames(source.with_suffix(".su").read_text())
        listing = tools.binutil("objdump", "-r", compiled)
    uses = defaultdict(str, re.findall(r"\[\.text\.(\w+)[\w.$]*\]:\n((?:.+\n)*)", listing))
    for function in (each for each in every if each.is_estimated and names[each] in sizes):
        text = c_text(function, machine.sizes, known.get(function, Known()))
        parts = [names[function] + suffix for suffix in suffixes(text)]
        used = "".join(uses[part] for part in parts)
        # RISC-V keeps float constants apart from the code, and every core does so with small tables.
        apart = len(set(re.findall(r" (\.LC\d+|\.s?rodata\S*|sizes\.\d+|bins\.\d+)$", used, re.MULTILINE)))
        code = sum(aligned(sizes[part]) for part in parts) + 6 * apart
        frame = sum(frames.get(part, 0) for part in parts)
        routines = frozenset(re.findall(r" (?!f\d|arrays|board_|overflow)([a-z_]\w*)$", used, re.MULTILINE))
        yield Body(function.template, text, known.get(function, Known()), code, frame, routines)


def _program(
    names: Mapping[Function, str], called: Sequence[Kernel], roots: Sequence[Function], *, has_assembly: bool
) -> str:
    lines = [] if has_assembly else ["#define O2C_NO_ASSEMBLY"]
    lines += [_OPENING, *(text for each in names for text in definitions(each, names))]
    lines += ["extern const char arrays[];", "void run(char *arena) {", *(_call(each, names) for each in called), "}"]
    lines.append(f"void *const table[] = {{run, {', '.join(names[each] for each in roots)}}};")
    return "\n".join(lines)


def suffixes(text: str) -> list[str]:
    """What each function that the text defines adds to its name."""
    return list(dict.fromkeys(re.findall(r"O2C_FUNCTION [\w ]+ \*?f(\w*)\(", text)))


def _band(kernel: Kernel) -> list[int]:
    bands = kernel.storage.bands
    return [] if bands is None else [bands.rows * bands.run] if bands.run else [0, bands.rows]


def _call(kernel: Kernel, names: Mapping[Function, str]) -> str:
    bases = ["arena" if tensor.value is None else "arrays" for tensor in kernel.node.inputs]
    bases += ["arena", *("arrays" for _ in kernel.constants)]
    if kernel.storage.scratch_bytes(kernel.rows):
        bases.append("arena")
    pointers = (f"(void *)({base} + {8192 * index})" for index, base in enumerate(bases))
    return f"{names[kernel.function]}({', '.join([*pointers, *map(str, _band(kernel))])});"
