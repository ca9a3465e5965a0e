"""Weights of few bits, pruning, and what makes up for rounding."""

from dataclasses import replace

import numpy as np
import pytest

from onnx2c_edge import oracle
from onnx2c_edge.graph import FLOAT32, Conv, Window
from onnx2c_edge.quantize import BITS, Recipe, Weights
from onnx2c_edge.quantize import moments as moments_module
from onnx2c_edge.quantize.moments import Moments
from onnx2c_edge.quantize.rounding import rounded
from tests.quantize.graphs import (
    RELU,
    SAME_3X3,
    Builder,
    calibrated_on,
    decibels,
    plainest,
    random_graph,
    run_as_onnx,
    samples_for,
)


def related(graph, count, seed):
    """Channels that move together about a mean, as a trained network's do."""
    shape, random = graph.inputs[0].shape, np.random.default_rng(seed)
    mixing = np.random.default_rng(0).normal(size=(4, shape[3]))
    draws = (random.normal(size=(*shape[:3], 4)) @ mixing + 0.2 * random.normal(size=shape) + 1 for _ in range(count))
    return [[x.astype(FLOAT32)] for x in draws]


@pytest.fixture(scope="module")
def layer():
    b = Builder()
    graph = b.graph(b.conv(b.input(1, 8, 8, 40), b.weights(12, 40), 0.3))
    return calibrated_on(graph, iter(related(graph, 16, 1))), related(graph, 4, 2)


def closeness(layer, weights):
    calibrated, unseen = layer
    built = calibrated.trial(calibrated.narrowed(Recipe(), weights))
    return built.nodes[0].op, decibels(built, calibrated.graph, unseen)


def with_weights(graph, weights):
    return replace(graph, nodes=(replace(graph.nodes[0], op=replace(graph.nodes[0].op, weights=weights)),))


def test_each_width_has_its_levels_and_each_bit_helps(layer):
    found = {name: closeness(layer, Weights(bits)) for name, bits in BITS.items()}
    assert np.unique(found["int1"][0].weights).tolist() == [-1, 1]
    assert np.unique(found["ternary"][0].weights).tolist() == [-1, 0, 1]
    for bits in range(2, 8):
        conv = found[f"int{bits}"][0]
        assert -(2 ** (bits - 1)) <= conv.weights.min() < 0 < conv.weights.max() == 2 ** (bits - 1) - 1
    assert {name for name, (conv, _) in found.items() if conv.storage != "packed"} == {"int8"}
    rising = [found[name][1] for name in ("int1", "ternary", "int2", "int3", "int4", "int5", "int8")]
    assert rising == sorted(rising)


def test_rounding_beats_taking_the_nearest_on_unseen_samples(layer):
    graph, unseen = layer[0].graph, layer[1]
    weights = graph.nodes[0].op.weights
    steps = np.abs(weights).max(axis=3, keepdims=True) / 7
    nearest = decibels(with_weights(graph, np.rint(weights / steps) * steps), graph, unseen)
    assert closeness(layer, Weights(4))[1] > nearest + 6


@pytest.mark.parametrize("bits", [8, 3])
def test_pruning_zeroes_its_share_of_each_channel_and_the_rest_make_up(layer, bits):
    graph, unseen = layer[0].graph, layer[1]
    conv, ours = closeness(layer, Weights(bits, prune=0.75))
    assert (conv.weights == 0).mean(axis=3).min() >= 0.75
    assert conv.storage == "coded"
    weights = graph.nodes[0].op.weights
    largest = np.abs(weights) >= np.quantile(np.abs(weights), 0.75, axis=3, keepdims=True)
    assert ours > decibels(with_weights(graph, weights * largest), graph, unseen) + 6


def test_the_bias_takes_up_the_mean_error(layer):
    calibrated, _ = layer
    rounded = calibrated.with_rounded_weights(calibrated.narrowed(Recipe(), Weights(1)))
    errors = run_as_onnx(rounded, calibrated.samples) - run_as_onnx(calibrated.graph, calibrated.samples)
    assert np.abs(errors.mean(axis=(0, 1, 2, 3))).max() < 1e-4 * errors.std()


def test_a_recipe_treats_each_layer_as_it_says_and_leaves_no_trace():
    b = Builder()
    first = b.conv(b.input(1, 4, 4, 8), b.weights(8, 8), clamp=RELU)
    graph = b.graph(second := b.conv(first, b.weights(4, 8)))
    calibrated = calibrated_on(graph, iter(samples_for(graph)))
    mixed = calibrated.trial(Recipe(frozenset([first]), {second: Weights("ternary", coded=True)}))
    assert [node.output.dtype.name for node in mixed.nodes] == ["int16", "int8"]
    assert [(np.abs(node.op.weights).max(), node.op.storage) for node in mixed.nodes] == [(127, "bytes"), (1, "coded")]
    for again, fresh in zip(
        calibrated.trial(Recipe()).nodes, plainest(graph, calibrated.samples).graph.nodes, strict=True
    ):
        assert np.array_equal(again.op.weights, fresh.op.weights)


