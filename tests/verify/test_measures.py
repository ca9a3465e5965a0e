import math

import numpy as np
import pytest

from onnx2c_edge.graph import FLOAT32, INT8, Graph, Port, Quantization, Tensor
from onnx2c_edge.verify.measures import snr, top1


def graph(source, result, dtype=FLOAT32, quantization=None):
    x, y = (Port(n, s, dtype, Tensor(n, s, dtype, quantization)) for n, s in (("x", source), ("y", result)))
    return Graph((x,), (y,), ())


@pytest.mark.parametrize(
    ("ours", "reference", "decibels"),
    [
        ([3.3, 4.4], [3, 4], 20),
        ([0, 0], [0, 0], math.inf),
        ([math.nan, math.inf], [math.nan, math.inf], math.inf),
        ([math.nan, 1.1], [math.nan, 1], 20),
        ([math.nan, 1], [1, 1], -math.inf),
        ([1, 1], [math.inf, 1], -math.inf),
        ([0, 1], [0, 0], -math.inf),
    ],
)
def test_signal_to_noise(ours, reference, decibels):
    assert snr(graph((2,), (2,)), {"y": np.array([ours])}, {"y": np.array([reference])}) == pytest.approx(decibels)


def test_a_zero_point_is_not_signal():
    model = graph((1,), (1,), INT8, Quantization(1, -128))
    assert snr(model, {"y": np.int8([[-117]])}, {"y": np.int8([[-118]])}) == pytest.approx(20)


def test_top1_is_only_for_class_scores():
    outputs, labels = {"y": np.eye(4)}, np.array([0, 1, 1, 1])
    assert top1(graph((1, 9), (1, 4)), outputs, labels) == 50
    assert top1(graph((1, 4), (1, 4)), outputs, labels) is None
    assert top1(graph((1, 9), (1, 2, 2)), outputs, labels) is None
    assert top1(graph((1, 9), (1, 4)), outputs, labels + 3) is None
