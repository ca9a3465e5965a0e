"""A network of a realistic size on every emulated board: its bits, its estimated cost and its loops."""

import re

import numpy as np
import pytest
from click.testing import CliRunner

from onnx2c_edge import api
from onnx2c_edge.cli import main
from tests.kernels.compilers import BOARDS, Object
from tests.metering import metered
from tests.models import normal, parse, save

FLASH_CACHE_BYTES = 1024
NETWORK = """(float[1,3,40,36] image) => (scores) {
    a = Conv<pads=[1,1,1,1], strides=[2,2]>(image, first)  b = Relu(a)
    c = Conv<pads=[1,1,1,1]>(b, residual)  d = Add(b, c)  e = Relu(d)
    f = Conv(e, expand)  g = Relu(f)
    h = Conv<pads=[1,1,1,1], strides=[2,2], group=40>(g, narrow)  i = Relu(h)
    j = Conv(i, mix)  k = Relu(j)
    l = Conv<pads=[2,2,2,2], group=51>(k, wide)  m = Relu(l)
    n = MaxPool<kernel_shape=[2,2], strides=[2,2]>(m)  o = Flatten(n)
    p = MatMul(o, dense)  scores = Softmax(p) }"""
FILTERS = {
    "first": (16, 3, 3, 3),
    "residual": (16, 16, 3, 3),
    "expand": (40, 16, 1, 1),
    "narrow": (40, 1, 3, 3),
    "mix": (51, 40, 1, 1),
    "wide": (51, 1, 5, 5),
}
IMAGES = normal(4, 3, 40, 36)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    filters = {name: normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in FILTERS.items()}
    return save(parse(NETWORK, **filters, dense=normal(51 * 5 * 4, 10) / 32), tmp_path_factory.mktemp("network"))


@pytest.mark.parametrize("board", BOARDS)
def test_run_on_qemu_writes_what_the_oracle_does(model, board, tmp_path):
    data = tmp_path / "images.npy"
    np.save(data, IMAGES)
    command = ["run", model, "--board", board, "--calibrate", data, "--input", data]
    for on in ("oracle", "qemu"):
        result = CliRunner().invoke(main, list(map(str, [*command, "--on", on, "-o", tmp_path / f"{on}.npz"])))
        assert result.exit_code == 0, result.output
    assert re.search(r"\d instructions", result.stdout)
    assert len(np.unique(np.load(tmp_path / "qemu.npz")["scores"])) > 3
    assert (tmp_path / "qemu.npz").read_bytes() == (tmp_path / "oracle.npz").read_bytes()


@pytest.mark.parametrize(
    ("board", "calibrate"),
    [
        *(pytest.param(b, IMAGES, id=b) for b in BOARDS),
        pytest.param("cortex-m7", None, id="float"),
    ],
)
@pytest.mark.parametrize("goal", ["balanced", "speed"])
def test_the_estimate_is_from_5_percent_under_the_meter_to_10_over(model, board, calibrate, goal):
    options = api.Options(calibrate=calibrate, optimize=goal)
    report, cost = metered(model, board, IMAGES[:1], options)
    assert 0.95 < report.estimated_cost / cost < 1.1


def test_the_estimate_counts_the_calls_of_soft_float(model):
    report, cost = metered(model, "rv32imc", IMAGES[:1])
    assert report.estimated_cost == pytest.approx(cost, rel=0.25)


@pytest.mark.parametrize(
    ("board", "calibrate"),
    [*(pytest.param(board, IMAGES, id=board) for board in BOARDS), pytest.param("cortex-m4", None, id="float")],
)
def test_no_innermost_loop_outgrows_a_flash_cache(model, board, calibrate, tmp_path):
    options = api.Options(name="net", calibrate=calibrate, optimize="speed")
    api.build(model, board=board, output=tmp_path, options=options)
    loops = Object({}, tmp_path, board, "gcc", ["-O2"]).innermost_loops()
    assert len(loops) > len(FILTERS)
    assert {where: size for where, size in loops.items() if size > FLASH_CACHE_BYTES} == {}
