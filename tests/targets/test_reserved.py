"""A board that reserves r9 keeps tuned code, which leaves that register alone."""

import itertools
import re

import pytest

from onnx2c_edge.kernels import variants
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of
from tests.kernels.bench import Bench
from tests.kernels.test_compilers import small_layers


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55"])
def test_every_layer_stays_right_and_nearly_as_fast(core, tmp_path):
    (board := tmp_path / "board.toml").write_text(f'extends = "{core}"\n[core]\nreserved = ["r9"]\n')
    free, reserving = (machine_of(load_board(name), spends_flash=False) for name in (core, board))
    chosen = {}
    for node in small_layers():
        fastest = [min(kernel.cost for kernel in variants(node, machine)) for machine in (free, reserving)]
        assert fastest[1] <= 1.45 * fastest[0]
    for node, spends_flash in itertools.product(small_layers(), (True, False)):
        for kernel in variants(node, machine_of(load_board(board), spends_flash=spends_flash)):
            if routines := [each.routine for each in kernel.function.with_callees() if each.routine]:
                assert not any(re.search(r"\br9\b", line) for routine in routines for line in routine.lines)
                chosen.setdefault((kernel.variant, node.output.shape, node.output.dtype), kernel)
    Bench(list(chosen.values())).check_on_qemu(board)


@pytest.mark.parametrize(("core", "register"), [("cortex-m4", "r10"), ("cortex-m0plus", "r5"), ("rv32imc", "s1")])
def test_a_routine_that_needs_another_reserved_register_is_withdrawn(core, register, tmp_path):
    (board := tmp_path / "board.toml").write_text(f'extends = "{core}"\n[core]\nreserved = ["{register}"]\n')
    free, reserving = (routines_for(machine_of(load_board(name))) for name in (core, board))
    assert reserving < free
    assert not any(re.search(rf"\b{register}\b", line) for routine in reserving for line in routine.lines)


def routines_for(machine):
    kernels = (kernel for node in itertools.islice(small_layers(), 8) for kernel in variants(node, machine))
    return {each.routine for kernel in kernels for each in kernel.function.with_callees() if each.routine}
