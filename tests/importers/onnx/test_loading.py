"""Files as people really save them, and the shapes and layouts of their ports."""

import numpy as np
import onnx
import pytest

from onnx2c_edge import api
from onnx2c_edge.errors import InputError, Refusal
from tests.models import check, kinds, load, normal, parse, save


def dense(inputs="float[1,4] x"):
    return parse(f"({inputs}) => (y) {{ h = MatMul(x, w)  y = Relu(h) }}", w=normal(4, 3))


def shapes_of(inputs, **options):
    return [port.shape for port in load(parse(f"({inputs}) => (y) {{ y = Relu(x) }}"), **options).inputs]


def test_an_initialiser_listed_as_an_input_is_a_constant():
    assert [port.name for port in check(dense("float[1,4] x, float[4,3] w")).inputs] == ["x"]


def test_unsorted_nodes():
    check(parse("(float[1,4] x) => (y) { y = Relu(h)  h = MatMul(x, w) }", w=normal(4, 3)), judge=dense())


def test_an_unnamed_node_goes_by_its_output():
    assert [str(origin) for origin in check(dense()).nodes[0].origins] == ['node "h" (MatMul)', 'node "y" (Relu)']


def test_the_default_domain_spelled_out():
    model = dense()
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    check(model, judge=dense())


def test_scalars_never_reach_a_node():
    graph = check(parse("(float x) => (y) { r = Relu(x)  y = Mul(r, k) }", k=2.0))
    assert graph.inputs[0].shape == graph.outputs[0].shape == ()
    assert {tensor.shape for node in graph.nodes for tensor in (*node.inputs, node.output)} == {(1,)}


def test_outputs_that_are_inputs_constants_or_repeated():
    text = "(float[3] x, float[2] unused) => (float[3] x, float[2] k, y, y, z) { y = Relu(x)  z = Identity(y) }"
    graph = check(parse(text, k=normal(2)))
    assert [port.name for port in graph.outputs] == ["x", "k", "y", "y", "z"]
    assert [port.name for port in graph.inputs] == ["x", "unused"]


def test_what_no_output_needs_is_ignored():
    text = "(float[1,1,4] x) => (y) { unused = NonZero(x)  y, indices = MaxPool<kernel_shape=[2]>(x) }"
    assert kinds(check(parse(text))) == "MaxPool"


def test_the_file_name_does_not_choose_the_format(tmp_path):
    assert load(save(dense(), tmp_path, "model.json")).macs == 12


def test_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    [conv] = [node.op for node in load(path).nodes if node.macs]
    np.testing.assert_array_equal(conv.weights[:, 0, 0].T, normal(4, 3))

    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(InputError):
        load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InputError, match=r"external data.*weights\.bin"):
        load(path)


