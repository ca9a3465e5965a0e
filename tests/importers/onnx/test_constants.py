"""Folding while compiling."""

import numpy as np
import pytest

from onnx2c_edge import api
from onnx2c_edge.errors import Refusal
from tests.models import check, kinds, load, normal, parse, save

CONSTANTS = {
    "m": normal(3, 4),
    "i": [-7, 7, 2, -1],
    "j": [2, -2, 3, 3],
    "zero": 0,
    "nine": 9,
    "two": 2,
    "back": [-1],
    "one": [1],
    "far": [-(2**63)],
    "pair": [2, 1],
}


@pytest.mark.parametrize(
    "nodes",
    [
        *(f"k = {operator}(i, j)" for operator in ["Add", "Sub", "Mul", "Div", "Mod", "Mod<fmod=1>", "Min", "Max"]),
        *(f"k = {operator}(m)" for operator in ["Abs", "Neg", "Floor", "Ceil", "Reciprocal", "Relu", "Softmax"]),
        *(f"a = Less(i, j)  b = Greater(i, zero)  k = {operator}(a, b)" for operator in ["And", "Or"]),
        "a = Equal(i, two)  b = Not(a)  k = Where(b, i, j)",
        "a = Abs(m)  k = Sqrt(a)",
        "k = Pow(m, two)",
        "k = Clip(i, zero, two)",
        "k = Cast<to=7>(m)",
        "k = Concat<axis=-1>(m, m)",
        "k = Constant<value_floats=[1.5, 2.0]>()",
        "k = Constant<value_int=3>()",
        "k = Constant<value=float[2] {1, 2}>()",
        "k = ConstantOfShape(pair)",
        "k = ConstantOfShape<value=int64[1] {5}>(pair)",
        "k = Expand(i, pair)",
        "k = Tile(m, pair)",
        "k = Gather<axis=1>(m, back)",
        "k = Gather(i, two)",
        "k = Range(zero, nine, two)",
        "k = ReduceProd(m, one)",
        "k = ReduceProd<keepdims=0>(i)",
        "k = Slice(m, one, back)",
        "k = Slice(m, back, far, one, back)",
        "k = Slice(m, far, far, one, back)",
        "k = Pad(i, pair)",
        "k = Shape<start=-1>(m)",
        "k = Size(x)",
        "t = Transpose(m)  k = MatMul(m, t)",
    ],
)
def test_folds(nodes):
    graph = check(parse(f"(float[1] x) => (y) {{ {nodes}  f = Cast<to=1>(k)  y = Add(x, f) }}", **CONSTANTS))
    assert kinds(graph) == "Elementwise"


def test_an_exporters_shape_arithmetic_vanishes():
    text = """(float[N,2,3] x) => (y) {
        s = Shape(x)
        n = Gather(s, zero)
        first = Unsqueeze<axes=[0]>(n)
        rest = Slice<starts=[1], ends=[3]>(s)
        count = ReduceProd(rest)
        shape = Concat<axis=0>(first, count)
        flat = Reshape(x, shape)
        y = MatMul(flat, w)
    }"""
    assert kinds(check(parse(text, 9, zero=0, w=normal(6, 2)), allowed={"Reshape", "MatMul"})) == "Conv"


@pytest.mark.parametrize(
    "node",
    ["ConstantOfShape(huge)", "Expand(one, huge)", "Tile(one, huge)", "Range(first, last, first)", "Add(row, column)"],
)
def test_a_fold_that_would_explode_is_refused(node):
    row = np.zeros((1, 10**4), np.float32)
    constants = {"huge": [10**6, 10**6], "one": [[1.0]], "first": 1.0, "last": 1e15, "row": row, "column": row.T}
    with pytest.raises(Refusal, match="the limit is 16,777,216") as refusal:
        load(parse(f"(float[1] x) => (y) {{ k = {node}  y = Add(x, k) }}", **constants))
    assert len(refusal.value.problems) == 1


def test_many_large_folds_are_refused_once():
    folds = " ".join(f"k{n} = Expand(one, large)" for n in range(40))
    text = f"(float[1] x) => (y) {{ {folds}  y = Sum(x, {', '.join(f'k{n}' for n in range(40))}) }}"
    with pytest.raises(Refusal, match="pass the limit") as refusal:
        load(parse(text, one=1.0, large=[2**23]))
    assert len(refusal.value.problems) == 1


def test_an_output_that_is_a_dequantised_constant_is_not_scaled_again(tmp_path):
    text = "(float[2] x) => (y, z) { y = DequantizeLinear(q, s)  z = Neg(x) }"
    path = save(parse(text, q=np.int8([10, -50]), s=0.25), tmp_path)
    assert api.check(path, board="host").outputs[0].scale is None
    found = api.run(path, board="host", data={"x": normal(1, 2)}, on="oracle")
    np.testing.assert_array_equal(found.outputs["y"], [[2.5, -12.5]])
