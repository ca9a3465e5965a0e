import weakref

import numpy as np
import pytest

from onnx2c_edge.data.paging import Lazy
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import (
    INT8,
    AveragePool,
    Clamp,
    Clip,
    MatMul,
    MaxPool,
    Quantization,
    Reshape,
    Softmax,
    Window,
    sum_bounds,
)
from onnx2c_edge.quantize import Examples, arithmetic_of, quantize
from tests.quantize.graphs import (
    RELU,
    SAME_3X3,
    Builder,
    constant,
    decibels,
    faithful,
    kinds,
    plainest,
    run_as_onnx,
    samples_for,
)


def calibrated(graph, at_least=35, arithmetic="integer"):
    samples = samples_for(graph)
    result = plainest(graph, iter(samples)).graph
    assert arithmetic_of(result) == arithmetic
    assert decibels(result, graph, samples) >= at_least
    return result


def test_a_residual_network():
    b = Builder()
    x = b.conv(b.input(1, 6, 6, 3), b.weights(8, 3, 3), 0.1, SAME_3X3, clamp=RELU)
    x = b.elementwise("add", x, b.conv(x, b.weights(8, 1, 3), 0, SAME_3X3), RELU)
    x = b.add(MaxPool(Window((2, 2), (2, 2))), x, shape=(1, 3, 3, 8))
    x = b.add(AveragePool(Window((3, 3)), np.full((1, 1, 1), 9)), x, shape=(1, 1, 1, 8))
    x = b.add(Softmax(), b.conv(x, b.weights(4, 8)))
    result = calibrated(b.graph(b.add(Reshape(), x, shape=(1, 4))))
    assert kinds(result) == ["Conv", "Conv", "Elementwise", "MaxPool", "AveragePool", "Conv", "Softmax", "Reshape"]
    assert result.outputs[0].tensor.quantization == Quantization(1 / 256, -128)
    assert all(110 <= largest <= 127 for largest in np.abs(result.nodes[0].op.weights).max(axis=(1, 2, 3)))


def test_a_range_always_contains_zero():
    b = Builder()
    graph = b.graph(b.conv(b.input(1, 4, 4, 1), [[[[1]]]], -5))
    assert calibrated(graph).outputs[0].tensor.zero_point == 127


def test_a_later_clip_narrows_the_range_and_then_goes():
    b = Builder()
    x = b.add(Reshape(), b.conv(b.input(1, 4, 4, 1), [[[[100]]]]), shape=(1, 16))
    result = calibrated(b.graph(b.add(Clip(Clamp(0, 30)), x)), 30)
    assert kinds(result) == ["Conv", "Reshape"]
    assert result.nodes[0].output.quantization == Quantization(float(np.float32(30 / 255)), -128)


def test_a_score_keeps_its_range_though_the_data_has_no_positive_case():
    b = Builder()
    graph = b.graph(b.conv(b.input(1, 1, 1, 2), [[[[0.5, 0.5]]]], 0.01, clamp=Clamp(0, 1)))
    result = plainest(graph, [[np.float32([1, -1])], [np.float32([-1, 1])]]).graph
    assert run_as_onnx(result, [[np.float32([1, 1])]]).item() == pytest.approx(1)


@pytest.mark.parametrize(("gain", "clamp"), [(1, Clamp(-1000, 1000)), (0.01, Clamp(0, 6))])
def test_a_far_off_clamp_does_not_erase_an_inner_tensor(gain, clamp):
    b = Builder()
    x = b.conv(b.input(1, 4, 4, 1), [[[[gain]]]], clamp=clamp)
    calibrated(b.graph(b.conv(x, [[[[1]]]])))


def test_zero_and_tiny_channels_get_small_biases():
    b = Builder()
    weights = b.weights(4, 16) * np.array([1, 0, 1e-9, 1e-38]).reshape(4, 1, 1, 1)
    (node,) = calibrated(b.graph(b.conv(b.input(1, 4, 4, 16), weights, [0, 1, -1, 0]))).nodes
    assert node.op.rescale.shift == 33 and np.abs(sum_bounds(node.op, node.inputs[0])).max() < 2**22


def test_a_huge_bias_raises_its_channels_scale():
    b = Builder()
    (node,) = calibrated(b.graph(b.conv(b.input(1, 4, 4, 4), b.weights(2, 4), [0, -1e12], clamp=RELU))).nodes
    assert node.op.bias[1] == -(2**30)


