"""Masks that are float inputs."""

import numpy as np
import pytest

from onnx2c_edge import api
from tests.models import normal, onnxruntime_outputs, parse, save

LOWEST = np.finfo(np.float32).min
ADDED = "z = Add(s, mask)"
FLAGS = "o = Sub(one, mask)  m = Mul(o, huge)  z = Add(s, m)"
KEEP = (normal(24, 1, 6) > -0.3) | (np.arange(6) == 0)


def attention(masking, ending="p = Softmax(z)  y = MatMul(p, x)"):
    body = f"q = MatMul(x, w)  k = Transpose<perm=[0,2,1]>(x)  s = MatMul(q, k)  {masking}  {ending}"
    numbers = {
        "one": 1.0,
        "zero": 0.0,
        "huge": -1e4,
        "w": normal(4, 4) / 4,
        "heads": [1],
        "keys": [2],
        "square": [1, 6, 6],
    }
    causal = {"tril": np.tri(6, dtype=np.float32), "causal": np.triu(np.full((6, 6), LOWEST), 1)}
    return parse(f"(float[1,6,4] x, float[1,1,6] mask) => (y) {{ {body} }}", 23, **numbers, **causal)


def samples(kept, masked, seed=0):
    return {"x": normal(24, 6, 4, seed=seed), "mask": np.where(KEEP, kept, masked).astype(np.float32)}


def closeness(model, result, data):
    feeds = ({name: rows[i : i + 1] for name, rows in data.items()} for i in range(24))
    theirs = np.ravel([onnxruntime_outputs(model, feed)[0] for feed in feeds])
    return 10 * np.log10(theirs.var() / (np.square(result.outputs["y"].ravel() - theirs).mean() + 1e-30))


def run(model, folder, data, on="oracle", **options):
    return api.run(save(model, folder), board="host", data=data, on=on, options=api.Options(**options))


OPERATOR = "h = Unsqueeze(x, heads)  g = Unsqueeze(q, heads)  e = Expand(mask, square)  y = Attention(g, h, h, e)"
POOLED = "p = Softmax(z)  a = MatMul(p, x)  t = Transpose<perm=[0,2,1]>(mask)  y = Mul(a, t)"
CASES = {
    "added": (attention(ADDED), 0, -1e9),
    "-inf": (attention(ADDED), 0, -np.inf),
    "lowest": (attention("e = Expand(mask, square)  z = Add(e, s)"), 0, LOWEST),
    "flags": (attention(FLAGS), 1, 0),
    "flags that hide": (attention("m = Mul(mask, huge)  z = Add(s, m)"), 0, 1),
    "filled": (attention("e = Equal(mask, zero)  z = Where(e, huge, s)"), 1, 0),
    "cast": (attention("e = Cast<to=9>(mask)  z = Where(e, huge, s)"), 0, 1),
    "plus causal": (attention("m = Add(mask, causal)  z = Add(s, m)"), 0, LOWEST),
    "times causal": (attention("b = Mul(mask, tril)  o = Sub(one, b)  m = Mul(o, huge)  z = Add(s, m)"), 1, 0),
    "read again": (attention(FLAGS, POOLED), 1, 0),
    "operator": (attention("", OPERATOR), 0, -1e9),
    "operator and -inf": (attention("", OPERATOR), 0, -np.inf),
}


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_a_float_mask_is_read_by_its_bits(tmp_path, name, shown):
    model, kept, masked = CASES[name]
    data = samples(kept, masked)
    result = run(model, tmp_path, data, calibrate=data if shown else samples(kept, kept), integer_only=True)
    assert closeness(model, result, data) > (22 if shown else 18)  # a mask makes the results larger
    assert result.report.inputs[1].dtype == "float32"
    assert not [notice for notice in result.report.notices if "mask" in notice]


