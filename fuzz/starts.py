"""How a random graph starts. Some options have work to do only on these, and some kernels meet no other layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fuzz.builder import Builder, Value
from fuzz.recipes.convolutions import activated, convolved
from fuzz.recipes.operands import clipped
from fuzz.recipes.products import spelled_attention
from fuzz.recipes.signals import spectrogram

_MANY, _FEW = (1, 2, 2, 3, 3, 4, 5, 6, 8), (0, 0, 1)


@dataclass(frozen=True)
class Start:
    begin: Callable[[Builder], object]
    weight: int  # how often a network has it
    steps: Sequence[int] = _FEW  # how many recipes may follow. With none, it is a model by itself


def _image(b: Builder) -> None:
    """Large enough for bands of rows to pay."""
    b.offer(b.input((1, b.choice([1, 3, 4, 8]), b.integer(10, 26), b.integer(6, 20))))


def _signal(b: Builder) -> None:
    """For streaming."""
    x = b.offer(b.input((1, b.channels(), b.integer(16, 30))))
    for _ in range(b.integer(1, 2)):
        weights = b.weights((b.channels(), x.shape[1], b.integer(2, 3)))
        spacing = b.choice([{"dilations": [b.integer(1, 3)]}, {"strides": [b.integer(1, 2)]}])
        x = b.offer(b.node("Conv", x, weights, b.bias(weights.shape[0], x, weights), **spacing))


def _state(b: Builder) -> None:
    state = b.offer(b.input(b.shape(b.integer(2, 4))))
    b.offer(b.node("Add", state, b.offer(b.input(state.shape))))


def _dense(b: Builder) -> None:
    """Wide layers after a Relu: for skipping zeros, slices, compressed weights and parts for each core."""
    x = b.offer(b.input((1, b.integer(8, 40))))
    x = b.requantized(b.node("Relu", _fully_connected(b, x, b.choice([64, b.integer(48, 130)]))))
    x = _fully_connected(b, x, b.choice([8, 16, 64, b.integer(5, 70)]))
    if b.chance(0.3):  # a table after a clamp that saturation does not imply: a tail takes both in one step
        x = b.node("Tanh", b.requantized(clipped(b, x, abs(x.high) / 6, abs(x.high) / 2)))
    b.offer(activated(b, x))


def _fully_connected(b: Builder, x: Value, outputs: int) -> Value:
    weights = b.weights((outputs, x.shape[1]))
    return b.node("Gemm", x, weights, b.bias(outputs, x, weights), transB=1)


def _block(b: Builder) -> None:
    """A few of the layers that every target has tuned, mostly in whole vectors of channels."""
    x = b.offer(b.input((1, _whole_vectors(b), b.integer(3, 9), b.integer(3, 9))))
    for _ in range(b.integer(1, 3)):
        x = b.requantized(b.choice([_square, _square, _depthwise, _gated, _residual, _pooled])(b, x))
    b.offer(b.node("Softmax", b.requantized(b.node("Transpose", x, perm=[0, 2, 3, 1])), axis=3) if b.chance(0.2) else x)


def _whole_vectors(b: Builder) -> int:
    return b.choice([8, 16, 16, 32, b.channels(), b.channels()])


def _convolved(b: Builder, x: Value, outputs: int, size: int, groups: int = 1) -> Value:
    window = {"strides": [b.choice([1, 1, 1, 2])] * 2, "pads": [size // 2] * 4}
    return convolved(b, x, (outputs, x.shape[1] // groups, size, size), group=groups, **window)


def _square(b: Builder, x: Value) -> Value:
    return activated(b, _convolved(b, x, _whole_vectors(b), 3))


def _depthwise(b: Builder, x: Value) -> Value:
    return activated(b, _convolved(b, x, x.shape[1], b.choice([3, 3, 3, 5]), x.shape[1]))


def _gated(b: Builder, x: Value) -> Value:
    """With channels of unlike gains, which the quantiser evens out through the activation."""
    outputs = _whole_vectors(b)
    weights = b.array((outputs, x.shape[1], 1, 1)) * 10 ** b.array((outputs, 1, 1, 1), within=(-2, 0.5))
    x = b.requantized(b.node("Conv", x, b.requantized(b.constant(weights))))
    gate = b.node("Sigmoid", x) if b.chance(0.5) else b.node("HardSigmoid", x, alpha=1 / 6)
    return _depthwise(b, b.requantized(b.node("Mul", x, b.requantized(gate))))


def _residual(b: Builder, x: Value) -> Value:
    y = activated(b, convolved(b, x, (x.shape[1], x.shape[1], 1, 1)))
    return activated(b, b.node(b.choice(["Add", "Add", "Add", "Mul"]), x, y))


def _pooled(b: Builder, x: Value) -> Value:
    if b.chance(0.3):
        return b.node("GlobalAveragePool", x)
    size = b.integer(2, 3)
    window = {"kernel_shape": [size] * 2, "strides": [b.integer(1, 2)] * 2, "pads": [size // 2] * 4}
    return b.node(b.choice(["MaxPool", "AveragePool"]), x, **window)


def _sound(b: Builder) -> None:
    b.require(not b.quantized)
    b.offer(spectrogram(b))


def _attention(b: Builder) -> None:
    b.offer(b.input((1, b.integer(1, 12), b.channels())))
    b.offer(spelled_attention(b))


STARTS = {
    "free": Start(lambda _: None, 8, _MANY),
    "image": Start(_image, 3, _MANY),
    "signal": Start(_signal, 2, (1, 2)),
    "state": Start(_state, 2, _MANY),
    "dense": Start(_dense, 4),
    "block": Start(_block, 9),
    "sound": Start(_sound, 3),
    "attention": Start(_attention, 1),
}
