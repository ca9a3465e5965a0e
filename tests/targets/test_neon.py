"""The kernels in NEON under QEMU, and their twins in plain C under the sanitizers."""

import itertools
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.footprint import linked, named_functions, plan_of
from onnx2c_edge import api, oracle, planner
from onnx2c_edge.compiler import compile_model
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    Clamp,
    Clip,
    Convert,
    Formula,
    Lookup,
    Node,
    Normalize,
    Quantization,
    Softmax,
    Tensor,
    Transpose,
    Window,
)
from onnx2c_edge.graph.formula import operand, where
from onnx2c_edge.kernels import variants
from onnx2c_edge.profile import load_board
from onnx2c_edge.run import harness, on_qemu
from onnx2c_edge.targets import machine_of
from onnx2c_edge.targets.neon.bands import BLOCK_BYTES
from tests import small_models
from tests.kernels import test_curves, test_twice
from tests.kernels.bench import Bench, kernels_for
from tests.kernels.compilers import Object, call, command
from tests.kernels.layers import conv, deep, elementwise, pool, swish, tensor, widened
from tests.kernels.test_compressed import compressed, in_bits
from tests.kernels.test_envelope import chained
from tests.kernels.test_int16 import with_int16_weights, with_zero_points
from tests.kernels.test_products import SWAPPED, product, with_byte_weights, with_int16
from tests.kernels.test_reductions import WIDTHS, norm, softmax
from tests.kernels.test_twice import depthwise, twice
from tests.models import normal, parse, save

A53, A76 = "cortex-a53", "cortex-a76"
SAME, RELU, FLOAT = Window((3, 3), padding=(1, 1)), (-128, -128), {"zero_points": None}


def is_neon(kernel):
    return any(function.template.startswith("neon/") for function in kernel.function.with_callees())


def in_neon(nodes, board):
    """The quickest for each node, which must have one."""
    machine = machine_of(load_board(board), spends_flash=False)
    return [min(filter(is_neon, variants(node, machine)), key=lambda kernel: kernel.cost) for node in nodes]


def of_bytes():
    """Each core has its own way with these."""
    for depth, channels in (3, 2), (4, 17), (15, 8), (16, 27), (50, 7), (77, 16):  # runs and groups, and their rests
        yield conv((2, 1 + depth % 7), depth, channels, seed=depth)
    yield conv((1, 2), 21, 4, weight_range=(-128, -120), zero_points=RELU)  # two products pass 16 bits
    yield conv((1, 2), 9, 5, gain=3000)  # factors past 1, and sums that saturate
    yield conv((1, 2), 300, 4, gain=30)  # rescaled sums that pass 16 bits
    yield conv((3, 7), 3, 8, Window((3, 3), (2, 1), padding=(1, 1)), clamp=Clamp(-77, 100))
    yield conv((4, 3), 5, 3, Window((2, 2), dilation=(2, 2), padding=(0, 4)), batch=2)
    yield conv((9, 1), 6, 4, Window((3, 1), padding=(1, 0)))
    yield conv((3, 3), 8, 6, Window((2, 2)), groups=2)
    yield depthwise((3, 3), 21, zero_points=RELU)
    yield depthwise((3, 4), 4, Window((2, 3), padding=(0, 1)), weight_range=(-128, -120))  # folded
    yield conv((2, 3), 11, 22, SAME, groups=11)  # depth multipliers
    yield conv((1, 3), 2, 8, Window((1, 2)), groups=2)
    yield depthwise((5, 5), 8, Window((5, 1), (2, 2)))
    yield from itertools.islice(test_twice.layers(), 0, None, 3)
    yield twice(depthwise((2, 2), 5, zero_points=RELU, shared=True))
    yield with_zero_points(widened(conv((1, 3), 22, 19), clamp=Clamp(-300, 20001)), 999, -77)
    yield widened(conv((1, 2), 7, 4), outputs=False)