@pytest.mark.parametrize("name", ["added", "flags", "filled", "plus causal"])
def test_a_sequence_may_be_empty_though_none_was_in_calibration(tmp_path, name):
    model, kept, masked = CASES[name]
    data = samples(masked, masked)
    result = run(model, tmp_path, data, on="host", calibrate=samples(kept, masked), integer_only=True)
    assert closeness(model, result, data) > 20


def test_the_c_takes_any_masking_value(tmp_path):
    model, data = attention(ADDED), samples(-0.0, -np.inf)
    result = run(model, tmp_path, data, on="host", calibrate=samples(0, -1e4))
    assert closeness(model, result, data) > 25


@pytest.mark.parametrize("bias", [(normal(24, 1, 6), 0), (0, -1), (0, 1), (0, -3)])
def test_a_bias_is_no_mask(tmp_path, bias):
    model, data = attention(ADDED), samples(*bias)
    result = run(model, tmp_path, data, calibrate=data)
    assert result.report.inputs[1].dtype != "float32" and closeness(model, result, data) > 22


@pytest.mark.parametrize("name", ["added", "lowest", "plus causal", "operator"])
@pytest.mark.parametrize(("kept", "masked"), [(0, -2.5), (0, -1e4), (-1e4, -1e4), (0, -np.inf)])
def test_no_fill_is_guessed_where_float_is_allowed(tmp_path, name, kept, masked):
    model, data = CASES[name][0], samples(kept, masked)
    result = run(model, tmp_path, data, calibrate=samples(0, 0))
    assert closeness(model, result, data) > 22 and "float32" in " ".join(result.report.notices)


def test_a_bias_that_calibration_did_not_show_is_named(tmp_path):
    result = run(attention(ADDED), tmp_path, samples(0, -2.5), calibrate=samples(0, 0), integer_only=True)
    assert 'has -2.5 in input "mask"' in " ".join(result.report.notices)


@pytest.mark.parametrize("masked", [-np.inf, -1e9])
@pytest.mark.parametrize(
    ("model", "kept"),
    [(attention(ADDED, "y = ReduceMax(z, keys)"), 0), (attention(ADDED), normal(24, 1, 6))],
)
def test_any_other_mask_stays_in_float(tmp_path, model, kept, masked):
    data = samples(kept, masked)
    assert closeness(model, run(model, tmp_path, data), data) > 100
    result = run(model, tmp_path, data, calibrate=data)
    assert closeness(model, result, data) > 25 and 'input "mask" masks' in " ".join(result.report.notices)


def test_a_maximum_takes_a_mask_that_calibration_did_not_show(tmp_path):
    model, data = attention(ADDED, "y = ReduceMax(z, keys)"), samples(0, -np.inf)
    assert closeness(model, run(model, tmp_path, data, calibrate=samples(0, 0)), data) > 20


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize(("name", "value"), [("mask", np.nan), ("mask", np.inf), ("x", -np.inf)])
def test_other_infinities_are_refused(tmp_path, name, value, calibrated):
    data = samples(0, -np.inf)
    data[name][3, 0, 1] = value
    with pytest.raises(api.InputError, match=f'"{name}" has NaN or infinity, first in sample 3'):
        run(attention(ADDED), tmp_path, data, calibrate=data if calibrated else None)


def test_a_table_may_hold_a_mask(tmp_path):
    model, data, table = attention(ADDED), samples(0, -np.inf), tmp_path / "data.csv"
    header = [*(f"Mask[{n}]" for n in reversed(range(6))), *(f"x_{n}" for n in range(24))]
    rows = np.hstack([data["mask"][:, 0, ::-1], data["x"].reshape(24, -1)])
    np.savetxt(table, rows, delimiter=",", header=",".join(header), comments="")
    assert closeness(model, run(model, tmp_path, table), data) > 100
    assert api.verify(save(model, tmp_path), board="host", data=table, options=api.Options(calibrate=table)).passed

    rows[2, 7] = -np.inf
    np.savetxt(table, rows, delimiter=",", header=",".join(header), comments="")
    with pytest.raises(api.InputError, match='line 4: column "x_1" has "-inf"'):
        run(model, tmp_path, table)
