"""Plans a graph so that its code depends on no weight, and again so that other weights come to the very same code.

A first plan chooses freely. The plan that counts is then made from the chosen kernels alone, within the first one's
RAM. That takes nothing from the weights, so new ones that suit those kernels lead to it too.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeAlias

from onnx2c_edge.compiler import room
from onnx2c_edge.compiler.replaceable.record import Basis, Choice
from onnx2c_edge.emit.assembly import definitions
from onnx2c_edge.emit.blob import ALIGNMENT, Blob
from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.graph import Conv, Graph, Node, Tensor, stored_limits
from onnx2c_edge.kernels import Kernel, aligned, dimensions
from onnx2c_edge.kernels.replaceable import why_not_replaceable
from onnx2c_edge.kernels.replaceable.streams import slice_bytes
from onnx2c_edge.options import Options
from onnx2c_edge.planner import Plan
from onnx2c_edge.planner.cores import on_one_core
from onnx2c_edge.planner.request import Sieve
from onnx2c_edge.profile import Board
from onnx2c_edge.quantize.leeway import Terms, with_leeway
from onnx2c_edge.quantize.recipe import Types

Planner: TypeAlias = Callable[[Graph, Board, Options, Sieve | None], Plan]

MISFIT = "the weights don't fit the code"
_UNREPLACEABLE = "the model's weights can't be made replaceable"
NEW_FIRMWARE = "Build this model with --replaceable, and release that firmware"
_MOST_LISTED = 5


def first_basis(graph: Graph, board: Board, options: Options, plan: Planner, types: Types | None) -> Basis:
    _check_layers(graph, options)
    if options.self_test and (listed := next((port for port in graph.results if port.bound), None)):
        reason = "how much of this list a self-test finds depends on the weights"
        raise Refusal(_UNREPLACEABLE, [Problem(f'output "{listed.name}"', reason, "Drop --self-test")])
    marked, terms = with_leeway(graph, None, calibrated=options.calibrates)
    found = _with_room(marked, board, options, plan)
    terms = _with_bounds(terms, found)
    if options.step_budget or options.cores > 1:  # the parts of a layer share its bounds from now on
        found = _with_room(with_leeway(graph, terms, calibrated=options.calibrates)[0], board, options, plan)
    chosen = {layer.node: _choice(layer.kernel) for layer in found.layers}
    kernels = tuple(map(chosen.get, found.graph.nodes))
    return Basis(tuple(map(_form, graph.nodes)), tuple(terms), kernels, options.optimize, found.ram_bytes, types)


def plan_on(basis: Basis, graph: Graph, board: Board, options: Options, plan: Planner) -> Plan:
    """Refuses each layer that the basis's kernel can't compute exactly."""
    if problem := _other_architecture(basis, graph):
        raise Refusal(MISFIT, [problem])
    problems: dict[int, Problem] = {}

    def sieve(place: int, offered: list[Kernel]) -> list[Kernel]:
        if place >= len(basis.kernels) or not (choice := basis.kernels[place]):
            return offered
        named = (kernel for kernel in offered if on_one_core(kernel).variant == choice.variant)
        if kept := [kernel for kernel in named if _choice(kernel).digest == choice.digest]:
            return kept
        problems[place] = Problem(offered[0].node.where, _why_not(choice, offered[0]), NEW_FIRMWARE)
        return offered

    marked, _ = with_leeway(graph, basis.terms, calibrated=options.calibrates)
    options = replace(options, optimize=basis.goal, ram=basis.ram, self_test=False)
    try:
        found = plan(marked, board.with_budgets(basis.ram, None), options, sieve)
    except Refusal:
        if not problems:
            raise
    if problems:
        raise Refusal(MISFIT, [problems[place] for place in sorted(problems)])
    if reading := Blob(found).arena_bytes:
        return replace(found, arena_bytes=aligned(found.arena_bytes, ALIGNMENT) + reading)
    return found


def oversized_slices(plan: Plan) -> Iterator[str]:
    layer = max(plan.layers, key=lambda each: slice_bytes(each.kernel), default=None)
    if layer and (size := slice_bytes(layer.kernel)) > plan.machine.slice_bytes:
        yield f"slices are of up to {size:,} bytes, as that is the least that {layer.node.where} reads at once"


def _with_room(graph: Graph, board: Board, options: Options, plan: Planner) -> Plan:
    needs = [room.for_blob, room.for_self_test] if options.self_test else [room.for_blob]
    alone = replace(options, self_test=False)
    return room.with_room(lambda within: plan(graph, within, alone, None), board, needs)


def _check_layers(graph: Graph, options: Options) -> None:
    def remedy(node: Node) -> str:
        if not any(tensor.quantization for tensor in (*node.inputs, node.output)) or node.bodies:
            return "Drop --replaceable"
        if options.calibrates:
            return "Allow float32, in which it would run, or drop --replaceable"
        return "Give the float model with --calibrate DATA, or drop --replaceable"

    if problems := [Problem(n.where, why, remedy(n)) for n in graph.nodes if (why := why_not_replaceable(n))]:
        raise Refusal(_UNREPLACEABLE, list(dict.fromkeys(problems)))


def _with_bounds(terms: Sequence[Terms], plan: Plan) -> list[Terms]:
    """All that any variant asked for, of a layer or of its parts."""
    bounds = [dict(each.bounds) for each in terms]
    for layer in plan.layers:
        if isinstance(conv := layer.node.op, Conv) and conv.leeway:
            own = bounds[conv.leeway.number]
            for name, bound in (item for kernel in layer.offered for item in (kernel.bounds or {}).items()):
                own[name] = max(bound, own.get(name, bound))
    return [replace(each, bounds=tuple(sorted(own.items()))) for each, own in zip(terms, bounds, strict=True)]


def _form(node: Node) -> str:
    def described(tensor: Tensor) -> str:
        return f"{tensor.dtype.name} {dimensions(tensor.shape) or 'scalar'}"

    kind = type(op := node.op).__name__
    if isinstance(op, Conv):
        kind += f" {dimensions(op.weights.shape)}"
        if op.rescale and op.rescale.rounding != "usual":
            kind += " with TFLite's rounding"
    return f"{kind} from {', '.join(map(described, node.inputs))} to {described(node.output)}"


def _other_architecture(basis: Basis, graph: Graph) -> Problem | None:
    """The first layer that differs, as all after it may."""
    for node, form in zip_longest(graph.nodes, basis.layers):
        if node is None or _form(node) != form:
            own = f"it is {_form(node)}" if node else "it ends here"
            reason = f"{own}, where the code has {form or 'no more layers'}"
            remedy = f"{NEW_FIRMWARE}, unless it can be exported and quantised as the folder's model was"
            return Problem(node.where if node else "the model", reason, remedy)
    return None


def _choice(kernel: Kernel) -> Choice:
    kernel = on_one_core(kernel)
    names = {function: f"f{at}" for at, function in enumerate(kernel.function.with_callees())}
    texts = [text for function in names for text in definitions(function, names)]
    texts += (f"{each.element} {each.values.size} {each.place}" for each in kernel.constants)
    digest = hashlib.sha256("\n".join([*texts, str(kernel.storage.scratch_bytes(1))]).encode())
    return Choice(kernel.variant, digest.hexdigest()[:16], dict(_numbers(kernel.node)))


def _numbers(node: Node) -> Iterator[tuple[str, str]]:
    head = node.parts[0]
    if not (isinstance(conv := head.op, Conv) and conv.leeway and conv.rescale):
        return
    if not conv.leeway.input:
        yield "input's zero point", str(head.inputs[0].zero_point)
    if not conv.leeway.output:
        yield "output's zero point", str(head.output.zero_point)
    if not conv.leeway.limits:
        yield "output's range", "{} to {}".format(*stored_limits(head.output, conv.clamp))
    if conv.rescale.rounding == "usual":
        yield "multipliers' shift", str(conv.rescale.shift)


def _why_not(choice: Choice, kernel: Kernel) -> str:
    reasons = [
        f"its {name} is {own}, where the code has {choice.numbers[name]}"
        for name, own in _numbers(kernel.node)
        if choice.numbers.get(name, own) != own
    ]
    if reasons:
        return "; ".join(reasons)
    declared, found = dict(getattr(kernel.node.op, "bounds", ())), kernel.bounds or {}
    passed = [
        f"{name} {found[name]:,} over {most:,}" for name, most in declared.items() if found.get(name, most) > most
    ]
    if passed:
        return f"its weights pass the bounds that its code was chosen for ({', '.join(passed[:_MOST_LISTED])})"
    return f'its scales and constants need other code than the folder\'s "{choice.variant}"'
