"""Reported flash and stack cover the floating-point routines that the toolchain links."""

import subprocess

import pytest

from onnx2c_edge import api
from onnx2c_edge.profile import load_board
from tests.models import normal, parse, save

TEXT = """(float[1,12,1] x) => (y) {
    s = DFT <onesided = 1> (x)  f = Flatten(s)  p = MatMul(f, w)  n = LayerNormalization(p, gain)  y = LogSoftmax(n)
}"""


def linked_flash(folder, board):
    core, emulator = load_board(board).core, load_board(board).emulator
    flags = [*core.flags, *emulator.flags, "-O2", "-nostartfiles", "-Wl,--gc-sections,-e,net_run"]
    subprocess.run([core.compiler, *flags, "net.c", "-lm", "-o", "net.elf"], cwd=folder, check=True)
    sizes = subprocess.check_output([core.compiler.removesuffix("gcc") + "size", "net.elf"], cwd=folder, text=True)
    return sum(map(int, sizes.splitlines()[1].split()[:2]))


@pytest.mark.parametrize("board", ["cortex-m0plus", "cortex-m4", "rv32imc"])
def test_flash_is_an_upper_bound_of_the_linked_program(board, tmp_path):
    model = save(parse(TEXT, w=normal(14, 5), gain=normal(5)), tmp_path)
    report = api.build(model, board=board, output=tmp_path / "out", options=api.Options(name="net"))
    assert report.flash_bytes / 3 < linked_flash(tmp_path / "out", board) <= report.flash_bytes
