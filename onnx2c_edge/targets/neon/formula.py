"""Formulas whose steps all have a form on vectors, which is how int16 adds and multiplies."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from onnx2c_edge.graph import DType, Formula, Node
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.kernel import Function, Kernel
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import Parameters, declared
from onnx2c_edge.kernels.portable.expressions import c_statements
from onnx2c_edge.kernels.portable.formula import formulas, walk
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.neon.lanewise import CURVE_NAMES, STORED, NoVectorForm, held, results
from onnx2c_edge.targets.neon.vectors import CURVES, NEON, TURN, Block, Lines, Turns

_MOST_STEPS = 100
_MOST_STEPS_IN_16 = 40  # lanes; a longer formula would run out of registers


def kernels(node: Node, op: Formula, machine: Machine, numbers: tuple[Constant, ...] = ()) -> Iterator[Kernel]:
    bands, counts, strides = walk(node)
    is_flat = isinstance(counts[-1], str)
    run = counts[-1] if isinstance(counts[-1], int) else (bands and bands.run) or 1
    if not _suits(node, op) or any(own[-1] > 1 for own in strides):
        return
    moving = [own[-1] for own in strides]
    given = [(each.values.dtype, f"{each.name}[{at}]") for each in numbers for at in range(each.values.size)]
    names, types = [f"number{at}" for at in range(len(given))], [dtype for dtype, _ in given]
    most = 16 if len(op.steps) <= _MOST_STEPS_IN_16 else 8
    try:
        turns = Turns.of(run, partial(_statements, node, op, moving, types), is_multiple=is_flat, most=most)
    except NoVectorForm:
        return
    if turns is None:
        return
    plain = next(formulas(node, op, machine, numbers))
    elements = [f"x{at}[{'i' if moves else 0}]" for at, moves in enumerate(moving)]
    declarations, result = c_statements(op, [*elements, *names])
    parameters = Parameters(
        sources=tuple(STORED[tensor.dtype].element for tensor in node.inputs),
        element=STORED[node.output.dtype].element,
        constants=declared(numbers),
        opening=tuple(
            f"const {c_type(own)} {name} = {place};" for name, (own, place) in zip(names, given, strict=True)
        ),
        counts=counts,
        strides=tuple(tuple(own[:-1]) for own in strides),
        blocks=turns.blocks,
        leaves=turns.left > 0,
        scalar=(*declarations, f"out[i] = {result};"),
    )
    needs = (NEON, CURVES) if any(step.function in CURVE_NAMES for step in op.steps) else (NEON,)
    function = Function(plain.function.stem, "neon/formula.c.j2", parameters, calls=needs)
    left = turns.left / node.output.count * plain.workload.of(plain.rows)
    if is_flat:
        workload = Workload(Work(25) + left, Work(turns.instructions))
    else:
        runs = math.prod(count for count in counts[:-1] if isinstance(count, int))
        workload = Workload(Work(25), runs * (Work(turns.instructions + TURN) + left))
    yield replace(plain, variant="vector", function=function, workload=workload)


def _suits(node: Node, op: Formula) -> bool:
    read = {int(step.value) for step in op.steps if step.function == "operand"}
    has_lanes = all(tensor.dtype in STORED for tensor in (*node.inputs, node.output))
    return has_lanes and len(op.steps) <= _MOST_STEPS and read.issuperset(range(len(node.inputs)))


def _statements(node: Node, op: Formula, moving: Sequence[int], numbers: Sequence[DType], lanes: int) -> Lines:
    block, operands = Block(), []
    for position, (tensor, moves) in enumerate(zip(node.inputs, moving, strict=True)):
        stored, lane = STORED[tensor.dtype], held(tensor.dtype)
        if moves:
            operands.append(block.load("a", stored, f"x{position} + i", lanes, lane))
        else:
            operands.append([block.let(lane.vector, "a", f"vdupq_n_{lane}(*x{position})")] * lane.vectors(lanes))
    operands += ([f"vdupq_n_{lane}(number{at})"] * lane.vectors(lanes) for at, lane in enumerate(map(held, numbers)))
    block.store(STORED[node.output.dtype], "out + i", 0, results(block, op, operands, lanes), lanes)
    return block.lines
