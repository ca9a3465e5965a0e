"""If, Scan and Loop on run-time data, from ONNX through the C. A test joins many cases, so that they share a build."""

import numpy as np
import pytest

from onnx2c_edge import api, oracle, passes
from onnx2c_edge.data import read, stored_inputs
from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import Loop
from onnx2c_edge.run import on_host
from tests.kernels.bench import SANITIZED
from tests.models import check, kinds, load, normal, parse, save

CELL = """(float[{turns},1,{inputs}] x) => (last, ys) {{
    last, ys = Scan(start, x) <num_scan_inputs=1, body = cell (float[1,32] h, float[1,{inputs}] item) => (next, y) {{
        a = MatMul(item, w)  b = MatMul(h, r)  sum = Add(a, b)  next = Tanh(sum)  y = MatMul(next, v)
    }}>
}}"""


def dense_cell(turns, inputs=7):
    weights = {"w": normal(inputs, 32) / 4, "r": normal(32, 32) / 10, "v": normal(32, 5)}
    return parse(CELL.format(turns=turns, inputs=inputs), start=normal(1, 32) * 2, **weights)


def verified(model, folder, data, board="host", **options):
    found = api.verify(save(model, folder), board=board, data=data, options=api.Options(**options))
    assert found.passed, found
    return found


def decibels(model, folder, data, **options):
    path = save(model, folder)
    ours = api.run(path, board="host", data=data, options=api.Options(**options)).outputs
    exact = api.run(path, board="host", data=data).outputs
    return min(10 * np.log10(np.square(x).sum() / np.square(ours[name] - x).sum()) for name, x in exact.items())


def refusal(text, **constants):
    with pytest.raises(Refusal) as caught:
        load(parse(text, **constants))
    return caught.value.problems


NESTED = """(float[3,5] x, float[5] y, bool c, int64 n, uint8[3,3] bytes)
    => (a, b, same, fixed, sums, rows, last, odd) {
    scale = ReduceMax<keepdims=0>(y)
    a, same, fixed = If(c) <
        then_branch = yes () => (t, t1, t2) {
            t, unused = Scan(y, x) <num_scan_inputs=1, scan_input_directions=[1], body = g (s, item) => (s1, o) {
                top = ReduceSum<keepdims=0>(item)
                up = Greater(top, scale)
                s1 = If(up) <then_branch = u () => (p) { p = Mul(s, item) },
                             else_branch = d () => (q) { q = Sub(s, y) }>
                o = Neg(s1)
            }>
            t1 = Identity(x)
            t2 = Identity(k)
        },
        else_branch = no () => (e, e1, e2) { e = Mul(y, scale)  e1 = Relu(x)  e2 = Neg(k) }
    >
    b, last, sums, rows = Scan(k, zeros, x, x) <
        num_scan_inputs=2, scan_input_axes=[1, -1], scan_input_directions=[0, 1],
        scan_output_axes=[1, 0], scan_output_directions=[1, 0],
        body = swap (p0, q0, i0, i1) => (p1, q1, r0, r1) {
            p1 = Add(q0, i0)  q1 = Identity(p0)  r0 = Mul(p1, i1)  r1 = ReduceSum<keepdims=0>(p0)
        }
    >
    turns = Min(n, four)
    odd = Loop(turns, "", first) <body = h (int64 i, bool go, acc) => (more, acc1) {
        more = Identity(go)  row = Gather(bytes, zero)  acc1 = BitwiseXor(acc, row)
    }>
}"""


def test_nested_bodies_with_captured_values(tmp_path):
    constants = {"k": normal(3), "zeros": np.zeros(3, "f4"), "four": 4, "zero": 0, "first": np.uint8([1, 2, 4])}
    data = {"x": normal(8, 3, 5), "y": normal(8, 5), "c": np.arange(8) % 3 > 0, "n": np.arange(-1, 7)}
    data["bytes"] = np.arange(72, dtype="u1").reshape(8, 3, 3)
    verified(parse(NESTED, **constants), tmp_path, data, "cortex-m0plus")

    built = api.compile_model(tmp_path / "model.onnx", "host", api.Options(name="net"))
    samples = [stored_inputs(built.graph, sample) for sample in read(data).samples(built.graph)]
    for sample, ours in zip(samples, on_host(built.files, built.graph, "net", samples, flags=SANITIZED), strict=True):
        for value, wanted in zip(ours, oracle.run(built.graph, sample), strict=True):
            np.testing.assert_allclose(value, wanted, rtol=1e-5, atol=1e-5)


EARLY = """(float[3] x) => (y, doubled) {
    y, steps = Loop(turns, go, x) <body = turn (int64 i, bool was, float[3] a) => (bool more, float[3] b, float[3] c) {
        b = Add(a, a)  size = ReduceL1<keepdims=0>(b)  more = Less(size, limit)  c = Neg(b)
    }>
    doubled = Add(steps, steps)
}"""


