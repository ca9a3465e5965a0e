"""The ESP32's kernels and the ESP32-S3's: the assembly under QEMU and our model, and its twins under the sanitizers."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.footprint import linked
from onnx2c_edge import emit, oracle, planner
from onnx2c_edge.errors import ToolError
from onnx2c_edge.graph import Clamp, Graph, Port, Window
from onnx2c_edge.kernels import variants
from onnx2c_edge.profile import load_board
from onnx2c_edge.run import on_qemu
from onnx2c_edge.targets import machine_of
from tests.kernels import bench, layers, test_twice
from tests.kernels.bench import examples, kernels_for
from tests.kernels.layers import conv, elementwise, pool
from tests.kernels.test_twice import RELU, SAME, SMALL, depthwise, twice
from tests.run import libraries

SCALAR, VECTOR = "xtensa-lx6", "xtensa-lx7"


def check(kernels, board, **options):
    """-Wundef fails a build that has lost the macros which select the assembly."""
    bench.check(kernels, board, flags=["-Wundef"], **options)


def offered(nodes, board):
    """That board's own kind of kernel, of which each layer must have some."""
    nodes, kind = list(nodes), "pie" if board == VECTOR else "mac16"
    kernels = [each for each in kernels_for(nodes, board, tuned=True) if each.variant.startswith(kind)]
    assert {id(kernel.node) for kernel in kernels} == set(map(id, nodes))
    return kernels


def has_vectors(node):
    return any(kernel.variant.startswith("pie") for kernel in variants(node, machine_of(load_board(VECTOR))))


def random_layers(**counts):
    return [node for kind, count in counts.items() for node in examples(layers.convolutions(kind), count)]


def filled(node, weight, scale):
    """Inputs of only -128, or only 127, drive these sums to their bounds."""
    weights, count = np.full_like(node.op.weights, weight), len(node.op.weights)
    weights[1] = -weights[1].clip(-127)
    op = replace(node.op, weights=weights, bias=np.arange(count), rescale=layers.rescale([scale] * count))
    return replace(node, op=op)


def test_mac16():
    nodes = [
        *random_layers(grouped=1, depthwise=2),
        *test_twice.layers(),
        *(conv((1, 2), depth, 3) for depth in (1, 36, 70)),
        filled(conv((1, 2), 511, 2), -128, 1e-5),  # 256 times the sum just fits a word
        twice(filled(conv((1, 2), 512, 2), -128, 1e-5), c0=1.3e-5),
        conv((1, 2), 9, 3, weight_range=(-255, 255)),
        twice(depthwise((3, 3), 3, weight_range=SMALL), c0=1e-12, c1=0.4999),
    ]
    kernels = [each for each in kernels_for(nodes, SCALAR, tuned=True) if each.variant.startswith("mac16")]
    assert {each.variant for each in kernels} == {"mac16", "mac16 int8", "mac16 int16"}
    check(kernels, SCALAR)


def test_mac16_on_int16():
    nodes = [
        layers.widened(conv((2, 3), 37, 5, SAME), clamp=Clamp(-3000, 20000)),
        layers.widened(conv((1, 3), 9, 3), inputs=False),
        layers.widened(depthwise((3, 5), 3)),
        layers.widened(depthwise((3, 4), 2), outputs=False),
        twice(layers.widened(conv((1, 3), 7, 4, weight_range=SMALL))),
        conv((1, 2), 6, 3, weight_range=(-30000, 30000)),
    ]
    check(offered(nodes, SCALAR), SCALAR)


def test_mac16_on_weights_that_were_widened_in_ram():
    kernels = kernels_for([twice(conv((2, 3), 21, 5)), conv((3, 3), 4, 6, SAME)], "esp32", tuned=True)
    check([each for each in kernels if each.variant == "mac16 int16, widened in RAM"], "esp32", host=False)