def of_wider_numbers():
    yield conv((1, 2), 11, 12, weight_range=(-255, 255))
    yield deep((1, 2), 5)
    yield with_int16_weights(widened(conv((1, 1), 7, 9)), 250)
    yield with_zero_points(widened(depthwise((2, 3), 9)), -999, 0)
    yield with_int16_weights(widened(depthwise((2, 2), 5)), 250)
    yield conv((2, 3), 3, 13, SAME, clamp=Clamp(0, 6), **FLOAT)
    yield conv((1, 1), 23, 18, **FLOAT)
    yield depthwise((2, 3), 11, **FLOAT)
    yield conv((1, 2), 5, 10, Window((1, 2)), groups=5, **FLOAT)
    yield with_byte_weights(5, 3, 1, -60)
    yield with_byte_weights(3, 3, 2, -60, groups=3)
    yield product((2, 2), 5, 7, 9, (-128, 127, 3), (SWAPPED,) * 3)
    yield with_int16(product((1, 1), 2, 5, 3, (0, 5, 0)), True, False, True)
    yield with_int16(product((1, 1), 2, 5, 3, (0, 0, 0)), True, True, True)  # sums of 64 bits
    yield product((1, 2), 4, 5, 7)
    padded = Window((3, 2), (2, 1), padding=(1, 1))
    for kind in "max", "average":
        yield pool(kind, (3, 3), 19, padded, clamp=Clamp(-77, 100), seed=1)
        yield widened(pool(kind, (3, 3), 9, padded))
        yield pool(kind, (3, 3), 5, padded, **FLOAT)
    yield pool("average", (1, 257), 4, Window((1, 257)))


def formula(function, *dtypes, shapes=((1, 2, 1, 23), (1, 1, 1, 23))):
    result = function(*(operand(position, dtype) for position, dtype in enumerate(dtypes)))
    inputs = tuple(Tensor("x", shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=False))
    return Node(Formula(result), inputs, Tensor("y", shapes[0], result.dtype))


def scaled_product(a, b):
    return (((a.cast(INT32) * b.cast(INT32)).cast(INT64) * (2**31 - 1)) >> 44).cast(INT32).clamped(-9, 999).cast(INT16)


def rounded_twice(a, b):
    return a.apply("high_product", 2**30 + 5).apply("shift_away", 3) + (b.cast(INT32) >> (a & 63) - 9)


def on_each_element():
    row, flat = ((1, 2, 1, 23), (1, 1, 1, 23)), ((1, 3, 1, 7),) * 2
    yield elementwise("add", *flat, clamp=Clamp(-77, 100))
    yield elementwise("add", *row, gains=(2_000_000, -99), shift=21, zero_points=(-128, 127, -128))
    yield elementwise("add", *flat, gains=(3_243_230, 8_578_262), shift=22, zero_points=(-128, 4, -128))
    yield elementwise("mul", (2, 9), (2, 1))
    yield elementwise("div", *row, clamp=Clamp(-1, 9), **FLOAT)
    yield formula(scaled_product, INT16, INT16)
    yield formula(rounded_twice, INT32, INT8, shapes=flat)
    yield formula(lambda a, b: where((a < b) & ~(a > 9), a, b).cast(INT32).cast(INT8), INT16, INT16)
    yield formula(lambda a, b: (a.cast(INT64) * b.cast(INT64) + 5 >> 7).cast(INT32), INT32, INT32)
    yield formula(lambda a, b: a.clamped(0, 6) * a.apply("logistic") - b.cast(FLOAT32) / 9, FLOAT32, INT8)
    for wide, smooth, by_channel in ((1, 1), 1, 1), ((0, 0), 0, 1), ((1, 0), 0, 0), ((0, 1), 1, 0):
        yield swish((2, 1), 7, wide=wide, smooth=smooth, by_channel=by_channel)
    random, line = np.random.default_rng(0), (1, 37)
    yield Node(Lookup(random.integers(-128, 128, 256).astype(np.int8)), (tensor(line, 0),), tensor(line, 0))
    for dtype in INT8, INT16:
        curve = random.choice([-32768, -3, 0, 777, 32512], 513).astype(np.int16)
        yield Node(Lookup(curve), (Tensor("x", line, INT16),), Tensor("y", line, dtype))
        stored = Tensor("q", line, dtype, Quantization(0.01 if dtype == INT8 else 0.0001, -5, 8 * dtype.itemsize))
        yield Node(Convert(), (tensor(line),), stored)
        yield Node(Convert(), (stored,), tensor(line))
    yield Node(Clip(Clamp(-7, 9)), (tensor(line, 0),), tensor(line, 0))
    for types, centred in zip(WIDTHS, (True, False, False, True), strict=True):
        yield norm((2, 12), (1,), (1, 12), types, centred=centred)
        yield softmax((2, 21), types, zero_point=-128)
    yield Node(Normalize((1,), True, 1e-5, normal(1, 24), normal(1, 24)), (tensor((2, 24)),), tensor((2, 24)))
    yield Node(Softmax(), (tensor((2, 7)),), tensor((2, 7)))
    yield Node(Transpose((0, 2, 3, 1)), (tensor((1, 3, 3, 7), 0),), tensor((1, 3, 7, 3), 0))


@cache
def bench_of(layers, board):
    return Bench(in_neon(layers(), board))


