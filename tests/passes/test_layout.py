"""Reshapes and Transposes vanish wherever they can, and the numbers stay the same."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx2c_edge import passes
from onnx2c_edge.graph import Transpose
from tests.models import check, declare, kinds, load, normal, parse

W = normal(3, 3, 3, 3)


def after_conv(nodes, **constants):
    """A channels-last input, as tf2onnx writes it, and then a convolution whose output is c, [1,3,4,5]."""
    start = "t = Transpose<perm=[0,3,1,2]>(x)  c = Conv<pads=[1,1,1,1]>(t, w)"
    return parse(f"(float[1,4,5,3] x) => (y) {{ {start}  {nodes} }}", w=W, **constants)


@pytest.mark.parametrize(
    ("nodes", "constants", "expected"),
    [
        ("a = Add(c, t)  y = Transpose<perm=[0,2,3,1]>(a)", {}, "Conv Elementwise"),
        ("a = Mul(k, c)  y = Transpose<perm=[0,2,3,1]>(a)", {"k": normal(4, 1)}, "Conv Elementwise"),
        ("g = GlobalAveragePool(c)  a = Mul(g, c)  y = GlobalMaxPool(a)", {}, "Conv AveragePool Elementwise MaxPool"),
        ("f = Flatten(c)  y = MatMul(f, k)", {"k": normal(60, 2)}, "Conv Reshape Conv"),
        (
            "f = Flatten(c)  a = Add(f, b)  y = MatMul(a, k)",
            {"k": normal(60, 2), "b": normal(60)},
            "Conv Elementwise Reshape Conv",
        ),
        ("m = ReduceMean<keepdims=0>(c, k)  y = GlobalAveragePool(m)", {"k": [3]}, "Conv AveragePool AveragePool"),
        ("y = ReduceMean(c, k)", {"k": [1]}, "Conv Reduce"),
        ("s = Softmax<axis=1>(c)  y = Transpose<perm=[0,2,3,1]>(s)", {}, "Conv Softmax"),
        ('p = Pad<mode="edge">(c, k)  y = GlobalMaxPool(p)', {"k": [0, 1, 2, 0, 0, 0, 1, 1]}, "Conv Pad MaxPool"),
        (
            "q = QuantizeLinear(c, s)  d = DequantizeLinear(q, s)  y = GlobalMaxPool(d)",
            {"s": 0.5},
            "Conv Convert Convert MaxPool",
        ),
        ("y = Identity(c)", {}, "Conv Transpose"),
    ],
)
def test_what_remains(nodes, constants, expected):
    assert kinds(check(after_conv(nodes, **constants))) == expected


def test_a_pool_over_the_whole_image_keeps_its_rows_and_columns():
    assert check(after_conv("y = GlobalAveragePool(c)")).nodes[1].op.window.size == (4, 5)


def test_a_channels_first_input_is_transposed_once_for_all_its_readers():
    text = "(float[1,3,4,5] x) => (y) { c = Conv<pads=[1,1,1,1]>(x, w)  a = Add(x, c)  y = GlobalMaxPool(a) }"
    assert kinds(check(parse(text, w=W))) == "Transpose Conv Elementwise MaxPool"


def test_a_move_that_must_stay_is_made_on_integers():
    graph = check(parse("(int8[1,3,3,3] x) => (y) { d = DequantizeLinear(x, s)  y = Conv(d, w) }", s=0.01, w=W))
    assert kinds(graph) == "Transpose Convert Conv"


def test_transposes_that_no_single_one_can_replace():
    text = "(float[2,3] x) => (y) { a = Transpose(x)  b = Reshape(a, shape)  y = Transpose(b) }"
    assert kinds(check(parse(text, shape=[2, 3]))) == "Transpose Reshape Transpose"


@st.composite
def tangles(draw):
    """A random branching graph of moves, and of all that moves sink through."""
    shapes = {"x": tuple(draw(st.lists(st.integers(1, 4), min_size=2, max_size=4)))}
    lines, constants = [], {}

    def constant(value):
        constants[f"k{len(constants)}"] = value
        return f"k{len(constants) - 1}"

    for index in range(draw(st.integers(2, 10))):
        source = draw(st.sampled_from(list(shapes)[-2:]))
        shape, rank = shapes[source], len(shapes[source])
        moves = ["turn", "turn", "reshape", "pad", "concat", "slice"]
        match draw(st.sampled_from([*moves, "constant", "join", "mean", "dense", "conv", "unary"])):
            case "turn":
                order = draw(st.permutations(range(rank)))
                node, shape = f"Transpose<perm={order}>({source})", tuple(shape[axis] for axis in order)
            case "reshape":
                left, sizes = math.prod(shape), []
                for _ in range(draw(st.integers(0, 3))):
                    sizes.append(draw(st.sampled_from([size for size in range(1, 13) if left % size == 0])))
                    left //= sizes[-1]
                node, shape = f"Reshape({source}, {constant([*sizes, left])})", (*sizes, left)
            case "constant":
                operand = constant(normal(*(size if draw(st.booleans()) else 1 for size in shape), seed=index))
                node = "{}({}, {})".format(
                    draw(st.sampled_from(["Sub", "Mul"])), *draw(st.permutations([source, operand]))
                )
            case "join":
                fitting = [n for n, s in shapes.items() if len(s) == rank and all(np.equal(s, shape) | np.equal(s, 1))]
                node = "Sub({}, {})".format(*draw(st.permutations([source, draw(st.sampled_from(fitting))])))
            case "pad":
                pads = [draw(st.sampled_from([0, 0, 1])) for _ in range(2 * rank)]
                node = f'Pad<mode="{draw(st.sampled_from(["constant", "edge"]))}">({source}, {constant(pads)})'
                shape = tuple(size + pads[axis] + pads[rank + axis] for axis, size in enumerate(shape))
            case "concat":
                axis = draw(st.integers(0, rank - 1))
                across = (*shape[:axis], None, *shape[axis + 1 :])
                fitting = [
                    n for n, s in shapes.items() if len(s) == rank and (*s[:axis], None, *s[axis + 1 :]) == across
                ]
                other = draw(st.sampled_from(fitting))
                node = f"Concat<axis={axis}>({other}, {constant(normal(*shape))}, {source})"
                shape = (*shape[:axis], shapes[other][axis] + 2 * shape[axis], *shape[axis + 1 :])
            case "slice":
                axis, step = draw(st.integers(0, rank - 1)), draw(st.sampled_from([1, 1, 2, -1]))
                start, end = draw(st.integers(0, shape[axis] - 1)), 9999 * step
                node = f"Slice({source}, {', '.join(constant([each]) for each in (start, end, axis, step))})"
                shape = (*shape[:axis], len(range(shape[axis])[start:end:step]), *shape[axis + 1 :])
            case "mean":
                axes = draw(st.lists(st.integers(0, rank - 1), min_size=1, max_size=2, unique=True))
                node = f"ReduceMean({source}, {constant(axes)})"
                shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
            case "dense":
                node, shape = f"MatMul({source}, {constant(normal(shape[-1], 3) / 2)})", (*shape[:-1], 3)
            case "conv" if rank in (3, 4):
                weights = constant(normal(2, shape[1], *[2] * (rank - 2)) / 2)
                node, shape = f'Conv<auto_pad="SAME_LOWER">({source}, {weights})', (shape[0], 2, *shape[2:])
            case _:
                node = f"{draw(st.sampled_from(['Relu', 'Softmax']))}({source})"
        shapes[f"t{index}"] = shape
        lines.append(f"t{index} = {node}")
    outputs = {list(shapes)[-1], draw(st.sampled_from(list(shapes)[1:]))}
    return f"({declare('x', shapes['x'])}) => ({', '.join(sorted(outputs))}) {{ {'  '.join(lines)} }}", constants


@settings(derandomize=True, deadline=None, max_examples=400)
@given(tangles(), st.booleans())
def test_random_graphs(tangle, channels_last):
    text, constants = tangle
    check(parse(text, **constants), tolerance=1e-3, channels_last_io=channels_last)


def test_a_deep_graph():
    block = "c{n} = Conv<pads=[1,1,1,1]>(r{m}, w)  a{n} = Add(c{n}, r{m})  r{n} = Relu(a{n})"
    blocks = "  ".join(block.format(m=n, n=n + 1) for n in range(700))
    graph = passes.simplify(load(parse(f"(float[1,3,4,5] r0) => (r700) {{ {blocks} }}", w=W)))
    assert len(graph.nodes) == 1402
    assert sum(isinstance(node.op, Transpose) for node in graph.nodes) == 2
