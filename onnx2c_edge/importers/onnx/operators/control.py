"""If and Loop. A branch that is settled when compiling is inlined; the rest are branches and loops in the C."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from onnx2c_edge.graph import BOOL, INT32, INT64, Loop, Tensor
from onnx2c_edge.importers.faults import Malformed, Unsupported, require
from onnx2c_edge.importers.intervals import Intervals, count_turns
from onnx2c_edge.importers.onnx.call import Abandoned, Call, NotConstant
from onnx2c_edge.importers.onnx.operators import unrolling
from onnx2c_edge.importers.onnx.operators.sequences import Structured, Value, only_tensors
from onnx2c_edge.importers.outlining import Outline, carried_on, outline, write_branch, write_control
from onnx2c_edge.importers.pieces import cut
from onnx2c_edge.limits import MAX_TURNS

_SETTLE = "Fix what the condition depends on with --const"
_BOUND = "Give it a constant trip count, limit the count with Min or Clip, or fix what it depends on with --const"


def branch(node: Structured) -> list[Value]:
    call, condition = node.call, _single(node.call, node.call.input(), "condition")
    if condition.value is not None:
        return node.run(call.attributes["then_branch" if condition.value.item() else "else_branch"], [])
    arms = []
    for name in ("then_branch", "else_branch"):
        with suppress(Abandoned):  # the other may have problems too
            arms.append(outline(call, [], partial(_arm, node, name)))
    if len(arms) < 2:
        raise Abandoned
    yes, no = arms
    require([t.dtype for t in yes.outputs] == [t.dtype for t in no.outputs], "its branches' outputs differ in type")
    for one, other in zip(yes.outputs, no.outputs, strict=True):
        if one.shape != other.shape:
            reason = f"one branch gives the shape {list(one.shape)}, and the other {list(other.shape)}"
            raise Unsupported(reason, f"{_SETTLE}, or pad both to one shape")
    return [*write_branch(call, condition, yes, no)]


def _arm(node: Structured, name: str, _: list[Tensor]) -> list[Tensor]:
    try:
        return only_tensors(node.run(node.call.attributes[name], []))
    except Malformed as error:  # a valid model may hold a branch that is meant for other shapes
        raise Unsupported(f"its {name} can't run on these inputs ({error})", _SETTLE) from error


def loop(node: Structured) -> list[Value]:
    """Where neither way works, the first is taken again, to tell why."""
    rolled = partial(_rolled, node)
    return node.attempt(rolled) or node.attempt(partial(unrolling.loop, node)) or rolled()


def _rolled(node: Structured) -> list[Value]:
    """The turn's number and the condition are carried too, until a pass finds that nothing needs them."""
    call, starts = node.call, only_tensors(node.values[2:])
    limit = _single(call, call.input(0), "trip count") if call.optional(0) else None
    going = _single(call, call.optional(1) or call.constant(np.array(True)), "condition")
    require(going.dtype == BOOL and (limit is None or limit.dtype == INT64), "its count or condition has a wrong type")
    zero, counter = call.constant(np.zeros(1, np.int64)), replace(call, name=f"{call.name}_count")
    fixed = _unchanging_constants(call, starts)

    def within_limit(wish: Tensor, number: Tensor) -> Tensor:
        if limit is None or limit.value is not None:
            return wish
        return call.formula(lambda wish, number, limit: wish & (number < limit), wish, number, limit)

    def turn(given: list[Tensor]) -> list[Tensor]:
        number, was_going, *carried = given
        carried = [fixed.get(place, value) for place, value in enumerate(carried)]
        inputs = [call.reshape(number, ()), call.reshape(was_going, ()), *carried]
        wish, *results = only_tensors(node.run(call.attributes["body"], inputs))
        wish = _single(call, wish, "condition") if call.optional(1) else going
        number = counter.formula(lambda x: x + 1, number)
        return carried_on(given, [number, within_limit(wish, number), *results])

    starts = [zero, within_limit(going, zero), *starts]
    body = outline(call, [(start, start.shape) for start in starts], turn)
    graph, inputs = body.closed(body.captured, len(starts)), [*starts, *body.captured]
    known, condition = Intervals(call.program.nodes), graph.inputs[1].name
    most = min(max(int(known[limit][1]), 0), MAX_TURNS + 1) if limit else MAX_TURNS + 1
    turns, is_exact = count_turns(graph, [known[tensor] for tensor in inputs], condition, most)
    if turns > MAX_TURNS:
        if limit and limit.value is None:
            raise NotConstant(call.input(0), "trip count, or a bound on it,", _BOUND)
        raise Unsupported(f"nothing bounds it within the limit of {MAX_TURNS:,} turns", _BOUND)
    if not turns:
        return [*starts[2:], *(call.constant(np.zeros((0, *t.shape), t.dtype)) for t in body.outputs[len(starts) :])]
    count, _, *results = write_control(call, Loop((graph,), turns, None if is_exact else condition), inputs, body)
    return [*(results if is_exact else _cut_short(counter, body, results, count))]


def _unchanging_constants(call: Call, starts: list[Tensor]) -> dict[int, Tensor]:
    """By place among the carried values. tf2onnx carries a cell's weights so, and they belong in flash."""
    body = call.attributes["body"]
    passed = zip(starts, body.input[2:], body.output[1:], strict=False)
    return {
        place: start
        for place, (start, old, new) in enumerate(passed)
        if start.value is not None and old.name == new.name
    }


def _cut_short(call: Call, body: Outline, results: list[Tensor], count: Tensor) -> list[Tensor]:
    """A result with a row for each turn becomes a list."""
    carried, stacked = results[: len(body.inputs) - 2], results[len(body.inputs) - 2 :]
    if count.value is not None:
        return [*carried, *(cut(call, rows, {0: slice(count.value.item())}) for rows in stacked)]
    call.program.lists.update(dict.fromkeys(stacked, (0, call.cast(count, INT32))))
    return results


def _single(call: Call, tensor: Tensor, role: str) -> Tensor:
    require(tensor.count == 1, f"its {role} is not a single value")
    return call.reshape(tensor, (1,))
