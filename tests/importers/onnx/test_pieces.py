"""Concat, Split and Slice, in every opset's form."""

import numpy as np
import pytest

from onnx2c_edge.errors import InputError, Refusal
from onnx2c_edge.graph import Concat, Quantization
from tests.models import check, integers, kinds, load, normal, parse, single

FAR = 2**63 - 1


@pytest.mark.parametrize("dtype", ["float", "int8", "uint8"])
@pytest.mark.parametrize(
    ("starts", "ends", "axes", "steps"),
    [
        ([1], [3], None, None),
        ([-3, 1], [FAR, -1], [-1, 1], None),
        ([0, 1], [FAR, 99], [1, 2], [2, 3]),
        ([-1], [-FAR], [2], [-1]),
        ([99, -99], [0, -FAR], [1, 0], [-2, -1]),
        ([2], [5], [2], [FAR]),
    ],
)
def test_slice(starts, ends, axes, steps, dtype):
    assert kinds(check(single("Slice", (3, 4, 5), starts, ends, axes, steps, dtype=dtype))) == "Slice"


def test_slice_with_attributes_or_int32():
    check(single("Slice", (3, 4), starts=[1, -3], ends=[9, -1], opset=9))
    check(single("Slice", (3, 4), np.int32([1]), np.int32([3]), np.int32([1]), opset=10))


@pytest.mark.parametrize(
    ("opset", "split"),
    [
        (7, "Split(x)"),
        (7, "Split<axis=1, split=[1,2,4]>(x)"),
        (11, "Split<axis=-1, split=[3,3,1]>(x)"),
        (13, "Split(x)"),
        (13, "Split<axis=-1>(x, sizes)"),
        (18, "Split<axis=1>(x, sizes)"),
        (18, "Split<axis=1, num_outputs=3>(x)"),
    ],
)
def test_split(opset, split):
    graph = check(parse(f"(float[6,7] x) => (a, b, c) {{ a, b, c = {split} }}", opset, sizes=[2, 4, 1]))
    assert [node.output.name for node in graph.nodes] == ["a", "b", "c"]


@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_concat_with_constants_and_repeats(axis, opset):
    shape = [2, 3, 4]
    shape[axis] = 5
    text = f"(float[2,3,4] x, float[2,3,4] z) => (y) {{ y = Concat<axis={axis - 3 * (opset > 7)}>(k, x, z, x) }}"
    assert kinds(check(parse(text, opset, k=normal(*shape)))) == "Concat"


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Concat<axis=0>(x)", ""),
        ("y = Concat<axis=1>(empty, x)", ""),
        ("y = Slice(x, zero, far)", ""),
        ("a, b = Split<axis=1>(x, lopsided)  r = Relu(a)  y = Concat<axis=1>(b, r, x)", "Concat"),
        ("a = Slice(x, far, far)  y = Concat<axis=0>(x, a)", ""),
        ("a, b = Split<num_outputs=2>(k)  y = Concat<axis=0>(b, x, a)", "Concat"),
        ("y = Pad(x, crop)", "Slice"),
    ],
)
def test_what_is_trivial_or_empty(nodes, expected):
    constants = {"empty": normal(2, 0), "k": normal(2, 3), "zero": [0], "far": [FAR], "lopsided": [0, 3]}
    model = parse(f"(float[2,3] x) => (y) {{ {nodes} }}", crop=[0, -1, -1, 0], **constants)
    assert kinds(check(model)) == expected


def test_integers_are_joined_as_they_are_and_inputs_take_their_reader_s_meaning():
    text = """(int8[2,3] a, int8[2,3] b, float[2,3] c) => (y) {
        q = QuantizeLinear(c, other, z)  j = Concat<axis=1>(k, a, q, b)  y = DequantizeLinear(j, s, z) }"""
    graph = check(parse(text, k=integers(2, 1), s=0.5, other=0.03, z=np.int8(3)))
    [concat] = [node for node in graph.nodes if isinstance(node.op, Concat)]
    tensors = (*concat.inputs, concat.output, graph.inputs[0].tensor, graph.inputs[1].tensor)
    assert {tensor.quantization for tensor in tensors} == {Quantization(0.5, 3)}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_qlinear_concat(dtype):
    name = np.dtype(dtype).name
    text = f"""({name}[1,2,3] a, {name}[1,4,3] b) => (y) {{
        y = com.microsoft.QLinearConcat<axis=-2>(s, z, a, s, z, b, t, u, k, t, z) }}"""
    check(parse(text, s=0.11, t=0.07, z=dtype(9), u=dtype(100), k=integers(1, 1, 3, dtype=dtype)))


@pytest.mark.parametrize(
    ("nodes", "fault"),
    [
        ("y = Concat<axis=0>(x, k)", "shapes must agree"),
        ("y = Concat<axis=2>(x, x)", "do not fit rank"),
        ("y = Concat<axis=0>(x, one)", "shapes must agree"),
        ("y, b = Split<axis=1>(x)", "do not divide evenly"),
        ("y, b = Split<axis=1>(x, two)", "do not divide 3 elements"),
        ("y = Slice(x, zero, one, zero, zero)", "a step is zero"),
        ("y = Slice(x, zero, two)", "differ in number"),
    ],
)
def test_malformed_nodes(nodes, fault):
    with pytest.raises(InputError, match=fault):
        load(parse(f"(float[2,3] x) => (y) {{ {nodes} }}", 13, k=normal(2, 2), zero=[0], one=[1], two=[1, 1]))


def test_run_time_bounds_are_refused():
    with pytest.raises(Refusal, match="starts must be constant"):
        load(parse("(float[3] x, int64[1] m, int64[1] n) => (y) { y = Slice(x, m, n) }"))
