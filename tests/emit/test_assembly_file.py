"""The assembly has a file of its own, and a compile for the board's core does not lose it in silence."""

import re
import subprocess
from functools import cache

import pytest

from onnx2c_edge import api, emit
from tests.emit.programs import network, write
from tests.kernels.compilers import C_WARNINGS, command
from tests.models import normal, parse, save

LOSS = "net.c loses its tuned kernels"
HARD = "-mfloat-abi=hard"


@cache
def library(board, integer=True):
    return emit.render(network(board, integer=integer), "net", "m.onnx")


def test_each_routine_is_in_the_file_and_has_its_twin_in_c():
    code, assembly = library("cortex-m4")["net.c"], library("cortex-m4")["net_assembly.h"]
    routines = re.findall(r"\* Layer \d.*\n \*/\n#if (\w+)\nO2C_ASSEMBLY void (\w+)\(", assembly)
    assert len(routines) == assembly.count("__asm__") > 0
    assert routines == re.findall(r"#if !(\w+) /\*.*\nO2C_FUNCTION void (\w+)\(", code)
    assert "__asm__" not in code


def test_a_library_of_plain_c_has_no_such_file():
    assert "assembly" not in "".join([*library("host"), library("host")["net.c"]])


def compiled(folder, board, compiler, flags, integer=True):
    """The exit status, and whether the compiler spoke of the loss. It may say nothing else."""
    source = write(library(board, integer), folder) / "net.c"
    words = ["gcc"] if compiler == "pc" else ["arm-none-eabi-gcc", "-mthumb"]
    if compiler == "clang":
        words = ["clang", "--target=arm-none-eabi", *command("clang", board)[-2:]]
    done = subprocess.run([*words, "-fsyntax-only", *flags, source], capture_output=True, text=True)
    assert (LOSS in done.stderr and "--no-assembly" in done.stderr) or not done.stderr
    return done.returncode, LOSS in done.stderr


@pytest.mark.parametrize(
    ("board", "compiler", "flags", "integer"),
    [
        ("cortex-m4", "gcc", "-mcpu=cortex-m4 -mno-unaligned-access", True),
        ("cortex-m4", "gcc", "-mcpu=cortex-m4 -mno-unaligned-access -w -DARDUINO", True),
        ("cortex-m4", "gcc", "-mcpu=cortex-m4", False),
        ("cortex-m3", "clang", "-mcpu=cortex-m3", True),
        ("cortex-m33", "gcc", "-mcpu=cortex-m33+nodsp", True),
        ("cortex-m55", "gcc", f"-mcpu=cortex-m55+nomve {HARD}", True),
        ("cortex-m55", "gcc", "-mcpu=cortex-m55", True),
        ("cortex-m55", "clang", f"-mcpu=cortex-m55 {HARD}", True),
    ],
)
def test_a_compile_for_the_boards_core_says_that_it_falls_back(tmp_path, board, compiler, flags, integer):
    assert compiled(tmp_path, board, compiler, flags.split(), integer) == (0, True)
    assert compiled(tmp_path, board, compiler, [*flags.split(), "-DO2C_PLAIN_C", *C_WARNINGS], integer) == (0, False)


def test_gcc_can_make_that_an_error_only_where_it_knows_the_core(tmp_path):
    assert compiled(tmp_path, "cortex-m4", "gcc", ["-mcpu=cortex-m4", "-mno-unaligned-access", "-Werror"]) == (1, True)
    assert compiled(tmp_path, "cortex-m55", "gcc", ["-mcpu=cortex-m33", "-Werror"]) == (0, True)


@pytest.mark.parametrize(
    ("board", "compiler", "flags"),
    [
        ("cortex-m4", "gcc", "-mcpu=cortex-m4"),  # integers need no FPU
        ("cortex-m4", "clang", "-mcpu=cortex-m4 -munaligned-access"),
        ("cortex-m4", "pc", ""),
        ("cortex-m4", "gcc", "-mcpu=cortex-m3"),
        ("cortex-m4", "clang", "-mcpu=cortex-m0plus"),
        ("cortex-m0plus", "gcc", "-mcpu=cortex-m4"),
        ("cortex-m55", "gcc", f"-mcpu=cortex-m33 {HARD}"),
        ("cortex-m55", "clang", "-mcpu=cortex-m33"),
        ("cortex-m55", "pc", ""),
        ("rv32imc", "pc", ""),
    ],
)
def test_any_other_compile_is_silent(tmp_path, board, compiler, flags):
    assert compiled(tmp_path, board, compiler, [*flags.split(), *C_WARNINGS]) == (0, False)


@pytest.mark.parametrize(
    ("call", "no_assembly"),
    [
        ("MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", False),
        ("Softmax<axis=1>(x)", False),
        ("Conv<group=16, pads=[1,1,1,1]>(x, w)", True),
    ],
)
def test_tuned_c_is_missed_like_assembly(tmp_path, call, no_assembly):
    model = parse(f"(float[1,16,8,8] x) => (y) {{ y = {call} }}", w=normal(16, 1, 3, 3))
    samples = normal(8, 16, 8, 8)
    options = api.Options(name="net", calibrate=samples, io_layout="nhwc", no_assembly=no_assembly, min_snr=-100)
    api.build(save(model, tmp_path), board="cortex-m33", output=tmp_path / "out", options=options)
    assert not (tmp_path / "out/net_assembly.h").exists()
    words = ["arm-none-eabi-gcc", "-mcpu=cortex-m33+nodsp", "-fsyntax-only", tmp_path / "out/net.c"]
    assert LOSS in subprocess.run(words, capture_output=True, text=True).stderr
