"""The kernels that resize and sample images, and plans that fuse through them."""

from dataclasses import replace

import numpy as np
import pytest

from onnx2c_edge import oracle, passes, planner, quantize
from onnx2c_edge.graph import Interpolate, Node, PoolRegions, Remap, Sample
from onnx2c_edge.profile import load_board
from tests.emit.programs import assert_matches_oracle, samples_for
from tests.importers.onnx.test_vision import BOXES, resize
from tests.kernels import bench
from tests.kernels.layers import tensor
from tests.models import kinds, load, normal, onnxruntime_outputs, parse, single
from tests.quantize.graphs import plainest


def in_integers(model):
    graph = passes.simplify(load(model, channels_last_io=True))
    return passes.simplify(plainest(graph, samples_for(graph, 4)).graph)


RESIZINGS = [
    resize((1, 4, 5, 3), scales=[1, 1, 2, 2]),
    resize((1, 1, 9, 7), sizes=[1, 1, 4, 300]),
    resize((2, 3, 4, 4), scales=[1, 1, 2.5, 1]),
    resize((1, 4, 5, 3), scales=[1, 1, 2, 2], mode="linear"),
    resize((1, 1, 7, 4), sizes=[1, 1, 17, 3], mode="linear", coordinate_transformation_mode="align_corners"),
    resize((2, 3, 6), scales=[1, 1, 1.5], mode="cubic"),
    resize((1, 2, 13, 9), sizes=[1, 2, 3, 4], mode="cubic", antialias=1),
    resize(
        (1, 2, 9, 4),
        roi=[0.0, 0, 1, 0, 1, 1, 0, 1],
        sizes=[1, 2, 7, 4],
        coordinate_transformation_mode="tf_crop_and_resize",
    ),
    single("ConvTranspose", (1, 2, 5, 4), normal(2, 3, 4, 3), strides=[2, 2], pads=[1, 1, 1, 0]),
]


def test_resizing_in_any_bands():
    graphs = [*map(in_integers, RESIZINGS), *(load(model) for model in RESIZINGS[::3])]
    nodes = [node for graph in graphs for node in graph.nodes if isinstance(node.op, Remap | Interpolate)]
    assert len(nodes) == len(graphs)
    eightfold = resize((1, 8, 3, 2), scales=[1, 1, 8, 8], mode="linear")
    [blend] = [node for node in in_integers(eightfold).nodes if isinstance(node.op, Interpolate)]
    finer = replace(blend.op, rescale=replace(blend.op.rescale, multipliers=np.array(11111)))
    kernels = bench.kernels_for([*nodes, blend, replace(blend, op=finer)], "cortex-m0plus")
    assert [k.function.parameters.lanes.keeps_grid for k in kernels if k.variant == "c words"] == [True, True, False]
    bench.check(kernels, "cortex-m0plus")


@pytest.mark.parametrize("model", [RESIZINGS[3], RESIZINGS[4], RESIZINGS[6]])
def test_interpolation_in_integers_is_within_a_step(model):
    graph = in_integers(model)
    [source], [result], [sample] = graph.inputs, graph.outputs, samples_for(graph, 1)
    real = oracle.dequantize(sample[0], source.tensor.quantization).reshape(source.shape)
    wanted = oracle.quantize(onnxruntime_outputs(model, {"x": real})[0], result.tensor.quantization, np.int8)
    np.testing.assert_allclose(oracle.run(graph, sample)[0].astype(int), wanted, atol=1)


def test_sampling_stays_in_its_image_wherever_the_points_are():
    wild = [np.nan, np.inf, -np.inf, 1e30, -3e9, 1e-40]
    nodes = []
    for taps, outside, sizes in [
        (1, "zero", (4, 5)),
        (2, "mirror", (3, 1, 4)),
        (4, "reflect", (4, 5)),
        (2, "edge", (5,)),
    ]:
        points = normal(2, 12, len(sizes)) * 6
        points[0, :6, 0], points[1, :4, 0] = wild, [0.5, 1.5, 2.5, -0.5]
        inputs = tensor((2, *sizes, 3)), tensor(points.shape, value=points)
        nodes.append(Node(Sample(taps, outside), inputs, tensor((2, 12, 3))))
    regions = np.insert(BOXES, 0, [0, 1, -7, 1e20, np.nan], axis=1)
    regions = np.vstack([regions, np.resize(wild, (6, 5)), [[0, 0, 0, 1e-44, 3], [1, 5, 5, 2, 2]]]).astype(np.float32)
    average = PoolRegions("average", 0.7, half_pixel=True)
    for op in (
        average,
        replace(average, samples=2),
        PoolRegions("largest term", 1.0),
        PoolRegions("largest pixel", 0.7),
    ):
        inputs = tensor((2, 6, 7, 3)), tensor(regions.shape, value=regions)
        nodes.append(Node(op, inputs, tensor((len(regions), 2, 3, 3))))
    bench.check(bench.kernels_for(nodes, "host"), "host")


def test_a_decoder_is_fused_in_bands():
    text = """(float[1,4,12,5] x) => (y) {
        a = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, w1)  b = Relu(a)
        c = Resize<mode="linear">(b, , twice)  d = Conv<pads=[1,1,1,1]>(c, w2)  e = Resize(d, , twice)
        y = Conv<strides=[3,3]>(e, w3) }"""
    constants = {"w1": normal(4, 8, 3, 3), "w2": normal(8, 8, 3, 3), "w3": normal(1, 8, 3, 3)}
    graph = in_integers(parse(text, twice=[1.0, 1, 2, 2], **constants))
    assert quantize.arithmetic_of(graph) == "integer"
    plan = planner.plan(graph, load_board("cortex-m4"), "ram")
    assert plan.arena_bytes < max(node.output.nbytes for node in graph.nodes) / 4
    assert_matches_oracle(plan)


@pytest.mark.parametrize(("groups", "size"), [(1, 3), (4, 4)])
def test_conv_transpose_keeps_its_authors_scales(groups, size):
    text = f"""(int8[1,4,5,5] q) => (y) {{
        x = DequantizeLinear(q, step, zero)  w = DequantizeLinear<axis=1>(stored, scales)
        up = ConvTranspose<strides=[2,2], pads=[1,1,0,0], group={groups}>(x, w, bias)
        y = QuantizeLinear(up, step, zero) }}"""
    stored = np.rint(normal(4, 4 // groups, size, size) * 30).astype(np.int8)
    scales = np.array([0.002, 0.004, 0.001, 0.003], np.float32)[: 4 // groups]
    model = parse(text, stored=stored, scales=scales, bias=normal(4), step=0.1, zero=np.int8(3))
    graph = passes.simplify(quantize.quantize(passes.simplify(load(model)), None).graph)
    assert quantize.arithmetic_of(graph) == "integer"
    assert "Lookup" not in kinds(graph)
    used = np.concatenate([node.op.weights.ravel() for node in graph.nodes if node.macs])
    assert sorted(used) == sorted(stored.ravel())
    [sample] = samples_for(graph, 1)
    [expected] = onnxruntime_outputs(model, {"q": sample[0]})
    np.testing.assert_allclose(oracle.run(graph, sample)[0].astype(int), expected, atol=1)


def test_each_image_of_a_batch_may_start_below_its_first_row():
    graph = passes.simplify(load(single("ConvTranspose", (3, 2, 13), normal(2, 5, 2), pads=[2, 2])))
    plan = planner.plan(graph, load_board("host"))
    assert any(function.stem.startswith("each_remap") for function in plan.functions)
    assert_matches_oracle(plan)
