"""The C of gathers and scatters, on indices of any value, and whole networks that are made of them."""

import numpy as np
import pytest

from onnx2c_edge import api, emit, oracle, passes, planner
from onnx2c_edge.graph import Accumulate, Gather, Node, Scatter, Slice, Tensor, Transpose
from onnx2c_edge.profile import load_board
from onnx2c_edge.run import on_host
from tests.emit.programs import assert_matches_oracle, samples_for
from tests.kernels.bench import SANITIZED, check, kernels_for
from tests.kernels.layers import tensor
from tests.models import integers, load, normal, oracle_outputs, parse, save
from tests.quantize.graphs import plainest

WILD = [5, -6, 2**31, -(2**31), 2**32, 2**32 + 1, -(2**32) + 1, 2**63 - 1, -(2**63)]


def plain(shape, dtype):
    return Tensor("t", shape, np.dtype(dtype))


def test_a_stray_index_reads_the_nearer_end_and_writes_nothing():
    model = parse("(float[5] x, int64[9] i, float[9] u) => (a, b) { a = Gather(x, i)  b = ScatterElements(x, i, u) }")
    x = normal(5)
    read, written = oracle_outputs(load(model), {"x": x, "i": np.array(WILD), "u": normal(9)})
    assert read.tolist() == [x[-1 if index > 0 else 0] for index in WILD]
    assert written.tolist() == x.tolist()


@pytest.mark.parametrize("board", ["host", "cortex-m0plus"])
def test_kernels_on_wild_indices(board):
    """The bench draws indices from the whole of their type, from its extremes, and from around 0."""
    nodes = []
    for dtype, index, width in (
        ("int8", "int64", 8),
        ("int8", "int32", 7),
        ("float32", "int64", 3),
        ("int64", "int32", 1),
    ):
        data, block = plain((2, 3, 4, width), dtype), plain((2, 5, 1, width), dtype)
        tuples, elements = plain((1, 5, 1, 1, 2), index), plain((2, 5, 1, width, 1), index)
        nodes += [
            Node(Gather((1, 2)), (data, tuples), block),
            Node(Gather((1,)), (data, elements), block),
            Node(Gather((2,)), (data, plain((1, 1, 2, 1, 1), index)), plain((2, 3, 2, width), dtype)),
            Node(Scatter((1, 2)), (data, tuples, block), data),
            Node(Scatter((1,), "max"), (data, elements, block), data),
            Node(Accumulate((1,), "mul" if width % 2 else "add"), (data, elements, block), data),
        ]
    table, sums = tensor((1, 4, 12), 0, integers(1, 4, 12)), tensor((3, 4), -9)
    nodes.append(Node(Gather((1,)), (table, plain((1, 6, 1, 1), "int32")), tensor((1, 6, 12), 0)))
    for count, gains, shift in ((128, (3000, 700), 12), (129, (2**30, 5000), 24)):
        inputs = tensor((3, 4), 5), plain((count, 1, 1), "int32"), tensor((count, 4), 127)
        nodes.append(Node(Accumulate((0,), "add", gains, shift), inputs, sums))
    check(kernels_for(nodes, board), board, host=board == "host")


def test_moves_that_change_the_number_of_rows_work_in_bands():
    nodes = [
        Node(Slice((0, 1, 0, 1), (1, 3, 2, 1)), (tensor((1, 9, 4, 3), 0),), tensor((1, 3, 2, 2), 0)),
        Node(Transpose((0, 1, 3, 2, 4, 5)), (tensor((1, 5, 4, 2, 2, 3), 0),), tensor((1, 5, 2, 4, 2, 3), 0)),
        Node(Transpose((0, 2, 1, 3)), (tensor((5, 2, 4, 6), 0),), tensor((5, 4, 2, 6), 0)),
    ]
    assert [(k.storage.bands.input_rows, k.rows) for k in kernels_for(nodes, "host")] == [(9, 3), (5, 10), (10, 5)]


