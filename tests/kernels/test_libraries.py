"""Reported flash and stack bound the linked program's, with all that the toolchain links for it, on every core."""

import numpy as np
import pytest

from benchmarks.footprint import CORES, linked, named_functions, plan_of
from benchmarks.sizes.cores import variation
from onnx2c_edge import planner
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
# Many small layers and few weights: a miss that docs/memory.md describes.
WIDER = {("loop", "rv32imc"): 1.12}


OTHER_BOARDS = {
    "rv32im": variation("rv32imc", "-march=rv32im", "-mabi=ilp32"),
    "rv32imafc": variation("rv32imc", "-march=rv32imafc", "-mabi=ilp32f"),
    "no dsp": variation("cortex-m33", "-mthumb", "-mcpu=cortex-m33+nodsp", "-mfloat-abi=hard"),
    "soft float": variation("cortex-m4", "-mthumb", "-mcpu=cortex-m4", "-mfloat-abi=soft"),
    "aligned": variation("cortex-m3", "-mthumb", "-mcpu=cortex-m3", "-mno-unaligned-access"),
    "plain C": variation("cortex-m0plus", "-mthumb", "-mcpu=cortex-m0plus", "-DO2C_PLAIN_C"),
}


def planned(name, core, folder):
    model, precision = MODELS[name]
    np.savez(data := folder / "data.npz", x=normal(4, 6, 1, 10))
    options = Options(calibrate=data, precision=precision, min_snr=0) if precision else Options()
    return plan_of(save(model, folder), core, options)


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("name", MODELS)
def test_flash_and_stack_bound_the_linked_program(name, core, tmp_path):
    plan = planned(name, core, tmp_path)
    true = linked(plan, load_board(core))
    stack = true.stack_bytes + true.static_bytes
    assert stack <= plan.stack_bytes <= stack + 512
    share = WIDER.get((name, core), 1.1)
    assert true.flash_bytes <= plan.flash_bytes <= max(share * true.flash_bytes, true.flash_bytes + 512)


@pytest.mark.parametrize("board", OTHER_BOARDS)
@pytest.mark.parametrize("name", ["float", "int8", "loop"])
def test_boards_with_other_flags_are_bounded_too(name, board, tmp_path):
    plan = planner.plan(planned(name, "host", tmp_path).graph, OTHER_BOARDS[board])
    true = linked(plan, OTHER_BOARDS[board])
    assert true.stack_bytes + true.static_bytes <= plan.stack_bytes
    for function_name, function in named_functions(plan).items():
        if function.routine and function_name in true.frames:
            assert true.sizes[function_name] <= function.code_bytes, function_name
    share = 1.6 if board == "plain C" else 1.3
    assert true.flash_bytes <= plan.flash_bytes <= max(share * true.flash_bytes, true.flash_bytes + 512)


@pytest.mark.parametrize("core", CORES)
def test_each_core_has_its_own_libraries(core):
    assert machine_of(load_board(core)).sizes.library.core == core


@pytest.mark.parametrize(
    ("flag", "nearest"), [("-mfloat-abi=soft", "cortex-m3"), ("-mfloat-abi=hard -mfpu=fpv5-sp-d16", "cortex-m4")]
)
def test_a_core_with_less_floating_point_takes_the_libraries_of_one_like_it(flag, nearest):
    board = variation("cortex-m7", "-mthumb", "-mcpu=cortex-m7", *flag.split())
    assert machine_of(board).sizes.library.core == nearest
