"""The rate of the sound that a model takes, where it says so."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import onnx
from numpy.typing import ArrayLike

from onnx2c_edge.importers.onnx.bodies import stored_values

_NAMES = ("sample_rate", "sampling_rate", "samplerate", "sr")


def sample_rate(model: onnx.ModelProto, constants: Mapping[str, ArrayLike]) -> int | None:
    """From an input that --const fixes, or the metadata, or else a mel matrix."""
    named = [*constants.items(), *((entry.key, entry.value) for entry in model.metadata_props)]
    stated = [value for name, value in named if name.lower() in _NAMES]
    mel_rates = {name for node in model.graph.node if node.op_type == "MelWeightMatrix" for name in node.input[2:3]}
    for value in (*stated, *stored_values(model.graph, mel_rates)):
        with suppress(ValueError, OverflowError):
            if (rate := int(np.asarray(value, np.float64).item())) > 0:
                return rate
    return None
