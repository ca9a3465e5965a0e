"""Reported flash and stack bound the linked program's, with all that the toolchain links for it, on every core."""

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.footprint import CORES, linked, named_functions, plan_of
from onnx2c_edge.kernels.footprint import is_typical
from onnx2c_edge.options import Options
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of
from tests.models import normal, parse, save

SPECTRUM = """(float[1,20,1] x) => (y, z) {
    s = DFT <onesided = 1> (x)  f = Flatten(s)  p = MatMul(f, w)  n = LayerNormalization(p, gain)  y = LogSoftmax(n)
    a = Sin(f)  z = ReduceL2(a)
}"""
SEQUENCE = """(float[6,1,10] x) => (y) {
    s = GRU <hidden_size = 12> (x, entry, feedback)  r = Reshape(s, rows)  n = LayerNormalization(r, wide_gain)
    t = Transpose <perm = [0, 2, 1]> (n)  p = MatMul(n, t)  y = Softmax(p)
}"""
INDICES = """(int64[3,7] x, int64[5] at, int64[3,9] by) => (y, z, d) {
    g = Gather <axis = 1> (x, at)  p = Pad <mode = "reflect"> (g, pads)  q = Div(p, by)  y, z = TopK(q, two)
    c = Cast <to = 11> (g)  d = Sqrt(c)
}"""
BRANCH = """(float[1,9] x, bool c) => (y) {
    y = If(c) <then_branch = a () => (float[1,9] t) { t = Tanh(x) },
               else_branch = b () => (float[1,9] e) { e = Exp(x) }>
}"""
LOOP = """(float[1,9] x, float[5,1,9] rows) => (y, z) {
    y, z = Scan(x, rows) <num_scan_inputs = 1, body = b (float[1,9] h, float[1,9] r) => (float[1,9] g, float[1,9] o) {
        s = Add(h, r)  g = Tanh(s)  o = Softmax(g)
    }>
}"""
RECURRENT = {"entry": normal(1, 36, 10), "feedback": normal(1, 36, 12), "rows": [1, 6, 12], "wide_gain": normal(12)}
MODELS = {
    "float": (parse(SPECTRUM, w=normal(22, 5), gain=normal(5)), None),
    "int8": (parse(SEQUENCE, **RECURRENT), "int8"),
    "int16": (parse(SEQUENCE, **RECURRENT), "int16"),
    "64 bits": (parse(INDICES, pads=[0, 2, 0, 2], two=[2]), None),
    "branch": (parse(BRANCH), None),
    "loop": (parse(LOOP), None),
}
WIDER = {("float", "cortex-m55"): 1.11}  # many small layers and few weights: the miss that docs/memory.md describes


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("name", MODELS)
def test_flash_and_stack_bound_the_linked_program(name, core, tmp_path):
    model, precision = MODELS[name]
    np.savez(data := tmp_path / "data.npz", x=normal(4, 6, 1, 10))
    options = Options(calibrate=data, precision=precision, min_snr=0) if precision else Options()
    plan = plan_of(save(model, tmp_path), core, options)
    true = linked(plan, load_board(core))
    stack = true.stack_bytes + true.static_bytes
    assert stack <= plan.stack_bytes <= stack + 512
    share = WIDER.get((name, core), 1.1)
    assert true.flash_bytes <= plan.flash_bytes <= max(share * true.flash_bytes, true.flash_bytes + 512)
    for title, function in named_functions(plan).items():
        if function.traits and not is_typical(function):
            assert true.sizes.get(title, 0) <= function.code_bytes, title


@pytest.mark.parametrize("core", CORES)
def test_each_core_has_its_own_measurements(core):
    assert machine_of(load_board(core)).measured_as == core


@pytest.mark.parametrize(
    ("flag", "nearest"), [("-mfloat-abi=soft", "cortex-m3"), ("-mfloat-abi=hard -mfpu=fpv5-sp-d16", "cortex-m4")]
)
def test_a_core_with_less_floating_point_takes_the_libraries_of_one_like_it(flag, nearest):
    board = load_board("cortex-m7")
    core = replace(board.core, flags=("-mthumb", "-mcpu=cortex-m7", *flag.split()), features=None)
    assert machine_of(replace(board, core=core)).measured_as == nearest
