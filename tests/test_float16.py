"""--precision float16, as a user meets it."""

import subprocess

import numpy as np
import pytest

from onnx2c_edge import api
from onnx2c_edge.errors import InputError, Refusal, ToolError
from onnx2c_edge.resources import RUNTIME_C
from tests.models import normal, onnxruntime_outputs, parse
from tests.recurrent_models import layer

M55 = "cortex-m55"
CAMERA = """(float[1,3,12,10] x) => (y) {
    a = Conv<pads=[1,1,1,1]>(x, w1, b1)  b = HardSwish(a)  c = Conv<pads=[1,1,1,1], group=8>(b, w2, b1)  d = Add(b, c)
    e = MaxPool<kernel_shape=[2,2], strides=[2,2]>(d)  f = Sigmoid(e)  g = Flatten(f)  y = MatMul(g, dense) }"""
DENSE = "(float[1,16] x) => (y) { a = Gemm(x, first, b1)  b = Relu(a)  c = Gemm(b, second, b2)  y = %s(c) }"


def camera():
    weights = {"w1": normal(8, 3, 3, 3) / 4, "w2": normal(8, 1, 3, 3) / 3, "dense": normal(240, 30) / 15}
    return parse(CAMERA, b1=normal(8), **weights)


def dense(last="Identity", **changes):
    constants = {"first": normal(16, 24) / 4, "b1": normal(24), "second": normal(24, 8) / 5, "b2": normal(8)}
    return parse(DENSE % last, **constants | changes)


def half(**options):
    typical = {} if "calibrate" in options else {"input_range": (-4, 4)}
    return api.Options(precision="float16", **typical | options)


def report_of(model, options, board=M55):
    return api.check(model, board=board, options=options)


def layer_types(report):
    return [each.dtype for each in report.layers if each.macs]


def decibels(model, x, options, board=M55):
    wanted = np.concatenate([onnxruntime_outputs(model, {"x": each[None]})[0] for each in x]).astype(np.float64)
    got = api.run(model, board=board, data=x, options=options).outputs["y"]
    return 10 * np.log10(np.square(wanted - wanted.mean(axis=0)).sum() / np.square(got - wanted).sum())


@pytest.mark.parametrize("board", [M55, "cortex-a76"])
def test_it_halves_the_memory(board):
    found = api.verify(camera(), board=board, data=normal(6, 3, 12, 10), options=half(self_test=True, io_layout="nhwc"))
    assert found.passed and [each.backend for each in found.comparisons[2:]] == ["host", "qemu"]
    report, whole = found.report, report_of(camera(), api.Options(io_layout="nhwc"), board)
    assert (report.arithmetic, report.inputs[0].dtype, report.outputs[0].dtype) == ("float16", "float16", "float32")
    assert set(layer_types(report)) == {"float16"} and report.fidelity.min_snr_db == 20
    assert report.weight_bytes < 0.51 * whole.weight_bytes and report.arena_bytes < 0.6 * whole.arena_bytes


def test_other_cores_store_weights_as_halves():
    report, whole = (report_of(dense(), options, "cortex-m4") for options in (half(), api.Options()))
    assert report.arithmetic == "float" and report.weight_bytes == whole.weight_bytes // 2
    assert 50 < decibels(dense(), normal(8, 16), half(), "cortex-m4") < 90


@pytest.mark.parametrize("on", ["oracle", "host", "qemu"])
def test_an_overflow_is_reported_though_a_relu_and_an_argmax_follow(on):
    """Every sum of the first layer passes the negative end, where a Relu would make it 0."""
    model = dense("ArgMax<axis=1>", first=-np.abs(normal(16, 24)) / 2)
    with pytest.raises((InputError, ToolError), match=r"65,504.*--calibrate"):
        api.run(model, board=M55, data=np.full((1, 16), 6e4, np.float32), on=on, options=half())


