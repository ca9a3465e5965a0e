"""The refusals of a model that no allowed build holds to the floor."""

import math
from collections.abc import Sequence

from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.fidelity import Fidelity
from onnx2c_edge.quantize.climb import Climb
from onnx2c_edge.quantize.steps import taking


class NotAsWritten(Refusal):
    """No type is at fault, but the form in which the model is calibrated."""


def shortfall(climb: Climb, floor: float, notices: Sequence[str]) -> Refusal:
    """Names the layer that most needs what is banned. The `notices` say how the data may be to blame."""
    best = max(climb.score(steps).fidelity for steps in ([], climb.wider, climb.every_step))
    if best.decibels == -math.inf:  # a layer that has no integer form says so itself
        climb.calibrated.trial(taking(climb.start, climb.every_step))
    if (wanted := climb.most_wanted()) is None:
        return not_as_written(floor, best)
    step, ban = wanted
    reason = f"it needs {step.kind}, which {ban} forbids. Without that the build reaches {best}"
    remedy = way_out("Use another profile" if ban == "the profile" else f"Drop {ban}", best)
    return Refusal(_headline(floor), [Problem(step.where, ". Note that ".join([reason, *notices]), remedy)])


def not_as_written(floor: float, best: Fidelity) -> NotAsWritten:
    reason = f"even with its layers in float32, a calibrated build has only {best}, against onnxruntime"
    return NotAsWritten(_headline(floor), [Problem("the model", reason, way_out("Build it with no calibration", best))])


def way_out(first: str, reached: Fidelity) -> str:
    if not math.isfinite(reached.decibels):
        return first
    return f"{first}, or accept the loss with --min-snr {math.floor(reached.decibels)}"


def _headline(floor: float) -> str:
    return f"the model can't be held to {floor:g} dB"
