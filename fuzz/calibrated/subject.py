"""What the two sources of models have in common."""

from dataclasses import dataclass, field

import onnx

from fuzz.calibrated.cases import Samples


@dataclass(frozen=True, eq=False)
class Subject:
    """A model with its data, from which the samples outside its domain have yet to be dropped."""

    model: onnx.ModelProto
    calibration: Samples
    fresh: Samples
    states: dict[str, str]
    thresholds: dict[str, float] = field(default_factory=dict)
    finite: list[str] = field(default_factory=list)  # hidden tensors that a valid sample leaves finite
