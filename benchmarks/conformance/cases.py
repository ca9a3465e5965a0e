"""The node tests of the onnx package. Generating them is slow, so they are kept in the user's cache folder."""

import os
import pickle
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onnx2c-edge"


@dataclass(frozen=True)
class Case:
    name: str
    operator: str  # the one that it tests, even where the model spells out that operator's function
    serialized: bytes
    inputs: list[Any]
    outputs: list[Any]
    rtol: float
    atol: float

    @property
    def model(self) -> onnx.ModelProto:
        return onnx.load_from_string(self.serialized)


def load_cases() -> list[Case]:
    path = _CACHE / f"node-tests-{onnx.__version__}-{np.__version__}.pickle"
    if path.exists():
        cached: list[Case] = pickle.loads(path.read_bytes())
        return cached
    cases = _generate()
    _CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=_CACHE, delete=False) as stream:
        pickle.dump(cases, stream)
    Path(stream.name).replace(path)
    return cases


def _generate() -> list[Case]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    cases: list[Case] = []
    for test in tests:
        assert test.model and test.data_sets
        # An expanded case follows the one that it was made from.
        operator = cases[-1].operator if "_expanded" in test.name else test.model.graph.node[-1].op_type
        [(inputs, outputs)] = test.data_sets
        model = test.model.SerializeToString()
        cases.append(Case(test.name, operator, model, _arrays(inputs), _arrays(outputs), test.rtol, test.atol))
    return cases


def _arrays(values: Any) -> list[Any]:
    return [onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]
