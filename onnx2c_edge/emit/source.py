"""The library's code and constants."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from onnx2c_edge.emit.assembly import definitions, fallback_notice
from onnx2c_edge.emit.blob import FORMAT, HEADER, MAGIC
from onnx2c_edge.emit.hooks import timed
from onnx2c_edge.emit.interface import Interface
from onnx2c_edge.emit.layers import NamedLayer, function_names, layers_of
from onnx2c_edge.emit.program import Writer, pieces, pieces_that_need_rows, unused
from onnx2c_edge.emit.self_test import KnownAnswer, self_test
from onnx2c_edge.emit.text import fill
from onnx2c_edge.graph.halves import computes_halves, holds_halves
from onnx2c_edge.kernels import Function
from onnx2c_edge.planner import Layer, Plan


def source(api: Interface, model_name: str, cost_unit: str | None, answer: KnownAnswer | None) -> dict[str, str]:
    """The .c file, and the headers that only it includes."""
    plan, graph, names = api.plan, api.plan.graph, function_names(api.plan)
    layers = {named.layer: named for named in layers_of(plan)}
    bodies = dict(_bodies(layers, names))
    users = defaultdict(list)
    for layer, named in layers.items():
        for function in layer.kernel.function.with_callees():
            users[function].append(named)
    defined = [(bodies[f], "") if f in bodies else definitions(f, names, users[f]) for f in plan.functions]
    routines, fallback = [routine for _, routine in defined if routine], fallback_notice(plan, api.name)
    has_floats = any(tensor.is_float for layer in layers for tensor in (*layer.node.inputs, layer.node.output))
    code = api.fill(
        "library/source.c.j2",
        model_name=model_name,
        functions=[code for code, _ in defined],
        has_assembly=bool(routines),
        fallback=None if routines else fallback,
        blob_access=api.blob and _blob_access(api),
        entry_points=_entry_points(api, layers, names),
        self_test=answer and self_test(api, answer),
        states=[(port, offset) for (port, _), offset in zip(graph.states, graph.state_offsets, strict=True)],
        has_bodies=bool(bodies),
        holds_halves=holds_halves(graph),
        may_overflow=computes_halves(graph),
        uses_math=plan.needs_libm or has_floats,  # the header also has INFINITY and NAN
    )
    hooks = timed(plan, estimated=bool(cost_unit))
    weights = api.fill("library/weights.h.j2", model_name=model_name, layers=layers.values(), timed=hooks)
    files = {f"{api.name}.c": code, f"{api.name}_weights.h": weights}
    if routines:
        files[f"{api.name}_assembly.h"] = _assembly(api, model_name, routines, fallback)
    return files


def _assembly(api: Interface, model_name: str, routines: Sequence[str], fallback: str | None) -> str:
    conditions = {function.routine.templates.conditions for function in api.plan.functions if function.routine}
    return api.fill(
        "library/assembly.h.j2",
        model_name=model_name,
        board_name=api.plan.board_name,
        routines=routines,
        fallback=fallback,
        conditions=sorted(filter(None, conditions)),
    )


def _blob_access(api: Interface) -> str:
    magic = int.from_bytes(MAGIC, "little")
    return api.fill("library/blob_access.c.j2", header_bytes=HEADER.size, magic=magic, format=FORMAT)


def _entry_points(api: Interface, layers: Mapping[Layer, NamedLayer], names: Mapping[Function, str]) -> str:
    pausing, program = api.plan.pausing, Writer(api.plan, layers, names, is_hooked=True).passages()
    if pausing:
        parts = pieces(program, pausing.step_cost)
        pushing = pieces_that_need_rows(parts) if pausing.step_cost else len(parts)
        text = api.fill("library/pausing.c.j2", pieces=parts, pushing=pushing)
    else:
        text = api.fill("library/run.c.j2", passages=program)
    if forks := [call.shares for passage in program for call in passage.calls if call.shares]:
        return api.fill("library/forks.c.j2", forks=forks) + "\n" + text
    return text


def _bodies(layers: Mapping[Layer, NamedLayer], names: Mapping[Function, str]) -> Iterator[tuple[Function, str]]:
    """The C of each branch, and of one turn of each loop."""
    for layer, named in layers.items():
        functions = [callee for callee in layer.kernel.function.calls if isinstance(callee.parameters, Plan)]
        roles = ("if its condition holds", "if its condition fails") if functions[1:] else ("one turn",)
        for function, role in zip(functions, roles, strict=False):
            yield function, _body(function, f"{named.title}: {role}", layers, names)


def _body(function: Function, title: str, layers: Mapping[Layer, NamedLayer], names: Mapping[Function, str]) -> str:
    plan = function.parameters
    assert isinstance(plan, Plan)
    program = Writer(plan, layers, names, is_hooked=False).passages()
    types = {"arena": "void", "state": "void"} if plan.graph.states else {"arena": "void"}
    types |= {f"outer{index}": "const void" for index in range(len(plan.graph.borrowed))}
    return fill(
        function.template,
        name=names[function],
        title=title,
        parameters=[f"{kind} *{name}" for name, kind in types.items()],
        unused=unused(types, [call.arguments for passage in program for call in passage.calls]),
        passages=program,
    )