@pytest.mark.parametrize("bits", [8, 4, "ternary"])
def test_zero_weights_and_dead_channels_stay_zero(bits):
    b = Builder()
    weights = b.weights(6, 8, 3) * b.random.integers(0, 2, (6, 3, 3, 8))
    weights[0], weights[1], weights[..., 2] = 0, 1e-30, 1e-20
    graph = b.graph(b.conv(b.input(1, 5, 5, 8), weights, 0.1, SAME_3X3))
    stored = plainest(graph, related(graph, 8, 1), weights=Weights(bits)).graph.nodes[0].op.weights
    assert not stored[np.abs(weights) < 1e-10].any()


def test_the_model_s_own_integers_stay_if_they_fit():
    b = Builder()
    integers = b.random.integers(-7, 8, (4, 1, 1, 16))
    x = b.qdq(b.input(1, 3, 3, 16), 1 / 127)
    graph = b.graph(b.qdq(b.conv(x, integers / 32, weight_scales=np.full(4, 1 / 32)), 1 / 64))
    four, two = (plainest(graph, samples_for(graph), weights=Weights(bits)).graph.nodes[0].op for bits in (4, 2))
    assert np.array_equal(four.weights, integers)
    assert (two.weights.min(), two.weights.max()) == (-2, 1)


@pytest.mark.parametrize("most", [2**19, 200])
def test_moments_are_those_of_the_windows_in_whatever_blocks(monkeypatch, most):
    monkeypatch.setattr(moments_module, "_MOST_PRODUCTS", most)
    b = Builder()
    window = Window((3, 3), (2, 1), (1, 2), (1, 2))
    output = b.conv(b.input(1, 6, 5, 6), b.weights(4, 3, 3), 0, window)
    node, image, gains = b.nodes[0], b.random.normal(1, 1, (1, 6, 5, 6)), np.arange(1.0, 7)
    moments = Moments(node.op)
    moments.add(image, output.shape)
    moments.amplify(gains)
    assert moments.products.size <= most
    results = oracle.evaluate(node, [image * gains]).reshape(-1, 4)
    weights = moments.in_blocks(node.op.weights.reshape(2, 2, -1))
    np.testing.assert_allclose(
        (weights * moments.mean[:, :, None]).sum(axis=(1, 3)).ravel(), results.mean(axis=0), 1e-4
    )
    if moments.blocks == 1:
        energies = (weights @ moments.products * weights).sum(axis=(1, 3)).ravel()
        np.testing.assert_allclose(energies, np.square(results).sum(axis=0), 1e-4)


@pytest.mark.parametrize("weights", [Weights(1), Weights(3, prune=0.99)])
def test_any_graph_can_be_narrowed_from_one_sample(weights):
    for seed in range(12):
        graph = random_graph(seed)
        for node in plainest(graph, samples_for(graph, 1), weights=weights).graph.nodes:
            if isinstance(node.op, Conv) and node.op.storage != "bytes":
                assert weights.ends[0] <= node.op.weights.min() <= node.op.weights.max() <= weights.ends[1]


@pytest.mark.parametrize(("quietest", "is_shifted"), [(0.001, False), (0.9, True)])
def test_an_int16_result_gets_no_offset_to_drown_a_quiet_input(quietest, is_shifted):
    b = Builder()
    graph = b.graph(b.conv(b.input(1, 4, 4, 16), b.weights(4, 16)))
    loudness = np.geomspace(quietest, 1, 16, dtype=np.float32)
    calibrated = calibrated_on(
        graph, [[(x + 3) * gain] for (x,), gain in zip(samples_for(graph), loudness, strict=True)]
    )
    rounded = calibrated.with_rounded_weights(calibrated.plainest(int16=True))
    assert rounded.nodes[0].op.bias.any() == is_shifted


def test_inputs_that_hardly_vary_do_not_send_a_weight_far():
    b = Builder()
    graph = b.graph(b.conv(b.input(1, 4, 4, 3), b.weights(8, 3)))
    [node] = graph.nodes
    moments = Moments(node.op)
    moments.add(np.broadcast_to(np.float32([1, 1, 0.003]), (1, 4, 4, 3)), node.output.shape)
    conv = rounded(node.op, moments, Weights(), np.zeros(8), shift_bias=False)
    assert np.abs((conv.weights - node.op.weights)[:, 0, 0] / conv.weight_scales[:, None]).max() < 3
