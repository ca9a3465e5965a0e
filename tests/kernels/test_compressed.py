"""Bit-packed and entropy-coded weights, decoded into each core's kernels."""

import random
from dataclasses import replace

import numpy as np
import pytest

from onnx2c_edge.graph import Window
from onnx2c_edge.kernels import stored_bytes, variants
from onnx2c_edge.profile import Memory, load_board
from onnx2c_edge.targets import machine_of
from tests.kernels.bench import check
from tests.kernels.layers import conv, deep, widened

PADDED = Window((3, 3), padding=(1, 1))
M4 = machine_of(load_board("cortex-m4"), spends_flash=False)


def stored(node, storage="packed", *, zeros=0.0, change=lambda weights: weights):
    weights = change(node.op.weights) * (np.random.default_rng(0).random(node.op.weights.shape) >= zeros)
    return replace(node, op=replace(node.op, weights=weights.astype(np.int16), storage=storage))


def in_bits(bits, *shape, **options):
    return stored(conv(*shape, weight_range=(-(1 << bits - 1), (1 << bits - 1) - 1), seed=bits, **options))


def in_float(node):
    floats = conv(
        node.inputs[0].shape[1:3], node.inputs[0].shape[3], len(node.op.bias), node.op.window, zero_points=None
    )
    scales = np.linspace(0.01, 0.03, len(node.op.bias), dtype=np.float32)
    op = replace(node.op, weights=node.op.weights * scales[:, None, None, None], weight_scales=scales)
    return replace(floats, op=replace(op, bias=floats.op.bias, rescale=None))


def slice_width(kernel):
    return next(f.parameters.cut.width for f in kernel.function.with_callees() if f.stem.startswith("sliced"))


def compressed(nodes, board):
    """One for each node: in the narrowest slices, and tuned where the core has such a kernel."""
    chooser, machine, chosen = random.Random(0), machine_of(load_board(board)), []
    for node in nodes:
        kernels = [kernel for kernel in variants(node, machine) if kernel.decodes]
        kernels = [kernel for kernel in kernels if not kernel.variant.startswith("c ")] or kernels
        width = min(map(slice_width, kernels))
        chosen.append(chooser.choice([kernel for kernel in kernels if slice_width(kernel) == width]))
    return chosen


@pytest.mark.parametrize("board", ["cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55", "rv32imc"])
def test_every_core_decodes_into_its_own_kernels(board):
    nodes = [
        in_bits(4, (3, 3), 13, 23, PADDED),  # the last slice steps back
        in_bits(3, (4, 3), 67, 67, PADDED, groups=67),
        stored(conv((2, 3), 70, 24, weight_range=(-60, 60)), "coded", zeros=0.8),
    ]
    check(compressed(nodes, board), board, host=False)


def test_every_width_of_weight_and_kind_of_layer():
    nodes = [
        stored(conv((1, 3), 64, 20, weight_range=(0, 1), shared=True), change=lambda weights: 2 * weights - 1),
        in_bits(2, (2, 2), 200, 22, groups=2, batch=2),
        widened(in_bits(5, (1, 3), 45, 30)),
        in_bits(6, (3, 1), 101, 13),
        in_bits(7, (1, 1), 150, 17, bias=10**6),
        stored(conv((1, 1), 300, 9), "coded", zeros=0.999),  # runs longer than a token holds
        stored(conv((1, 1), 300, 8), "coded", zeros=1),  # a code of one symbol
        stored(conv((1, 1), 300, 8, weight_range=(-60, 195)), "coded", zeros=0.5),
        in_float(in_bits(4, (1, 3), 70, 20)),
        in_float(in_bits(4, (2, 3), 40, 40, PADDED, groups=40)),
    ]
    check(compressed(nodes, "cortex-m4"), "cortex-m4")


@pytest.mark.parametrize(
    ("node", "share"),
    [
        (in_bits(4, (4, 4), 64, 64, PADDED), 0.51),
        (stored(conv((4, 4), 64, 64, PADDED, weight_range=(-1, 1))), 0.27),
        (stored(conv((4, 4), 64, 64, PADDED), "coded", zeros=0.8), 0.35),
        (stored(conv((4, 4), 64, 64, PADDED), "coded", zeros=0.99), 0.05),
    ],
    ids=["int4", "ternary", "80% zeros", "99% zeros"],
)
def test_sizes_with_biases_and_multipliers(node, share):
    sizes = [kernel.weight_bytes for kernel in variants(node, M4)]
    assert max(sizes) < 0.6 * node.op.weights.size  # none is left in bytes
    assert min(sizes) < share * stored_bytes(replace(node.op, storage="bytes"))
    assert stored_bytes(node.op) == pytest.approx(min(sizes), rel=0.03, abs=200)


def test_a_layer_stays_in_bytes_where_that_is_smaller_or_nothing_else_is_asked():
    for node in (in_bits(4, (2, 2), 8, 8), conv((2, 2), 64, 64, weight_range=(-1, 1))):
        assert not any(kernel.decodes for kernel in variants(node, M4))


def test_no_slice_cuts_a_long_bias_down_to_a_word():
    """NEON keeps such biases as int64, whether the weights are decoded or only copied from a slow flash."""
    machine, node = machine_of(load_board("cortex-a53")), deep((2, 2), 4)
    offered = [*variants(stored(node), machine), *variants(node, replace(machine, memory=Memory(wait_states=5)))]
    check(list({kernel.variant: kernel for kernel in offered}.values()), "host")
