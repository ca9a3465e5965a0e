"""Single convolutions and pools, with every kind of window."""

from typing import Any

import numpy as np

from fuzz.builder import Builder, Value
from fuzz.recipes import recipe
from fuzz.recipes.operands import clipped


def image(b: Builder) -> Value:
    """Channels-first, mostly with two spatial axes."""
    return b.pick(rank=b.choice([4, 4, 4, 4, 4, 3, 3, 5]), where=lambda v: v.size)


def window(b: Builder, x: Value, *, dilated: bool = True, pool: bool = False) -> dict[str, Any]:
    """The attributes of a window that fits the image."""
    sizes = x.shape[2:]

    def each_axis(*options: int) -> list[int]:
        return [b.choice(options)] * len(sizes) if b.chance(0.6) else [b.choice(options) for _ in sizes]

    taps = each_axis(1, 1, 2, 3, 3, 3, 3, 4, 5, 7) if len(sizes) < 3 else each_axis(1, 2, 3)
    strides = each_axis(1, 1, 1, 2, 2, 3)
    if b.chance(0.2):  # onnxruntime takes no dilation here, and a pool of its fails where the padding would be negative
        strides = [min(pair) for pair in zip(strides, taps, strict=True)] if pool else strides
        return {"kernel_shape": taps, "strides": strides, "auto_pad": b.choice(["SAME_UPPER", "SAME_LOWER"])}
    gaps = each_axis(1, 1, 1, 1, 2, 3) if dilated else [1] * len(sizes)
    most = [count - 1 if pool else (count - 1) * gap + 1 for count, gap in zip(taps, gaps, strict=True)]
    pads = b.choice([[0] * len(sizes) * 2, [each // 2 for each in most] * 2, [b.integer(0, each) for each in most * 2]])
    for axis, size in enumerate(sizes):
        taps[axis] = min(taps[axis], (size + pads[axis] + pads[axis + len(sizes)] - 1) // gaps[axis] + 1)
    padding = {"pads": pads} if any(pads) else {"auto_pad": b.choice([None, "VALID"])}
    return {"kernel_shape": taps, "strides": strides, "dilations": gaps if max(gaps) > 1 else None, **padding}


def grouping(b: Builder, channels: int) -> tuple[int, int]:
    """The number of groups and of outputs."""
    divisor = b.choice([count for count in range(1, channels + 1) if channels % count == 0])
    dense, depthwise = (1, b.channels()), (channels, channels)
    return b.choice([dense, dense, dense, depthwise, depthwise, (channels, 2 * channels), (divisor, divisor * 3)])


def conv_form(b: Builder, x: Value) -> tuple[tuple[int, ...], dict[str, Any]]:
    """The shape of the weights, and the attributes."""
    attributes, (groups, outputs) = window(b, x), grouping(b, x.shape[1])
    return (outputs, x.shape[1] // groups, *attributes["kernel_shape"]), {**attributes, "group": groups}


def activated(b: Builder, x: Value) -> Value:
    """A layer's end. A QDQ model may round before the activation, as well as after."""
    x = b.requantized(x) if b.chance(0.25) else x
    match b.choice(["", "", "Relu", "Relu", "Relu", "Relu6", "Clip", "curve"]):
        case "Relu":
            x = b.node("Relu", x)
        case "Relu6":
            x = clipped(b, x, 0.0, 6.0)
        case "Clip":
            x = clipped(b, x, *sorted([b.real(x.low, x.high), b.real(x.low, x.high)]))
        case "curve":
            x = b.node(b.choice(["LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid"]), b.requantized(x))
    return b.requantized(x)


def convolved(b: Builder, x: Value, shape: tuple[int, ...], **attributes: Any) -> Value:
    weights = b.weights(shape)
    return b.node("Conv", x, weights, b.bias(shape[0], x, weights) if b.chance(0.8) else None, **attributes)


@recipe("Conv", weight=10, integer=True)
def conv(b: Builder) -> Value:
    shape, attributes = conv_form(b, x := image(b))
    return activated(b, convolved(b, x, shape, **attributes))


@recipe("Conv", "ConvTranspose", integer=True)
def run_time_weights(b: Builder) -> Value:
    x = image(b)
    attributes, outputs, transposed = window(b, x), b.integer(1, 5), b.chance(0.3)
    channels = (x.shape[1], outputs) if transposed else (outputs, x.shape[1])
    weights = b.pick(shape=(*channels, *attributes["kernel_shape"]))
    bias = b.choice([None, b.array((outputs,))]) if b.chance(0.7) else b.pick(shape=(outputs,))
    attributes["auto_pad"] = None
    return b.node("ConvTranspose" if transposed else "Conv", x, weights, bias, **attributes)


@recipe("ConvTranspose", weight=3, integer=True)
def conv_transpose(b: Builder) -> Value:
    x = image(b)
    attributes, (groups, outputs) = window(b, x), grouping(b, x.shape[1])
    weights = b.weights((x.shape[1], outputs // groups, *attributes["kernel_shape"]), axis=1)
    # Where the stride passes the window, onnxruntime falls short of the size that SAME promises.
    if str(attributes.get("auto_pad")).startswith("SAME"):
        attributes["strides"] = list(map(min, attributes["strides"], attributes["kernel_shape"]))
    if b.chance(0.4):
        attributes["output_padding"] = [b.integer(0, stride - 1) for stride in attributes["strides"]]
    elif b.chance(0.2):
        attributes["output_shape"] = [n * stride for n, stride in zip(x.shape[2:], attributes["strides"], strict=True)]
    bias = b.bias(outputs, x, weights) if groups == 1 else b.choice([None, b.array((outputs,))])
    return activated(b, b.node("ConvTranspose", x, weights, bias, group=groups, **attributes))


@recipe("DeformConv", since=19, weight=0.5)
def deform_conv(b: Builder) -> Value:
    shape, attributes = conv_form(b, x := b.pick(rank=4))
    b.require(not attributes.pop("auto_pad", None))
    weights, sets = b.weights(shape), b.choice([1, x.shape[1]])
    taps, pixels = sets * shape[2] * shape[3], b.node("Conv", x, weights, **attributes).shape[2:]
    b.require(taps * np.prod(pixels) < 3000)
    offsets = b.pick(shape=(x.shape[0], 2 * taps, *pixels))
    mask = b.pick(shape=(x.shape[0], taps, *pixels)) if b.chance(0.5) else None
    return b.node("DeformConv", x, weights, offsets, b.array(shape[:1]), mask, offset_group=sets, **attributes)


def _pool_window(b: Builder, x: Value, *, dilated_since: int, ceil_since: int = 10) -> dict[str, Any]:
    attributes = window(b, x, dilated=b.opset >= dilated_since, pool=True)
    rounds_up = b.opset >= ceil_since and not attributes.get("auto_pad") and b.chance(0.3)
    return {**attributes, "ceil_mode": 1 if rounds_up else None}


@recipe("MaxPool", weight=3, integer=True)
def max_pool(b: Builder) -> Value:
    x = image(b)
    return b.node("MaxPool", x, **_pool_window(b, x, dilated_since=10))


@recipe("MaxPool", since=8, weight=0.5, integer=True)
def max_pool_with_indices(b: Builder) -> list[Value]:
    x = image(b)
    return b.nodes(2, "MaxPool", x, storage_order=b.integer(0, 1), **_pool_window(b, x, dilated_since=10))


@recipe("AveragePool", weight=3, integer=True)
def average_pool(b: Builder) -> Value:
    x = image(b)
    attributes = _pool_window(b, x, dilated_since=19)
    disputed = attributes["ceil_mode"] and attributes.get("dilations")  # refused, as docs/operators.md says
    return b.node("AveragePool", x, count_include_pad=int(b.chance(0.5) and not disputed), **attributes)


@recipe("LpPool", weight=0.5, integer=True)
def lp_pool(b: Builder) -> Value:
    x = image(b)
    return b.node("LpPool", x, p=b.integer(1, 3), **_pool_window(b, x, dilated_since=18, ceil_since=18))


@recipe("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", weight=2, integer=True)
def global_pool(b: Builder) -> Value:
    if b.chance(0.15):
        return b.node("GlobalLpPool", image(b), p=b.integer(1, 3))
    return b.node(b.choice(["GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"]), image(b))