EVERY = [(of_bytes, A53), (of_bytes, A76), (of_wider_numbers, A53), (on_each_element, A53)]


@pytest.mark.parametrize(("layers", "board"), EVERY)
def test_kernels_and_their_twins_give_the_oracles_bits(layers, board):
    bench_of(layers, board).check_on_qemu(board)
    bench_of(layers, board).check_on_host()


@pytest.mark.parametrize(("layers", "board"), EVERY[1:])  # the threads below have the first
def test_so_they_do_from_clang(layers, board, tmp_path):
    bench = bench_of(layers, board)
    compiled = Object(bench.files, tmp_path, board, "clang", ["-O0"])
    bench.check_on_qemu(board, files=compiled.as_library())


def test_blocks_of_a_large_image_and_compressed_weights():
    nodes = conv((30, 9), 64, 4, SAME), depthwise((30, 9), 64), conv((30, 9), 64, 4), conv((2, 9), 1100, 17)
    kernels = in_neon(nodes, A76)
    assert kernels[-1].variant == "dot 8x8"
    assert all(kernel.storage.scratch <= BLOCK_BYTES + 64 < kernel.node.inputs[0].nbytes for kernel in kernels)
    decoding = compressed([in_bits(4, (3, 3), 13, 23, SAME)], A76)
    assert is_neon(decoding[0])
    Bench([*kernels, *decoding]).check_on_qemu(A76)


def test_curves_are_within_4_units_of_the_last_place():
    x = np.resize(test_curves.arguments(2000), 12096)
    nodes = [formula(lambda a, name=name: a.apply(name), FLOAT32, shapes=[x.shape]) for name in test_curves.EXACT]
    bench = Bench(in_neon(nodes, A53))
    sample = [x if port.tensor.is_float else np.zeros(port.shape, port.dtype) for port in bench.graph.inputs]
    (outputs,) = on_qemu(bench.files, bench.graph, "net", load_board(A53), [sample]).outputs
    results = [each for each in outputs if each.dtype == np.float32]
    with np.errstate(all="ignore"):
        for exact, ours in zip(test_curves.EXACT.values(), results, strict=True):
            wanted = exact(x.astype(np.float64)).astype(np.float32)
            np.testing.assert_allclose(ours, wanted, rtol=4 * 2.0**-23, atol=test_curves.LEAST_LOGISTIC)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    text = """(float[1,8,48,48] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, first)  b = Relu(a)  c = Conv<pads=[1,1,1,1], group=32>(b, each)  d = Add(b, c)
        y = GlobalAveragePool(d) }"""
    model = parse(text, first=normal(32, 8, 3, 3) / 8, each=normal(32, 1, 3, 3) / 3)
    options = api.Options(name="net", calibrate=normal(4, 8, 48, 48), precision="int8", min_snr=-100, io_layout="nhwc")
    return save(model, tmp_path_factory.mktemp("network")), options


@pytest.mark.parametrize(
    ("board", "core", "compiler"), [("raspberry-pi-5", A76, "gcc"), ("raspberry-pi-4", "cortex-a72", "clang")]
)
def test_four_threads_under_linux(network, board, core, compiler):
    built = compile_model(network[0], board, replace(network[1], cores=4, profile="application-processor"))
    assert "net_core_start(" in built.files["net.c"] and ("vdotq" in built.files["net.c"]) == (core == A76)
    samples = [[np.random.default_rng(seed).integers(-128, 128, (1, 48, 48, 8), np.int8)] for seed in range(3)]
    building = command("clang", board) if compiler == "clang" else (built.board.core.compiler, *built.board.core.flags)
    with harness.workspace(built.files, built.graph, "net", samples, "host.c.j2") as folder:
        sources = folder / "main.c", *folder.glob("library/*.c")
        call(*building, "-O2", "-static", "-pthread", f"-I{folder}/library", *sources, "-o", folder / "program")
        subprocess.run(["qemu-aarch64", "-cpu", core, "./program"], cwd=folder, check=True, timeout=60)
        outputs = harness.read_results(folder, built.graph, samples)[0]
    np.testing.assert_array_equal(outputs, [oracle.run(built.graph, sample) for sample in samples])


@pytest.mark.parametrize(("board", "most"), [(A53, 0.4), (A76, 0.2)])
def test_instructions_a_mac_and_the_reported_figures(network, board, most):
    built = compile_model(network[0], board, network[1])
    run = on_qemu(built.files, built.graph, "net", built.board, [[np.zeros((1, 48, 48, 8), np.int8)]])
    assert run.instructions < most * built.report.macs
    assert built.report.estimated_cost == pytest.approx(run.instructions, rel=0.1)
    assert run.stack_bytes <= built.report.stack_bytes <= run.stack_bytes + 700


