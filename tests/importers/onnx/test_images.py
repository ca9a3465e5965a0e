"""Convolution and pooling, on random attributes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx2c_edge.errors import InputError
from tests.models import check, declare, kinds, load, normal, parse, single

seeded = settings(derandomize=True, deadline=None, max_examples=120)


@st.composite
def windows(draw, dilate=True):
    """Spatial sizes, and the attributes of a window that fits them."""
    axes = draw(st.integers(1, 2))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(axes)]

    kernel, strides = each(1, 4), each(1, 3)
    auto_pad = draw(st.sampled_from([None, None, "VALID", "SAME_UPPER", "SAME_LOWER"]))
    attributes = {"kernel_shape": kernel, "strides": strides, "auto_pad": auto_pad}
    if auto_pad is None:
        attributes["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
        attributes["dilations"] = each(1, 3) if dilate else None
    elif auto_pad != "VALID":  # onnxruntime fails where SAME would need negative padding
        attributes["strides"] = [min(stride, size) for stride, size in zip(strides, kernel, strict=True)]
    dilations = attributes.get("dilations") or [1] * axes
    return [(k - 1) * d + more for k, d, more in zip(kernel, dilations, each(1, 6), strict=True)], attributes


@seeded
@given(windows(), st.integers(1, 2), st.integers(1, 3), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_conv(window, batch, groups, inputs, outputs, has_bias):
    sizes, attributes = window
    weights = normal(groups * outputs, inputs, *attributes["kernel_shape"])
    bias = normal(groups * outputs) if has_bias else None
    check(single("Conv", (batch, groups * inputs, *sizes), weights, bias, group=groups, **attributes))


@pytest.mark.parametrize(("auto_pad", "pads"), [("SAME_UPPER", [1, 2]), ("SAME_LOWER", [2, 1])])
def test_same_padding_counts_the_dilation(auto_pad, pads):
    def conv(**padding):
        return single("Conv", (1, 2, 7), normal(3, 2, 2), dilations=[3], **padding)

    check(conv(auto_pad=auto_pad), judge=conv(pads=pads))


def test_same_padding_is_never_negative():
    def conv(**padding):
        return single("Conv", (1, 2, 8), normal(3, 2, 1), strides=[4], **padding)

    check(conv(auto_pad="SAME_UPPER"), judge=conv())


def test_conv_padding_wider_than_its_kernel():
    check(single("Conv", (1, 2, 3, 3), normal(3, 2, 2, 2), pads=[4, 0, 3, 5]))


def test_conv_with_a_run_time_bias():
    check(parse("(float[1,2,4,4] x, float[3] b) => (y) { y = Conv(x, w, b) }", w=normal(3, 2, 2, 2)))


def test_a_sequence_lies_along_the_rows():
    graph = check(single("Conv", (1, 2, 9), normal(3, 2, 4)), channels_last_io=True)
    assert kinds(graph) == "Conv"
    assert graph.nodes[0].output.shape == (1, 6, 1, 3)


@seeded
@given(windows(), st.integers(1, 2), st.integers(0, 1), st.sampled_from(["float", "int8", "uint8"]))
def test_max_pool(window, batch, ceil_mode, dtype):
    sizes, attributes = window
    check(single("MaxPool", (batch, 3, *sizes), dtype=dtype, opset=22, ceil_mode=ceil_mode, **attributes))


@seeded
@given(windows(), st.integers(1, 2), st.integers(0, 1), st.integers(0, 1))
def test_average_pool(window, batch, ceil_mode, include):
    sizes, attributes = window
    disputed = include and max(attributes.get("dilations") or [1]) > 1
    attributes |= {"ceil_mode": ceil_mode * (not disputed), "count_include_pad": include}
    check(single("AveragePool", (batch, 3, *sizes), opset=22, **attributes))


@pytest.mark.parametrize("operator", ["GlobalAveragePool", "GlobalMaxPool"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (1, 3, 4, 5), (2, 3, 1, 1), (2, 3, 2, 4, 2)])
def test_global_pools(operator, shape):
    check(single(operator, shape))


@seeded
@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.data(), st.integers(0, 1), st.sampled_from([11, 18]))
def test_reduce_mean(shape, data, keepdims, opset):
    rank = len(shape)
    axes = data.draw(st.lists(st.integers(-rank, rank - 1), unique_by=lambda axis: axis % rank)) or None
    inputs, attributes = ([axes], {}) if opset >= 18 else ([], {"axes": axes})
    check(single("ReduceMean", shape, *inputs, opset=opset, keepdims=keepdims, **attributes))


def test_reduce_mean_of_no_axes():
    assert kinds(check(single("ReduceMean", (2, 3), noop_with_empty_axes=1))) == ""


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4), (1, 3, 2, 4)])
@pytest.mark.parametrize("opset", [7, 9, 15])
def test_batch_normalization(shape, opset):
    parameters = [normal(3, seed=1), normal(3, seed=2), normal(3, seed=3), np.abs(normal(3))]
    check(single("BatchNormalization", shape, *parameters, opset=opset, epsilon=0.01))


def test_batch_normalization_of_each_pixel():
    text = f"({declare('x', (2, 3, 4))}) => (y) {{ y = BatchNormalization<spatial=0>(x, a, a, a, v) }}"
    check(parse(text, 7, a=normal(3, 4), v=np.abs(normal(3, 4))))


@pytest.mark.parametrize("operator", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
def test_an_image_needs_an_axis_for_channels(operator):
    with pytest.raises(InputError, match="no axis for channels"):
        load(single(operator, (5,)))