def test_a_weight_only_model_keeps_its_integers():
    b = Builder()
    integers, scales = b.random.integers(-7, 8, (3, 1, 1, 8)), np.full(3, 0.125, np.float32)
    result = calibrated(b.graph(b.conv(b.input(1, 4, 4, 8), integers / 8, weight_scales=scales)))
    assert np.array_equal(result.nodes[0].op.weights, integers)


def test_a_half_quantised_model_keeps_the_scales_that_it_has():
    b = Builder()
    x = b.qdq(b.conv(b.input(1, 4, 4, 4), b.weights(4, 4)), 0.02, 3)
    result = calibrated(b.graph(b.conv(x, b.weights(4, 4))), 30)
    assert kinds(result) == ["Conv", "Conv"] and result.nodes[0].output.quantization == Quantization(0.02, 3)


def test_a_quantised_model_says_that_it_needs_no_data():
    b = Builder()
    graph = b.graph(b.qdq(b.conv(b.qdq(b.input(1, 1, 1, 4), 0.01), b.weights(4, 4)), 0.02))
    (notice,) = faithful(graph, samples_for(graph)).notices
    assert "not used" in notice


@pytest.mark.parametrize("function", ["add", "sub", "mul", "div"])
@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize(("shape", "kind"), [((1, 1), "Lookup"), ((1, 4), "Conv"), ((3, 4), "Elementwise")])
def test_constant_operands(function, swap, shape, kind):
    b = Builder()
    x = b.input(3, 4)
    if function == "div" and swap:
        x = b.elementwise("add", x, constant([[3]]), RELU)
    operands = (x, constant(b.random.uniform(0.5, 2, shape)))
    graph = b.graph(b.elementwise(function, *(operands[::-1] if swap else operands)))
    if function == "div" and (kind == "Elementwise" or (kind == "Conv" and swap)):
        calibrated(graph, arithmetic="hybrid" if swap else "float")
    else:
        assert [name for name in kinds(calibrated(graph)) if name != "Reshape"] == [kind]


def test_a_chain_of_scales_and_shifts_rounds_once():
    b = Builder()
    x = b.elementwise("mul", b.input(1, 4, 4, 2), constant([[[[1000, 0.001]]]]))
    x = b.elementwise("sub", constant([[[[500, 0]]]]), x)
    assert kinds(calibrated(b.graph(b.elementwise("div", x, constant([[[[1000, 0.001]]]]), RELU)))) == ["Conv"]


def test_a_link_that_is_read_elsewhere_is_not_fused_away():
    b = Builder()
    link = b.elementwise("mul", b.input(8, 2), constant([[2, 3]]))
    calibrated(b.graph(b.elementwise("add", link, b.elementwise("add", link, constant([[1, 2]])))))


def test_matmul_by_a_constant_stack():
    b = Builder()
    product = b.add(MatMul(), b.input(2, 3, 5), constant(b.random.normal(size=(2, 5, 4))), shape=(2, 3, 4))
    assert calibrated(b.graph(product)).nodes[0].inputs[1].dtype == INT8


def test_a_softmax_too_long_for_integers_stays_float():
    b = Builder()
    calibrated(b.graph(b.add(Softmax(), b.input(1, 65_537))), arithmetic="float")


def test_only_a_few_samples_are_kept():
    b = Builder()
    graph = b.graph(b.conv(b.input(1, 2, 2, 2), b.weights(2, 2)))
    seen = []

    def sample(number):
        assert sum(reference() is not None for reference in seen) <= 170
        x = np.full((1, 2, 2, 2), number, np.float32)
        seen.append(weakref.ref(x))
        return [x]

    quantize(graph, Examples(graph, Lazy(sample, range(1000))))
    assert len(seen) >= 1000


@pytest.mark.parametrize(("value", "place"), [(np.nan, 'input "x0"'), (-np.inf, 'input "x0"'), (1e38, 'node "n0"')])
def test_values_that_are_not_finite_name_their_sample_and_place(value, place):
    b = Builder()
    graph = b.graph(b.conv(b.input(1, 1, 1, 1), [[[[10]]]]))
    with pytest.raises(InputError, match=f"sample 1 .*NaN or infinity.*{place}"):
        plainest(graph, [[np.float32([1])], [np.float32([value])]])
