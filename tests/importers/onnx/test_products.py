"""Matrix products in every type, Einsum and attention."""

import itertools

import numpy as np
import onnx
import pytest

from onnx2c_edge import api, emit, oracle, passes, planner
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import MatMul
from onnx2c_edge.profile import load_board
from onnx2c_edge.run import on_host
from tests.kernels.bench import SANITIZED
from tests.models import (
    check,
    declare,
    integers,
    kinds,
    load,
    normal,
    onnxruntime_outputs,
    oracle_outputs,
    parse,
    random_feeds,
    save,
)


def assert_c_equals_oracle(graph):
    files = emit.render(planner.plan(graph, load_board("host"), "balanced"), "net", "test")
    sample = list(random_feeds(graph).values())
    [outputs] = on_host(files, graph, "net", [sample], flags=SANITIZED)
    for got, wanted in zip(outputs, oracle.run(graph, sample), strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(got, wanted)


def einsum(equation, shapes, dtype="float"):
    names = [f"x{index}" for index in range(len(shapes))]
    inputs = ", ".join(declare(name, shape, dtype) for name, shape in zip(names, shapes, strict=True))
    return parse(f'({inputs}) => (y) {{ y = Einsum<equation="{equation}">({", ".join(names)}) }}')


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bA", [(2, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("iii", [(3, 3, 3)]),
        ("i...j->...", [(2, 3, 4, 5)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("bqhd,bkhd->bhqk", [(2, 3, 2, 4), (2, 5, 2, 4)]),
        ("ij,kl,jk,m->li", [(2, 3), (4, 5), (3, 4), (6,)]),
        ("ij,ij,ij->j", [(2, 3), (1, 3), (2, 1)]),
        ("i,j,->ji", [(2,), (3,), ()]),
    ],
)
def test_einsum(equation, shapes):
    graph = load(einsum(equation, shapes))
    feeds = random_feeds(graph)
    [result] = oracle_outputs(graph, feeds)
    np.testing.assert_allclose(result, np.einsum(equation, *feeds.values()), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("equation", ["ij", "ij,jk->iq", "ij,jk->ii", "i,jk", "ij,ik", "i1,jk", "...i...,jk"])
def test_a_wrong_equation_is_reported(equation):
    with pytest.raises(InputError, match="Einsum"):
        load(einsum(equation, [(2, 3), (3, 4)]))


def test_products_in_other_types_through_c():
    text = """(int32[2,3] i, int64[2,3] l, double[2,3] d, double[2] c, uint8[1,2,4,5] x, int8[2,3] q)
        => (a, b, e, f, g) {
        j = Transpose(i)  a = MatMul(i, j)
        b = Einsum<equation="ij,kj->k">(l, l)
        e = Gemm<transB=1, alpha=0.5, beta=2.0>(d, d, c)
        f = ConvInteger<group=2, pads=[1,0,1,1], strides=[2,1]>(x, w, zero, w_zero)
        g = MatMulInteger(q, m, "", m_zeros) }"""
    weights = {"w": integers(4, 1, 3, 2, dtype=np.uint8), "zero": np.uint8(200), "w_zero": np.uint8(7)}
    graph = load(parse(text, **weights, m=integers(3, 4), m_zeros=integers(4)))
    feeds = random_feeds(graph)
    a, b, *_ = oracle_outputs(graph, feeds)
    np.testing.assert_array_equal(a, feeds["i"] @ feeds["i"].T)  # wrapped
    np.testing.assert_array_equal(b, np.einsum("ij,kj->k", feeds["l"], feeds["l"]))
    rest = parse(text.replace("a, b, e", "e"), **weights, m=integers(3, 4), m_zeros=integers(4))
    check(rest, tolerance=1e-9)
    assert_c_equals_oracle(graph)


@pytest.mark.parametrize("call", ["MatMul(x, w)", "MatMul(w, x)"])
def test_a_stack_of_constant_matrices_is_a_grouped_convolution(call):
    assert "MatMul" not in kinds(check(parse(f"(float[2,3,3] x) => (y) {{ y = {call} }}", w=normal(2, 3, 3))))


def test_attention_needs_no_transposes_or_scalings():
    text = """(float[1,5,8] q, float[1,6,8] k, float[1,6,8] v) => (y) {
        y = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v) }"""
    graph = check(parse(text, 23))
    assert kinds(graph).replace("Reshape ", "").removesuffix(" Reshape") == "MatMul Softmax MatMul"
    assert [node.op.factor for node in graph.nodes if isinstance(node.op, MatMul)] == [0.5, 1]


@pytest.mark.parametrize(
    "tail", ["y = Mul(p, minus)", "y = Div(two, p)", "r = Relu(p)  y = Mul(r, two)", "s = Mul(p, two)  y = Add(s, p)"]
)
def test_scalings_that_cannot_fold(tail):
    graph = check(parse(f"(float[3,3] x) => (y) {{ p = MatMul(x, x)  {tail} }}", minus=-2.0, two=2.0))
    assert [node.op.factor for node in graph.nodes if isinstance(node.op, MatMul)] == [1]


def test_attention_with_a_cache_and_masks_through_c():
    text = """(float[1,4,2,4] q, float[1,2,2,4] k, float[1,2,2,3] v, float[1,2,3,4] pk, float[1,2,3,3] pv)
        => (y, keys, values) { y, keys, values = Attention<is_causal=1, softcap=2.0>(q, k, v, m, pk, pv) }"""
    assert_c_equals_oracle(check(parse(text, 23, m=~np.eye(2, 5, dtype=bool))))


def test_a_lone_causal_query_sees_only_the_cache_and_the_first_new_key():
    """As the standard has it. onnxruntime shows it every key."""
    text = """(float[1,1,1,1] q, float[1,1,3,1] v, float[1,1,2,1] past) => (y, keys, values)
        { y, keys, values = Attention<is_causal=1>(q, v, v, "", past, past) }"""
    feeds = {"q": np.zeros((1, 1, 1, 1)), "v": np.reshape([6, 50, 70], (1, 1, 3, 1)), "past": [[[[1], [2]]]]}
    found = oracle_outputs(load(parse(text, 23)), {name: np.float32(each) for name, each in feeds.items()})
    assert found[0].item() == pytest.approx(3)


def test_products_read_and_write_through_every_transposition():
    orders = list(itertools.permutations(range(3)))
    for left, right, result in zip(orders * 6, sorted(orders * 6), orders * 3 + orders[::-1] * 3, strict=True):
        shapes = [
            np.array(shape)[np.argsort(order)].tolist() for shape, order in (((2, 3, 4), left), ((2, 4, 5), right))
        ]
        text = f"""(float{shapes[0]} a, float{shapes[1]} b) => (y) {{
            s = Transpose<perm={list(left)}>(a)  t = Transpose<perm={list(right)}>(b)
            p = MatMul(s, t)  y = Transpose<perm={list(result)}>(p) }}"""
        graph = check(parse(text))
        assert kinds(graph).count("Transpose") <= (left[2] != 2) + (result[2] != 2)
        feeds = random_feeds(graph)
        np.testing.assert_allclose(oracle_outputs(passes.simplify(graph), feeds), oracle_outputs(graph, feeds))


def test_a_rotary_embedding_calibrates_to_integers(tmp_path):
    text = "(float[1,2,3,8] x, int64[1,3] at) => (y) { y = RotaryEmbedding(x, cosines, sines, at) }"
    path = save(parse(text, 23, cosines=np.cos(normal(5, 4)), sines=np.sin(normal(5, 4))), tmp_path)
    data = {"x": normal(16, 2, 3, 8), "at": np.arange(48).reshape(16, 3) % 5}
    wanted = [onnxruntime_outputs(onnx.load(path), {k: v[i : i + 1] for k, v in data.items()})[0] for i in range(16)]
    result = api.run(path, board="host", data=data, options=api.Options(calibrate=data))
    assert result.report.arithmetic == "integer"
    np.testing.assert_allclose(result.outputs["y"].ravel(), np.ravel(wanted), atol=0.1)


CAUSAL = np.tri(6, dtype=bool)
MASKINGS = {
    "constant -inf": "z = Add(s, infinite)  p = Softmax(z)",
    "constant -1e9 and a bias": "z = Add(biased, s)  f = Reshape(z, flat)  e = Softmax(f)  p = Reshape(e, full)",
    "chosen": "z = Where(keep, s, minus_infinity)  p = Softmax(z)",
    "filled": "n = Not(keep)  z = Where(n, huge, s)  p = Softmax(z)",
    "from bools": "m = Where(keep, zero, minus_infinity)  t = Add(s, m)  z = Add(t, infinite)  p = Softmax(z)",
    "from integers": """i = Cast<to=7>(keep)  u = Unsqueeze(i, first)  c = Cast<to=1>(u)  o = Sub(one, c)
        m = Mul(o, huge)  z = Add(s, m)  p = Softmax(z)""",
}


@pytest.mark.parametrize("name", [*MASKINGS, "operator"])
def test_a_mask_leaves_the_scores_their_range(name, tmp_path):
    body = f"kt = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, kt)  {MASKINGS.get(name)}  y = MatMul(p, v)"
    body = body if name in MASKINGS else "e = Expand(keep, square)  y = Attention<is_causal=1>(q, k, v, e)"
    text = f"(float[1,2,6,4] q, float[1,2,6,4] k, float[1,2,6,4] v, bool[1,6] keep) => (y) {{ {body} }}"
    masks = {"infinite": np.where(CAUSAL, 0, -np.inf), "biased": np.where(CAUSAL, normal(6, 6), -1e9)}
    numbers = {"minus_infinity": -np.inf, "huge": -1e9, "zero": 0.0, "one": 1.0}
    shapes = {"flat": [2, 6, 6], "full": [1, 2, 6, 6], "first": [0], "square": [6, 6]}
    constants = {key: value.astype(np.float32) for key, value in masks.items()} | numbers | shapes
    path = save(parse(text, 23, **constants), tmp_path)
    data = {key: normal(16, 2, 6, 4, seed=seed) for seed, key in enumerate("qkv")}
    data["keep"] = (normal(16, 6) > 0) | CAUSAL[0]

    wanted = api.run(path, board="host", data=data).outputs["y"]
    options = api.Options(calibrate=data)
    result = api.run(path, board="host", data=data, options=options)
    assert result.report.arithmetic == "integer"
    assert np.square(result.outputs["y"] - wanted).sum() < 10**-2.5 * np.square(wanted).sum()  # 25 dB
    if name == "from bools":
        compiled = api.run(path, board="cortex-m4", data=data, options=options, on="qemu")
        np.testing.assert_array_equal(compiled.outputs["y"], result.outputs["y"])
