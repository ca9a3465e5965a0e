"""The onnx.backend interface."""

import numpy as np
import onnx
import pytest

from onnx2c_edge import api, backend
from onnx2c_edge.errors import InputError, Refusal
from tests.models import normal, parse, save


def test_parameters_are_bound_anew_for_each_run():
    prepared = backend.prepare(parse("(float[N,6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }"))
    for x, shape in [(normal(1, 6), [2, 3]), (normal(2, 6), [4, 3])]:
        np.testing.assert_array_equal(
            prepared.run({"x": x, "shape": np.array(shape)})["y"], x.reshape(shape), strict=True
        )


def test_data_is_never_bound():
    with pytest.raises(Refusal):
        backend.run_node(onnx.helper.make_node("Compress", ["x", "mask"], ["y"]), [normal(2), np.array([True, False])])
    text = "(float[2] x) => (y) { shape = Cast<to=7>(x)  y = Reshape(x, shape) }"
    with pytest.raises(Refusal, match="must be constant"):
        backend.run_model(parse(text), np.float32([1, 2]))


def test_empty_tensors_at_the_edge():
    text = "(float[0,2] none, float[1,2] x) => (y, z) { y = Concat<axis=0>(none, x)  z = Mul(none, x) }"
    y, z = backend.run_model(parse(text), [np.zeros((0, 2), np.float32), normal(1, 2)])
    assert (y.tolist(), z.shape) == (normal(1, 2).tolist(), (0, 2))


def test_wrong_usage():
    model = parse("(float[2] x) => (y) { y = Relu(x) }")
    assert not backend.supports_device("CUDA")
    with pytest.raises(InputError, match="CUDA"):
        backend.prepare(model, "CUDA")
    with pytest.raises(InputError, match="one value for each"):
        backend.run_model(model, [])


def test_an_empty_input_has_samples_too(tmp_path):
    text = "(float[1,0] none, float[1,5] x) => (y) { c = Concat<axis=1>(none, x)  y = Relu(c) }"
    data = {"none": np.zeros((9, 0), np.float32), "x": normal(9, 5)}
    result = api.run(save(parse(text), tmp_path), board="host", data=data, options=api.Options(calibrate=data))
    np.testing.assert_allclose(result.outputs["y"], np.maximum(data["x"], 0), atol=0.02)