def test_a_loop_that_may_stop_early_gives_a_list(tmp_path):
    model, data = parse(EARLY, turns=6, go=True, limit=8.0), {"x": np.float32([[9, 0, 0], [1, 0, 0], [0, 0, 0]])}
    verified(model, tmp_path, data)
    outputs = api.run(save(model, tmp_path), board="host", data=data, on="host").outputs
    assert outputs["doubled_count"].ravel().tolist() == [1, 3, 6]
    [problem] = refusal(EARLY.replace("Add(steps, steps)", "ReduceMean(steps)"), turns=6, go=True, limit=8.0)
    assert "turns a Loop makes" in problem.reason


BOUNDED = """(float[2] x, int64 n, uint8 small, bool[7] flags) => (y) {{
    {before}
    y = Loop({count}, go, x) <body = turn (int64 i, bool was, float[2] a) => (bool more, float[2] b) {{
        b = Sin(a)  top = ReduceMax<keepdims=0>(b)  high = Greater(top, half)  early = Less(i, nine)  more = {more}
    }}>
}}"""


def bounded(before, count, more):
    return BOUNDED.format(before=before, count=count, more=more)


@pytest.mark.parametrize(
    ("before", "count", "more", "turns", "exact"),
    [
        ("", "nine", "Identity(was)", 9, True),
        ("", "huge", "Identity(early)", 10, True),
        ("", '""', "And(early, high)", 10, False),
        ("", "nine", "Or(early, high)", 9, True),
        ("m = Min(n, nine)", "m", "Identity(was)", 9, False),
        ("c = Clip(n, nine, twenty)  m = Sub(c, nine)", "m", "Identity(was)", 11, False),
        ("m = Cast<to=7>(small)", "m", "Identity(high)", 255, False),
        ("c = Cast<to=7>(flags)  m = ReduceSum<keepdims=0>(c)", "m", "Identity(was)", 7, False),
    ],
)
def test_bounds_on_a_loop(before, count, more, turns, exact):
    graph = check(parse(bounded(before, count, more), go=True, half=0.5, nine=9, twenty=20, huge=2**63 - 1))
    [op] = [node.op for node in graph.nodes if isinstance(node.op, Loop)]
    assert (op.turns, op.condition is None) == (turns, exact)
    assert len(op.bodies[0].states) == 1 or not exact  # the counter and the condition have gone


@pytest.mark.parametrize(
    ("before", "count", "more"),
    [
        ("", '""', "Identity(high)"),
        ("", "huge", "Or(early, high)"),
        ("", "n", "Identity(was)"),
        ("c = Min(n, nine)  m = Sub(c, nine)", "m", "Identity(was)"),  # it may wrap
    ],
)
def test_an_unbounded_loop_is_refused(before, count, more):
    [problem] = refusal(bounded(before, count, more), go=True, half=0.5, nine=9, huge=2**63 - 1)
    assert problem.where == 'node "y" (Loop)'
    assert "constant trip count" in problem.remedy


def test_branches_of_unlike_shapes_are_refused():
    [problem] = refusal("""(float[2] x, bool c) => (y) {
        y = If(c) <then_branch = yes () => (r) { r = Relu(x) }, else_branch = no () => (s) { s = Concat<axis=0>(x, x) }>
    }""")
    assert (problem.where, problem.reason) == ('node "y" (If)', "one branch gives the shape [2], and the other [4]")
    assert "--const" in problem.remedy


def test_a_value_that_grows_is_unrolled_if_the_loop_is_short():
    text = """(float[2] x) => (y) {
        y = Loop(turns, "", x) <body = turn (int64 i, bool was, float[N] a) => (bool more, float[M] b) {
            more = Identity(was)  b = Concat<axis=0>(a, x)
        }>
    }"""
    assert "Loop" not in kinds(check(parse(text, turns=3)))
    assert "changes the shape" in refusal(text, turns=65)[0].reason


@pytest.mark.parametrize("lengths", ['""', "lengths"])
def test_scan_of_opset_8(lengths):
    text = f"""(float[3,2] s, float[3,4,2] x, float[3,4,2] z) => (y, rows) {{
        y, rows = Scan({lengths}, s, x, z) <num_scan_inputs=2, directions=[1, 0],
            body = turn (float[2] a, float[2] p, float[2] q) => (float[2] b, float[2] c) {{
                m = Mul(a, p)  b = Add(m, q)  c = Neg(b)
            }}>
    }}"""
    check(parse(text, 8, lengths=[4, 1, 3]))


def test_rows_that_nothing_reads_are_not_kept():
    model = dense_cell(50)
    del model.graph.output[1]
    assert passes.simplify(load(model)).macs == 50 * (7 * 32 + 32 * 32)


def test_code_does_not_grow_with_the_turns(tmp_path):
    short, long = (api.check(save(dense_cell(turns), tmp_path), board="cortex-m4") for turns in (2, 500))
    assert abs(short.flash_bytes - long.flash_bytes) < 16  # a farther offset may take a longer instruction
    assert long.macs == 250 * short.macs == 500 * (7 * 32 + 32 * 32 + 32 * 5)


