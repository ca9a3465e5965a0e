"""The layers that `python -m benchmarks.layers` measures, each as a float ONNX model with channels-last edges."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx2c_edge.graph import Array

_Shape = tuple[int, ...]
_SAMPLES = 4
_AWKWARD_CHANNELS = {13: 16, 27: 32, 51: 64}  # and the next round number


@dataclass(frozen=True, eq=False)
class Layer:
    kind: str
    label: str
    work: int
    unit: str
    node: onnx.NodeProto  # from the inputs and constants to "y"
    inputs: Mapping[str, _Shape]  # without the batch, channels last
    constants: Mapping[str, _Shape]
    round: "Layer | None" = None  # the like layer with a round number of channels

    def model(self) -> onnx.ModelProto:
        rank = 1 + len(next(iter(self.inputs.values())))
        to_first, to_last = [0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1]
        nodes = [helper.make_node("Transpose", [name], [f"{name}_first"], perm=to_first) for name in self.inputs]
        nodes += [self.node, helper.make_node("Transpose", ["y"], ["output"], perm=to_last)]
        inputs = [_value(name, (1, *shape)) for name, shape in self.inputs.items()]
        random = np.random.default_rng(0)
        constants = [
            numpy_helper.from_array(random.standard_normal(shape, np.float32), name)
            for name, shape in self.constants.items()
        ]
        graph = helper.make_graph(nodes, self.kind, inputs, [_value("output", (None,) * rank)], constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])

    def samples(self) -> dict[str, Array]:
        random = np.random.default_rng(0)
        return {name: random.random((_SAMPLES, *shape), np.float32) for name, shape in self.inputs.items()}


def _value(name: str, shape: tuple[int | None, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def _text(shape: _Shape) -> str:
    return "x".join(map(str, shape))


def _window(taps: _Shape, stride: int) -> str:
    return _text(taps) + f" / {stride}" * (stride > 1)


def _conv(kind: str, source: _Shape, outputs: int, taps: _Shape, stride: int = 1, groups: int = 1) -> Layer:
    """Taps on the padding count as MACs."""
    *size, channels = source
    weights = (outputs, channels // groups, *taps)
    node = helper.make_node(
        "Conv", ["x_first", "w", "b"], ["y"], strides=[stride] * len(taps), group=groups, auto_pad="SAME_UPPER"
    )
    macs = math.prod(weights) * math.prod(-(-length // stride) for length in size)
    label = f"{_window(taps, stride)}, {_text(source)} -> {outputs}"
    return Layer(kind, label, macs, "a MAC", node, {"x": source}, {"w": weights, "b": (outputs,)})


def _depthwise(source: _Shape, taps: _Shape, stride: int = 1) -> Layer:
    return _conv("depthwise", source, source[-1], taps, stride, groups=source[-1])


def _dense(inputs: int, outputs: int) -> Layer:
    node, constants = helper.make_node("Gemm", ["x_first", "w", "b"], ["y"]), {"w": (inputs, outputs), "b": (outputs,)}
    return Layer("dense", f"{inputs} -> {outputs}", inputs * outputs, "a MAC", node, {"x": (inputs,)}, constants)


def _elementwise(operator: str, first: _Shape, second: _Shape) -> Layer:
    node, label = helper.make_node(operator, ["a_first", "b_first"], ["y"]), f"{_text(first)} and {_text(second)}"
    return Layer(operator.lower(), label, math.prod(first), "an element", node, {"a": first, "b": second}, {})


def _pool(operator: str, source: _Shape, taps: _Shape, stride: int = 1, padding: int = 0) -> Layer:
    strides, pads = [stride] * len(taps), [padding] * 2 * len(taps)
    node = helper.make_node(f"{operator}Pool", ["x_first"], ["y"], kernel_shape=taps, strides=strides, pads=pads)
    label = f"{operator.lower()} {_window(taps, stride)}, {_text(source)}"
    return Layer("pool", label, math.prod(source), "an element", node, {"x": source}, {})


def _softmax(*shape: int) -> Layer:
    node = helper.make_node("Softmax", ["x_first"], ["y"], axis=1)
    return Layer("softmax", _text(shape), math.prod(shape), "an element", node, {"x": shape}, {})


def _round_and_awkward(layer: Callable[[int], Layer]) -> Iterator[Layer]:
    for awkward, channels in _AWKWARD_CHANNELS.items():
        usual = layer(channels)
        yield from (usual, replace(layer(awkward), round=usual))


LAYERS = (
    _conv("first", (48, 48, 3), 16, (3, 3), stride=2),
    _conv("first", (28, 28, 1), 8, (3, 3)),
    _conv("first", (28, 28, 1), 16, (5, 5)),
    _conv("first", (32, 32, 3), 16, (7, 7), stride=2),
    _conv("pointwise", (12, 12, 8), 32, (1, 1)),
    *_round_and_awkward(lambda channels: _conv("pointwise", (12, 12, channels), channels, (1, 1))),
    _conv("pointwise", (6, 6, 128), 128, (1, 1)),
    *_round_and_awkward(lambda channels: _conv("convolution", (12, 12, channels), channels, (3, 3))),
    _conv("convolution", (16, 16, 16), 32, (3, 3), stride=2),
    _conv("convolution", (12, 12, 16), 16, (5, 5)),
    _conv("convolution", (12, 12, 8), 16, (7, 7)),
    _conv("1-d", (128, 3), 16, (7,)),
    _conv("1-d", (64, 32), 32, (3,)),
    *_round_and_awkward(lambda channels: _depthwise((12, 12, channels), (3, 3))),
    _depthwise((24, 24, 32), (3, 3), stride=2),
    _depthwise((12, 12, 32), (5, 5)),
    _depthwise((12, 12, 32), (7, 7)),
    _depthwise((64, 32), (5,)),
    _dense(640, 128),
    *_round_and_awkward(lambda channels: _dense(channels, channels)),
    *(
        _elementwise(operator, (12, 12, 32), second)
        for operator in ("Add", "Mul")
        for second in ((12, 12, 32), (1, 1, 32), (12, 12, 1))
    ),
    _pool("Max", (24, 24, 16), (2, 2), stride=2),
    _pool("Max", (24, 24, 16), (3, 3), stride=2, padding=1),
    _pool("Average", (24, 24, 16), (2, 2), stride=2),
    _pool("Average", (7, 7, 64), (7, 7)),
    _softmax(10),
    _softmax(12, 12, 21),
)
KINDS = tuple(dict.fromkeys(layer.kind for layer in LAYERS))
