"""DequantizePacked, which the onnx package's reference judges since onnxruntime lacks it, and MelWeightMatrix."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from onnx2c_edge.errors import InputError, Refusal
from tests.models import check, integers, load, oracle_outputs, parse

BLOCK_BYTES = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "iq4_nl": 18, "mxfp4": 17}


def packed(name, size):
    text = f'(uint8[{size}] x) => (y) {{ y = DequantizePacked<format="gguf:{name}", shape=[20,64]>(x) }}'
    return parse(text, 29)


@pytest.mark.parametrize(("name", "size"), BLOCK_BYTES.items())
def test_formats(name, size):
    model, feeds = packed(name, 40 * size), {"x": integers(40 * size, dtype=np.uint8)}
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(oracle_outputs(load(model), feeds), expected)


def test_other_formats_and_wrong_sizes():
    with pytest.raises(Refusal, match="q6_k is not supported"):
        load(packed("q6_k", 5 * 210))
    with pytest.raises(InputError, match="not the bytes"):
        load(packed("q4_0", 18))


@pytest.mark.parametrize("parameters", [(40, 512, 16000, 20.0, 7600.0), (20, 32, 8000, 0.0, 4000.0)])
def test_mel_weights(parameters):
    text = "() => (y) { y = MelWeightMatrix(a, b, c, d, e) }"
    check(parse(text, **dict(zip("abcde", parameters, strict=True))))
