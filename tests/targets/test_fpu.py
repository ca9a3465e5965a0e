"""float32 kernels for the FPU. The Cortex-M4 multiplies and adds apart, and the other cores use VFMA."""

import math
import re

import msgspec
import numpy as np
import pytest

from onnx2c_edge import emit, oracle, planner
from onnx2c_edge.graph import Clamp, Graph, Port, Window
from onnx2c_edge.kernels import variants
from onnx2c_edge.profile import load_board
from onnx2c_edge.run import on_qemu
from onnx2c_edge.targets import machine_of
from tests.kernels import layers
from tests.kernels.bench import check, examples, kernels_for

both_arithmetics = pytest.mark.parametrize("board", ["cortex-m4", "cortex-m33"])


def conv(*arguments, **options):
    return layers.conv(*arguments, zero_points=None, **options)


def depthwise(size, channels, taps, stride=1, **options):
    window = Window(taps, (stride, stride), padding=(taps[0] // 2, taps[1] // 2))
    return conv(size, channels, channels, window, groups=channels, **options)


def check_fpu(nodes, board, every=False, **options):
    check(kernels_for(nodes, board, tuned=True, every=every), board, **options)


def alone(node, board):
    source, output = (Port(name, t.shape, t.dtype, t) for name, t in (("x", node.inputs[0]), ("y", node.output)))
    return planner.plan(Graph((source,), (output,), (node,)), load_board(board), "speed")


def cortex_m4_with(abi):
    board = load_board("cortex-m4")
    core = msgspec.structs.replace(
        board.core, flags=("-mthumb", "-mcpu=cortex-m4", f"-mfloat-abi={abi}"), features=None
    )
    return msgspec.structs.replace(board, core=core)


def test_random_convolutions():
    counts = {"pointwise": 6, "spatial": 5, "grouped": 4, "depthwise": 25}
    check_fpu([n for kind in counts for n in examples(layers.convolutions(kind, False), counts[kind])], "cortex-m4")


@both_arithmetics
def test_tile_boundaries(board):
    channels, depths = (1, 3, 4, 5, 7, 8, 9, 11, 12, 13, 24, 27), (1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17)
    nodes = [conv((1, 1 + n % 9), *sizes, seed=n) for n, sizes in enumerate(zip(depths[::-1], channels, strict=True))]
    check_fpu(nodes, board, host=board == "cortex-m4")


@both_arithmetics
def test_depthwise_block_boundaries(board):
    sizes = [(1, 1), (7, 1), (9, 1), (5, 2), (3, 4), (2, 5), (2, 8), (2, 9), (2, 16)]
    nodes = [depthwise(size, 2, (3, 3), 1 + n % 2) for n, size in enumerate(sizes)]
    nodes += [depthwise((6, 11), 2, (7, 7)), depthwise((1, 40), 2, (1, 31)), depthwise((20, 1), 2, (15, 1))]
    check_fpu(nodes, board, every=True, host=False)


def test_offsets_beyond_the_reach_of_one_instruction():
    nodes = [conv((1, 5), depth, 3) for depth in (82, 83, 84, 126, 249, 250, 255, 1100)]
    nodes += [conv((1, 5), 2, 1100), depthwise((2, 7), 300, (3, 3)), depthwise((3, 130), 2, (3, 3))]
    check_fpu(nodes, "cortex-m4", host=False)


@pytest.mark.parametrize("make", [lambda **o: conv((1, 4), 1, 2, **o), lambda **o: depthwise((2, 2), 2, (1, 1), **o)])
def test_a_clamp_keeps_nan_and_limits_infinity(make):
    node = make(clamp=Clamp(0, 6))
    plan = alone(node, "cortex-m4")
    assert plan.layers[0].variant.startswith("fpu")
    sample = [np.resize(np.float32([np.nan, -np.nan, np.inf, -np.inf]), node.inputs[0].shape)]
    result = on_qemu(emit.render(plan, "net", "m"), plan.graph, "net", load_board("cortex-m4"), [sample])
    np.testing.assert_array_equal(result.outputs[0], oracle.run(plan.graph, sample))


@pytest.mark.parametrize(("abi", "assembled"), [("softfp", True), ("soft", False)])
def test_the_float_abi_decides_between_the_bodies(abi, assembled):
    plan = alone(conv((4, 4), 32, 16), "cortex-m4")
    sample = [np.ones((1, 4, 4, 32), np.float32)]
    result = on_qemu(emit.render(plan, "net", "m"), plan.graph, "net", cortex_m4_with(abi), [sample])
    np.testing.assert_allclose(result.outputs[0], oracle.run(plan.graph, sample), atol=1e-4)
    assert (result.instructions < 3 * plan.graph.macs) == assembled


def test_a_board_without_an_fpu_is_offered_plain_c():
    for machine in map(machine_of, (cortex_m4_with("soft"), load_board("cortex-m3"))):
        assert all(kernel.variant.startswith("c ") for kernel in variants(conv((4, 4), 8, 8), machine))


def test_a_routine_saves_the_float_registers_that_its_caller_keeps():
    """The generated C holds nothing in s16 to s31 across a call, so only the application would notice."""
    nodes = [conv((1, 4), 9, channels) for channels in (1, 2, 3, 12)] + [
        depthwise((9, 9), 2, (n, n)) for n in (1, 3, 5)
    ]
    for kernel in kernels_for(nodes, "cortex-m4", tuned=True, every=True):
        for routine in filter(None, (function.routine for function in kernel.function.with_callees())):
            text = "\n".join(routine.lines)
            highest = max(map(int, re.findall(r"\bs(\d+)\b", text)), default=0)
            saved = "{d8}" if highest < 18 else f"{{d8-d{highest // 2}}}"
            assert highest < 16 or (f"vpush {saved}" in text and f"vpop {saved}" in text)


def test_a_convolution_takes_under_three_modelled_cycles_a_mac():
    plan = alone(conv((12, 12), 24, 24, Window((3, 3), padding=(1, 1)), clamp=Clamp(0, math.inf)), "cortex-m4")
    assert plan.cost < 3 * plan.graph.macs
