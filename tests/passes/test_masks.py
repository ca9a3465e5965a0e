"""A constant that is added before a softmax is a mask only if no score can make up for it."""

import numpy as np
import pytest

from onnx2c_edge import passes
from tests.models import kinds, load, normal, onnxruntime_outputs, oracle_outputs, parse


@pytest.mark.parametrize(
    ("constant", "is_mask"),
    [
        ([-1e4, 0, 0], True),
        ([-1e9, 0.3, 2], True),
        ([-np.inf, 0.3, 2], True),
        ([[-1e4, 0.3, 2], [0.1, -1e4, 1]], True),
        ([-1200.5, 0.3, 2], False),
        ([-1200.5, 0, 0], False),
        ([-1200, -1201, -1202], False),
        ([[-1e4, -1e4, -1e4], [0, 0, -1e4]], False),
    ],
)
def test_large_intercepts_and_lowered_rows_keep_their_shares(constant, is_mask):
    model = parse("(float[2,3] x) => (y) { z = Add(x, c)  y = Softmax(z) }", c=np.float32(constant))
    graph, feeds = passes.recognise_masks(load(model)), {"x": normal(2, 3) + np.float32([1200, 0, 0])}
    assert ("MaskedSoftmax" in kinds(graph)) == is_mask
    np.testing.assert_allclose(oracle_outputs(graph, feeds)[0], onnxruntime_outputs(model, feeds)[0], atol=1e-5)


MASKINGS = {
    "added": "m = Where(keep, zero, low)  z = Add(x, m)",
    "chosen": "z = Where(keep, x, low)",
    "cooled": "c = Where(keep, x, low)  z = Div(c, two)",
    "added after a causal one": "c = Add(x, causal)  m = Where(keep, zero, low)  z = Add(c, m)",
    "added after a chosen one": "c = Where(past, x, low)  m = Where(keep, zero, low)  z = Add(c, m)",
    "chosen after a causal one": "c = Add(x, causal)  z = Where(keep, c, low)",
    "summed": "m = Where(keep, zero, low)  s = Add(m, causal)  z = Add(x, s)",
    "summed and moved": "m = Where(keep, zero, low)  s = Add(m, causal)  t = Transpose(s)  z = Add(x, t)",
}


@pytest.mark.parametrize("low", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
@pytest.mark.parametrize("masking", MASKINGS)
def test_a_row_that_flags_mask_throughout_is_the_models_unless_that_is_nan(masking, low):
    past = np.tri(4, dtype=bool)
    constants = {"low": low, "zero": 0.0, "two": 2.0, "past": past, "causal": np.where(past, 0, low).astype("f")}
    model = parse(f"(float[4,4] x, bool[1,4] keep) => (y) {{ {MASKINGS[masking]}  y = Softmax(z) }}", **constants)
    graph = passes.recognise_masks(load(model))
    assert "MaskedSoftmax" in kinds(graph)
    for keep in ([1, 1, 0, 1], [0, 0, 1, 1], [0, 0, 0, 0]):
        feeds = {"x": normal(4, 4), "keep": np.array([keep], bool)}
        wanted = np.nan_to_num(onnxruntime_outputs(model, feeds)[0])
        np.testing.assert_allclose(oracle_outputs(graph, feeds)[0], wanted, atol=2e-3)


@pytest.mark.parametrize("low", [-1e4, -1e9])
@pytest.mark.parametrize("masking", ["chosen", "added after a causal one", "chosen after a causal one"])
@pytest.mark.parametrize("keep", [[0, 0, 1, 1], [0, 0, 0, 0]])
def test_so_is_one_that_constants_mask_throughout(masking, low, keep):
    causal = np.where(np.tri(4, dtype=bool), 0, low).astype("f")
    constants = {"low": low, "zero": 0.0, "causal": causal, "keep": np.array([keep], bool)}
    model = parse(f"(float[4,4] x) => (y) {{ {MASKINGS[masking]}  y = Softmax(z) }}", **constants)
    graph, feeds = passes.recognise_masks(load(model)), {"x": normal(4, 4)}
    np.testing.assert_allclose(oracle_outputs(graph, feeds)[0], onnxruntime_outputs(model, feeds)[0], atol=2e-3)


@pytest.mark.parametrize(("low", "ahead"), [(-1e4, -1e9), (-1e9, -1e4), (-1e4, -3e4), (-1e9, -np.inf)])
@pytest.mark.parametrize("masking", ["summed", "summed and moved"])
def test_of_two_summed_masks_the_weaker_gives_way_first(masking, low, ahead):
    causal = np.where(np.tri(4, dtype=bool), 0, ahead).astype("f")
    text = f"(float[4,4] x, bool[1,4] keep) => (y) {{ {MASKINGS[masking]}  y = Softmax(z) }}"
    model = parse(text, low=low, zero=0.0, causal=causal)
    graph = passes.recognise_masks(load(model))
    assert "MaskedSoftmax" in kinds(graph)
    for keep in ([1, 1, 0, 1], [0, 0, 1, 1], [0, 0, 0, 0]):
        feeds = {"x": normal(4, 4), "keep": np.array([keep], bool)}
        np.testing.assert_allclose(oracle_outputs(graph, feeds)[0], onnxruntime_outputs(model, feeds)[0], atol=2e-3)
