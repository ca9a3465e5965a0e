import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from onnx2c_edge import oracle
from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import (
    INT8,
    AveragePool,
    Conv,
    Lookup,
    MaxPool,
    Quantization,
    Rescale,
    Reshape,
    Window,
)
from onnx2c_edge.passes.dead_channels import remove_dead_channels
from tests.quantize.graphs import RELU, Builder, plainest, random_graph, samples_for

STORED = {"dtype": INT8, "quantization": Quantization(1.0, 0)}


def pruned(graph):
    """Also checks that the outputs are the same, and that a second pass would find nothing."""
    result = remove_dead_channels(graph)
    assert result.inputs == graph.inputs and result.outputs == graph.outputs
    for sample in samples_for(graph, 6):
        for ours, wanted in zip(oracle.run(result, sample), oracle.run(graph, sample), strict=True):
            tolerance = 1e-4 if wanted.dtype.kind == "f" else 0  # a folded float bias is rounded once more
            np.testing.assert_allclose(ours, wanted, rtol=tolerance, atol=tolerance)
        assert all(value.shape == tensor.shape for tensor, value in oracle.trace(result, sample).items())
    assert widths(remove_dead_channels(result)) == widths(result)
    return result


def widths(graph):
    return [node.output.shape[-1] for node in graph.nodes]


def as_integers(graph):
    return plainest(graph, samples_for(graph)).graph


def as_floats(graph):
    return graph


in_both_forms = pytest.mark.parametrize("form", [as_floats, as_integers])


def without(weights, outputs=(), inputs=()):
    weights[list(outputs)] = 0
    weights[..., list(inputs)] = 0
    return weights


def integer_conv(b, x, weights, bias, multipliers, shift=33):
    weights = np.array(weights, np.int16)[:, None, None, :]
    op = Conv(weights, np.array(bias, np.int64), rescale=Rescale(np.array(multipliers, np.int64), shift))
    return b.add(op, x, shape=(*x.shape[:3], len(weights)), **STORED)


@in_both_forms
def test_constant_and_unread_channels_go_through_a_chain(form):
    b = Builder()
    x = b.conv(b.input(1, 6, 6, 3), without(b.weights(6, 3), outputs=[1]), 0.3, clamp=RELU)
    x = b.conv(x, b.weights(6, 1, 3), 0.1, Window((3, 3)))
    x = b.add(MaxPool(Window((2, 2), (2, 2))), x, shape=(1, 2, 2, 6))
    x = b.add(AveragePool(Window((2, 2)), np.full((1, 1, 1), 4)), x, shape=(1, 1, 1, 6))
    graph = form(b.graph(b.conv(x, without(b.weights(2, 6), inputs=[4]))))
    assert widths(pruned(graph)) == [4, 4, 4, 4, 2]


@in_both_forms
@pytest.mark.parametrize(("value", "width"), [(0, 2), (0.5, 3)])
@pytest.mark.parametrize("padding", [(1, 1), (0, 0)])
def test_beside_padding_only_a_constant_zero_goes(form, value, width, padding):
    b = Builder()
    x = b.conv(b.input(1, 4, 4, 2), without(b.weights(3, 2), outputs=[0]), value)
    conv = Conv(b.weights(2, 3, 3).astype(np.float32), np.zeros(2, np.float32), Window((3, 3), padding=padding))
    assert widths(pruned(form(b.graph(b.add(conv, x, shape=(1, 4, 4, 2)))))) == [width, 2]


@in_both_forms
def test_flattening_repeats_each_channel(form):
    b = Builder()
    x = b.conv(b.input(1, 2, 2, 2), without(b.weights(3, 2), outputs=[1]), 0.4)
    x = b.add(Reshape(), x, shape=(1, 1, 1, 12))
    assert widths(pruned(form(b.graph(b.conv(x, b.weights(5, 12)))))) == [2, 8, 5]


@in_both_forms
def test_a_residual_channel_goes_only_if_both_branches_let_it(form):
    b = Builder()
    x = b.input(1, 3, 3, 2)
    left, right = (b.conv(x, without(b.weights(4, 2), outputs=dead), 0.2) for dead in ([0, 1], [1, 2]))
    graph = form(b.graph(b.conv(b.elementwise("add", left, right), b.weights(2, 4))))
    assert widths(pruned(graph)) == [3, 3, 3, 2]


@in_both_forms
def test_a_channel_that_a_relu_always_cuts_off_goes(form):
    b = Builder()
    x = b.conv(b.input(1, 3, 3, 2), b.weights(2, 2), 0.5, clamp=RELU)
    x = b.conv(x, np.reshape([1, 1, -1, -2], (2, 1, 1, 2)), clamp=RELU)
    assert widths(pruned(form(b.graph(b.conv(x, b.weights(2, 2)))))) == [2, 1, 2]


def test_ranges_carry_through_layers_and_tables():
    b = Builder()
    x = integer_conv(b, b.input(1, 4, 4, 1, **STORED), [[8], [1]], [0, 0], [2**30, 2**27])  # the second is within ±2
    table = np.arange(-128, 128, dtype=INT8) // 8 * 8
    table[120:136] = 5
    x = b.add(Lookup(table), x, **STORED)
    result = pruned(b.graph(integer_conv(b, x, [[3, 7]], [1], [2**30])))
    assert widths(result) == [1, 1, 1] and result.nodes[2].op.bias.tolist() == [36]


def test_a_constant_that_stays_gets_a_small_bias_and_its_layers_multiplier():
    b = Builder()
    x = b.input(1, 4, 4, 1, **STORED)
    conv = pruned(b.graph(integer_conv(b, x, [[99], [99], [99]], [0, 2**30, -(2**30)], [2**26, 96, 2**26]))).nodes[0].op
    assert conv.weights.ravel().tolist() == [99, 0, 0]
    assert conv.bias.tolist() == [0, 12 * 128, -128 * 128] and conv.rescale.multipliers.tolist() == [2**26] * 3


def test_a_dead_channel_gives_back_the_shift_that_it_cost():
    b = Builder()
    y = integer_conv(b, b.input(1, 4, 4, 1, **STORED), [[99], [0]], [0, 3], [2**20, 2**30], shift=28)
    assert pruned(b.graph(y)).nodes[0].op.rescale.shift == 33


@in_both_forms
def test_a_wholly_constant_layer_keeps_one_channel(form):
    b = Builder()
    x = b.conv(b.input(1, 2, 2, 2), np.zeros((3, 1, 1, 2)), 0.5)
    assert widths(pruned(form(b.graph(b.conv(x, b.weights(2, 3)))))) == [1, 2]


@in_both_forms
@settings(derandomize=True, deadline=None, max_examples=150)
@given(seed=st.integers(0, 2**32))
def test_random_graphs_keep_their_outputs(form, seed):
    try:
        graph = form(random_graph(seed))
    except Refusal:  # two operands cancel, and leave a sum too small for any gains
        reject()
    assert pruned(graph).macs <= graph.macs
