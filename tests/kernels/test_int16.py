"""Convolutions and pools with int16 on either side."""

import itertools
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Clamp, Window
from onnx2c_edge.kernels import variants
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of
from tests.kernels import layers
from tests.kernels.bench import check, examples, kernels_for
from tests.kernels.layers import conv, widened

BOARD = "cortex-m4"
SIDES = [(True, True), (True, False), (False, True)]
CLAMPS = [Clamp(), Clamp(0, 32767), Clamp(0, 12345), Clamp(-9001, 255), Clamp(300, 32766)]


def mixed(nodes):
    ways = zip(nodes, itertools.cycle(SIDES), itertools.cycle(CLAMPS))
    return [widened(node, *sides, clamp) for node, sides, clamp in ways]


def test_products_at_their_boundaries():
    nodes = [conv((1, 1 + n % 4), n, 14 - n, seed=n) for n in range(1, 13)]
    nodes += [conv((2, 3), depth, 9, weight_range=(-60, 195), seed=depth) for depth in (7, 37, 64, 75)]
    nodes += [conv((5, 4), 3, 7, Window((3, 3), padding=(1, 1))), conv((4, 4), 10, 6, Window((2, 2)), groups=2)]
    nodes += [conv((2, 2), 8, 8, shared=True, seed=seed) for seed in range(3)]
    kernels = [k for k in kernels_for(mixed(nodes), BOARD) if k.variant in ("smlad 2x4", "smlad 1x6")]
    assert len(kernels) == 2 * len(nodes)
    check(kernels[0::4] + kernels[3::4], BOARD)


def test_depthwise_of_random_shapes():
    nodes = examples(layers.convolutions("depthwise"), 7)
    nodes += [conv((5, 7), 4, 4, Window((3, 3), padding=(1, 1)), groups=4, seed=seed) for seed in range(6)]
    kernels = [k for k in kernels_for(mixed(nodes), BOARD) if k.variant.endswith("planes")]
    assert sum(kernel.variant == "smlad planes" for kernel in kernels) > 9
    check(kernels, BOARD)


def test_sums_past_32_bits_take_64():
    def reaching(largest):
        node = widened(conv((1, 2), 512, 2))
        weights = np.broadcast_to(np.reshape([127, -127], (2, 1, 1, 1)), node.op.weights.shape).astype(np.int16)
        bias = np.array([-1, 1]) * (largest - 512 * 127 * 2**15)
        return replace(node, op=replace(node.op, weights=weights, bias=bias, rescale=layers.rescale([2**-17] * 2)))

    short = kernels_for([reaching(2**31 - 1)], BOARD, tuned=True)
    deep = [layers.deep((1, 3), n, wide_outputs=n != 3, shared=n == 4) for n in (1, 3, 4, 9)]
    long = kernels_for([reaching(2**31), *deep], BOARD, tuned=True)
    assert [kernel.variant for kernel in short] == ["smlad 2x4", "smlad 1x6"]
    assert [kernel.variant for kernel in long] == ["smlald 2x2", "smlald 1x4"] * 5
    check(short + long, BOARD)


def test_a_layer_that_widens_is_not_in_place():
    nodes = [conv((2, 2), 8, 8), conv((4, 4), 4, 4, Window((3, 3), (2, 2)), groups=4)]
    for node in nodes:
        assert not any(k.storage.in_place for k in variants(widened(node, False), machine_of(load_board(BOARD))))


def test_global_pools_take_their_rows_as_they_come():
    nodes = mixed([layers.pool("average", (6, 5), 3 + n, Window((6, 5))) for n in range(3)])
    nodes.append(widened(layers.pool("max", (6, 5), 3, Window((6, 5)))))
    kernels = kernels_for(nodes, "host")
    assert sum(kernel.variant == "c running" for kernel in kernels) == len(nodes)
    check(kernels, "host")


def test_depthwise_in_plain_c():
    nodes = mixed(examples(layers.convolutions("depthwise"), 6))
    check([k for k in kernels_for(nodes, "cortex-m0plus") if k.variant == "c planes"], "cortex-m0plus")
