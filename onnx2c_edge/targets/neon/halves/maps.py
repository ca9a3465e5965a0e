"""Formulas, pools, softmax and casts of halves, a vector at a time."""

from collections.abc import Iterator
from dataclasses import replace

from onnx2c_edge.graph import FLOAT16, AveragePool, Formula, MaxPool, Node, Softmax
from onnx2c_edge.kernels.drivers.float_formulas import Lanewise, in_lanes
from onnx2c_edge.kernels.halves.attention import softmax
from onnx2c_edge.kernels.halves.pool import Window, by_windows
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import Parameters
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.neon.halves.lanes import HELPERS, LANES, limited, splat
from onnx2c_edge.targets.neon.vectors import TURN

_A_REMNANT = 40  # instructions for each pointer, to take less than a vector
_SOFTMAX_ROW, _SOFTMAX_VECTOR = 25, 34


def cast(widens: bool, _machine: Machine) -> Callee:
    function = Function("widen" if widens else "narrow", "neon/halves/cast.c.j2", widens, calls=(HELPERS,))
    return Callee(function, Work(20), Work((10 if widens else 7) / LANES))


def pools(node: Node, op: MaxPool | AveragePool, machine: Machine) -> Iterator[Kernel]:
    if machine.halves and node.output.dtype == FLOAT16:
        window, (rows, columns) = Window.of(node, op), op.window.size
        result, limiting = limited("result", window.epilogue)
        function = Function(window.stem, "neon/halves/pool.c.j2", (window, result), calls=(HELPERS,))
        a_vector = rows * (columns * (5 + TURN) + TURN) + 10 + limiting
        yield by_windows(node, op, "halves", Callee(function, Work(10 + -(-window.channels // LANES) * a_vector)))


def softmaxes(node: Node, _op: Softmax, machine: Machine) -> Iterator[Kernel]:
    """A row's last vector overlaps the one before it."""
    if machine.halves and node.output.dtype == FLOAT16 and (length := node.output.shape[-1]) >= LANES:
        plain = softmax(node)
        function = replace(plain.function, template="neon/halves/softmax.c.j2", calls=(HELPERS,))
        a_row = Work(_SOFTMAX_ROW + _SOFTMAX_VECTOR * -(-length // LANES))
        workload = Workload(Work(30), node.output.count // length // plain.rows * a_row)
        yield replace(plain, variant="halves", function=function, workload=workload)


def formulas(node: Node, _op: Formula, machine: Machine) -> Iterator[Kernel]:
    if not machine.halves or node.output.dtype != FLOAT16 or (found := in_lanes(node, machine)) is None:
        return
    plain, work = found
    parameters = Parameters(plain=plain.function.parameters, work=work, lines=(lines := tuple(_statements(work))))
    function = Function(plain.function.stem, "neon/halves/formula.c.j2", parameters, calls=(HELPERS,))
    a_turn = TURN + 1 + sum(map(_instructions, lines))
    turns, (*outer, run) = Work(a_turn), work.counts
    if run:
        turns = Work(run // LANES * a_turn + (run % LANES > 0) * _A_REMNANT * len(work.strides) + TURN)
    for count in filter(None, outer):
        turns = count * turns
    fixed, per_turn = (Work(12), turns) if None in work.counts else (Work(12) + turns, Work())
    yield replace(plain, variant="halves", function=function, workload=work.load(plain, fixed, per_turn))


def _instructions(statement: str) -> int:
    """A constant is set before the loop."""
    if "o2c_lost8" in statement:
        return 3
    if "o2c_splat8(0x" in statement:
        return 0
    return 2 if "vbslq" in statement else 1


def _statements(work: Lanewise) -> Iterator[str]:
    """For the `some` elements from i on. Whatever a comparison would hide is marked in the result."""
    hidden = [index for index, value in enumerate(work.values) if value.hides_infinity]
    for index, value in enumerate(work.values):
        arguments = [f"v{each}" for each in value.arguments]
        if value.function == "number":
            text = splat(value.number)
        elif value.function == "operand":
            position = int(value.number)
            text = f"o2c_load8(x{position} + i, some)" if work.strides[position][-1] else f"o2c_splat8(*x{position})"
        elif value.function in ("gt", "ge"):
            text = "vbslq_f16(vc{}q_f16({}, {}), {}, {})".format(value.function, *arguments)
        else:
            text = f"v{value.function}q_f16({', '.join(arguments)})"
        yield f"const float16x8_t v{index} = {text};"
    result = f"v{len(work.values) - 1}"
    for index in hidden:
        result = f"o2c_mark8({result}, o2c_lost8(v{index}))"
    yield f"o2c_store8(to + i, {result}, some);"
