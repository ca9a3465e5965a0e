"""The library's code and constants."""

from dataclasses import dataclass

from onnx2c_edge.emit.layers import named
from onnx2c_edge.emit.names import distinct
from onnx2c_edge.emit.program import passages, pieces, pieces_that_need_rows
from onnx2c_edge.emit.text import fill
from onnx2c_edge.kernels import c_type
from onnx2c_edge.planner import Plan


@dataclass(frozen=True)
class Source:
    code: str
    weights: str
    needs_libm: bool


def source(plan: Plan, name: str, model_name: str) -> Source:
    names = dict(zip(plan.functions, distinct(function.stem for function in plan.functions), strict=True))
    layers = {layer: named(number, layer, names) for number, layer in enumerate(plan.layers, 1)}
    functions = [
        fill(f.template, name=names[f], p=f.parameters, routine=f.routine, calls=[names[callee] for callee in f.calls])
        for f in plan.functions
    ]
    weights = fill("library/weights.h.j2", name=name, model_name=model_name, layers=layers.values())
    needs_libm = any(function.libm for function in plan.functions)
    has_floats = any(tensor.is_float for layer in plan.layers for tensor in (*layer.node.inputs, layer.node.output))

    graph = plan.graph
    states = [(port, offset) for (port, _), offset in zip(graph.states, graph.state_offsets, strict=False)]
    state = f", {name}_state *state" * bool(states)
    program = passages(plan, layers, names)
    if plan.pausing:
        parts = pieces(program, plan.pausing.step_cost)
        entry_points = fill(
            "library/pausing.c.j2",
            name=name,
            state=state,
            pausing=plan.pausing,
            pieces=parts,
            pushing=pieces_that_need_rows(parts) if plan.pausing.step_cost else len(parts),
            element=c_type(plan.graph.given[0].tensor.dtype) if plan.pausing.pushed_rows else None,
        )
    else:
        entry_points = fill("library/run.c.j2", name=name, state=state, passages=program)
    code = fill(
        "library/source.c.j2",
        name=name,
        model_name=model_name,
        plan=plan,
        functions=functions,
        entry_points=entry_points,
        states=states,
        uses_math=needs_libm or has_floats,  # the header also has INFINITY and NAN
    )
    return Source(code, weights, needs_libm)
