"""Every maximum, minimum and clamp of floats hands NaN on, whatever its sign and wherever it stands.

ONNX leaves that open, and onnxruntime's pools and reductions drop a NaN in some places of a window but not in others.
"""

import numpy as np
import pytest

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    INT64,
    Clamp,
    Clip,
    Cumulate,
    Node,
    PoolRegions,
    Rank,
    Reduce,
    Softmax,
    Tensor,
    Window,
)
from onnx2c_edge.graph.classical import Forest
from tests.kernels.bench import Bench, check, kernels_for
from tests.kernels.layers import conv, elementwise, pool, tensor

RELU, BOTH_ENDS = Clamp(0), Clamp(-0.5, 0.75)
ROWS = tensor((1, 3, 4, 9))


def pools():
    for clamp in (Clamp(), RELU, BOTH_ENDS):
        yield pool("max", (4, 5), 6, Window((2, 3), padding=(0, 1)), zero_points=None, clamp=clamp)
        yield pool("max", (2, 3), 8, Window((2, 3)), zero_points=None, clamp=clamp)  # it may take a row at a time
    yield pool("average", (4, 4), 6, Window((2, 2)), zero_points=None, clamp=RELU)
    regions = tensor((1, 5), value=np.float32([[0, 0.3, 0.4, 7.2, 2.3]]))
    for method in ("largest pixel", "largest term"):
        yield Node(PoolRegions(method, 1.0), (tensor((1, 4, 9, 3)), regions), tensor((1, 2, 3, 3)))


def lines():
    for function in ("max", "min", "log_sum_exp"):
        yield Node(Reduce(function, (3,)), (ROWS,), tensor((1, 3, 4, 1)))
    for largest, chosen in (True, 1), (False, 1), (True, 3):
        yield Node(Rank(3, largest), (ROWS,), Tensor("t", (1, 3, 4, chosen), INT64))
    for op in (Softmax(), Softmax(logarithm=True), Cumulate("log_sum_exp", 3)):
        yield Node(op, (ROWS,), ROWS)


def clamps():
    for clamp in (RELU, BOTH_ENDS):
        yield Node(Clip(clamp), (ROWS,), ROWS)
        yield elementwise("add", ROWS.shape, ROWS.shape, zero_points=None, clamp=clamp)
        yield conv((2, 5), 3, 6, zero_points=None, clamp=clamp)
        yield conv((4, 4), 5, 5, Window((2, 2)), groups=5, zero_points=None, clamp=clamp)


@pytest.mark.parametrize("board", ["host", "cortex-m4", "cortex-m55", "cortex-a53"])
def test_nan_passes_through(board):
    bench = Bench(kernels_for([*pools(), *lines(), *clamps()], board, tuned=None if board == "host" else True))
    random = np.random.default_rng(0)

    def with_some(odd, x):
        if x.dtype.kind != "f":
            return x
        return np.where(random.random(x.shape) < 0.12, random.choice(np.float32(odd), x.shape), x)

    kinds = [np.nan], [-np.nan], [np.inf, -np.inf], [np.nan, -np.nan, np.inf, -np.inf]
    bench.samples = [[with_some(odd, x) for x in bench.samples[0]] for odd in kinds]
    with np.errstate(all="ignore"):
        bench.expected = [oracle.run(bench.graph, sample) for sample in bench.samples]
    if board == "host":
        bench.check_on_host()
    else:
        bench.check_on_qemu(board)


def stumps(combine, dtype):
    """Three trees of one split. Each target meets a NaN in another tree, and the last one in none."""
    leaves = np.random.default_rng(0).standard_normal((6, 4)).astype(dtype)
    leaves[[0, 2, 4], [0, 1, 2]] = np.nan, -np.nan, np.nan
    trees, zeros = np.arange(3), np.zeros(3, np.int32)
    branches = ~np.arange(6).reshape(3, 2)
    op = Forest(trees, zeros, zeros > 0, branches, trees, zeros, leaves, np.zeros(4, dtype), combine)
    return Node(op, (tensor((8, 3)),), Tensor("t", (8, 4), leaves.dtype))


def test_the_least_or_largest_of_some_trees_leaves_may_be_nan():
    nodes = [stumps(combine, dtype) for combine in ("min", "max") for dtype in (np.float32, np.float64)]
    with np.errstate(invalid="ignore"):
        for node in nodes:
            assert np.isnan(oracle.evaluate(node, [np.full((8, 3), -1, np.float32)])[0]).tolist() == [1, 1, 1, 0]
        check(kernels_for(nodes, "host"), "host")
