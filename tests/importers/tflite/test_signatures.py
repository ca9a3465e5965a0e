"""An operator is held to its signature before it is lowered, and a fault of ours is never put down to the file."""

from dataclasses import replace

import pytest

from fuzz.tflite.network import Network, integers
from fuzz.tflite.writer import Step, Value
from onnx2c_edge import api
from onnx2c_edge.graph import BOOL, FLOAT32, INT8, INT32
from onnx2c_edge.importers.tflite.operators import OPERATORS
from tests.importers.tflite.test_operators import lowered

X, PLAIN, REAL = Value((1, 2, 2, 4), INT8, 0.1), Value((1, 2, 2, 4), INT8), Value((1, 2, 2, 4), FLOAT32)
POOL = "Pool2D", {"FilterHeight": 1, "FilterWidth": 1, "StrideH": 1, "StrideW": 1}


def alone(kind, inputs, outputs, options=("", {})):
    net = Network(0, INT8)
    net.main.inputs = list(dict.fromkeys(each for each in inputs if each and each.data is None))
    net.main.outputs = [replace(each) for each in outputs]
    net.main.steps = [Step(kind, inputs, net.main.outputs, *options)]
    return net


@pytest.mark.parametrize(
    ("net", "reason"),
    [
        (alone("ADD", [X], [X]), "has 1 inputs, and needs 2"),
        (alone("ADD", [X, None], [X]), "input 1 is missing"),
        (alone("MAXIMUM", [X, X, X], [X]), "has 3 inputs, and takes no more than 2"),
        (alone("RELU", [X], [X, X]), "has 2 outputs"),
        (alone("MAX_POOL_2D", [replace(X, shape=(2, 8))], [X], POOL), r"input 0 can't have the shape \[2, 8\]"),
        (alone("SPACE_TO_DEPTH", [X], [X], ("SpaceToDepth", {"BlockSize": 0})), "BlockSize is 0"),
        (alone("LEAKY_RELU", [REAL], [REAL], ("LeakyRelu", {"Alpha": float("nan")})), "Alpha is nan"),
        (alone("SPACE_TO_BATCH_ND", [X, integers([0]), integers([[0, 0]])], [X]), r"its block is \[0\]"),
        (alone("SPLIT_V", [X, integers([1, 3]), integers(3)], [X]), "among 1 outputs"),
    ],
)
def test_wrong_counts_ranks_and_options_make_a_file_invalid(net, reason, tmp_path):
    with pytest.raises(api.InputError, match=f"not a valid TFLite model: in node .*{reason}"):
        lowered(net, tmp_path)


@pytest.mark.parametrize(
    ("net", "reason"),
    [
        (alone("MAX_POOL_2D", [PLAIN], [X], POOL), "input 0 is int8, for .* or quantised int8"),
        (alone("LEAKY_RELU", [PLAIN], [PLAIN], ("LeakyRelu", {"Alpha": 0.5})), "input 0 is int8"),
        (alone("LOGICAL_NOT", [REAL], [Value(X.shape, BOOL)]), "input 0 is float32, for .* it is bool"),
        (alone("MAXIMUM", [X, REAL], [X]), "input 1 is FLOAT32, beside an operand that is INT8"),
        (alone("PRELU", [REAL, X], [REAL]), "no form from FLOAT32, INT8 to FLOAT32"),
        (alone("QUANTIZE", [X], [replace(X, dtype=INT32, zero_point=3)]), "32 bits and a zero point"),
    ],
)
def test_a_type_with_no_kernel_is_refused_by_name(net, reason, tmp_path):
    with pytest.raises(api.Refusal, match=f'node "output0" .*{reason}'):
        lowered(net, tmp_path)


def test_a_fault_in_a_lowering_is_not_blamed_on_the_file(monkeypatch, tmp_path):
    monkeypatch.setitem(OPERATORS, "RELU", replace(OPERATORS["RELU"], lower=lambda call: call.inputs[1]))
    with pytest.raises(IndexError):
        lowered(alone("RELU", [X], [X]), tmp_path)
