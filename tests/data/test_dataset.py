import numpy as np
import pytest

from onnx2c_edge import data
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import FLOAT32, INT8, Graph, Port, Quantization, Tensor

HALVES = Quantization(0.5, 3)


def port(name="x", shape=(1, 2, 3, 4), dtype=FLOAT32, stored=None, quantization=None, channels_last=False):
    order = (shape[0], *shape[2:], shape[1]) if channels_last else shape
    return Port(name, shape, dtype, Tensor(name, order, stored or dtype, quantization), channels_last)


def graph(*ports):
    return Graph(ports, ports, ())


@pytest.mark.parametrize(
    ("declared", "given", "count"),
    [((1, 4), (5, 4), 5), ((1, 4), (5, 1, 4), 5), ((2, 4), (5, 2, 4), 5), ((2, 4), (2, 4), 1), ((), (5,), 5)],
)
def test_axis_0_counts_samples(declared, given, count):
    values = np.arange(np.prod(given)).reshape(given)
    samples = data.read(values).samples(graph(port(shape=declared)))
    assert [(x.shape, x.dtype) for (x,) in samples] == [(declared, FLOAT32)] * count
    np.testing.assert_array_equal(np.ravel(samples), values.ravel())


def test_arrays_are_matched_by_name_and_a_lone_one_by_itself():
    a, b = np.ones((2, 1)), np.zeros((2, 1))
    two = graph(port("a", (1, 1)), port("b", (1, 1)))
    assert np.ravel(data.read({"b": b, "extra": b, "a": a}).samples(two)).tolist() == [1, 0, 1, 0]
    lone = data.read({"labels": np.array([[0, 0, 1], [1, 0, 0]]), "anything": a})
    assert len(lone.samples(graph(port("a", (1, 1))))) == 2
    assert lone.labels(two, 2).tolist() == [2, 0]
    with pytest.raises(InputError, match=r'no array for input "a"\. Its keys are "labels", "anything"'):
        lone.samples(two)
    with pytest.raises(InputError, match="each of the 3 samples"):
        lone.labels(two, 3)
    with pytest.raises(InputError, match='2 for "a", 1 for "b"'):
        data.read({"a": a, "b": b[:1]}).samples(two)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((5, 7)), r"has shape \[5, 7\], and needs \[samples, 2, 3, 4\]\.$"),
        (np.zeros((5, 3, 4, 2)), "looks channels-last"),
        (np.zeros((5, 4, 2, 3)), "looks channels-first"),
        (np.zeros((2, 3, 4)), "Axis 0 counts samples"),
        (np.zeros((5, 24)), "reshape it"),
        (np.zeros(()), r"has shape \[\]"),
        (np.zeros((0, 2, 3, 4)), "has no samples"),
        (np.full((1, 2, 3, 4), "a"), "needs real numbers"),
        (np.stack([np.zeros((2, 3, 4)), np.full((2, 3, 4), np.nan)]), "NaN or infinity, first in sample 1"),
        (np.full((1, 2, 3, 4), 1e300), "NaN or infinity"),
    ],
)
def test_a_wrong_array_is_named_with_its_cause(array, message):
    with pytest.raises(InputError, match=message):
        data.read(array).samples(graph(port()))


def test_an_integer_input_takes_its_own_values_or_real_ones():
    model = graph(port(shape=(1, 2), dtype=INT8, quantization=HALVES))
    assert data.read(np.array([[1.0, 999.0]])).samples(model)[0][0].tolist() == [[5, 127]]
    assert data.read(np.array([[1, -100]])).samples(model)[0][0].tolist() == [[1, -100]]
    with pytest.raises(InputError, match="uint8 values from 0 to 255, which the input's type, int8, can't hold"):
        data.read(np.array([[0, 255]], np.uint8)).samples(model)


def test_stored_values_are_quantised_and_reordered_and_come_back():
    model = graph(port(stored=INT8, quantization=HALVES, channels_last=True))
    values = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
    stored = data.stored_inputs(model, [values])
    np.testing.assert_array_equal(stored[0], (values.transpose(0, 2, 3, 1) * 2 + 3).astype(np.int8), strict=True)
    np.testing.assert_array_equal(data.collect(model, [stored])["x"], values, strict=True)