def test_layers_fuse_through_them():
    model = parse(
        """(float[1,1,32,24] x) => (y) {
            a = Conv<pads=[1,1,1,1]>(x, u)  b = SpaceToDepth<blocksize=2>(a)  c = Conv(b, v)
            d = DepthToSpace<blocksize=2, mode="CRD">(c)  e = Slice(d, starts, ends, axes, steps)  y = Conv(e, w) }""",
        u=normal(16, 1, 3, 3),
        v=normal(64, 64, 1, 1),
        w=normal(1, 16, 2, 2),
        starts=[3, 1],
        ends=[-3, 99],
        axes=[2, 3],
        steps=[2, 1],
    )
    graph = passes.simplify(load(model))
    graph = passes.simplify(plainest(graph, samples_for(graph)).graph)
    plan = planner.plan(graph, load_board("host"), "ram")
    assert plan.arena_bytes < 32 * 24 * 16 / 2
    assert_matches_oracle(plan)


def test_a_scatter_works_in_place():
    model = parse("(float[1,2,64,8] x, float[1,2,3,8] u, int64[1] i) => (y) { y = TensorScatter(x, u, i) }", 24)
    plan = planner.plan(passes.simplify(load(model)), load_board("host"))
    assert plan.arena_bytes < 4096 + 300
    samples = [[normal(1, 2, 64, 8), normal(1, 2, 3, 8), np.array([at])] for at in (7, 62, *WILD)]
    results = on_host(emit.render(plan, "net", "cache"), plan.graph, "net", samples, flags=SANITIZED)
    np.testing.assert_array_equal(results, [oracle.run(plan.graph, sample) for sample in samples])


def graph_network():
    """Two rounds of messages along edges that are known only at run time: one summed, one by its largest."""
    model = parse(
        """(float[12,8] x, int64[2,40] edges) => (y) {
            from = Gather(edges, zero)  to = Gather(edges, one)
            column = Unsqueeze(to, last)  spread = Expand(column, shape)
            a = MatMul(x, u)  b = Gather(a, from)  c = ScatterElements<reduction="add">(zeros, spread, b)  d = Relu(c)
            e = Gather(d, from)  f = ScatterND<reduction="max">(d, column, e)  y = MatMul(f, v) }""",
        zero=0,
        one=1,
        last=[1],
        shape=[40, 16],
        zeros=np.zeros((12, 16), np.float32),
        u=normal(8, 16),
        v=normal(16, 3),
    )
    return model, {"x": normal(24, 12, 8), "edges": np.random.default_rng(0).integers(0, 12, (24, 2, 40))}


def text_classifier(table="", **constants):
    model = parse(
        f"""(int64[1,20] words) => (y) {{
            {table}  rows = Gather(table, words)  bag = ReduceMean<keepdims=0>(rows, axes)  y = MatMul(bag, w) }}""",
        axes=[1],
        w=normal(16, 4),
        **constants or {"table": normal(500, 16)},
    )
    return model, {"words": np.random.default_rng(0).integers(0, 500, (24, 20))}


@pytest.mark.parametrize(("make", "weights"), [(graph_network, 176), (text_classifier, 8064)])
@pytest.mark.parametrize("calibrated", [False, True])
def test_networks(tmp_path, make, weights, calibrated):
    model, data = make()
    options = api.Options(calibrate=data if calibrated else None)
    result = api.verify(save(model, tmp_path), board="host", data=data, options=options)
    assert result.passed
    assert result.report.arithmetic == ("integer" if calibrated else "float")
    assert result.report.weight_bytes < weights * (1 if calibrated else 4) + 300
    assert result.report.arena_bytes < (2500 if calibrated else 6000)  # no index is expanded to every channel
    assert result.comparisons[1].snr_db > 24


@pytest.mark.parametrize("scale", [0.02, np.linspace(0.01, 0.1, 500, dtype=np.float32)])
def test_a_table_that_is_stored_in_8_bits_stays_so(tmp_path, scale):
    zero = integers(*np.shape(scale), dtype=np.uint8) if np.ndim(scale) == 0 else np.full(500, 128, np.uint8)
    stored = integers(500, 16, dtype=np.uint8)
    model, _ = text_classifier("table = DequantizeLinear<axis=0>(q, s, z)", q=stored, s=scale, z=zero)
    result = api.verify(save(model, tmp_path), board="host")  # random words must lie within the table
    assert result.passed
    assert result.report.weight_bytes < stored.size + 4 * np.size(scale) + 300
    assert result.comparisons[1].snr_db > 60
