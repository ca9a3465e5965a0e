"""Functions and their twins in assembly, and the notice for a compile that would leave the twins out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx2c_edge.emit.layers import NamedLayer
from onnx2c_edge.emit.text import fill
from onnx2c_edge.kernels import Function
from onnx2c_edge.kernels.machine import Target
from onnx2c_edge.planner import Plan


@dataclass
class _Twin:
    """What `two_bodies` is told of a routine. It tells the signature in return, which only its template knows."""

    condition: str
    parameters: Sequence[str] = ()
    result: str = ""  # its type, as that stands before the name

    def declare(self, parameters: Sequence[str], result: str) -> None:
        self.parameters, self.result = parameters, result


def definitions(function: Function, names: Mapping[Function, str], users: Sequence[NamedLayer] = ()) -> tuple[str, str]:
    """The function in C, and its twin in assembly or else nothing. `users` are the layers that call it."""
    name, routine = names[function], function.routine
    twin = _Twin(routine.condition) if routine else None
    calls = [names[callee] for callee in function.calls]
    code = fill(function.template, name=name, p=function.parameters, routine=twin, calls=calls)
    if routine is None:
        return code, ""
    return code, fill(routine.templates.definition, name=name, routine=routine, twin=twin, users=users)


def fallback_notice(plan: Plan, name: str) -> str | None:
    isa, conditions = plan.machine.isa, _tuned_conditions(plan)
    if isa.is_core is None or not conditions:
        return None
    return fill(
        "library/fallback.c.j2",
        name=name,
        isa=isa,
        conditions=conditions,
        has_assembly=plan.machine.target.has_assembly,
    )


def _tuned_conditions(plan: Plan) -> list[str]:
    """What must hold in a compile, for it to have all the code that the estimates are for."""
    conditions = (_condition(function, plan.machine.target.lineage) for function in plan.functions)
    return sorted({condition for condition in conditions if condition})


def _condition(function: Function, lineage: Sequence[Target]) -> str | None:
    """A routine's own, or that of the target whose template it is, or of the plainest that has word lanes."""
    if function.routine:
        return function.routine.condition
    owners = [target for target in lineage if function.template.startswith(f"{target.name}/")]
    if not owners and function.uses_word_lanes:
        owners = [target for target in lineage if target.has_word_lanes]
    return owners[-1].condition if owners else None
