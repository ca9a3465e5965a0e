"""The variants of the DSP family, each at its own boundaries."""

from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Clamp, Window
from onnx2c_edge.kernels import machine_of, variants
from onnx2c_edge.kernels.dsp.smlal import LARGEST_SUM
from onnx2c_edge.profile import load_board
from tests.kernels import layers
from tests.kernels.bench import check, kernels_for
from tests.kernels.layers import conv

BOARD = "cortex-m4"


def offered(nodes, variant, every=False):
    """The variant's kernels. Each node must have one."""
    kernels = [k for k in kernels_for(nodes, BOARD, every=every) if k.variant.startswith(variant)]
    assert {id(kernel.node) for kernel in kernels} == set(map(id, nodes))
    return kernels


def reaching(largest, signs):
    """A layer whose channels' sums are all but 0 for inputs of -128, and `largest` times their sign for 127."""
    node = conv((1, 4), 32, len(signs), zero_points=(-128, 0))
    weights = np.broadcast_to(127 * np.reshape(signs, (-1, 1, 1, 1)), node.op.weights.shape).astype(np.int16)
    bias = np.array(signs) * (largest - 32 * 127 * 255)
    rescale = layers.rescale([100 / largest] * len(signs))
    return replace(node, op=replace(node.op, weights=weights, bias=bias, rescale=rescale))


def test_smlal_at_its_boundaries():
    nodes = [conv((1, 1 + n % 7), 16 + n, n, seed=n) for n in [*range(1, 10), 16, 17]]
    nodes += [conv((2, 3), depth, 6, weight_range=(-60, 60), seed=depth) for depth in (31, 48, 65, 97)]
    nodes += [
        conv((5, 4), 3, 7, Window((3, 3), padding=(1, 1)), clamp=Clamp(-77, 100), weight_range=(-255, 255)),
        conv((4, 4), 10, 6, Window((2, 2)), groups=2, gain=40),
    ]
    check(offered(nodes, "smlal") + offered([conv((1, 3), 32, 9)], "smlal", every=True), BOARD)


def test_smlal_parts_its_largest_sums():
    check(offered([reaching(LARGEST_SUM - 1, [1, 1, 1, -1, -1, 1, -1, -1])], "smlal"), BOARD)


def test_smlal_needs_room_in_its_fields_and_in_flash():
    def has_smlal(largest, spends_flash):
        machine = machine_of(load_board(BOARD), spends_flash=spends_flash)
        return any(kernel.variant.startswith("smlal") for kernel in variants(reaching(largest, [1, -1]), machine))

    assert has_smlal(LARGEST_SUM - 1, True)
    assert not has_smlal(LARGEST_SUM, True)
    assert not has_smlal(LARGEST_SUM - 1, False)
