"""Recurrent layers and spectra."""

from typing import Any

import numpy as np
from onnx import TensorProto

from fuzz.builder import Builder, Value
from fuzz.recipes import recipe

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_CURVES = {"RNN": [["Relu"], ["Sigmoid"]], "GRU": [["Sigmoid", "Softsign"]], "LSTM": [["Sigmoid", "Softsign", "Relu"]]}


@recipe("RNN", "GRU", "LSTM", weight=3, integer=True)
def recurrent(b: Builder) -> list[Value]:
    kind, direction = b.choice(list(_GATES)), b.choice(["forward", "forward", "reverse", "bidirectional"])
    x = b.pick(rank=3) if b.chance(0.5) else b.pick(shape=(b.integer(1, 9), b.choice([1, 1, 2]), b.channels()))
    (steps, batch, features), units, ways = x.shape, b.channels(), 1 + (direction == "bidirectional")
    sums = _GATES[kind] * units
    entry, feedback = b.weights((ways, sums, features), axis=1), b.array((ways, sums, units)) / np.float32(units**0.5)
    bias = b.choice([None, b.array((ways, 2 * sums))])
    lengths = b.input((batch,), np.int32, (1, steps)) if b.chance(0.2) else None
    states = [b.input((ways, batch, units), within=(-1, 1)) if b.chance(0.4) else None for _ in range(2)]
    peepholes = b.array((ways, 3 * units)) if b.chance(0.2) else None
    options: dict[str, Any] = {"direction": direction, "hidden_size": units, "clip": b.choice([None, None, None, 1.5])}
    options["activations"] = b.choice(_CURVES[kind]) * ways if b.chance(0.2) else None
    before_reset, coupled = b.integer(0, 1), int(b.chance(0.2))
    if kind == "GRU":
        options["linear_before_reset"] = before_reset
    elif kind == "LSTM":
        options["input_forget"] = coupled
    rest = [*states, peepholes] if kind == "LSTM" else states[:1]
    results = b.nodes(b.integer(1, 2 + (kind == "LSTM")), kind, x, entry, feedback, bias, lengths, *rest, **options)
    return results if b.chance(0.5) else results[-1:]


@recipe("DFT", since=17, integer=True)
def dft(b: Builder) -> Value:
    x, inverse = b.pick(rank=(2, 3)), b.chance(0.3)
    axis, parts = b.integer(1, x.rank - 1), b.choice([1, 2])
    if x.shape[-1] % parts:
        parts = 1
    signal = b.node("Reshape", x, [*x.shape[:-1], -1, parts])
    length = b.choice([None, b.integer(1, 40)])
    options = {"inverse": int(inverse), "onesided": int(parts == 1 and not inverse and b.chance(0.5))}
    if b.opset < 20:
        return b.node("DFT", signal, length, axis=axis, **options)
    return b.node("DFT", signal, length, axis, **options)


@recipe("STFT", "MelWeightMatrix", "HannWindow", "HammingWindow", "BlackmanWindow", since=17, integer=True)
def spectrogram(b: Builder) -> Value:
    length = b.choice([8, 12, 14, 16, 20, 25, 30, 32, 40, 64])
    shape = (b.choice([1, 1, 2]), length + b.integer(0, 150), 1)
    if b.chance(0.3):
        signal = b.node("Mul", b.node("Cast", b.input(shape, np.int16, (-9000, 9000)), to=TensorProto.FLOAT), 2.0**-12)
    else:
        signal = b.offer(b.input(shape))
    taper = b.node(b.choice(["HannWindow", "HammingWindow", "BlackmanWindow"]), length, periodic=b.integer(0, 1))
    y = b.node("STFT", signal, b.integer(3, length + 2), b.choice([None, taper, taper]), length)
    if b.chance(0.2):
        return y
    levels = b.node("ReduceSum", b.node("Mul", y, y), [-1], keepdims=0)
    levels = b.node("Sqrt", levels) if b.chance(0.4) else levels
    if b.chance(0.7):
        levels = b.node("MatMul", levels, b.node("MelWeightMatrix", b.integer(2, 8), length, 8000, 20.0, 3800.0))
    levels = _compressed(b, levels) if b.chance(0.7) else levels
    if levels.shape == y.shape[:3] and b.chance(0.3):  # a mask, as in a denoiser
        return b.node("Mul", y, b.node("Unsqueeze", b.node("Sigmoid", levels), [3]))
    return levels


def _compressed(b: Builder, levels: Value) -> Value:
    raised = b.node(b.choice(["Add", "Max"]), levels, b.choice([0.01, 0.3, 1.0]))
    if b.chance(0.2):
        return b.node("Pow", raised, b.real(0.2, 0.6))
    logarithms, bands = b.node("Log", raised), levels.shape[-1:]
    return b.node("Add", b.node("Mul", logarithms, b.array(bands)), b.array(bands)) if b.chance(0.4) else logarithms
