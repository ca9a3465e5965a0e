"""Where the flash is slow, a kernel may bring its weights into scratch. Its bits stay the oracle's."""

import pytest

from onnx2c_edge import planner
from onnx2c_edge.graph import Clamp, Window
from onnx2c_edge.kernels import variants
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of
from tests.kernels.bench import check, kernels_for
from tests.kernels.layers import conv, widened
from tests.kernels.test_envelope import chained

SAME = Window((3, 3), padding=(1, 1))


def layers():
    yield conv((3, 4), 64, 64, weight_range=(-60, 60))  # whole slices, and one that may overwrite its input
    yield conv((1, 5), 101, 37, clamp=Clamp(5, 127))  # a last slice that steps back
    yield conv((2, 3), 90, 22, shared=True, weight_range=(-128, 127))
    yield conv((2, 3), 70, 30, weight_range=(-200, 50))  # nine bits
    yield conv((5, 6), 13, 22, SAME, weight_range=(-50, 50))
    yield conv((7, 7), 9, 10, Window((3, 3), (2, 2), padding=(1, 1)), weight_range=(-20, 20))
    yield conv((4, 4), 48, 28, SAME, groups=2)
    yield conv((2, 3), 40, 23, zero_points=None)
    yield widened(conv((2, 3), 80, 27))


@pytest.mark.parametrize("board", ["stm32l4r5", "stm32f103", "rp2040", "esp32-c3"])
def test_every_way_of_loading_weights_gives_the_oracles_bits(board):
    kernels = [kernel for kernel in kernels_for(layers(), board) if kernel.storage.copies_weights]
    ways = {kernel.variant.split(", ")[-1] for kernel in kernels}
    assert {"in RAM", "transformed in RAM"} <= ways
    check(kernels, board, host=board == "stm32l4r5")


def test_a_bare_core_leaves_its_weights_in_flash():
    machine = machine_of(load_board("cortex-m4"))
    assert not any(kernel.storage.copies_weights for node in layers() for kernel in variants(node, machine))


def test_loaded_weights_take_a_byte_of_flash_each_and_are_read_once():
    node = conv((8, 8), 16, 16, SAME, weight_range=(-50, 50))
    loading = [k for k in variants(node, machine_of(load_board("stm32l4r5"))) if k.storage.copies_weights]
    assert any(kernel.variant == "winograd 4x4, transformed in RAM" for kernel in loading)
    for kernel in loading:
        assert kernel.work.weight_bytes == kernel.weight_bytes < 1.25 * node.op.weights.size


def test_copies_add_only_a_few_kb_to_a_small_model():
    graph = chained([conv((5, 6), 96, 96), conv((5, 6), 96, 96, seed=1)])
    bare, chip = (planner.plan(graph, load_board(name)) for name in ("cortex-m4", "stm32l4r5"))
    assert all(layer.kernel.storage.copies_weights for layer in chip.layers)
    assert chip.ram_bytes < bare.ram_bytes + 7000


@pytest.mark.parametrize(
    ("board", "largest", "decodes"), [("esp32-c3", 3, True), ("esp32-c3", 127, False), ("stm32l4r5", 3, False)]
)
def test_weights_are_packed_where_that_is_quicker_than_reading_them(board, largest, decodes):
    graph = chained([conv((1, 1), 256, 128, weight_range=(-largest, largest))])
    assert planner.plan(graph, load_board(board), "speed").layers[0].kernel.decodes == decodes


def test_filters_too_deep_for_any_slice_stay_in_flash():
    machine = machine_of(load_board("rp2040"), spends_flash=False)
    kernels = variants(conv((2, 2), 33_000, 4, weight_range=(-3, 3)), machine)
    assert kernels and not any(kernel.storage.copies_weights for kernel in kernels)
