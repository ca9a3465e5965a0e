"""Whole generated libraries for tests."""

import numpy as np

from onnx2c_edge import emit, oracle, passes, planner
from onnx2c_edge.profile import load_board
from onnx2c_edge.run import on_host
from tests.kernels.bench import SANITIZED
from tests.models import integers, load, normal, parse
from tests.quantize.graphs import plainest


def samples_for(graph, count=2):
    return [
        [(normal if port.tensor.is_float else integers)(*port.tensor.shape, seed=seed) for port in graph.inputs]
        for seed in range(count)
    ]


def assert_matches_oracle(plan):
    samples = samples_for(plan.graph)
    results = on_host(emit.render(plan, "net", "model.onnx"), plan.graph, "net", samples, flags=SANITIZED)
    for sample, outputs in zip(samples, results, strict=True):
        for got, wanted in zip(outputs, oracle.run(plan.graph, sample), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def network(board, *, integer=True):
    """A plan with every common kind of layer."""
    model = parse(
        """(float[1,3,11,9] image) => (scores) {
            a = Conv<pads=[1,1,1,1]>(image, w1)  b = Relu(a)
            c = Conv<pads=[1,1,1,1], group=10>(b, w2)  d = Conv(c, w3)  e = Add(b, d)
            f = MaxPool<kernel_shape=[2,2], strides=[2,2]>(e)  g = GlobalAveragePool(f)  h = Flatten(g)
            i = MatMul(h, w4)  scores = Softmax(i) }""",
        w1=normal(10, 3, 3, 3),
        w2=normal(10, 1, 3, 3) / 3,
        w3=normal(10, 10, 1, 1) / 3,
        w4=normal(10, 7) / 9,
    )
    graph = passes.simplify(load(model))
    if integer:
        graph = passes.simplify(plainest(graph, samples_for(graph, 8)).graph)
    return planner.plan(graph, load_board(board))


def write(files, folder):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder
