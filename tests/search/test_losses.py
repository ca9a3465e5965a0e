import numpy as np
import pytest

from onnx2c_edge.fidelity import Yardstick
from onnx2c_edge.quantize import Weights
from onnx2c_edge.search import losses
from onnx2c_edge.search.judge import Verdict
from onnx2c_edge.search.ladders import Offer, descent
from onnx2c_edge.search.losses import Loss
from tests.quantize.graphs import Builder


def test_margins_on_a_few_samples_foretell_what_labels_show_on_many():
    rng = np.random.default_rng(0)
    logits, errors = rng.normal(0, 12, (100_000, 5)), rng.normal(0, 1, (100_000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    truth = losses.counted((logits + errors).argmax(axis=1), logits.argmax(axis=1), labels)
    estimates = [losses.expected(logits[start:][:100], errors[start:][:50]) for start in range(0, 4000, 100)]
    assert np.mean([each.points for each in estimates]) == pytest.approx(truth.points, rel=0.2)
    assert np.mean([each.at_worst >= truth.points for each in estimates]) >= 0.85
    counts = ((logits + errors).argmax(axis=1)[:50], logits.argmax(axis=1)[:50], labels[:50])
    assert max(each.uncertainty for each in estimates) < losses.counted(*counts).uncertainty / 2


def test_a_timid_model_is_not_taken_to_have_nothing_to_lose():
    logits, errors = np.random.default_rng(0).normal(size=(2, 200, 4))
    bold, timid = (losses.expected(scale * logits, scale * errors / 4).points for scale in (1, 0.01))
    assert timid == pytest.approx(bold, rel=0.1)
    assert timid > 2
    assert losses.expected(logits, np.ones_like(errors)).points == 0


def test_other_outputs_lose_the_noise_of_their_worst_part():
    b = Builder()
    graph, wave = b.graph(b.input(1, 2)), np.tile([[1.0, 100], [-1, -100]], (8, 1)) + 50
    yardstick = Yardstick(graph, {"x0": wave}, {})
    loss = losses.unexplained(yardstick, {"x0": wave + 0.1}, {"x0": wave})
    assert (loss.points, loss.uncertainty) == (pytest.approx(1), pytest.approx(0, abs=1e-9))
    assert losses.unexplained(yardstick, {"x0": wave}, {"x0": wave}).points == 0


@pytest.mark.parametrize(
    ("loss", "estimate", "holds"),
    [
        ((0.5, 0.2), None, True),
        ((0.5, 0.3), None, False),
        ((0, 2), (0.5, 0.2), True),
        ((0, 2), (3, 1), False),
        ((0.2, 0.3), (3, 1), True),
        ((2, 3), (0.1, 0.1), False),
    ],
)
def test_a_verdict_allows_for_its_uncertainty(loss, estimate, holds):
    assert Verdict(Loss(*loss, ""), estimate and Loss(*estimate, "")).holds(1) == holds


def test_a_layer_descends_past_choices_that_never_pay():
    offers = [Offer(Weights(bits), 10 * bits, effect) for bits, effect in [(8, 0), (6, 30), (4, 40), (2, 140)]]
    assert [(price, offer.weights.bits) for price, offer in descent(offers)] == [(1, 4), (5, 2)]
