"""Helium kernels: the assembly under QEMU, and the C body over the same packed data under the sanitizers."""

from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Clamp, Window
from onnx2c_edge.kernels import variants
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of
from tests.kernels import layers
from tests.kernels.bench import check, examples, kernels_for
from tests.kernels.layers import conv, elementwise, pool

BOARD = "cortex-m55"


def is_helium(kernel):
    return any(function.template.startswith("helium/") for function in kernel.function.with_callees())


def check_helium(nodes, *, every=False, host=True):
    check([k for k in kernels_for(nodes, BOARD, tuned=True, every=every) if is_helium(k)], BOARD, host=host)


def depthwise(size, channels, taps=(3, 3), stride=1, **options):
    window = Window(taps, (stride, stride), padding=(taps[0] // 2, taps[1] // 2))
    return conv(size, channels, channels, window, groups=channels, **options)


def filled(node, weight, scale):
    """Inputs of only -128, or only 127, drive these sums to their bounds."""
    weights = np.full_like(node.op.weights, weight)
    weights[3] = -weights[3].clip(-127)
    count = len(weights)
    return replace(
        node, op=replace(node.op, weights=weights, bias=np.arange(count), rescale=layers.rescale([scale] * count))
    )


def test_random_convolutions():
    counts = {"pointwise": 6, "spatial": 5, "grouped": 3, "depthwise": 20}
    check_helium(node for kind, count in counts.items() for node in examples(layers.convolutions(kind), count))


def test_boundaries_of_groups_units_and_blocks():
    channels = [1, 2, 3, 5, 7, 8, 9, 16, 63, 64, 65, 126, 128, 131]
    check_helium(conv((1, 1 + n % 7), 6 + n, n, shared=n % 3 == 0, seed=n) for n in channels)


def test_trimmed_groups_and_units():
    ranges = [(-127, 127), (-60, 195)]
    nodes = [
        conv((1, 6), 9 * n, n, shared=n % 3 == 0, weight_range=ranges[n % 5 == 1]) for n in (1, 3, 6, 11, 12, 13, 51)
    ]
    kernels = filter(is_helium, kernels_for(nodes, BOARD, tuned=True, every=True))
    check([k for k in kernels if next(k.function.with_callees()).parameters.trimmed], BOARD)


def test_boundaries_of_held_vectors_and_of_loops():
    depths = [1, 15, 16, 17, 32, 33, 48, 49, 96, 97, 112, 113, 144, 273, 320, 385, 700]
    check_helium((conv((1, 6), depth, 9, seed=depth) for depth in depths), every=True, host=False)


def test_weights_of_nine_bits():
    nodes = [conv((1, 4), depth, n, weight_range=(-60, 195)) for depth, n in ((3, 5), (50, 8), (500, 67))]
    check_helium([*nodes, depthwise((4, 5), 11, weight_range=(-255, 255))], every=True)


def test_depthwise_slices_and_channel_boundaries():
    nodes = [depthwise((5, 4), channels, stride=1 + channels % 2) for channels in (7, 8, 9, 16, 17, 127, 128, 300)]
    nodes += [depthwise((9, width), 8, stride=stride) for width in (12, 13, 26, 48, 71) for stride in (1, 2)]
    nodes += [depthwise((11, 30), 10, (7, 7)), depthwise((230, 1), 9, (15, 1)), depthwise((1, 40), 9, (1, 5), gain=40)]
    nodes += [depthwise((9, 9), 8, (9, 9)), depthwise((50, 1), 3, (41, 1), weight_range=(-255, 255))]
    check_helium(nodes)


def test_a_depthwise_output_of_int16_spares_the_channels_that_are_still_to_be_read():
    node = layers.widened(depthwise((6, 6), 24, stride=2), inputs=False)
    assert node.output.nbytes < node.inputs[0].nbytes
    check_helium([node] * 6)  # the bench puts about half of those that allow it in place


def test_the_largest_sums_and_far_offsets():
    nodes = [conv((1, 3), 4100, 2), conv((1, 3), 2, 4100)]
    for weight in (127, -127, -128):
        nodes.append(filled(conv((1, 3), 2000, 5, zero_points=(-128, 0)), weight, 1 / 600_000))
        nodes.append(filled(depthwise((3, 3), 5, zero_points=(-128, 0)), weight, 1 / 2700))
    check_helium(nodes, host=False)


def test_pools_and_arithmetic():
    nodes = [*examples(layers.pools(), 10), *examples(layers.elementwises(), 25)]
    for channels in (4, 7, 8, 15, 16, 17, 32):
        window = Window((3, 2), (2, 2), padding=(1, 0))
        nodes += [
            pool(kind, (5, 4), channels, window, clamp=Clamp(-9, 90), seed=channels) for kind in ("max", "average")
        ]
    nodes += [elementwise(function, (count,), (count,)) for function in ("add", "mul") for count in (1, 3, 4, 5, 8)]
    nodes += [elementwise("add", (9,), (9,), gains=(1 << s >> 3, -1), shift=s) for s in (1, 16, 17, 22)]
    nodes += [elementwise("add", (9,), (9,), zero_points=(0, 0, 0), gains=(4_000_000, 3_000_001), shift=26)]
    nodes += [elementwise("mul", (1, 3, 2, 13), (1, 1, 1, 13))]
    check_helium(nodes)


def test_dsp_kernels_serve_where_helium_has_none():
    node = conv((6, 6), 4, 8, Window((3, 3)), groups=4)
    kernels = [kernel for kernel in kernels_for([node], BOARD, tuned=True) if not is_helium(kernel)]
    check(kernels, BOARD, host=False)


def test_common_layers_run_fastest_on_helium():
    machine = machine_of(load_board(BOARD), spends_flash=False)
    nodes = [conv((8, 8), 3, 8, Window((3, 3))), conv((1, 1), 100, 10), depthwise((8, 8), 13, (7, 7))]
    nodes += [pool("max", (8, 8), 16, Window((2, 2), (2, 2))), elementwise("mul", (1, 4, 4, 16), (1, 1, 1, 16))]
    assert all(is_helium(min(variants(node, machine), key=lambda kernel: kernel.cost)) for node in nodes)
