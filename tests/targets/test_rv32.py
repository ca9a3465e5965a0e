"""RV32 kernels: the assembly under QEMU, and the C body over the same packed data under the sanitizers."""

import re
from dataclasses import replace

import numpy as np
import pytest

from onnx2c_edge.graph import Window
from onnx2c_edge.kernels import variants
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of
from onnx2c_edge.targets.rv32.lanes import Lanes, bits_for
from tests.kernels import layers
from tests.kernels.bench import check, examples, kernels_for
from tests.kernels.layers import conv

BOARD = "rv32imc"


def tuned(nodes, *, some=None):
    """`some` keeps that many variants of each node, and different ones from node to node."""
    kept = []
    for index, node in enumerate(nodes):
        kernels = kernels_for([node], BOARD, tuned=True, seed=index)
        kept += (
            (kernels * some)[index * some % len(kernels) :][: min(some, len(kernels))] if some and kernels else kernels
        )
    return kept


def depthwise(size, channels, taps, stride=1):
    window = Window(taps, (stride, stride), padding=(taps[0] // 2, taps[1] // 2))
    return conv(size, channels, channels, window, groups=channels)


def at_the_limit(bits):
    """Each channel's weights have one sign, and add up to the most that lanes of this width admit.

    The depth is one that can't be cut into parts.
    """
    total = (1 << bits - 8) - 1
    depth = next(n for n in range(total // 127 + 1, total) if all(n % parts for parts in range(2, 17)))
    node = conv((1, 9), depth, 11, zero_points=(0, 0))
    signs = np.array([1, -1, -1, 1, 1, -1, 1, -1, -1, -1, 1])
    weights = np.outer(signs, (total + np.arange(depth)) // depth).astype(np.int16)
    assert bits_for(weights) == bits
    scales = layers.rescale(np.linspace(0.5, 0.9, 11) / total)
    return replace(node, op=replace(node.op, weights=weights[:, None, None], bias=np.arange(11), rescale=scales))


@pytest.mark.parametrize("kind", ["pointwise", "spatial", "grouped", "depthwise"])
def test_random_convolutions(kind):
    check(tuned(examples(layers.convolutions(kind), 14), some=2), BOARD)


def test_tile_boundaries():
    nodes = [conv((1, 1 + n % 10), 6 + n, n, seed=n) for n in (1, 3, 4, 5, 7, 8, 9, 16, 21, 22, 33, 67)]
    nodes += [conv((1, 8), depth, 9, seed=depth) for depth in (1, 2, 3, 4, 5, 12, 13, 14)]
    check(tuned(nodes, some=2), BOARD)


def test_the_largest_sums_of_each_lane_width():
    """Inputs of only -128, or only 127, fill every lane."""
    chosen = {}
    for bits in range(16, 26):
        for kernel in tuned([at_the_limit(bits)]):
            chosen[kernel.variant.rpartition(" ")[0], bits] = kernel
    wanted = [(kind, bits) for kind in ("packed pixels", "packed weights") for bits in range(16, 26)]
    assert ("weight quads", 25) not in chosen
    check([chosen[key] for key in [*wanted, ("weight quads", 24)]], BOARD)


def test_one_more_than_the_limit_takes_another_bit():
    assert [bits_for(np.array([[1, 1], [-100, total - 100]])) for total in (255, 256, 511, 512)] == [16, 17, 17, 18]


@pytest.mark.parametrize("bits", range(16, 33))
def test_every_guest_has_room_for_all_its_bits(bits):
    for count in range(1, 43):
        lanes = Lanes(count, bits)
        lowest_shift = {guest: shift for guests in lanes.guests for guest, shift in guests}
        assert set(lowest_shift) == set(range(lanes.words, count))
        assert all(0 <= shift <= 32 - bits for shift in lowest_shift.values())


def test_deep_layers_are_cut_into_parts():
    kernels = tuned([conv((1, 5), 600, 10)])
    cut = [k for k in kernels if any("add to the totals" in line for line in _lines(k))]
    assert {kernel.variant.split()[1] for kernel in cut} == {"pixels", "weights"}
    check(cut, BOARD)


def test_quads_of_every_width_and_cut_into_parts():
    nodes = [conv((1, 2), 3 + n, n, weight_range=(-128, 127), seed=n) for n in (4, 5, 6, 7, 28, 29, 58)]
    nodes.append(conv((1, 1), 1500, 9))
    kernels = [kernel for kernel in tuned(nodes) if "quads" in kernel.variant]
    assert len(kernels) == len(nodes)
    assert kernels[-1].function.parameters.parts > 1
    check(kernels, BOARD)


def test_depthwise_block_boundaries():
    sizes = [(1, 1), (7, 1), (13, 1), (3, 2), (4, 3), (5, 5), (7, 7), (3, 11), (2, 37)]
    nodes = [depthwise(size, 3, (3, 3), stride) for size in sizes for stride in (1, 2)]
    every = kernels_for([depthwise((5, 11), 2, (3, 3)), depthwise((4, 4), 2, (5, 5))], BOARD, tuned=True, every=True)
    check(tuned(nodes) + every[::2], BOARD)


def test_large_filters_go_a_row_of_taps_at_a_time():
    nodes = [depthwise(size, 2, (5, 5)) for size in ((3, 1), (5, 5), (2, 12), (2, 13), (2, 25))]
    nodes += [depthwise((9, 9), 2, (7, 7), 2), depthwise((3, 700), 2, (7, 3))]
    nodes.append(conv((9, 12), 2, 2, Window((4, 5), dilation=(2, 2)), groups=2, weight_range=(-255, 255)))
    kernels = kernels_for(nodes, BOARD, tuned=True, every=True)
    by_rows = [kernel for kernel in kernels if any("a row of taps" in line for line in _lines(kernel))]
    assert {kernel.node for kernel in by_rows} == set(nodes)
    check(by_rows[::2], BOARD)


def test_offsets_beyond_the_reach_of_one_instruction():
    nodes = [
        conv((1, 5), 2100, 3),
        conv((1, 5), 4, 2100),
        depthwise((3, 7), 700, (3, 3)),
        depthwise((3, 2100), 2, (3, 3)),
    ]
    check(tuned(nodes, some=4), BOARD)


def test_only_speed_spends_flash_on_weights():
    node = conv((4, 4), 32, 32, Window((3, 3)))
    kernels = variants(node, machine_of(load_board(BOARD), spends_flash=False))
    assert any(kernel.variant.startswith("packed pixels") for kernel in kernels)
    assert max(kernel.weight_bytes for kernel in kernels) <= node.op.weights.size + 8 * 32


def test_the_global_and_thread_pointers_are_left_alone():
    lines = [line for kernel in tuned([conv((4, 4), 64, 64), depthwise((9, 9), 2, (7, 7))]) for line in _lines(kernel)]
    assert lines
    assert not any(re.search(r"\b[gt]p\b", line) for line in lines)


def _lines(kernel):
    return [line for function in kernel.function.with_callees() if function.routine for line in function.routine.lines]
