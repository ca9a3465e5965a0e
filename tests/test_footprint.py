"""The report's flash and stack against the linked program's, on networks that the weights were not fitted on."""

import shutil

import numpy as np
import pytest

from benchmarks.footprint import CORES, is_close, linked, named_functions, painted_stack, plan_of
from benchmarks.random_networks import random_network
from onnx2c_edge import api, planner
from onnx2c_edge.compiler import compile_model
from onnx2c_edge.compiler.known_answer import known_answer
from onnx2c_edge.options import Options
from onnx2c_edge.profile import load_board
from tests.models import normal, parse, save
from tests.planner.graphs import random_graph, residual_network

FIRST_SEED = 10_000  # past those of benchmarks.sizes
INT16_SLACK = 720  # small int16 builds can miss the 512 bytes, as docs/memory.md says
# So do these, of about 4 KB, which multiply in C.
KNOWN_MISSES = {("cortex-m3", "ram"): 730, ("cortex-m3", "size"): 630, ("rv32imc", "size"): 620}


def assert_true_figures(plan, board, slack=512):
    true = linked(plan, board)
    assert true.flash_bytes <= plan.flash_bytes <= max(1.1 * true.flash_bytes, true.flash_bytes + slack)
    linked_ram = plan.arena_bytes + plan.state_bytes + true.stack_bytes + true.static_bytes
    assert linked_ram <= plan.ram_bytes and is_close(plan.stack_bytes, true.stack_bytes)
    for name, function in named_functions(plan).items():
        if function.routine and name in true.frames:
            assert true.sizes[name] <= function.code_bytes, name
            assert true.frames[name].own_bytes == function.routine.stack_bytes, name
    return true


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("goal", ["balanced", "speed", "size", "ram"])
def test_each_goal(core, goal):
    graph = residual_network(16, 16, 2) if goal == "speed" else random_graph(CORES.index(core) + len(goal), 6)
    assert_true_figures(
        planner.plan(graph, board := load_board(core), goal), board, KNOWN_MISSES.get((core, goal), 512)
    )


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("pausing", [{"step_budget": 60_000}, {"push_rows": True}], ids=["steps", "rows"])
def test_runs_that_pause(core, pausing):
    assert_true_figures(
        planner.plan(residual_network(16, 8, 1), board := load_board(core), "balanced", **pausing), board
    )


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("kind", ["tiny", "float", "int16", "int4"])
def test_each_kind_of_number(core, kind, tmp_path):
    model, data = random_network(FIRST_SEED + CORES.index(core), 0 if kind == "tiny" else 3, tmp_path)
    options = Options(
        io_layout="nhwc",
        calibrate=None if kind == "float" else data,
        precision="int16" if kind == "int16" else None,
        min_snr=None if kind == "float" else -100,  # so that the kind is the one asked for
        weights="int4" if kind == "int4" else None,
    )
    slack = KNOWN_MISSES.get((core, kind), INT16_SLACK if kind == "int16" else 512)
    assert_true_figures(plan_of(model, core, options), load_board(core), slack)


@pytest.mark.parametrize("core", CORES)
def test_the_deepest_path_of_calls_bounds_the_painted_stack(core):
    plan = planner.plan(residual_network(8, 8, 1), board := load_board(core), "ram")
    deepest = assert_true_figures(plan, board, KNOWN_MISSES.get((core, "ram"), 512)).stack_bytes
    assert deepest / 2 < painted_stack(plan, board) <= deepest


@pytest.mark.parametrize("core", CORES)
def test_with_a_self_test(core, tmp_path):
    model, data = random_network(FIRST_SEED + CORES.index(core), 1, tmp_path)
    options = Options(io_layout="nhwc", calibrate=None if CORES.index(core) % 2 else data, self_test=True)
    built = compile_model(model, core, options)
    true = linked(built.plan, built.board, known_answer(model.name, built.graph))
    assert "net_self_test" in true.sizes
    assert is_close(built.report.flash_bytes, true.flash_bytes)
    assert is_close(built.report.stack_bytes, true.stack_bytes + true.static_bytes)


def test_the_frame_does_not_grow_with_arrays_that_are_passed_once(tmp_path):
    layers = " ".join(f"p{n} = Gemm(x{n}, w{n}, b{n})  x{n + 1} = Relu(p{n})" for n in range(150))
    constants = {f"{name}{n}": normal(*shape) for n in range(150) for name, shape in (("w", (8, 8)), ("b", (8,)))}
    model = parse(f"(float[1,8] x0) => (x150) {{ {layers} }}", **constants)
    assert_true_figures(plan_of(save(model, tmp_path), "rv32imc", Options()), load_board("rv32imc"))


ROWS = [f"x{n}" for n in range(40)]
ODD = {
    "many arguments": f"({', '.join(f'float[4,{3 + n % 5}] {x}' for n, x in enumerate(ROWS))}) => (y) "
    f"{{ y = Concat<axis=1>({', '.join(ROWS)}) }}",
    "unsigned division": "(uint8[1,40] a, uint8[1,40] b, int32[1,40] c) => (y, z) { y = Div(a, b)  z = Div(c, c) }",
    "widened": "(int32[1,40] a, int64[1,40] b) => (y, z) { c = Cast<to=7>(a)  y = Cast<to=1>(c)  z = Cast<to=1>(b) }",
    "zeros": "(float[1,1,2,2] x, int64[1,1,2,2] i) => (y) { y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(x, i) }",
}


@pytest.mark.parametrize("name", ODD)
def test_what_gcc_adds_of_its_own_is_counted(name, tmp_path):
    for core in ("cortex-m0plus", "cortex-m4", "rv32imc"):
        plan = plan_of(save(parse(ODD[name]), tmp_path), core, Options())
        true = linked(plan, load_board(core))
        assert true.flash_bytes <= plan.flash_bytes and true.stack_bytes <= plan.stack_bytes, core


def test_a_build_does_not_take_the_constants_of_an_earlier_one(tmp_path):
    for value in ("0.0", "-0.0"):
        model = parse("(float[1,9] x) => (y) { y = Pad(x, pads, v) }", pads=[0, 1, 0, 1], v=np.float32(value))
        api.build(save(model, tmp_path), board="cortex-m4", output=tmp_path / "out", options=Options(name="net"))
        assert ("-0.0f" in (tmp_path / "out/net.c").read_text()) == (value == "-0.0")


def test_a_build_is_the_same_with_no_compiler(tmp_path, monkeypatch):
    model, data = random_network(FIRST_SEED, 2, tmp_path)
    expected = api.check(model, board="cortex-m4", options=Options(calibrate=data))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert shutil.which("arm-none-eabi-gcc") is None
    assert api.check(model, board="cortex-m4", options=Options(calibrate=data)) == expected
