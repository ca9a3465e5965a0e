"""The Signal operators give TFLite Micro's bits, and refuse options and tables that make no sense."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from fuzz.tflite import signals
from fuzz.tflite.campaign import difference
from fuzz.tflite.network import Network, integers
from fuzz.tflite.signals import STEPS, custom, signal_network, sounds, table
from fuzz.tflite.writer import Step, Value
from onnx2c_edge import api
from onnx2c_edge.graph import BOOL, FLOAT32, INT8, INT16, INT32
from onnx2c_edge.graph.tflite_signal import UINT32, UINT64
from tests.importers.tflite.test_operators import both, lowered


def single(kind, x, y, *tables, **options):
    net = Network(0, INT16)
    net.main.inputs = [x]
    net.main.outputs.insert(0, custom(net, kind, [x, *tables], y, **options))
    return net


@pytest.mark.parametrize(("step", "dtype"), [(step, dtype) for dtype, steps in STEPS.items() for step in steps])
def test_each_step(step, dtype, judge, tmp_path):
    for seed in range(3):
        net = signal_network(seed, [step], dtype)
        assert difference(net, tmp_path, "host", "oracle", sounds(net)) is None


@pytest.mark.parametrize(
    ("seed", "steps", "dtype"),
    [
        (11, [signals.framer, signals.window, signals.auto_scale, signals.rfft, signals.features], INT16),
        (2, [signals.delay, signals.stacker, signals.irfft, signals.overlap_add], INT16),
        (1, [signals.circular_buffer] * 3, INT8),
    ],
)
def test_the_c_keeps_the_state(seed, steps, dtype, judge, tmp_path):
    net = signal_network(seed, steps, dtype)
    assert difference(net, tmp_path, "host", None, sounds(net)) is None


def test_every_knot_of_the_logarithm(judge, tmp_path):
    x = np.concatenate([np.arange(300), np.arange(2**16, 2**17, 97), 2 ** np.arange(33) - 1]).astype(UINT32)
    for scale in (2900, 2**16 + 1):
        options = {"input_correction_bits": 0, "output_scale": scale}
        net = single("SignalFilterBankLog", Value(x.shape, UINT32), Value(x.shape, INT16), **options)
        np.testing.assert_array_equal(*both(net, tmp_path, x))


def test_roots_at_the_ends_of_their_types(judge, tmp_path):
    x = np.array([0, 1, 2, 3, 6, 7, 2**32 - 2**16, 2**32 - 2**16 + 1, 2**32 - 1, 2**32, 2**63, 2**64 - 1], UINT64)
    net = single("SignalFilterBankSquareRoot", Value(x.shape, UINT64), Value(x.shape, UINT32), integers(0))
    np.testing.assert_array_equal(*both(net, tmp_path, x))


def test_a_front_end_never_stores_its_scaled_samples_or_its_energies(judge, tmp_path):
    net = Network(0, INT16)
    net.main.inputs = [x := Value((60,), INT16)]
    scaled = custom(net, "SignalFftAutoScale", [x], net.like(x), Value((), INT32))
    spectrum = custom(net, "SignalRfft", [scaled], Value((66,), INT16), T=7, fft_length=64)
    energies = custom(net, "SignalEnergy", [spectrum], Value((33,), UINT32), start_index=2, end_index=30)
    bounds = map(integers, ([3], [31], [1]))
    kept = net.add("CAST", [energies], Value((33,), INT32))
    kept = net.add("STRIDED_SLICE", [kept, *bounds], Value((28,), INT32), "StridedSlice")
    padded = net.add("CONCATENATION", [integers([0] * 5), kept], Value((33,), INT32), "Concatenation")
    tables = map(table, (range(40), range(40, 80), [0, 10, 20], [0, 12, 24], [12, 12, 13]))
    operands = [net.add("CAST", [padded], Value((33,), UINT32)), *tables]
    net.main.outputs = [custom(net, "SignalFilterBank", operands, Value((2,), UINT64), num_channels=2)]
    assert difference(net, tmp_path, "host", "oracle", sounds(net)) is None
    layers = api.check(tmp_path / "model.tflite", board="host").layers
    assert [layer.summary.split(",")[0] for layer in layers] == ["spare bits", "64-point FFT", "filter bank"]


def test_a_delay_within_a_loop_moves_on_in_each_turn(judge, tmp_path):
    net = Network(0, INT16)
    net.main.inputs = [x := Value((1, 5), INT16)]
    starts = [integers([0]), x]
    test = net.body(starts, lambda n, _: [net.add("LESS", [n, integers([2])], Value((1,), BOOL))])
    turn = net.body(
        starts,
        lambda n, x: [
            net.add("ADD", [n, integers([1])], net.like(n), "Add"),
            custom(net, "SignalDelay", [x], net.like(x), delay_length=3),
        ],
    )
    results, bodies = [net.like(each) for each in starts], {"CondSubgraphIndex": test, "BodySubgraphIndex": turn}
    net.main.steps.append(Step("WHILE", starts, results, "While", bodies))
    net.main.outputs = results[1:]
    assert difference(net, tmp_path, "host", "oracle", sounds(net)) is None


def test_a_recording_too_long_for_one_trial_still_calibrates(judge, tmp_path):
    net = single("SignalDelay", Value((1, 4), INT16), Value((1, 4), INT16), delay_length=40)
    real = net.add("CAST", net.main.outputs, Value((1, 4), FLOAT32))
    net.main.outputs = [net.add("MUL", [real, net.constant(real)], net.like(real), "Mul")]
    (path := tmp_path / "model.tflite").write_bytes(net.content)
    data = net.random.integers(-999, 999, (400, 1, 4), INT16)
    assert api.verify(path, board="host", data=data[:30], options=api.Options(calibrate=data), on="oracle").passed


X, BINS = Value((8,), INT16), Value((10,), INT16, name="y")
ENERGIES, SUMS = Value((8,), UINT32), Value((1,), UINT64, name="y")


def bank(starts, firsts, widths):
    return (
        "SignalFilterBank",
        ENERGIES,
        SUMS,
        map(table, ([1] * 6, [2] * 6, starts, firsts, widths)),
        {"num_channels": 1},
    )


@pytest.mark.parametrize(
    ("kind", "x", "y", "tables", "options", "reason"),
    [
        ("SignalRfft", X, BINS, [], {}, "lacks the option fft_length"),
        ("SignalRfft", X, BINS, [], {"T": 7, "fft_length": 2**30}, "fft_length is 1,073,741,824, and must be"),
        ("SignalRfft", X, BINS, [], {"T": 7, "fft_length": 14}, "no prime factor over 5"),
        ("SignalRfft", X, BINS, [], {"T": 7, "fft_length": "8"}, "fft_length is not a number"),
        ("SignalRfft", X, BINS, [], {"T": 0, "fft_length": 8}, "T is 0, and must be 7"),
        ("SignalRfft", Value((8,), INT8), BINS, [], {"T": 9, "fft_length": 8}, "int8, for which"),
        ("SignalEnergy", X, replace(BINS, dtype=UINT32), [], {"start_index": 0, "end_index": 5}, "end_index is 5"),
        ("SignalWindow", X, BINS, [table([1] * 8)], {"shift": -1}, "shift is -1"),
        ("SignalDelay", X, BINS, [], {"delay_length": 2**31 - 1}, "delay_length is"),
        ("SignalFramer", X, BINS, [], {"frame_size": 4, "frame_step": 0, "prefill": False}, "frame_step is 0"),
        ("SignalFramer", X, BINS, [], {"frame_size": 4, "frame_step": 3, "prefill": True}, "whole number of steps"),
        (
            "SignalPCAN",
            ENERGIES,
            replace(BINS, dtype=UINT32),
            [ENERGIES, table([1] * 124)],
            {"snr_shift": 6},
            "at least 125",
        ),
        (*bank([0, 6], [0, 3], [3, 3]), "band 1 lies outside"),
        (*bank([-1, 0], [0, 3], [3, 3]), "band 0 lies outside"),
        (*bank([0, 3], [0, 4], [3, 3]), "band 1 lies outside"),
        (*bank([0, 3], [0, 3], [3]), "widths must be at least 2"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(kind, x, y, tables, options, reason, tmp_path):
    net = single(kind, x, y, *tables, **options)
    if kind == "SignalFramer":
        net.main.steps[0] = replace(net.main.steps[0], outputs=[y, Value((), BOOL)])
    with pytest.raises(api.Refusal, match=rf'node "y" \({kind}\): .*{reason}'):
        lowered(net, tmp_path)


@pytest.mark.filterwarnings("error")
def test_damaged_options_get_a_message(tmp_path):
    random, refused = np.random.default_rng(0), 0
    for step in STEPS[INT16]:
        net = signal_network(1, [step], INT16)
        for place, whole in [(place, each) for place, each in enumerate(net.main.steps) if each.custom]:
            for _ in range(6):
                damaged = np.frombuffer(whole.custom, np.uint8).copy()
                damaged[-random.integers(1, min(len(damaged), 20), 2)] = random.choice([0, 1, 4, 127, 255], 2)
                net.main.steps[place] = replace(whole, custom=damaged.tobytes())
                refused += 1
                with suppress(api.InputError, api.Refusal):
                    lowered(net, tmp_path)
                    refused -= 1
            net.main.steps[place] = whole
    assert refused > 30
