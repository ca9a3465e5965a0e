"""Tuned kernels: the assembly under QEMU, and the C body over the same packed data under the sanitizers."""

from dataclasses import replace

import numpy as np
import pytest

from onnx2c_edge.graph import Window
from tests.kernels import layers
from tests.kernels.bench import check, examples, kernels_for
from tests.kernels.layers import conv, pool

pytestmark = pytest.mark.parametrize("board", ["cortex-m4"])


def check_tuned(nodes, board, every=False):
    check(kernels_for(nodes, board, tuned=True, every=every), board)


def depthwise(size, channels, taps, stride=1, **options):
    window = Window(taps, (stride, stride), padding=(taps[0] // 2, taps[1] // 2))
    return conv(size, channels, channels, window, groups=channels, **options)


@pytest.mark.parametrize(("kind", "count"), [("pointwise", 20), ("spatial", 16), ("grouped", 10), ("depthwise", 30)])
def test_random_convolutions(board, kind, count):
    check_tuned(examples(layers.convolutions(kind), count), board)


def test_tile_boundaries_in_pixels_and_channels(board):
    check_tuned((conv((1, 1 + n % 7), 6, n, seed=n) for n in [*range(1, 15), 17, 18, 19, 24, 25]), board)


def test_tile_boundaries_in_depth(board):
    depths = [*range(1, 10), 15, 16, 17, 31, 32, 33, 36, 37, 64, 67]
    check_tuned((conv((1, 3), depth, 9, seed=depth) for depth in depths), board)


def test_every_unrolling(board):
    check_tuned([conv((2, 3), 75, 27), depthwise((7, 19), 3, (3, 3)), depthwise((11, 1), 5, (4, 1))], board, every=True)


def test_depthwise_block_boundaries(board):
    sizes = [(n, 1) for n in (1, 5, 6, 7, 13)] + [(3, n) for n in (2, 3, 4, 5, 6, 7, 12, 13, 17)]
    check_tuned((depthwise(size, 3, (3, 3), stride) for size in sizes for stride in (1, 2)), board)


def test_offsets_beyond_the_reach_of_one_instruction(board):
    nodes = [
        conv((1, 3), 4100, 2),
        conv((1, 3), 2, 4100),
        depthwise((2, 7), 1100, (3, 3)),
        depthwise((3, 2100), 2, (3, 3)),
    ]
    check_tuned(nodes, board)


@pytest.mark.parametrize("depth", [64, 250, 260, 2000])
def test_the_largest_sums(board, depth):
    """Inputs of only -128, or only 127, drive these sums to their proven bounds."""
    nodes = []
    for weight in (127, -127, -128):
        node = conv((1, 3), depth, 5, zero_points=(-128, 0))
        weights = np.full_like(node.op.weights, weight)
        weights[3] = -weights[3].clip(-127)
        op = replace(node.op, weights=weights, bias=np.arange(5), rescale=layers.rescale([1 / (300 * depth)] * 5))
        nodes.append(replace(node, op=op))
    check_tuned(nodes, board)


def test_pools_and_additions(board):
    nodes = [*examples(layers.pools(), 40), *examples(layers.elementwises(), 40)]
    nodes += [pool("average", (16, rows), 6, Window((16, rows))) for rows in (16, 17)]
    nodes += [layers.elementwise("add", (count,), (count,)) for count in range(1, 10)]
    check(kernels_for(nodes, board), board)
