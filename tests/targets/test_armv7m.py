"""The Cortex-M3's kernels: the assembly under QEMU, and the C body over the same packed data under the sanitizers."""

from dataclasses import replace

import numpy as np
import pytest

from onnx2c_edge.graph import Window
from onnx2c_edge.kernels import variants
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of
from onnx2c_edge.targets.armv7m.pairs import split
from tests.kernels import layers
from tests.kernels.bench import check, examples, kernels_for
from tests.kernels.layers import conv

BOARD = "cortex-m3"


def check_tuned(nodes):
    check(kernels_for(nodes, BOARD, tuned=True), BOARD)


def depthwise(size, channels, taps, stride=1):
    window = Window(taps, (stride, stride), padding=(taps[0] // 2, taps[1] // 2))
    return conv(size, channels, channels, window, groups=channels)


def test_every_pair_of_weights_is_exact_for_the_extreme_inputs():
    weights = np.stack(np.meshgrid(np.arange(-255, 256), np.arange(-255, 256)), axis=-1).reshape(-1, 2)
    kept, rest = split(weights)
    np.testing.assert_array_equal(kept + rest, weights)
    assert not rest[2 * abs(weights[:, 0]) + abs(weights[:, 1]) < 254][:, 0].any()
    w0, w1 = kept.T
    for x0, x1 in [(-128, -128), (-128, 127), (127, -128), (127, 127)]:
        staged = (x0 - 128) & 0xFFFF | x1 << 16
        top = (staged * (w1 + (w0 << 16))).astype(np.int32) >> 16
        np.testing.assert_array_equal(top, (x0 - 128) * w0 + (x1 + 1) * w1 - (w1 > 0))


def test_only_speed_spends_two_bytes_a_weight():
    node = conv((1, 3), 256, 12, weight_range=(-60, 60))
    frugal = variants(node, machine_of(load_board(BOARD), spends_flash=False))
    assert max(kernel.weight_bytes for kernel in frugal) < 1.1 * node.op.weights.size
    assert min(variants(node, machine_of(load_board(BOARD))), key=lambda kernel: kernel.cost).variant.startswith("wide")


def test_random_convolutions():
    kinds = {"pointwise": 8, "spatial": 5, "grouped": 5, "depthwise": 20}
    check_tuned(node for kind, count in kinds.items() for node in examples(layers.convolutions(kind), count))


@pytest.mark.parametrize("largest_weight", [80, 127], ids=["no remainders", "remainders"])
def test_tile_boundaries(largest_weight):
    depths, channels = [1, 2, 3, 4, 5, 6, 7, 31, 32, 33, 67], [1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 25]
    check_tuned(
        conv((1, 1 + n % 7), depth, count, weight_range=(-largest_weight, largest_weight), seed=n)
        for n, (depth, count) in enumerate(zip(depths, channels[:: 1 if largest_weight < 127 else -1], strict=True))
    )


def test_the_largest_sums_and_offsets_and_depthwise_block_boundaries():
    nodes = [conv((1, 3), 1400, 2), conv((1, 3), 2, 1400), depthwise((2, 7), 700, (3, 3))]
    for weight in (127, -128, 255):
        node = conv((1, 3), 300, 5, zero_points=(-128, 0))
        weights = np.full_like(node.op.weights, weight)
        weights[3] *= -1
        op = replace(node.op, weights=weights, bias=np.arange(5), rescale=layers.rescale([1 / 180_000] * 5))
        nodes.append(replace(node, op=op))
    kernels = kernels_for(nodes, BOARD, tuned=True)
    sizes = [(1, 1), (13, 1), (5, 2), (4, 3), (2, 7), (2, 8), (2, 14)]
    blocks = [depthwise(size, 2, (3, 3), stride) for size in sizes for stride in (1, 2)]
    blocks += [depthwise((3, width), 2, (7, 7)) for width in (3, 10, 11)] + [depthwise((9, 1), 2, (31, 1))]
    check(kernels + kernels_for(blocks, BOARD, tuned=True, every=True)[::3], BOARD)