def test_dot_products():
    nodes = [
        *filter(has_vectors, random_layers(pointwise=2, spatial=4, grouped=2)),
        *(node for node in test_twice.layers() if node.op.groups == 1),
        *(conv((2, 2), depth, 3) for depth in (16, 32, 80, 96, 97, 128)),  # around as many as registers hold
        filled(conv((1, 2), 1000, 2), -128, 5e-6),
        conv((3, 40), 16, 2, SAME),  # the rows are further apart than a load can step
        conv((4, 3), 80, 2, Window((3, 3), (2, 1), (1, 1), (1, 1))),
    ]
    check(offered(nodes, VECTOR), VECTOR)


def test_depthwise_layers():
    nodes = [
        depthwise((3, 4), 8),
        depthwise((3, 4), 11),
        depthwise((2, 3), 5, Window((2, 2))),
        depthwise((4, 40), 4, Window((3, 3), (2, 2), padding=(1, 0)), clamp=Clamp(-20, 90)),
        depthwise((6, 5), 12, Window((5, 3), dilation=(1, 2), padding=(2, 2)), weight_range=(-255, 255)),
        depthwise((2, 2), 16, Window((1, 1))),
        filled(depthwise((7, 7), 4, Window((7, 7), padding=(1, 0))), -128, 1e-4),
        filled(depthwise((3, 3), 4), 127, 0.2),  # outputs that nearly fill a half
        filled(depthwise((3, 3), 4), 127, 2e-6),  # a factor of three digits
        twice(depthwise((4, 4), 8, bias=-(1 << 28)), **{f"c{n}": 3e-7 / (n + 1) for n in range(8)}),
        twice(depthwise((5, 6), 20, weight_range=(-5, 5)), c0=0, c5=0.125, c6=0.4999, c7=1e-12, c9=2e-8),
        twice(depthwise((4, 5), 8, weight_range=SMALL, shared=True)),
        twice(depthwise((4, 5), 8, zero_points=RELU)),
    ]
    check(offered(nodes, VECTOR), VECTOR)


def test_outputs_that_might_pass_a_half_are_not_for_vectors():
    assert not has_vectors(filled(depthwise((3, 3), 4), 127, 0.25))
    assert not has_vectors(elementwise("add", (32,), (32,), gains=(200, 100), shift=1))


def test_pools_and_sums():
    nodes = [
        pool("max", (4, 6), 16, Window((2, 2), (2, 2))),
        pool("max", (5, 4), 19, SAME, clamp=Clamp(-9, 100)),
        pool("max", (3, 3), 4, Window((1, 1), (2, 2))),
        pool("average", (4, 4), 12, Window((2, 2), (2, 2))),
        pool("average", (9, 7), 8, Window((9, 7))),
        elementwise("add", (1, 3, 2, 8), (1, 3, 2, 8)),
        elementwise("add", (32,), (32,), gains=(3_000_001, 1_234_567), shift=22, clamp=Clamp(0, 99)),
        elementwise("add", (64,), (64,), gains=(-9, 31), shift=3),
    ]
    check(offered(nodes, VECTOR), VECTOR)


def side_by_side(nodes):
    inputs, outputs = [node.inputs[0] for node in nodes], [node.output for node in nodes]
    ports = (tuple(Port(f"t{id(t)}", t.shape, t.dtype, t) for t in tensors) for tensors in (inputs, outputs))
    return Graph(*ports, tuple(nodes))


def test_a_plan_is_as_quick_and_as_small_as_it_says():
    nodes = [twice(node) for node in (conv((25, 5), 64, 64), depthwise((25, 5), 64), conv((16, 32), 16, 16, SAME))]
    plan = planner.plan(side_by_side(nodes), board := load_board(VECTOR), "speed")
    sample = [np.random.default_rng(0).integers(-128, 128, node.inputs[0].shape, np.int8) for node in nodes]
    result = on_qemu(emit.render(plan, "net", "model"), plan.graph, "net", board, [sample], flags=bench.STRICT)
    for got, wanted in zip(result.outputs[0], oracle.run(plan.graph, sample), strict=True):
        np.testing.assert_array_equal(got, wanted)
    macs = {node: node.output.count * node.op.weights[0].size for node in nodes}
    assert result.instructions < sum(count * (1.2 if node.op.groups > 1 else 0.25) for node, count in macs.items())
    assert 1 < sum(plan.layer_costs.values()) / result.instructions < 1.12
    true = linked(plan, board)
    assert true.flash_bytes <= plan.flash_bytes and max(true.stack_bytes, result.stack_bytes) <= plan.stack_bytes


