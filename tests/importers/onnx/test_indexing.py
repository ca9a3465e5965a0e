"""Gathers, scatters and the other operators that only move elements, against onnxruntime."""

import numpy as np
import pytest

from onnx2c_edge import api, passes
from onnx2c_edge.errors import InputError, Refusal, ToolError
from tests.models import (
    assert_well_formed,
    check,
    declare,
    integers,
    kinds,
    load,
    normal,
    onnxruntime_outputs,
    oracle_outputs,
    parse,
    single,
)

_TYPES = {"float32": "float", "float64": "double"}


def within(size, *shape, dtype=np.int64):
    return np.random.default_rng([size, *shape]).integers(-size, size, shape, dtype)


def model_of(body, feeds, opset=18, **constants):
    inputs = (declare(name, x.shape, _TYPES.get(x.dtype.name, x.dtype.name)) for name, x in feeds.items())
    return parse(f"({', '.join(inputs)}) => (y) {{ {body} }}", opset, **constants)


def assert_equals_onnxruntime(model, feeds):
    graph = passes.simplify(load(model))
    assert_well_formed(graph)
    [ours], [theirs] = oracle_outputs(graph, feeds), onnxruntime_outputs(model, feeds)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
    return graph


X = normal(2, 4, 3, 5)
TUPLES = np.array([[[1, -1]], [[0, 2]], [[-1, 0]]])

# The operator's text, its opset, and its inputs in order.
CASES = [
    ("Gather<axis=-2>", 11, X, within(3, 2, 4)),
    ("Gather<axis=1>", 7, X, np.array(3, np.int32)),
    ("Gather", 13, integers(6, 3, dtype=np.uint8), within(6, 5, dtype=np.int32)),
    ("Gather<axis=3>", 13, X, np.array([4, 2, 0])),
    ("Gather<axis=3>", 13, X, np.array([1, 1, 1, 1, 1])),
    ("GatherElements<axis=2>", 11, X, within(3, 1, 3, 7, 2)),
    ("GatherElements<axis=1>", 13, X > 0, np.zeros((2, 1, 2, 5), np.int64)),
    ("GatherND", 11, X, TUPLES),
    ("GatherND<batch_dims=1>", 12, X.astype(np.float64), within(3, 2, 2, 3, 2)),
    ("Scatter<axis=1>", 9, X, np.array([3, 0]).reshape(1, 2, 1, 1).repeat(2, 3), normal(1, 2, 1, 2)),
    ("ScatterND", 11, X, TUPLES, normal(3, 1, 3, 5)),
    ("ScatterND", 16, X, np.moveaxis(np.mgrid[1:2, 1:3, 0:2], 0, -1), normal(1, 2, 2, 5)),
    ('ScatterND<reduction="add">', 16, X, np.moveaxis(np.mgrid[0:2, 1:3, 1:2], 0, -1), normal(2, 2, 1, 5)),
    *(
        (f'ScatterND<reduction="{way}">', 18, X, within(2, 9, 2), normal(9, 3, 5))
        for way in ("add", "mul", "max", "min")
    ),
    *(
        (
            f'ScatterElements<axis=-1, reduction="{way}">',
            18,
            integers(3, 4, dtype=t),
            within(4, 2, 9),
            integers(2, 9, dtype=t),
        )
        for way, t in (("add", np.uint8), ("mul", np.int32), ("max", np.uint8), ("min", np.int64))
    ),
]


@pytest.mark.parametrize("constant", [None, 0, 1])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_indexing_with_any_input_constant(case, constant):
    operator, opset, *inputs = case
    feeds = dict(zip("abc", inputs, strict=False))
    body = f"y = {operator}({', '.join(feeds)})"
    constants = {} if constant is None else {"abc"[constant]: feeds.pop("abc"[constant])}
    assert_equals_onnxruntime(model_of(body, feeds, opset, **constants), feeds)