def test_many_like_layers_stay_within_the_reported_flash():
    """Their estimates err alike, so nothing cancels."""
    nodes = [conv((1, 3), 30 + n, 31 + n) for n in range(6)]
    plan = planner.plan(chained(nodes), board := load_board(A53))
    assert linked(plan, board).flash_bytes <= plan.flash_bytes


@pytest.mark.parametrize(
    "node",
    [
        widened(conv((9, 40), 64, 64, Window((7, 7), padding=(3, 3)), groups=64, zero_points=(0, 0))),
        widened(conv((9, 9), 16, 16, Window((9, 9), padding=(4, 4)), groups=16, zero_points=(0, 0))),
        conv((32, 32), 16, 16, Window((3, 3), padding=(1, 1)), zero_points=(-128, -128)),
    ],
    ids=["49 taps", "81 taps", "rows of taps"],
)
def test_a_stated_size_is_an_upper_bound(node):
    plan = planner.plan(chained([node]), board := load_board(A53))
    true = linked(plan, board)
    stated = {name: each for name, each in named_functions(plan).items() if each.states_size}
    assert stated and true.stack_bytes <= plan.stack_bytes
    for name, function in stated.items():
        assert true.sizes[name] <= function.code_bytes


def test_a_deep_tile_of_halves_stays_within_the_reported_flash_and_stack(tmp_path):
    """It spells out each run of its sum."""
    model = parse("(float[1,16,9,9] x) => (y) { y = Conv(x, w) }", w=normal(30, 16, 7, 7) / 30)
    plan = plan_of(save(model, tmp_path), A76, api.Options(precision="float16", input_range=(-1, 1)))
    assert any(function.template == "neon/halves/tiles.c.j2" for function in plan.functions)
    true = linked(plan, load_board(A76))
    assert true.flash_bytes <= plan.flash_bytes and true.stack_bytes <= plan.stack_bytes


def test_replaceable_weights_without_assembly(tmp_path):
    model, images = small_models.classifier(tmp_path), small_models.images()
    options = api.Options(calibrate=images, precision="int8", replaceable=True, no_assembly=True)
    api.build(model, board="raspberry-pi-5", output=tmp_path / "out", options=replace(options, name="net"))
    assert "vdotq" in (tmp_path / "out/net.c").read_text()
    assert api.verify(model, board="raspberry-pi-5", data=images, on="qemu", options=options).passed


def test_a_compile_without_the_dot_product_says_so(tmp_path):
    files = Bench(in_neon([conv((1, 1), 8, 4)], A76)).files
    with pytest.raises(AssertionError, match="They need the dot product"):
        Object(files, tmp_path, A53, "gcc", ["-fsyntax-only"])


@pytest.mark.parametrize("no_assembly", [False, True])
def test_so_does_one_for_a_system_of_32_bits(network, no_assembly, tmp_path):
    api.build(network[0], board="raspberry-pi-4", output=tmp_path, options=replace(network[1], no_assembly=no_assembly))
    words = "arm-none-eabi-gcc", "-mcpu=cortex-a72", "-fsyntax-only", tmp_path / "net.c"
    said = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert "They need a 64-bit system" in said and "--no-assembly" not in said


def test_flags_for_an_application_core_of_32_bits_are_refused(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "cortex-a53"\n[core]\nflags = ["-mcpu=cortex-a7"]')
    with pytest.raises(InputError, match="not for AArch64"):
        machine_of(load_board(tmp_path / "mine.toml"))


def test_depth_multipliers_and_attention_in_int16_take_vectors():
    nodes = conv((16, 16), 8, 16, SAME, groups=8), with_int16(product((1, 1), 48, 64, 48, (0, 0, 0)), True, True, True)
    filtering, attending = (min(variants(node, machine_of(load_board(A76))), key=lambda k: k.cost) for node in nodes)
    assert filtering.cost < 16 * 16 * 16 * 9 and attending.cost < 1.2 * 48 * 64 * 48  # their MACs


def test_libm_runs_with_no_system_under_it():
    nodes = [formula(lambda a, name=name: (a * a + 1).apply(name), FLOAT32) for name in ("sin", "erf", "log", "sinh")]
    nodes.append(formula(lambda a: a.apply("sqrt").apply("is_nan").cast(INT8), FLOAT32))  # which sets errno
    Bench(kernels_for(nodes, A53, tuned=False)).check_on_qemu(A53)