def test_firmware_that_ignores_overflow_does_not_link(tmp_path):
    api.build(dense(), board=M55, output=tmp_path / "out", options=half(name="net"))
    (tmp_path / "main.c").write_text('#include "out/net.h"\nint main(void) { net_run(0); return 0; }\n')
    done = subprocess.run(["gcc", "main.c", "out/net.c", "-lm"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "undefined reference to `net_overflow'" in done.stderr


def test_samples_that_come_near_the_end_keep_float32():
    x = normal(8, 16) * 3e4
    report = report_of(dense(), half(calibrate=x))
    assert layer_types(report) == ["float32", "float32"] and any("too near" in each for each in report.notices)
    assert decibels(dense(), 10 * x, half(calibrate=x)) > 50


HAZARDS = {
    "faint inputs and no bias": ({"b1": np.zeros(24, np.float32), "b2": np.zeros(8, np.float32)}, 1e-8, 0),
    "faint inputs and a large gain": (
        {"first": normal(16, 24) * 1e4, "b1": normal(24) / 1e3, "b2": normal(8) / 1e3},
        1e-7,
        0,
    ),
    "a faint hidden layer": (
        {"first": normal(16, 24) * 1e-7, "b1": normal(24) * 1e-7, "second": normal(24, 8) * 1e7},
        1,
        0,
    ),
    "one huge feature": ({"first": normal(16, 24) / [[1e9], *[[4]] * 15]}, [1e9, *[1] * 15], 0),
    "inputs far from zero": ({"first": normal(16, 24), "b1": -3000 * normal(16, 24).sum(axis=0)}, 1, 3000),
    "an offset that the weights ignore": ({"first": normal(16, 24) - normal(16, 24).mean(axis=0)}, 1, 3000),
}


@pytest.mark.parametrize("hazard", HAZARDS)
def test_within_a_range_nothing_vanishes(hazard):
    changes, size, offset = HAZARDS[hazard]
    model = dense(**{name: np.asarray(values, np.float32) for name, values in changes.items()})
    x = (normal(8, 16) * size + offset).astype(np.float32)
    assert decibels(model, x, half(input_range=(float(x.min()), float(x.max())))) > 30


@pytest.mark.parametrize("board", [M55, "cortex-m4"])
def test_it_needs_samples_or_a_range_since_a_later_layer_may_cancel_an_offset(board):
    first, second, x = np.abs(normal(16, 24)) / 4, normal(24, 8) / 5, 1000 + normal(20, 16)
    model = dense(first=first, second=second, b2=-1000 * first.sum(axis=0) @ second)
    with pytest.raises(InputError, match=r"float16 needs --calibrate DATA.* --input-range"):
        api.Options(precision="float16")
    assert decibels(model, x, half(calibrate=x), board) > 30
    assert decibels(model, x, half(input_range=(995, 1005)), board) > 30


def test_small_changes_within_a_range_do_not_vanish():
    model = dense(first=normal(16, 24) - normal(16, 24).mean(axis=0))
    assert decibels(model, normal(8, 16) + 1013, half(input_range=(900, 1100))) > 30


def test_silence_meets_its_lower_limit_though_no_sample_is_silent():
    text = "(float[1,16] x) => (y) { power = Mul(x, x)  a = MatMul(power, bands)  b = Max(a, least)  y = Log(b) }"
    model = parse(text, bands=np.abs(normal(16, 24)), least=np.float32(1e-10))
    found = api.run(model, board=M55, data=np.zeros((1, 16), np.float32), options=half(calibrate=4 * normal(20, 16)))
    np.testing.assert_allclose(found.outputs["y"], np.log(1e-10), rtol=1e-3)


@pytest.mark.parametrize("board", [M55, "cortex-m4"])
def test_a_state_does_not_drift(board):
    """As a half the pole is 1, and the state would never fade."""
    text = """(float[1,4] x, float[1,4] h) => (y, next) {
        a = MatMul(h, poles)  b = Gemm(x, gains, bias)  next = Add(a, b)  y = MatMul(next, gains) }"""
    model = parse(text, poles=np.eye(4, dtype=np.float32)[::-1] * 0.9998, gains=normal(4, 4), bias=normal(4))
    options = half(states={"h": "next"})
    got, wanted = (
        api.run(model, board=board, data=normal(2000, 4), on="host", options=each).outputs["y"][-1]
        for each in (options, api.Options(states=options.states))
    )
    assert np.abs(got - wanted).max() < 0.01 * np.abs(wanted).max()
    assert layer_types(report_of(model, options, board)).count("float16") == (2 if board == M55 else 0)


def test_the_summary_says_what_it_was_judged_on():
    for options, words in ((half(), "by made-up inputs"), (half(calibrate=normal(8, 16)), "by the calibration data")):
        assert report_of(dense(), options).fidelity.basis == words


def test_a_build_that_keeps_all_float32_promises_no_int8_from_data():
    report = report_of(dense(), half(min_snr=150))
    assert report.arithmetic == "float" and not any("int8" in each for each in report.notices)


@pytest.mark.parametrize(("raw", "mean", "scale"), [("uint8", 128, 1 / 128), ("int16", 0, 1 / 32768)])
def test_raw_inputs_are_made_up_over_their_whole_range(raw, mean, scale):
    report = report_of(dense(), half(raw_input=raw, input_mean=mean, input_scale=scale, input_range=(-1, 1)))
    assert layer_types(report) == ["float16", "float16"] and report.fidelity.snr_db > 45


def test_a_build_that_is_too_large_is_told_how_to_get_int8(tmp_path):
    with pytest.raises(Refusal, match="--calibrate DATA, in place of --precision float16"):
        api.build(dense(), board=M55, output=tmp_path / "out", options=half(flash=1000))


def test_a_higher_floor_takes_float32_sums_and_then_float32_weights():
    reports = [report_of(dense(), half(calibrate=normal(20, 16), min_snr=floor)) for floor in (20, 58, 100)]
    assert [layer_types(each).count("float16") for each in reports] == [2, 0, 0]
    assert reports[1].weight_bytes < reports[2].weight_bytes
    assert all(each.fidelity.snr_db >= each.fidelity.min_snr_db for each in reports)


def test_a_recurrence_multiplies_in_halves_and_keeps_its_state_in_float32():
    found = api.verify(layer("LSTM", 3, 1, given="H", constant="B"), board=M55, options=half(states={"H": "h"}))
    assert found.passed and found.report.arithmetic == "float16"


def test_a_stream_keeps_halves_between_runs():
    text = "(float[1,3,12] x) => (y) { a = Conv(x, taps, bias)  b = Relu(a)  y = Conv(b, more, bias) }"
    model = parse(text, taps=normal(4, 3, 3), more=normal(4, 4, 3), bias=normal(4))
    found = api.verify(model, board=M55, data=normal(4, 3, 12), on="host", options=half(stream=True))
    assert found.passed and set(layer_types(found.report)) == {"float16"}


@pytest.mark.parametrize("options", [{"weights": "int8"}, {"integer_only": True}, {"replaceable": True}])
def test_it_refuses_options_that_it_cannot_keep(options):
    with pytest.raises(InputError, match="--precision float16"):
        half(**options)


def test_the_conversions_in_c_are_numpys(tmp_path):
    """Every half, and each float at, just below and just above the middle between two."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    exact = halves[np.isfinite(halves)].astype(np.float32)
    middles = np.append((exact[:-1] + exact[1:]) / 2, np.float32([65520, 1e9, np.inf]))
    floats = np.concatenate([exact, middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf)])
    (tmp_path / "main.c").write_text(
        """#include <stdio.h>
        #include "onnx2c_edge_float16.h"
        int main(void) {
            for (float x; fread(&x, 4, 1, stdin); fwrite(&x, 4, 1, stdout))
                x = o2c_float16_to_float(o2c_float16_from_float(x));
        }"""
    )
    subprocess.run(["gcc", f"-I{RUNTIME_C}", "main.c", "-o", "convert"], cwd=tmp_path, check=True)
    got = subprocess.run([tmp_path / "convert"], input=floats.tobytes(), capture_output=True, check=True).stdout
    with np.errstate(over="ignore"):
        assert got == floats.astype(np.float16).astype(np.float32).tobytes()
