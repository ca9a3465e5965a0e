"""A Concat's inputs share its quantisation."""

import numpy as np
import pytest

from onnx2c_edge import passes
from onnx2c_edge.graph import INT8, UINT8, Clamp, Concat, Quantization, Slice
from onnx2c_edge.quantize import arithmetic_of, quantize
from tests.branching_models import NAMES, branching
from tests.models import load
from tests.quantize.graphs import Builder, constant, decibels, kinds, plainest, run_as_onnx, samples_for


def join(b, *parts, **fields):
    return b.add(Concat(3), *parts, shape=(*parts[0].shape[:3], sum(part.shape[3] for part in parts)), **fields)


def in_integers(graph, samples=None):
    result = plainest(graph, samples)
    assert arithmetic_of(result.graph) == "integer"
    for node in result.graph.nodes:
        if isinstance(node.op, Concat | Slice):
            assert {(t.dtype, t.quantization) for t in node.inputs} == {(node.output.dtype, node.output.quantization)}
    return result


@pytest.mark.parametrize("name", NAMES)
def test_calibrated_networks_need_a_table_only_after_a_pool(name):
    graph = passes.simplify(load(branching(name), channels_last_io=True))
    result = in_integers(graph, samples_for(graph))
    assert decibels(result.graph, graph, samples_for(graph)) > 30
    expected = " ".join(kinds(graph)).replace("Clip", "Lookup").replace("MaxPool", "MaxPool Lookup")
    assert (kinds(result.graph), result.notices) == (expected.split(), ())


@pytest.mark.parametrize(("gain", "tables"), [(1.9, 0), (2.2, 1)])
def test_a_skip_connection_gives_up_one_bit_at_most(gain, tables):
    b = Builder()
    skip = b.conv(b.input(1, 4, 4, 1), [[[[1]]]])
    graph = b.graph(join(b, skip, b.conv(skip, [[[[gain]]]])))
    result = in_integers(graph, samples_for(graph)).graph
    assert kinds(result).count("Lookup") == tables
    assert decibels(result, graph, samples_for(graph)) > 35


@pytest.mark.parametrize(("gain", "warned"), [(30, False), (300, True)])
def test_an_erased_part_is_named(gain, warned):
    b = Builder()
    rounded = b.qdq
    x = rounded(b.input(1, 4, 4, 1), 1 / 127)
    small, large = (rounded(b.conv(x, [[[[g]]]], weight_scales=np.float32([g / 127])), g / 127) for g in (1, gain))
    graph = b.graph(rounded(b.conv(rounded(join(b, small, large), gain / 127), [[[[1, 1]]]]), gain / 127))
    notices = in_integers(graph).notices
    assert [f'(Concat) all but erases its operand "{small.name}"' in notice for notice in notices] == [True] * warned


@pytest.mark.parametrize("dtype", [INT8, UINT8])
def test_an_author_s_scales_give_the_same_integers(dtype):
    b = Builder()
    same, other = b.qdq(b.input(1, 2, 2, 3), 0.011, 90, dtype), b.qdq(b.input(1, 2, 2, 1), 0.007, 110, dtype)
    joined = b.qdq(join(b, constant(np.full((1, 2, 2, 1), 0.3)), same, other), 0.011, 90, dtype)
    graph = b.graph(b.add(Slice((0, 0, 0, 4), (1, 1, 1, -2)), joined, shape=(1, 2, 2, 3)))
    result = in_integers(graph).graph
    assert kinds(result) == ["Lookup", "Concat", "Slice"]
    np.testing.assert_array_equal(*(run_as_onnx(each, samples_for(graph)) for each in (result, graph)))


def test_uint8_parts_keep_their_numbers():
    b, label = Builder(), {"dtype": UINT8, "quantization": Quantization(0.5, 7)}
    graph = b.graph(join(b, b.input(1, 2, 2, 1, **label), b.input(1, 2, 2, 2, **label), **label))
    np.testing.assert_array_equal(*(run_as_onnx(g, samples_for(graph)) for g in (in_integers(graph).graph, graph)))


def test_parts_with_unlike_scales_and_no_scale_for_the_whole_are_joined_in_float():
    b = Builder()
    graph = b.graph(join(b, b.qdq(b.input(1, 2, 2, 1), 0.01), b.qdq(b.input(1, 2, 2, 1), 0.3)))
    assert kinds(quantize(graph, None).graph) == ["Convert", "Convert", "Concat"]


def test_a_score_keeps_its_range_through_a_concat_and_a_slice():
    b = Builder()
    x = b.input(1, 1, 1, 2)
    scores = join(b, *(b.conv(x, [[[[0.5, 0.5]]]], 0.01, clamp=clamp) for clamp in (Clamp(0), Clamp(0, 1))))
    graph = b.graph(b.add(Slice((0, 0, 0, 1), (1, 1, 1, 1)), scores, shape=(1, 1, 1, 1)))
    result = in_integers(graph, [[np.float32([1, -1])], [np.float32([-1, 1])]]).graph
    assert run_as_onnx(result, [[np.float32([1, 1])]]).item() == pytest.approx(1, abs=1 / 255)