@pytest.mark.parametrize(("precision", "board"), [("int8", "cortex-m4"), ("int16", "host")])
def test_a_calibrated_scan_is_an_integer_build(tmp_path, precision, board):
    model, data = dense_cell(20), {"x": normal(8, 20, 1, 7)}
    options = {"calibrate": data, "precision": precision, "integer_only": True, "min_snr": 5}
    verified(model, tmp_path, data, board, **options)
    assert decibels(model, tmp_path, data, **options) > {"int8": 25, "int16": 33}[precision]


def test_a_value_that_is_only_handed_on_is_quantised_too(tmp_path):
    text = """(float[5,3] x, float[3] s) => (y) {
        unused, y = Scan(s, s, x) <num_scan_inputs=1, body = delay (a, b, item) => (a1, b1) {
            a1 = Sigmoid(item)  b1 = Identity(a)
        }>
    }"""
    data = {"x": normal(8, 5, 3), "s": normal(8, 3)}
    assert decibels(parse(text), tmp_path, data, calibrate=data, integer_only=True) > 25


def test_a_carried_value_has_room_beyond_the_samples(tmp_path):
    text = """(float[9,2] x) => (y) {
        y = Scan(start, x) <num_scan_inputs=1, body = total (a, item) => (b) { b = Add(a, item) }>
    }"""
    seen, model = (
        np.ones((16, 9, 2), "f4") * np.linspace(0.9, 1, 16, dtype="f4")[:, None, None],
        parse(text, start=np.zeros(2, "f4")),
    )
    seen[0, 0], seen[0, 1:] = 1.5, 0  # the items reach further than they do in the longest sum
    assert decibels(model, tmp_path, {"x": np.full((1, 9, 2), 1.5, "f4")}, calibrate={"x": seen}) > 25


GATED = """(float[4,1,4,6,6] x, bool c) => (y) {
    h = Scan(start, x) <num_scan_inputs=1, body = cell (old, item) => (new) {
        both = Concat<axis=1>(old, item)  mixed = Conv<pads=[1,1,1,1]>(both, w)  new = Relu(mixed)
    }>
    y = If(c) <then_branch = yes () => (r) { r = Conv(h, v) }, else_branch = no () => (s) { s = Sigmoid(h) }>
}"""


def test_calibration_reaches_the_branches_that_its_samples_take(tmp_path):
    model = parse(GATED, start=np.zeros((1, 8, 6, 6), "f4"), w=normal(8, 12, 3, 3) / 12, v=normal(8, 8, 1, 1) / 3)
    data = {"x": normal(6, 4, 1, 4, 6, 6), "c": np.arange(6) % 2 == 0}
    verified(model, tmp_path, data, calibrate=data, integer_only=True)
    assert decibels(model, tmp_path, data, calibrate=data) > 25

    one_sided = api.Options(calibrate=data | {"c": np.zeros(6, bool)})
    report = api.check(save(model, tmp_path), board="host", options=one_sided)
    assert any('no calibration sample runs a body of node "y" (If)' in notice for notice in report.notices)


def test_a_body_is_planned_for_the_ram_that_there_is(tmp_path):
    text = """(float[1,2,24,24] x, bool c) => (y) {
        y = If(c) <
            then_branch = yes () => (r) { a = Conv(x, w)  b = Relu(a)  r = Conv(b, v) },
            else_branch = no () => (s) { s = Conv(x, u) }
        >
    }"""
    model = parse(text, w=normal(32, 2, 3, 3), v=normal(2, 32, 3, 3), u=normal(2, 2, 5, 5))
    data = {"x": normal(2, 1, 2, 24, 24), "c": np.array([True, False])}
    verified(model, tmp_path, data, "cortex-m4", optimize="speed", ram="32K")


def test_a_calibrated_model_is_never_told_to_calibrate(tmp_path):
    text = """(float[1,4] x, bool c) => (y) {
        y = If(c) <then_branch = yes () => (r) { h = MatMul(x, w)  t = Tanh(h)  r = MatMul(t, w) },
                   else_branch = no () => (s) { s = Relu(x) }>
    }"""
    path = save(parse(text, w=normal(4, 4)), tmp_path)
    one_sided = {"x": normal(6, 1, 4), "c": np.zeros(6, bool)}
    report = api.check(path, board="host", options=api.Options(calibrate=one_sided))
    assert report.arithmetic == "hybrid"
    assert "--calibrate" not in report.to_json()
    for limit in ({"integer_only": True}, {"flash": 64}):
        with pytest.raises(Refusal) as refusal:
            api.check(path, board="cortex-m4", options=api.Options(calibrate=one_sided, **limit))
        assert not any("--calibrate" in each.reason + each.remedy for each in refusal.value.problems)
