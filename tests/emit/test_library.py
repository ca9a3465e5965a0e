"""The generated files, as a firmware project meets them."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from onnx2c_edge import emit, oracle, passes, planner
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import INT8, Graph, Origin, Quantization
from onnx2c_edge.kernels import c_literal
from onnx2c_edge.profile import load_board
from onnx2c_edge.run import on_qemu
from tests.emit.programs import assert_matches_oracle, network, samples_for, write
from tests.kernels.bench import STRICT
from tests.models import load, parse

BOARDS = ["cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "rv32imc"]


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_exact_under_qemu(plan, board, flags=()):
    samples = samples_for(plan.graph)
    result = on_qemu(
        emit.render(plan, "net", "m"), plan.graph, "net", load_board(board), samples, flags=[*STRICT, *flags]
    )
    for sample, outputs in zip(samples, result.outputs, strict=True):
        np.testing.assert_array_equal(outputs, oracle.run(plan.graph, sample))
    return result


@pytest.mark.parametrize("integer", [True, False])
def test_a_whole_network_on_the_host(integer):
    assert_matches_oracle(network("cortex-m4", integer=integer))


@pytest.mark.parametrize("board", BOARDS)
def test_every_core_gives_the_oracles_bits_within_the_reported_stack(board):
    plan = network(board)
    assert assert_exact_under_qemu(plan, board).stack_bytes <= plan.stack_bytes


@pytest.mark.parametrize(
    "flags",
    [
        "-O0",
        "-Os -fno-builtin",
        "-O3 -flto",
        "-fno-omit-frame-pointer -ffixed-r9",
        "-mno-unaligned-access -w",  # it is warned of
        "-DO2C_PLAIN_C",
    ],
)
def test_compiler_flags_change_no_bit(flags):
    assert_exact_under_qemu(network("cortex-m4"), "cortex-m4", flags.split())


@pytest.mark.parametrize("board", BOARDS)
def test_an_integer_build_has_no_global_and_needs_no_library(board, tmp_path):
    plan, core = network(board), load_board(board).core
    write(emit.render(plan, "net", "m"), tmp_path)
    call(core.compiler, *core.flags, *load_board(board).emulator.flags, *STRICT, "-O2", "-c", "net.c", cwd=tmp_path)
    tools = core.compiler.removesuffix("gcc")
    text, data, bss = map(int, call(f"{tools}size", "net.o", cwd=tmp_path).splitlines()[1].split()[:3])
    assert (data, bss) == (0, 0)
    assert text <= plan.flash_bytes
    assert call(f"{tools}nm", "-g", "--defined-only", "net.o", cwd=tmp_path).split()[1:] == ["T", "net_run"]
    needed = call(f"{tools}nm", "-u", "net.o", cwd=tmp_path).split()[1::2]
    assert all(re.fullmatch(r"mem(set|cpy|move)|__aeabi_(u?idiv(mod)?|lmul)", symbol) for symbol in needed), needed


def test_two_models_link_into_a_cpp_program_and_share_an_arena(tmp_path):
    plan = network("cortex-m4")
    for name in ("first", "second"):
        write(emit.render(plan, name, "m"), tmp_path / name)
        call("gcc", *STRICT, "-c", f"{name}/{name}.c", cwd=tmp_path)
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include "first.h"
        #include "second.h"
        static FIRST_ALIGNED uint8_t arena[FIRST_ARENA_SIZE];
        int main() {
            for (int i = 0; i < FIRST_INPUT0_COUNT; i++) first_input_image(arena)[i] = static_cast<int8_t>(i);
            first_run(arena);
            for (int i = 0; i < FIRST_OUTPUT0_DIM1; i++) std::printf("%d ", first_output_scores(arena)[i]);
            for (int i = 0; i < SECOND_INPUT0_COUNT; i++) second_input0(arena)[i] = static_cast<int8_t>(i);
            second_run(arena);
            for (int i = 0; i < SECOND_OUTPUT0_COUNT; i++) std::printf("%d ", second_output0(arena)[i]);
        }""")
    call("g++", *STRICT[1:], "-Ifirst", "-Isecond", "main.cpp", "first.o", "second.o", cwd=tmp_path)
    (expected,) = oracle.run(plan.graph, [np.arange(3 * 11 * 9).astype(np.int8)])
    assert list(map(int, call("./a.out", cwd=tmp_path).split())) == 2 * expected.ravel().tolist()


