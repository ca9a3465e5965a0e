"""The Cortex-M0+ kernels. The emulated core faults on any unaligned access."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from onnx2c_edge.graph import Clamp, Window
from onnx2c_edge.kernels import variants
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of
from tests.kernels import layers
from tests.kernels.bench import check, examples, kernels_for
from tests.kernels.layers import conv

BOARD = "cortex-m0plus"
RELU = {"zero_points": (-128, -128)}


def check_tuned(nodes, *, every=False, host=False):
    check(kernels_for(nodes, BOARD, tuned=True, every=every), BOARD, host=host)


def depthwise(size, channels, taps, stride=1, **options):
    window = Window(taps, (stride, stride), padding=(taps[0] // 2, taps[1] // 2))
    return conv(size, channels, channels, window, groups=channels, **options)


def with_weights(node, weights, scale):
    weights = np.resize(np.array(weights, np.int16), node.op.weights.shape)
    weights[-1] = -weights[-1].clip(-127)
    rescale = layers.rescale(scale * np.linspace(0.7, 1, len(weights)))
    return replace(node, op=replace(node.op, weights=weights, bias=np.arange(len(weights)), rescale=rescale))


def test_random_convolutions():
    kinds = {"pointwise": 10, "spatial": 5, "grouped": 3, "depthwise": 20}
    check_tuned((n for kind, count in kinds.items() for n in examples(layers.convolutions(kind), count)), host=True)


def test_tile_boundaries():
    nodes = [conv((1, n), 6, n, seed=n) for n in (1, 2, 3, 4, 5, 7, 8, 9)]
    nodes += [conv((1, 4), depth, 9, seed=depth, **RELU) for depth in (1, 2, 3, 4, 7, 8, 17, 20, 52, 53, 67)]
    check_tuned(nodes)


def test_every_unrolling():
    check_tuned(
        [conv((1, 4), 75, 11), depthwise((3, 29), 3, (3, 3), **RELU), depthwise((11, 1), 5, (4, 1))], every=True
    )


def test_depthwise_block_boundaries():
    sizes = [(n, 1) for n in (1, 3, 4, 5, 8)] + [(3, n) for n in (2, 3, 4, 5, 8, 9)]
    nodes = [depthwise(size, 3, (3, 3), stride, **RELU) for size in sizes for stride in (1, 2)]
    check_tuned([*nodes, depthwise((5, 5), 2, (7, 7)), depthwise((4, 9), 2, (3, 3), weight_range=(-255, 255))])


def test_offsets_beyond_the_reach_of_one_instruction():
    check_tuned(
        [conv((1, 4), 1100, 2), conv((1, 4), 2, 600), depthwise((2, 7), 600, (3, 3)), depthwise((3, 300), 2, (3, 3))]
    )


def test_the_largest_pairs_and_sums():
    """Inputs of only -128, or only 127, drive each product and each sum to its bound."""
    nodes = [
        with_weights(conv((1, 4), depth, 3, **options), weights, 1 / (300 * depth))
        for depth, options in ((8, RELU), (280, {"zero_points": (127, 0)}))
        for weights in ([127], [-127], [-128, -128, -127, -127], [-128], [255, 255, 0, 0], [200, 190])
    ]
    nodes += [with_weights(depthwise((3, 9), 2, (3, 3)), w, 1 / 2000) for w in ([127], [-128, -127], [-128], [255])]
    check_tuned(nodes, host=True)


def test_every_form_of_rescaling():
    endings = [RELU, {}, {"clamp": Clamp(5, 100)}, {"clamp": Clamp(-77, -1), "zero_points": (0, -77)}]
    # Scales far apart, with large sums, leave no place to cut the multipliers.
    scales = [[0.003, 0.002, 0.001], [0.23, 0.002, 3e-5], [2.7, 0.002, 3e-5]]
    nodes = []
    for epilogue, scale in itertools.product(endings, scales):
        node = conv((1, 4), 40, 3, **epilogue)
        weights, bias = node.op.weights.copy(), node.op.bias.copy()
        weights[0, ..., 1:], weights[0, ..., 0], bias[[0, 2]] = 0, 1, (0, 1 << 21)
        nodes.append(replace(node, op=replace(node.op, weights=weights, bias=bias, rescale=layers.rescale(scale))))
    kernels = kernels_for(nodes, BOARD, tuned=True)[::2]
    rescalers = {f.parameters.requantizer for k in kernels for f in k.function.with_callees() if f.routine}
    assert {(bool(r.cut), r.left > 0) for r in rescalers} == {(True, False), (False, False), (False, True)}
    check(kernels, BOARD)


def test_pools_and_arithmetic():
    nodes = [*examples(layers.pools(), 10), *examples(layers.elementwises(), 20)]
    nodes += [layers.elementwise("add", (count,), (count,)) for count in (1, 3, 4, 5, 8)]
    check(kernels_for(nodes, BOARD), BOARD)


@pytest.mark.parametrize("weight_range", [(-127, 127), (-60, 195)])
def test_only_speed_spends_two_bytes_a_weight(weight_range):
    node = conv((4, 4), 128, 16, weight_range=weight_range)
    for spends_flash in (False, True):
        kernels = variants(node, machine_of(load_board(BOARD), spends_flash=spends_flash))
        largest = max(k.weight_bytes for k in kernels if k.variant.startswith("pairs"))
        assert (largest > 1.2 * node.op.weights.size) == spends_flash
