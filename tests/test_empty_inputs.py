"""An input with no elements, such as a cache before the first token, goes wherever the others do."""

import numpy as np
import pytest

from onnx2c_edge import api
from tests.models import normal, parse


def test_outliers_are_made_up_for_the_other_inputs():
    text = "(float[1,8] x, float[1,0] none) => (y) { j = Concat<axis=1>(x, none)  d = MatMul(j, w)  y = Mul(d, d) }"
    data = {"x": normal(60, 8), "none": np.zeros((60, 0), np.float32)}
    options = api.Options(calibrate=data)
    assert api.verify(parse(text, w=normal(8, 4)), board="host", on="oracle", data=data, options=options).passed


@pytest.mark.parametrize("shape", [(5, 3, 20), (30, 3, 1)], ids=["windows", "recording"])
def test_it_is_streamed_beside_another(shape):
    text = """(float[1,3,20] x, float[1,0,20] none) => (y) {
        j = Concat<axis=1>(x, none)  c = Conv(j, w)  y = GlobalAveragePool(c)
    }"""
    data = {"x": normal(*shape), "none": normal(*shape)[:, :0]}
    assert api.verify(parse(text, w=normal(4, 3, 3)), board="host", data=data, options=api.Options(stream=True)).passed
