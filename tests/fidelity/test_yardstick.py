"""Each thing that used to hide a loss, and each that is no loss."""

import math

import numpy as np
import pytest

from onnx2c_edge import passes
from onnx2c_edge.fidelity import Yardstick
from onnx2c_edge.quantize.reach import output_ends
from tests.models import load, normal, parse

N = 400


def measured(text, reference, ours, **constants):
    graph = passes.simplify(load(parse(text, **constants)))
    reference, ours = (each if isinstance(each, dict) else {"y": each} for each in (reference, ours))
    return Yardstick(graph, reference, output_ends(graph))(ours)


def of_reals(reference, ours):
    return measured(f"(float{[1, *reference.shape[1:]]} x) => (y) {{ y = Neg(x) }}", reference, ours)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def test_the_figure_is_signal_over_noise():
    y = normal(N, 4)
    assert of_reals(y, y + 0.01 * normal(N, 4, seed=1)).decibels == pytest.approx(40, abs=1.5)
    assert of_reals(y, y).decibels == math.inf


def test_a_large_mean_is_no_signal():
    y = 1013 + normal(N, 1).astype(float)
    assert of_reals(y, np.rint(y / 4) * 4).decibels < 3


@pytest.mark.parametrize(
    ("shape", "small", "part"),
    [
        ((3,), np.s_[:, 2], "column 2"),
        ((200,), np.s_[:, 190:], "column 190 and 9 like it"),
        ((5, 80), np.s_[:, 4], "index 4 on axis 1"),
    ],
)
def test_a_small_part_is_judged_apart(shape, small, part):
    y = normal(N, *shape)
    y[small] *= 1e-3
    found = of_reals(y, y + 1e-3 * normal(N, *shape, seed=1))
    assert (found.decibels, found.part) == (pytest.approx(0, abs=1.5), f'{part} of output "y"')


def test_a_spectrum_may_fade_away():
    y = normal(N, 200) * np.geomspace(1, 1e-4, 200)
    assert of_reals(y, y + 1e-3 * normal(N, 200, seed=1)).decibels > 20


def test_a_loud_sample_hides_nothing_and_is_judged_too():
    y = normal(N, 4)
    y[0] *= 1000
    assert of_reals(y, y + normal(N, 4, seed=1)).decibels < 3
    assert of_reals(y, y.clip(-5, 5)).decibels < 3


def test_a_quantity_that_spans_octaves_is_judged_in_its_lowest():
    y = np.geomspace(50, 2000, N)[:, None]
    assert of_reals(y, np.rint(y / 16) * 16).decibels < 20


def test_a_column_at_rest_is_not_held_to_its_own_stillness():
    y = np.maximum(normal(N, 3) - np.array([0, 0, 9]), 0)
    y[0, 2] = 1e-4
    assert of_reals(y, np.rint(y * 64) / 64).decibels > 35


def test_a_rare_class_is_judged_with_the_others():
    y = softmax(3 * normal(N, 4) - np.array([0, 0, 0, 20]))
    assert of_reals(y, np.rint(y * 256) / 256).decibels > 40


@pytest.mark.parametrize(("logit", "is_sound"), [(-9, True), (0, False)])
def test_scores_that_hardly_vary_need_fine_steps_unless_they_are_certain(logit, is_sound):
    y = 1 / (1 + np.exp(-logit - 0.01 * normal(N, 1)))
    found = measured("(float[1,1] x) => (y) { y = Sigmoid(x) }", y, np.rint(y * 256) / 256)
    assert (found.decibels > 20) == is_sound


@pytest.mark.parametrize(("ending", "is_sound"), [("Mul(s, k)", True), ("Cosh(s)", False)])
def test_a_function_of_a_score_is_at_its_end_only_where_the_score_is(ending, is_sound):
    """Of these scores, which lie well off their end, Cosh keeps within 1/256 of its own."""
    scores = np.random.default_rng(0).uniform(0, 0.003 if is_sound else 0.05, (N, 1))
    y = 100 * scores if is_sound else np.cosh(scores)
    text = f"(float[1,1] x) => (y) {{ s = Sigmoid(x)  y = {ending} }}"
    assert (measured(text, y, np.full_like(y, y.min()), k=100.0).decibels > 20) == is_sound


def test_scores_are_told_from_the_boxes_beside_them():
    text = "(float[1,1] x) => (y) { s = Sigmoid(x)  b = Mul(x, k)  y = Concat<axis=1>(b, s) }"
    y = np.concatenate([0.5 + 0.001 * normal(N, 1), np.full((N, 1), 1e-3)], axis=1)
    assert measured(text, y, y + np.array([0, 1e-3]), k=0.001).decibels > 30
    assert measured(text, y, y + np.array([1e-3, 0]), k=0.001).part == 'column 0 of output "y"'


def test_logits_that_move_together_are_judged_by_their_decisions():
    y = 100 * normal(N, 1) + normal(N, 3, seed=1)
    found = of_reals(y, y + normal(N, 3, seed=2))
    assert found.decibels < 15 and found.part == 'the decisions of output "y"'


def test_a_tie_that_rounding_decides_is_no_decision():
    y = np.repeat(1 + np.abs(normal(N, 1)), 3, axis=1)
    assert of_reals(y * [1, 1, 1 + 2e-7], y * [1 + 2e-7, 1, 1]).decibels > 100


def test_three_labels_in_a_hundred_are_twenty_decibels():
    labels = np.zeros((100, 1), np.int64)
    found = measured("(float[1,4] x) => (y) { y = ArgMax<axis=1>(x) }", labels, labels + (np.arange(100) < 3)[:, None])
    assert found.decibels == pytest.approx(20, abs=1)


@pytest.mark.parametrize(("source", "is_sound"), [("y", True), ("x", False)])
def test_changed_labels_are_ties_only_beside_their_own_scores(source, is_sound):
    text = f"(float[1,4] x) => (y, label) {{ y = MatMul(x, w)  label = ArgMax<axis=1>({source}) }}"
    scores, labels = normal(100, 4), np.zeros((100, 1), np.int64)
    changed = labels + (np.arange(100) < 8)[:, None]
    found = measured(text, {"y": scores, "label": labels}, {"y": scores, "label": changed}, w=normal(4, 4))
    assert (found.decibels > 20) == is_sound


def test_a_map_of_labels_has_too_many_to_be_excused_as_ties():
    text = "(float[1,4,50] x) => (y, label) { y = Neg(x)  label = ArgMax<axis=1>(y) }"
    scores, labels = normal(100, 4, 50), np.zeros((100, 1, 50), np.int64)
    found = measured(text, {"y": scores, "label": labels}, {"y": scores, "label": labels + (np.arange(50) < 2)})
    assert found.decibels < 20


def test_the_order_of_a_list_is_no_loss_and_a_missing_row_is():
    text = "(float[1,20] x) => (best, y) { best, y = TopK(x, k) }"
    places = np.argsort(normal(N, 20))[:, :5]
    reference = {"best": normal(N, 5), "y": places}
    assert measured(text, reference, {name: x[:, ::-1] for name, x in reference.items()}, k=[5]).decibels == math.inf
    assert measured(text, reference, reference | {"y": np.where(np.arange(5) == 4, 99, places)}, k=[5]).decibels < 5


def test_what_is_not_finite_must_be_the_same():
    y = normal(N, 2)
    y[0, 0] = np.nan
    assert of_reals(y, y + np.float32(1e-3)).decibels > 50
    assert of_reals(y, np.nan_to_num(y)).decibels == -math.inf