@pytest.mark.parametrize(
    ("body", "opset", "feeds", "constants"),
    [
        ("y = Expand(x, s)", 8, {"x": normal(3, 1)}, {"s": [2, 1, 4]}),
        ("e = Expand(i, s)  y = GatherElements(x, e)", 13, {"x": normal(3, 4), "i": within(3, 5, 1)}, {"s": [5, 4]}),
        ("e = Expand(i, s)  y = GatherElements(x, e)", 13, {"x": normal(3, 4), "i": within(3, 1, 3)}, {"s": [5, 3]}),
        ("y = Tile(x, s)", 7, {"x": X}, {"s": [1, 2, 1, 3]}),
        ("y = OneHot<axis=1>(i, d, v)", 11, {"i": within(7, 2, 6), "v": normal(2)}, {"d": 4}),
        ("y = Trilu<upper=0>(x, k)", 14, {"x": X, "k": np.array(-1)}, {}),
        ("e = EyeLike<k=1>(x)  y = Add(e, x)", 9, {"x": normal(3, 4)}, {}),
        ("y = ReverseSequence(x, n)", 10, {"x": normal(4, 3, 2), "n": np.array([4, 1, 3])}, {}),
        ("y = CenterCropPad<axes=[-1, 1]>(x, s)", 18, {"x": X}, {"s": [2, 7]}),
        ("y = Pad(x, p, v)", 11, {"x": X, "v": normal(1)}, {"p": [0, 1, -1, 2, 0, -2, 2, 1]}),
        ("d, y = Dropout(x)", 12, {"x": X}, {}),
        ("y = Compress<axis=1>(x, c)", 11, {"x": X}, {"c": [True, False, True]}),
        ("e = Add(i, n)  y = Slice(x, i, e, a, s)", 13, {"x": X, "i": np.array([1])}, {"n": [3], "a": [3], "s": [2]}),
        (
            "y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i)",
            9,
            {"x": normal(1, 2, 2), "i": np.array([[[1, 2], [4, 7]]])},
            {},
        ),
        (
            "y = Col2Im<pads=[1,0,0,2], strides=[2,1], dilations=[1,2]>(x, i, b)",
            18,
            {"x": normal(2, 12, 8)},
            {"i": [5, 4], "b": [3, 2]},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_moves(body, opset, feeds, constants):
    assert_equals_onnxruntime(model_of(body, feeds, opset, **constants), feeds)


def test_integer_mean_rounds_down_and_does_not_overflow():
    feeds = {"x": np.array([-100, 120, 5], np.int8), "i": np.array([0, 1, 1]), "u": np.array([-101, 127, 127], np.int8)}
    graph = load(model_of('y = ScatterElements<reduction="mean">(x, i, u)', feeds, 29))
    assert oracle_outputs(graph, feeds)[0].tolist() == [-101, 124, 5]


def test_padding_that_crops_a_whole_axis():
    graph = load(single("Pad", (2,), [-3, 5], 7.0))
    assert oracle_outputs(graph, {"x": normal(2)})[0].tolist() == [7] * 4


def test_constant_indices_are_a_slice_or_narrow():
    assert kinds(check(single("Gather", (4, 6), 0))) == "Slice"
    assert kinds(check(single("Gather", (4, 6), [0, 1, 2, -1]))) == ""
    for size, dtype in ((256, np.uint8), (257, np.uint16)):
        [node] = check(single("Gather", (size, 2), [3, -1, 0])).nodes
        assert node.inputs[1].dtype == dtype


def test_a_cache_that_is_updated_part_by_part_is_copied_once():
    model = parse(
        """(float[1,2,5,3] cache) => (y) {
            a = Slice(cache, zero, two, two)  b = Relu(a)  c = ScatterND(cache, first, b)
            d = Slice(c, two, five, two)  e = Relu(d)  y = ScatterND(c, rest, e) }""",
        zero=[0],
        two=[2],
        five=[5],
        first=np.moveaxis(np.mgrid[:1, :2, :2, :3], 0, -1),
        rest=np.moveaxis(np.mgrid[:1, :2, 2:5, :3], 0, -1),
    )
    assert kinds(check(model)) == "Slice Clip Slice Clip Concat"


@pytest.mark.parametrize(
    ("middle", "channels", "expected"),
    [
        ("Gather<axis=1>(a, i)", 3, "Gather"),
        ("Gather<axis=3>(a, i)", 8, "Gather"),
        ("DepthToSpace<blocksize=2>(a)", 2, "Transpose"),
        ('DepthToSpace<blocksize=2, mode="CRD">(a)', 2, "Transpose"),
        ("SpaceToDepth<blocksize=2>(a)", 32, "Transpose"),
    ],
)
def test_between_convolutions_there_is_one_move(middle, channels, expected):
    text = f"(float[1,3,6,4] x) => (y) {{ a = Conv(x, v)  b = {middle}  y = Conv<pads=[1,1,1,1]>(b, w) }}"
    model = parse(text, v=normal(8, 3, 1, 1), w=normal(2, channels, 3, 3), i=[3, 0, 1])
    assert kinds(check(model, channels_last_io=True)).replace("Reshape ", "") == f"Conv {expected} Conv"


def test_what_cannot_be_right_is_refused():
    with pytest.raises(InputError, match="constant index lies outside"):
        load(single("Gather", (4, 6), [1, -5]))
    with pytest.raises(Refusal, match="starts must be constant"):
        load(parse("(float[4] x, int64[1] i, int64[1] j) => (y) { y = Slice(x, i, j) }"))


def test_a_slice_that_onnxruntime_leaves_empty_on_some_samples_is_explained():
    text = "(float[4,2] x, int64[1] i) => (float[1,2] y) { e = Add(i, one)  y = Slice(x, i, e) }"
    proto, data = parse(text, one=[1]), {"x": normal(30, 4, 2), "i": np.array([[1], [9], [0]] * 10)}
    with pytest.raises(ToolError, match=r'gives "y" the shape \[0, 2\], not \[1, 2\]'):
        api.verify(proto, board="host", on="oracle", data=data)
    assert api.check(proto, board="host", options=api.Options(calibrate=data)).arithmetic
