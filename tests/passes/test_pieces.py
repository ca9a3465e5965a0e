"""Concat and Slice work on data as it is stored."""

import pytest

from onnx2c_edge.graph import Clamp
from tests.branching_models import branching
from tests.models import check, kinds, normal, parse


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("inception", "Conv Conv MaxPool Concat Conv"),
        ("dense", "Conv Concat Conv Concat Conv"),
        ("cropped skip", "Conv Slice Concat Conv"),
        ("split", "Slice Slice Conv Concat Conv"),
        ("shuffle", "Conv Concat Reshape Transpose Reshape Slice Slice Conv Concat Conv"),
        ("one channel", "Conv Clip Concat Conv"),
        ("coordinates", "Concat Conv"),
        ("rows and columns", "Conv Conv Concat Concat Slice Conv"),
    ],
)
def test_channels_stay_last(name, expected):
    graph = check(branching(name), channels_last_io=True)
    assert kinds(graph) == f"Conv {expected}"
    assert all(node.output.shape[:2] in [(1, 8), (1, 6), (1, 16)] for node in graph.nodes)


def test_every_piece_of_a_split_image_is_an_image():
    text = "(float[1,2,3,5] x) => (a, b) { c = Conv(x, w)  a, b = Split<axis=1, num_outputs=2>(c) }"
    graph = check(parse(text, w=normal(4, 2, 1, 1)), channels_last_io=True)
    assert kinds(graph) == "Conv Slice Slice"
    assert all(port.channels_last for port in graph.outputs)


@pytest.mark.parametrize(
    ("outputs", "parts", "clamps"),
    [
        ("y", "a, b", [Clamp(0), Clamp(0)]),
        ("y, a", "a, b", [Clamp(), Clamp(), Clamp(0)]),
        ("y, j", "a, b", [Clamp(), Clamp(), Clamp(0)]),
        ("y", "a, b, x", [Clamp(), Clamp(), Clamp(0)]),
    ],
)
def test_an_activation_folds_into_all_the_parts_or_none(outputs, parts, clamps):
    text = f"(float[2,3] x) => ({outputs}) {{ a = Add(x, x)  b = Mul(x, k)  j = Concat<axis=1>({parts})  y = Relu(j) }}"
    graph = check(parse(text, k=normal(3)))
    assert [node.op.clamp for node in graph.nodes if hasattr(node.op, "clamp")] == clamps


def test_slices_merge():
    text = "(float[9,8] x) => (y) { a = Slice(x, last, first, axes, back)  y = Slice(a, ones, nines, axes, steps) }"
    constants = {"last": [-1, -2], "first": [0, 0], "back": [-1, -2], "ones": [1, 1], "nines": [9, 9], "steps": [3, 1]}
    assert kinds(check(parse(text, axes=[0, 1], **constants))) == "Slice"