@pytest.mark.parametrize(
    ("assembly", "message"),
    [
        ("addi a8, a1, 4; ee.vst.128.ip q0, a8, 0", "stored at an unaligned address"),
        ("movi a8, 1; slli a8, a8, 14; ee.movi.32.q q0, a8, 0; ee.vadds.s16 q0, q0, q0", "a sum of vectors saturated"),
        ("movi a8, 15; ee.zero.qacc; ee.srcmb.s16.qacc q0, a8, 0", "shifted by other than 16 bits"),
    ],
)
def test_the_model_stops_where_the_chip_would_go_wrong_in_silence(assembly, message):
    files = libraries.library(f'__asm__ volatile("{assembly}" : : : "a8");')
    with pytest.raises(ToolError, match=message):
        on_qemu(files, libraries.GRAPH, "net", load_board(VECTOR), [libraries.sample()])


def macros_of(plan, board, sdkconfig, flags, folder):
    files = {**emit.render(plan, "net", "model"), "sdkconfig.h": sdkconfig}
    for name in (each for each in files if "/" not in each):
        (folder / name).write_text(files[name])
    command = [board.core.compiler, "-mabi=windowed", *flags, "-E", "-dM", "net.c"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("chip", "flags", "selected"),
    [("ESP32S3", [], "11"), ("ESP32", [], "10"), ("ESP32S2", [], "00"), ("ESP32S3", ["-D__ZEPHYR__"], "00")],
)
def test_sdkconfig_selects_the_assembly_where_threads_keep_their_accumulators(tmp_path, chip, flags, selected):
    plan = planner.plan(side_by_side([depthwise((3, 4), 8)]), board := load_board(VECTOR), "speed")
    macros = macros_of(plan, board, f"#define CONFIG_IDF_TARGET_{chip} 1\n", flags, tmp_path)
    assert f"#define O2C_XTENSA {selected[0]}\n" in macros and f"#define O2C_PIE {selected[1]}\n" in macros


@pytest.mark.parametrize(
    ("size", "flags", "selected"), [(400_000, [], 0), (400_000, ["-DO2C_ESP32_REVISION_3"], 1), (400, [], 1)]
)
def test_an_arena_in_psram_takes_plain_c_where_the_chip_may_need_the_workaround(tmp_path, size, flags, selected):
    node, board = conv((size // 100, 25), 4, 4), load_board("esp32").for_two_arenas()
    plan = planner.plan(side_by_side([node]), board, slow_ram=board.slow_ram if size > board.profile.ram else None)
    assert (plan.slow_arena_bytes > 0) == (size > board.profile.ram)
    settings = "#define CONFIG_IDF_TARGET_ESP32 1\n#define CONFIG_SPIRAM_CACHE_WORKAROUND 1\n"
    assert f"#define O2C_XTENSA {selected}\n" in macros_of(plan, board, settings, flags, tmp_path)


def test_the_flags_name_the_chip(tmp_path):
    def target(*flags):
        (board := tmp_path / "mine.toml").write_text(f'extends = "esp32-s3"\ncore.flags = {list(flags)}')
        return machine_of(load_board(board)).target.name

    assert target("-mlongcalls") == target("-DCONFIG_IDF_TARGET_ESP32S3=1") == "xtensa_pie"
    assert target("-DCONFIG_IDF_TARGET_ESP32") == "xtensa"
    assert target("-DCONFIG_IDF_TARGET_ESP32S2") == target("-mabi=call0") == "portable"
