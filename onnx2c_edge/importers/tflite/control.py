"""IF and WHILE. The variables that their subgraphs write go in and out beside the operands."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from onnx2c_edge.errors import Problem
from onnx2c_edge.graph import BOOL, Loop, Tensor, where
from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.importers.intervals import Intervals, count_turns
from onnx2c_edge.importers.outlining import Outline, carried_on, outline, write_branch, write_control
from onnx2c_edge.importers.tflite.call import Call
from onnx2c_edge.importers.tflite.memories import memory
from onnx2c_edge.importers.tflite.model import Operation, Subgraph
from onnx2c_edge.importers.tflite.variables import Handle, Unknown, Value, Variable, Variables
from onnx2c_edge.limits import MAX_TURNS


class Abandoned(Exception):
    """A subgraph's result is unknown."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems


class Walker(Protocol):
    subgraphs: Sequence[Subgraph]
    variables: Variables

    def run(self, number: int, given: Sequence[Value]) -> list[Value]: ...
    def written_by(self, operation: Operation, given: Sequence[Value | None]) -> list[Variable]: ...


def branch(walker: Walker, call: Call, given: Sequence[Value | None]) -> Sequence[Value]:
    condition, operands = _condition(call, call.input()), _present(given[1:])
    if condition.value is not None:
        return _run(walker, call, call.operation.bodies[not condition.value.item()], operands)
    written, before = walker.written_by(call.operation, given), dict(walker.variables.now)

    def arm(number: int, _: list[Tensor]) -> list[Tensor]:
        results = _tensors(_run(walker, call, number, operands))
        require(len(results) == len(call.operation.outputs), f"a branch has {len(results)} outputs")
        pairs = zip(results, call.operation.outputs, strict=True)
        results = [*(call.as_declared(*pair) for pair in pairs), *_values_of(walker, written)]
        walker.variables.now = dict(before)
        return results

    yes, no = (outline(call, [], partial(arm, number)) for number in call.operation.bodies)
    results = _either(call, condition, yes, no)
    count = len(call.operation.outputs)
    walker.variables.now |= zip(written, results[count:], strict=True)
    return results[:count]


def now_and_then(walker: Walker, call: Call, stride: int, work: Callable[[], None]) -> None:
    """Does the work in the last of every `stride` runs. All that is left of it is what it writes to variables."""
    variables, counter = walker.variables, memory(call.operation, "runs", (1,), "INT32")
    variables.written[counter] = counter
    [runs] = _values_of(walker, [counter])
    is_due = call.formula(lambda runs: runs.equals(stride - 1), runs)
    variables.now[counter] = call.formula(lambda runs, is_due: where(is_due, 0, runs + 1), runs, is_due)
    before, written = dict(variables.now), list[Variable]()

    def working(_: list[Tensor]) -> list[Tensor]:
        work()
        changed = {variable: now for variable, now in variables.now.items() if now is not before.get(variable)}
        written.extend(variable for variable, now in changed.items() if isinstance(now, Tensor))
        results = _values_of(walker, written)
        variables.now = before | {variable: now for variable, now in changed.items() if isinstance(now, Unknown)}
        return results

    yes, no = outline(call, [], working), outline(call, [], lambda _: _values_of(walker, written))
    if written:
        variables.now |= zip(written, _either(call, is_due, yes, no), strict=True)


def _either(call: Call, condition: Tensor, yes: Outline, no: Outline) -> list[Tensor]:
    first, second = ([(tensor.shape, tensor.dtype) for tensor in arm.outputs] for arm in (yes, no))
    require(first == second, "its branches' outputs differ in shape or type")
    return write_branch(call, condition, yes, no)


def loop(walker: Walker, call: Call, given: Sequence[Value | None]) -> Sequence[Value]:
    """The condition is worked out before the loop, and again at the end of each turn."""
    (test, number), operands = call.operation.bodies, _present(given)
    subgraph, written = walker.subgraphs[number], walker.written_by(call.operation, given)
    require(len(subgraph.inputs) == len(subgraph.outputs) == len(operands), "its body gives other values than it takes")
    # What the body only hands on is read where it is, so weights stay in flash.
    pairs = enumerate(zip(subgraph.inputs, subgraph.outputs, strict=True))
    moving = [place for place, (old, new) in pairs if old is not new and not isinstance(operands[place], Handle)]

    def with_moving(values: Sequence[Value]) -> list[Value]:
        new = dict(zip(moving, values, strict=False))
        return [new.get(place, old) for place, old in enumerate(operands)]

    def carried(values: Sequence[Value]) -> list[Tensor]:
        answers = _tensors(_run(walker, call, test, values))
        require(len(answers) == 1, f"its condition has {len(answers)} outputs")
        going = _condition(call, answers[0])
        return [going, *_tensors([values[place] for place in moving]), *_values_of(walker, written)]

    def turn(before: list[Tensor]) -> list[Tensor]:
        walker.variables.now |= zip(written, before[1 + len(moving) :], strict=True)
        results = _run(walker, call, number, with_moving(before[1:]))
        after = carried_on(before, carried(with_moving([results[place] for place in moving])))
        return [call.labelled(new, old.quantization) for old, new in zip(before, after, strict=True)]

    results = starts = carried(operands)
    body = outline(call, [(start, start.shape) for start in starts], turn)
    graph, inputs = body.closed(body.captured, len(starts)), [*starts, *body.captured]
    known, condition = Intervals(call.program.nodes), graph.inputs[0].name
    turns, is_exact = count_turns(graph, [known[tensor] for tensor in inputs], condition, MAX_TURNS + 1)
    if turns > MAX_TURNS:
        remedy = "Give the loop maximum_iterations, or a counter that it compares with a constant"
        raise Unsupported(f"nothing bounds it within the limit of {MAX_TURNS:,} turns", remedy)
    if turns:
        results = write_control(call, Loop((graph,), turns, None if is_exact else condition), inputs, body)
    walker.variables.now |= zip(written, results[1 + len(moving) :], strict=True)
    return with_moving(results[1:])


def _run(walker: Walker, call: Call, number: int, operands: Sequence[Value]) -> list[Value]:
    inputs = walker.subgraphs[number].inputs
    require(len(operands) == len(inputs), f"its subgraph has {len(inputs)} inputs, not {len(operands)}")
    pairs = zip(operands, inputs, strict=True)
    return walker.run(number, [call.as_declared(x, like) if isinstance(x, Tensor) else x for x, like in pairs])


def _values_of(walker: Walker, variables: Sequence[Variable]) -> list[Tensor]:
    if not walker.variables.written.keys() >= set(variables):
        reason = "it writes a variable while that is first set, or through a handle that a branch gave"
        raise Unsupported(reason, "Assign the variable outside it")
    return _tensors([walker.variables.read(each, walker.variables.written[each]) for each in variables])


def _condition(call: Call, tensor: Tensor) -> Tensor:
    require(tensor.count == 1 and tensor.dtype == BOOL, "its condition is not a single bool")
    return call.reshape(tensor, (1,))


def _present(values: Sequence[Value | None]) -> list[Value]:
    require(None not in values, "an input is missing")
    return [value for value in values if value]


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    if problems := [problem for value in values if isinstance(value, Unknown) for problem in value.problems]:
        raise Abandoned(problems)
    if any(isinstance(value, Handle) for value in values):
        raise Unsupported("it chooses among variables at run time", "Read and assign each within the branch")
    return [value for value in values if isinstance(value, Tensor)]
