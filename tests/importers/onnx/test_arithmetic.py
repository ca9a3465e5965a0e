"""Matrix products, elementwise operators and moves."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tests.models import check, declare, kinds, normal, parse, single

seeded = settings(derandomize=True, deadline=None, max_examples=120)
constant_side = st.sampled_from(["a", "b", ""])


def two_operands(node, shapes, constant, **constants):
    operands = dict(zip("ab", shapes, strict=True))
    inputs = ", ".join(declare(name, shape) for name, shape in operands.items() if name != constant)
    if constant:
        constants[constant] = normal(*operands[constant], seed=7)
    return parse(f"({inputs}) => (y) {{ y = {node} }}", **constants)


@seeded
@given(mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=3, max_side=3), constant_side)
def test_matmul(shapes, constant):
    check(two_operands("MatMul(a, b)", shapes.input_shapes, constant))


@pytest.mark.parametrize("shapes", [[(2, 1, 3, 2, 5), (4, 3, 5, 6)], [(1, 3, 2, 5), (4, 1, 5, 2)]])
@pytest.mark.parametrize("constant", ["a", "b", ""])
def test_matmul_where_each_side_has_batch_axes_of_its_own(shapes, constant):
    check(two_operands("MatMul(a, b)", shapes, constant))


def test_rows_times_a_constant_matrix_are_a_column_of_pixels():
    graph = check(single("MatMul", (2, 3, 4), normal(4, 5)))
    assert kinds(graph) == "Conv"
    assert graph.nodes[0].inputs[0].shape == (1, 6, 1, 4)


@seeded
@given(
    st.tuples(st.integers(0, 1), st.integers(0, 1)),
    st.tuples(st.sampled_from([1.0, -0.5]), st.sampled_from([1.0, 0.0, 2.5])),
    st.sampled_from([None, (), (1,), (4,), (1, 4), (2, 1), (2, 4)]),
    constant_side,
)
def test_gemm(transposes, factors, bias, constant):
    shapes = [shape[::-1] if flip else shape for shape, flip in zip([(2, 3), (3, 4)], transposes, strict=True)]
    node = "Gemm<transA={}, transB={}, alpha={}, beta={}>".format(*transposes, *factors)
    constants = {} if bias is None else {"c": normal(*bias)}
    check(two_operands(f"{node}({', '.join(['a', 'b', *constants])})", shapes, constant, **constants))


@seeded
@given(
    st.sampled_from(["Add(a, b)", "Sub(a, b)", "Mul(a, b)", "Div(a, b)", "Sum(a, b, a)"]),
    mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=3),
    constant_side,
)
def test_broadcasting(node, shapes, constant):
    check(two_operands(node, shapes.input_shapes, constant))


@pytest.mark.parametrize(("low", "high"), [(None, None), (-0.5, None), (None, 0.25), (-0.5, 0.25), (0.5, -0.5)])
def test_clip_by_opset(low, high):
    newer = single("Clip", (3, 7), low, high, opset=11)
    check(newer)
    check(single("Clip", (3, 7), min=low, max=high, opset=7), judge=newer)


def test_clip_and_relu_on_integers():
    check(single("Clip", (3, 7), np.uint8(20), np.uint8(200), dtype="uint8"))
    check(single("Relu", (3, 7), dtype="int8"))


@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("axis", [None, 0, 1, 2, -1])
def test_softmax_by_opset(opset, axis):
    check(single("Softmax", (2, 3, 4), axis=axis, opset=opset))


@seeded
@given(
    st.sampled_from(["constant", "edge", "reflect", "wrap"]),
    st.lists(st.integers(-3, 2), min_size=1, unique_by=lambda axis: axis % 3),
    st.data(),
    st.sampled_from(["float32", "int8"]),
)
def test_pad(mode, axes, data, dtype):
    pads = [data.draw(st.integers(-1 if mode == "constant" else 0, 2)) for _ in axes * 2]
    value = np.array(3, dtype)
    check(single("Pad", (3, 4, 5), pads, value, axes, mode=mode, dtype=dtype.removesuffix("32")))


def test_pad_from_attributes():
    check(single("Pad", (2, 3), pads=[1, 0, 0, 2], value=1.5, opset=7))


@pytest.mark.parametrize(
    ("operator", "constants", "attributes"),
    [
        ("Reshape", [[0, -1, 2]], {}),
        ("Reshape", [[4, 6]], {"allowzero": 1}),
        ("Flatten", [], {}),
        ("Flatten", [], {"axis": 0}),
        ("Flatten", [], {"axis": 4}),
        ("Flatten", [], {"axis": -1}),
        ("Squeeze", [], {}),
        ("Squeeze", [[-3]], {}),
        ("Squeeze", [], {"axes": [1], "opset": 11}),
        ("Unsqueeze", [[-1, 0]], {}),
        ("Unsqueeze", [], {"axes": [4, 1], "opset": 7}),
        ("Identity", [], {}),
        ("Dropout", [], {"ratio": 0.5, "opset": 7}),
        ("Dropout", [0.5, False], {}),
        ("Cast", [], {"to": 1}),
        ("CastLike", [1.0], {}),
        ("Transpose", [], {"perm": [1, 0, 2, 3]}),
        ("Sum", [], {}),
    ],
)
def test_operators_that_move_nothing_cost_nothing(operator, constants, attributes):
    assert kinds(check(single(operator, (2, 1, 3, 4), *constants, **attributes))) == ""


def test_transpose_reverses_by_default():
    assert kinds(check(single("Transpose", (2, 3, 4)))) == "Transpose"