def test_the_float_helpers_round_as_onnx_does(tmp_path):
    plan = network("host")
    port = plan.graph.inputs[0]
    grid = Quantization(0.25, -3)
    tensor = replace(port.tensor, quantization=grid)
    graph = Graph((replace(port, tensor=tensor),), (replace(port, tensor=tensor),), ())
    write(emit.render(planner.plan(graph, load_board("host")), "net", "m"), tmp_path)
    values = np.array([*np.arange(-40, 40, 0.125), 0.12499999, 1e30, -np.inf, np.nan], np.float32)
    (tmp_path / "main.c").write_text(f"""
        #include <math.h>
        #include <stdio.h>
        #include "net.h"
        static const float values[] = {{{", ".join(map(c_literal, values.tolist()))}}};
        int main(void) {{
            for (int i = 0; i < {len(values)}; i++)
                printf("%g ", (double)net_output0_to_float(net_input0_from_float(values[i])));
        }}""")
    call("gcc", *STRICT, "main.c", cwd=tmp_path)
    expected = oracle.dequantize(oracle.quantize(values, grid, INT8), grid)
    assert list(map(float, call("./a.out", cwd=tmp_path).split())) == expected.tolist()


def test_names_from_a_model_stay_text(tmp_path):
    names = ["a.b", "a_b", "a_b_2", "int", "0", "", "*/ #error /*", "line\nbreak\\", "??/", "größe", "输入", "*\\\n/"]
    inputs = ", ".join(f"float[2] x{n}" for n in range(len(names)))
    graph = passes.simplify(load(parse(f"({inputs}) => (y) {{ y = Mul(x0, x1) }}")))
    ports = tuple(replace(port, name=name) for port, name in zip(graph.inputs, names, strict=True))
    nodes = tuple(replace(node, origins=(Origin("*/ oops /* \\", "Mul"),)) for node in graph.nodes)
    files = emit.render(planner.plan(Graph(ports, graph.outputs, nodes), load_board("host")), "net", "*/ x.onnx")
    call("gcc", *STRICT, "-c", "net.c", cwd=write(files, tmp_path))
    assert len(set(re.findall(r"\*(net_input_\w+)\(", files["net.h"]))) == len(names)


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("kws", "kws"),
        ("float", "model_float"),
        ("Math", "model_math"),
        ("3-layer net", "model_3_layer_net"),
        ("输入", "model"),
        ("all", "model_all"),
        ("onnx2c_edge_simd", "model_onnx2c_edge_simd"),
    ],
)
def test_default_names(stem, name):
    assert emit.default_name(stem) == name
    emit.check_name(name)


@pytest.mark.parametrize("name", ["", "9lives", "a-b", "_x", "a__b", "stdint", "STRING", "o2c_min", "net\n"])
def test_unusable_names_are_refused(name):
    with pytest.raises(InputError, match="Try --name"):
        emit.check_name(name)


def test_equal_layers_share_one_function():
    model = parse(
        "(float[1,8] x) => (y) { a = MatMul(x, v) y = MatMul(a, w) }",
        v=np.eye(8, dtype="f") + 1,
        w=np.eye(8, dtype="f") + 2,
    )
    plan = planner.plan(passes.simplify(load(model)), load_board("host"))
    assert (len(plan.layers), len(plan.functions)) == (2, 1)


def test_a_runtime_of_another_version_stops_the_build(tmp_path):
    files = emit.render(network("host"), "net", "m")
    files["onnx2c_edge_kernels.h"] = re.sub(r"VERSION \d+", "VERSION 0", files["onnx2c_edge_kernels.h"])
    with pytest.raises(AssertionError, match="that was generated with it"):
        call("gcc", "-c", "net.c", cwd=write(files, tmp_path))
