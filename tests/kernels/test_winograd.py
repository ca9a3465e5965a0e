"""Winograd convolution: its algebra, when it is offered, and its code on each core that has it."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

from onnx2c_edge import oracle
from onnx2c_edge.graph import Clamp, Window
from onnx2c_edge.kernels import variants
from onnx2c_edge.kernels.drivers.winograd.schemes import SCHEMES
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of
from tests.kernels import layers
from tests.kernels.bench import Bench, check, examples

BOARDS = ["cortex-m4", "cortex-m7", "cortex-m3", "cortex-m0plus", "rv32imc"]


def conv(size, inputs, outputs, stride=1, padding=(1, 1), **options):
    return layers.conv(size, inputs, outputs, Window((3, 3), (stride, stride), padding=padding), **options)


def offered(nodes, board="cortex-m4", spends_flash=True):
    machine = machine_of(load_board(board), spends_flash=spends_flash)
    return [kernel for node in nodes for kernel in variants(node, machine) if kernel.variant.startswith("winograd")]


def names(node):
    return [kernel.variant for kernel in offered([node])]


def with_constants(node, weights, bias, scale):
    weights = np.broadcast_to(weights, node.op.weights.shape).astype(np.int16)
    op = replace(node.op, weights=weights, bias=np.array(bias), rescale=layers.rescale([scale] * len(weights)))
    return replace(node, op=op)


def with_largest_sum(largest):
    """Inputs of only 127 drive one channel's sum to `largest`, and the other's to minus that."""
    weights, bias = np.array([127, -127]).reshape(2, 1, 1, 1), largest - 9 * 4 * 127 * 255
    return with_constants(conv((6, 6), 4, 2, padding=(0, 0), zero_points=(-128, 0)), weights, [bias, -bias], 3e-6)


@st.composite
def convolutions(draw):
    before, after = (draw(st.tuples(st.integers(0, 2), st.sampled_from([0, 1, 1, 2, 7]))) for _ in range(2))
    return conv(
        draw(st.tuples(st.integers(3, 14), st.integers(3, 12))),
        draw(st.integers(1, 13)),
        draw(st.integers(1, 9)),
        draw(st.sampled_from([1, 2, 1])),
        before,
        after=after,
        batch=draw(st.sampled_from([1, 1, 2])),
        zero_points=draw(st.tuples(layers.zero_points, layers.zero_points)),
        clamp=draw(layers.clamps),
        weight_range=draw(st.sampled_from([(-127, 127), (-128, -120), (-60, 195), (-1, 1)])),
        gain=draw(st.sampled_from([1, 1, 40])),
        seed=draw(layers.seeds),
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme_is_a_filter(scheme):
    """It is bilinear, so agreeing for each single tap and input proves it for all."""
    got = np.einsum("op,pt,pi->oti", scheme.gather.matrix, scheme.g, scheme.spread.matrix)
    output, tap, source = np.indices(got.shape)
    np.testing.assert_array_equal(got, scheme.scale * (source == output * scheme.stride + tap))
    assert scheme.scale**2 * scheme.inverse % 2**32 == 2**scheme.extra


def test_it_is_offered_only_where_flash_may_be_spent():
    assert names(conv((8, 8), 4, 4)) == ["winograd 2x2", "winograd 4x4"]
    assert not offered([conv((8, 8), 4, 4)], spends_flash=False)


@pytest.mark.parametrize("board", BOARDS)
def test_no_loop_outgrows_the_flash_cache(board):
    """That would withdraw the variant in silence."""
    machine = machine_of(load_board(board))
    for inputs, stride in itertools.product((4, 8, 12, 16, 32, 64, 300), (1, 2)):
        node = conv((8, 8), inputs, 4, stride, clamp=Clamp(-77, 100), weight_range=(-9, 9))
        schemes = (
            sum(scheme.stride == stride for scheme in SCHEMES) if stride == 1 or machine.target.name == "dsp" else 0
        )
        assert sum(kernel.variant.startswith("winograd") for kernel in variants(node, machine)) == schemes


def test_it_leaves_other_convolutions_alone():
    windows = [Window((3, 3), (1, 2)), Window((3, 3), (3, 3)), Window((3, 3), dilation=(2, 2)), Window((3, 2))]
    assert not offered(layers.conv((9, 9), 4, 4, window) for window in windows)
    assert not offered([conv((8, 8), 4, 4, groups=2), conv((8, 8), 4, 4, zero_points=None)])


def test_transformed_weights_must_fit_int16():
    """The sum of a filter's taps is taken 16 times."""
    fitting, too_large = (with_constants(conv((8, 8), 1, 1), weight, [0], 1e-3) for weight in (227, 228))
    assert "winograd 4x4" in names(fitting)
    assert names(too_large) == ["winograd 2x2"]


def test_scaled_sums_must_fit_int32():
    assert "winograd 4x4" in names(with_largest_sum(2**25 - 1))
    assert names(with_largest_sum(2**25)) == ["winograd 2x2"]
    assert names(with_largest_sum(2**29 - 1)) == ["winograd 2x2"]
    assert not names(with_largest_sum(2**29))


@pytest.mark.parametrize("board", BOARDS)
def test_random_convolutions(board):
    check(offered(examples(convolutions(), 30)[BOARDS.index(board) :: len(BOARDS)], board), board)


@pytest.mark.parametrize("board", BOARDS)
def test_boundaries(board):
    """Of tiles in both directions, of groups, of unrolled loops, of an offset's reach, and of the sums."""
    nodes = [conv((size, 9 - size), size + 1, size, seed=size) for size in (1, 4, 5)]
    nodes += [conv((8, 8), inputs, 4, seed=inputs) for inputs in (16, 32, 33, 100)]
    nodes += [conv((2, 4), 2, 1400), conv((8, 8), 70, 3, 2, clamp=Clamp(-77, 100))]
    nodes += [with_largest_sum(2**25 - 1), with_constants(conv((4, 4), 3, 1), 227, [0], 1e-4)]
    kernels = [kernel for node in nodes for kernel in offered([node], board)[-1:]]
    kernels += offered([with_largest_sum(2**29 - 1)], board)
    check(kernels, board, host=board == BOARDS[0])


@pytest.mark.parametrize("board", ["cortex-m4", "cortex-m3", "cortex-m0plus"])
def test_the_largest_spread_inputs(board):
    """Each position is driven to both of its extremes, by an image with the signs of its coefficients."""
    for scheme in SCHEMES[1:] if board == "cortex-m4" else SCHEMES[1:2]:
        signs = [np.outer(*rows) for rows in itertools.product(scheme.spread.matrix, repeat=2)]
        image = np.where(np.stack([*signs, *np.negative(signs)], axis=-1)[None] > 0, 127, -128).astype(np.int8)
        node = conv(image.shape[1:3], image.shape[3], 2, scheme.stride, (0, 0), gain=0.3)
        bench = Bench(offered([node], board)[-1:])
        sample = [image if port.shape == image.shape else np.zeros(port.shape, np.int8) for port in bench.graph.inputs]
        bench.samples, bench.expected = [sample], [oracle.run(bench.graph, sample)]
        bench.check_on_qemu(board)