def test_external_data_with_a_second_hard_link(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    (tmp_path / "backup.bin").hardlink_to(tmp_path / "weights.bin")
    assert api.verify(path, board="host", on="oracle").passed


@pytest.mark.parametrize(
    ("inputs", "options", "expected"),
    [
        ("float[N,3] x", {}, [(1, 3)]),
        ("float[?,3] x", {}, [(1, 3)]),
        ("float[-1,3] x", {}, [(1, 3)]),
        ("float[0,3] x", {}, [(1, 3)]),
        ("float[0] x", {}, [(1,)]),
        ("float[0,3] x", {"shapes": {"x": (4, 3)}}, [(4, 3)]),
        ("float[0,3] x", {"shapes": {"x": (0, 3)}}, [(0, 3)]),
        ("float[0,3,0] x", {"sample_shapes": {"x": (9, 3, 5)}}, [(1, 3, 5)]),
        ("float[1,0] x", {"shapes": {"x": (1, 3)}}, [(1, 3)]),
        ("float[1,3] x, float[0] roi, float[1,0,3] past", {}, [(1, 3), (0,), (1, 0, 3)]),
        ("float[N,3] x, float[2,N] state", {}, [(1, 3), (2, 1)]),
        ("float[N,T] x", {"dims": {"N": 2, "T": 5}}, [(2, 5)]),
        ("float[N,T] x, float[1,T] mask", {"shapes": {"x": (2, 5)}}, [(2, 5), (1, 5)]),
        ("float[] x", {"shapes": {"x": (2, 5)}}, [(2, 5)]),
        ("float[N,T] x", {"sample_shapes": {"any": (9, 5), "labels": (9,)}}, [(1, 5)]),
        ("float[?,?] x", {"sample_shapes": {"x": (9, 1, 5)}}, [(1, 5)]),
        ("float[2,T] x, float[1,T] mask", {"sample_shapes": {"x": (9, 2, 5)}}, [(2, 5), (1, 5)]),
        ("float[N,T] x", {"dims": {"T": 4}, "sample_shapes": {"x": (9, 5)}}, [(1, 4)]),
        ("float[N,3] x", {"sample_shapes": {"x": (9, 7, 7, 7)}}, [(1, 3)]),
    ],
)
def test_binding_dimensions(inputs, options, expected):
    assert shapes_of(inputs, **options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"time": 4}}, 'no symbolic dimension of that name. It has "N", "T"'),
        ({"dims": {"T": 0}}, "at least 1"),
        ({"shapes": {"input": (1, 2, 3)}}, 'no input of that name. It has "x"'),
        ({"shapes": {"x": (1, 2)}}, "does not fit"),
        ({"shapes": {"x": (1, 2, 4)}}, "does not fit"),
        ({"shapes": {"x": (1, 2, 3)}, "dims": {"T": 5}}, r"whose shape is \[N,5,3\]"),
        ({"sample_shapes": {"x": (9, 2, 4)}}, r"\[9,2,4\], which does not fit \[1,T,3\]"),
    ],
)
def test_wrong_dimensions(options, message):
    with pytest.raises(InputError, match=message):
        shapes_of("float[N,T,3] x", **options)


@pytest.mark.parametrize(
    ("inputs", "way_out"),
    [("float[N,T] x", "--dim T=N"), ("float[N,?,3] x", "--shape x=1,N,3"), ("float[] x", "--shape x=")],
)
def test_an_unbound_dimension_names_its_option(inputs, way_out):
    with pytest.raises(Refusal, match=way_out):
        shapes_of(inputs)


@pytest.mark.parametrize("size", ["?", "None", "-1", -1, 0])
def test_open_dimensions_with_no_real_name_are_independent(size):
    model = parse("(float[1,2,1,1] x) => (float[1,2,1,1] y) { r = Relu(x)  y = Transpose<perm=[0,1,3,2]>(r) }")
    for value in (*model.graph.input, *model.graph.output):
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, [size, 2, size, size]))
    assert load(model, shapes={"x": (1, 2, 3, 4)}).outputs[0].shape == (1, 2, 4, 3)
    assert api.verify(model, board="host", on="oracle", data=normal(5, 2, 3, 4)).passed
    with pytest.raises(Refusal, match="--shape x=1,2,N,N"):
        load(model)


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [("float[1,3] x, float[0,3] past", [(1, 3), (0, 3)]), ("float[0,3] x, float[3] gain", [(1, 3), (3,)])],
)
def test_a_size_of_zero_beside_a_batch_means_empty(inputs, expected):
    assert shapes_of(inputs) == expected


def test_a_constant_fills_a_batch_of_zero():
    model = parse("(float[0,3] x, float[0,3] k) => (y) { y = Add(x, k) }")
    result = api.run(model, board="host", data=np.ones((2, 3), "f"), options=api.Options(constants={"k": 2}))
    assert result.outputs["y"].ravel().tolist() == [3] * 6


def test_channels_last_applies_to_channels_first_images_only():
    text = """(float[1,2,4,5] first, float[1,4,5,2] last, float[1,3,4,5] skip) => (image, turned, flat) {
        scaled = Mul(first, half)
        a = Conv(scaled, w)
        t = Transpose<perm=[0,3,1,2]>(last)
        b = Conv(t, w)
        sum = Sum(a, b, skip)
        image = Softmax<axis=1>(sum)
        turned = Transpose<perm=[0,2,3,1]>(b)
        pooled = GlobalAveragePool(a)
        flat = Flatten(pooled)
    }"""
    graph = check(parse(text, half=0.5, w=normal(3, 2, 1, 1)), channels_last_io=True)
    assert [port.name for port in (*graph.inputs, *graph.outputs) if port.channels_last] == ["first", "skip", "image"]
    assert "Transpose" not in kinds(graph)
