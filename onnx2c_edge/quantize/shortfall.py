"""The refusals of a model that no allowed build holds to the floor."""

import math
from collections.abc import Sequence

from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.fidelity import Fidelity
from onnx2c_edge.graph import Graph, Node, Tensor
from onnx2c_edge.quantize.climb import Climb, Demands
from onnx2c_edge.quantize.conversions import NOT_IN_INTEGERS
from onnx2c_edge.quantize.doubts import Doubt
from onnx2c_edge.quantize.floats import float_problems
from onnx2c_edge.quantize.growth import MOST_GROWTH
from onnx2c_edge.quantize.steps import Step, taking


class NotAsWritten(Refusal):
    """No type is at fault, but the form in which the model is calibrated."""

    def __init__(self, floor: float, best: Fidelity) -> None:
        reason = f"even with its layers in float32, a calibrated build has only {best}, against the model as written"
        super().__init__(
            _headline(floor), [Problem("the model", reason, way_out("Build it with no calibration", best))]
        )
        self.floor, self.best = floor, best


def shortfall(climb: Climb, demands: Demands, notices: Sequence[str]) -> Refusal:
    """Names the layer that most needs what is banned. The `notices` say how the data may be to blame."""
    floor, best = demands.floor, max(climb.score(steps).fidelity for steps in ([], climb.wider, climb.every_step))
    if best.decibels == -math.inf:  # a layer that has no integer form says so itself
        climb.calibrated.trial(taking(climb.start, climb.every_step))
    if demands.bans_float and not demands.bans_int16:  # and no floor is low enough for one that is always in float
        built = climb.calibrated.trial(taking(climb.start, climb.every_step))
        if problems := float_problems(built, _without(demands.bans_float).lower(), calibrated=True):
            return Refusal(NOT_IN_INTEGERS, problems)
    if (wanted := climb.most_wanted()) is None:
        return NotAsWritten(floor, best)
    step, ban = wanted
    reason = f"it needs {step.kind}, which {ban} forbids. Without that the build reaches {best}"
    remedy = way_out(_without(ban), best)
    return Refusal(_headline(floor), [Problem(step.where, ". Note that ".join([reason, *notices]), remedy)])


def endless(graph: Graph, growing: Sequence[Tensor], floor: float, ban: str) -> Refusal:
    where = next((node.where for node in graph.every_node if node.output in growing), "the state")
    reason = (
        f"it grows with the state for as long as the device runs, so it needs float32, which {ban} forbids."
        f" int16 would saturate at {MOST_GROWTH:g} times what the recording reached"
    )
    return Refusal(_headline(floor), [Problem(where, reason, f"{_without(ban)}, or accept that with --min-snr 0")])


def doubted(doubts: Sequence[Doubt], floor: float, ban: str) -> Refusal:
    problems = [
        Problem(
            doubt.defeats.where,
            f"{doubt.reason}, so it needs float32, which {ban} forbids",
            f"{doubt.remedy}. {_without(ban)} otherwise, or accept wrong answers there with --min-snr 0",
        )
        for doubt in doubts
        if doubt.defeats
    ]
    return Refusal(_headline(floor), problems)


def too_narrow(floor: float, reached: Fidelity) -> Refusal:
    reason = f"as narrow as was asked, they leave the build {reached}"
    return Refusal(_headline(floor), [Problem("the weights", reason, way_out("Keep more of their bits", reached))])


def beyond_the_code(floor: float, reached: Fidelity, step: Step | None) -> Refusal:
    """Of new weights, in the types of code that exists."""
    need = f"it needs {step.kind} here, which the code lacks. " if step else ""
    reason = f"{need}{'In' if step else 'in'} the code's types the model reaches {reached}"
    remedy = way_out("Build this model with --replaceable and release that firmware", reached)
    return Refusal(_headline(floor), [Problem(step.where if step else "the model", reason, remedy)])


def coarse_leaves(forests: Sequence[Node], short: NotAsWritten, ban: str) -> Refusal:
    reason = f"its leaves need float32, which {ban} forbids. In int16 the build reaches {short.best}"
    remedy = way_out(f"{_without(ban)}, train on targets of like size, such as their logarithms", short.best)
    return Refusal(_headline(short.floor), [Problem(node.where, reason, remedy) for node in forests])


def way_out(first: str, reached: Fidelity) -> str:
    if not math.isfinite(reached.decibels):
        return first
    return f"{first}, or accept the loss with --min-snr {math.floor(reached.decibels)}"


def _without(ban: str) -> str:
    return "Use another profile" if ban == "the profile" else f"Drop {ban}"


def _headline(floor: float) -> str:
    return f"the model can't be held to {floor:g} dB"
