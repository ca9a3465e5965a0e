"""Nodes to measure: those of ONNX's own tests, which have many types, and of random layers at working sizes."""

import contextlib
import itertools
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np
import onnx

from benchmarks.conformance.cases import load_cases
from benchmarks.sizes.layers import Layers
from benchmarks.sizes.transforms import integer_transforms
from fuzz.tflite import signals
from fuzz.tflite.campaign import network
from onnx2c_edge import passes, quantize
from onnx2c_edge.data import read
from onnx2c_edge.data.recordings import stored_samples
from onnx2c_edge.errors import Error
from onnx2c_edge.graph import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    UINT8,
    Clamp,
    Conv,
    Formula,
    Graph,
    Lookup,
    Node,
    Tensor,
    Window,
)
from onnx2c_edge.graph.classical import Couple
from onnx2c_edge.graph.formula import operand, where
from onnx2c_edge.graph.scalars import SCALARS
from onnx2c_edge.graph.tflite import Curve, Factor, LstmCell, Q31Softmax, Squash
from onnx2c_edge.graph.tflite_signal import UINT32, Energy
from onnx2c_edge.importers import Request, read_source

_ROUNDS = (  # the model's type, and what it is quantised to
    *[("float32", None), ("float32", "int8"), ("float32", "int16")] * 3,
    *[("float64", None), ("int32", None), ("int64", None)],
)
_TYPES = tuple(map(np.dtype, ("float32", "float64", "bool", "int8", "int32", "uint32", "int64", "uint64")))
_TFLITE_RECIPES = ("conv", "depthwise", "binary", "reduce", "dense")


def nodes(rounds: int) -> Iterator[Node]:
    for case in load_cases()[::2]:
        yield from _lowered(case.model, None, int16=False)
    for turn in range(rounds):
        element, precision = _ROUNDS[turn % len(_ROUNDS)]
        for model, data in Layers(random.Random(turn), element).models():
            yield from _lowered(model, data if precision else None, int16=precision == "int16")
    yield from _single_steps()
    yield from _tflite_steps()
    yield from _tflite_layers()
    yield from _signal_layers()
    yield from integer_transforms()
    yield from _deep_convolutions()
    for source, target in ((UINT8, INT8), (INT8, UINT8), (INT8, INT8)):
        table = (np.arange(256) + np.iinfo(target).min).astype(target)
        yield Node(Lookup(table), (Tensor("x", (1, 40), source),), Tensor("y", (1, 40), target))
    for classes in (2, 3, 4, 7, 10, 26):
        pairs = Tensor("pairs", (1, classes * (classes - 1) // 2), FLOAT32)
        yield Node(Couple(), (pairs,), Tensor("y", (1, classes), FLOAT32))


def _deep_convolutions() -> Iterator[Node]:
    """In floats. In half precision a sum of over 256 terms takes several runs, and so other code."""
    pick, numbers = random.Random(0).choice, np.random.default_rng(0)
    for _ in range(20):
        taps, width, outputs = pick([1, 3, 3]), pick([4, 7, 8, 14, 16]), pick([8, 10, 16, 24, 32, 40, 64])
        inputs = pick([16, 24, 32, 64, 96] if taps > 1 else [128, 192, 288, 576])
        weights = numbers.standard_normal((outputs, taps, taps, inputs), np.float32)
        window, clamp = Window((taps, taps), padding=(taps // 2, taps // 2)), pick([Clamp(), Clamp(0), Clamp(0, 6)])
        source, output = (Tensor("x", (1, 4, width, channels), FLOAT32) for channels in (inputs, outputs))
        yield Node(Conv(weights, np.ones(outputs, np.float32), window, clamp=clamp), (source,), output)


def _tflite_steps() -> Iterator[Node]:
    for length, entries, dtype in itertools.product((2, 10, 35), (90, 256), (INT8, INT16)):
        op = Q31Softmax(np.ones(entries, INT32))
        yield Node(op, (Tensor("x", (1, length), INT8),), Tensor("y", (1, length), dtype))
    for curve, gain in itertools.product(get_args(Curve), ((3, 0), (3, 3), (20011, 12))):
        squash = Squash(curve, np.ones(256, np.uint16), *gain)
        yield Node(squash, (Tensor("x", (1, 40), INT16),), Tensor("y", (1, 40), INT16))
    for batch, units, multiplier in itertools.product((1, 3), (8, 20, 64), (2**30, 1_900_000_001)):
        gates, tanh = (Squash(curve, np.ones(256, np.uint16), 3) for curve in get_args(Curve))
        factors = Factor(2**30, 45), Factor(multiplier, 48), Factor(2_146_304_392, 54)
        cell = LstmCell(gates, tanh, tanh, *factors, (-32767, 32767), (-128, 127), -3)
        inputs = tuple(Tensor("x", (batch, count * units), INT16) for count in (4, 4, 1))
        yield Node(cell, inputs, Tensor("y", (2, batch, units), INT16))


def _tflite_layers() -> Iterator[Node]:
    """Convolutions that round twice, and the formulas of its arithmetic."""
    for seed, dtype in enumerate((INT8, INT8, INT16) * 4):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.tflite")).write_bytes(network(seed, _TFLITE_RECIPES, dtype).content)
            yield from passes.simplify(read_source(path).lower(Request()).graph).every_node


def _signal_layers() -> Iterator[Node]:
    for bins in (range(257), range(5, 241), range(1, 9), range(250)):
        yield Node(Energy(bins), (Tensor("x", (514,), INT16),), Tensor("y", (257,), UINT32))
    chains = [([signals.auto_scale, signals.rfft, signals.features], INT16)] * 10
    chains += [([step], dtype) for step in (signals.rfft, signals.irfft) for dtype in (INT16, INT32)] * 6
    for seed, (steps, dtype) in enumerate(chains):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.tflite")).write_bytes(signals.signal_network(seed, steps, dtype).content)
            yield from read_source(path).lower(Request()).graph.nodes


def _single_steps() -> Iterator[Node]:
    """Each function that a formula may hold, in each type, so that none goes unmeasured."""
    for dtype in _TYPES:
        a, b = operand(0, dtype), operand(1, dtype)
        results = [a.cast(other) for other in _TYPES if other != dtype] + [where(a < b, a, b)]
        for name, scalar in SCALARS.items():
            if (form := scalar.c_form(dtype)) and name != "where":
                results.append(a.apply(name, b) if "{1}" in form else a.apply(name))
        for result in results:
            inputs = Tensor("a", (1, 40), dtype), Tensor("b", (1, 40), dtype)
            yield Node(Formula(result), inputs, Tensor("y", (1, 40), result.dtype))


def _lowered(model: onnx.ModelProto, data: dict[str, Any] | None, *, int16: bool) -> Iterator[Node]:
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(Error), np.errstate(all="ignore"):
        onnx.save(model, path := Path(folder) / "model.onnx")
        graph: Graph = read_source(path).lower(Request(will_calibrate=bool(data))).graph
        graph = passes.simplify(passes.recognise_masks(graph) if data else graph)
        if data:
            examples = quantize.Examples(graph, stored_samples(graph, read(data)), held_back=())
            calibrated = quantize.Calibrated(quantize.with_joined_nodes(graph), examples, equalize=not int16)
            graph = passes.simplify(calibrated.trial(calibrated.plainest(int16=int16)))
        else:
            graph = passes.simplify(quantize.quantize(graph, None).graph)
        yield from passes.merge_elementwise(graph).every_node
