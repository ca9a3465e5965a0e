from collections import Counter

import numpy as np
import pytest
from onnx import helper

from fuzz.confined import Lowering, ending_of
from fuzz.sweep import onnx_nodes, tflite_steps
from fuzz.tflite.campaign import network
from onnx2c_edge.graph import INT8
from tests.models import normal


def endings(changes, suffix):
    """How many end in each way. A failure shows what was changed."""
    with np.errstate(all="ignore"):
        models = [(words, lone.content) for words, lone in changes]
    found = [(words, ending_of(Lowering(content, suffix=suffix))) for words, content in models]
    assert [(words, ending.message) for words, ending in found if ending.kind == "failed"] == []
    return Counter(ending.kind for _, ending in found)


def test_no_change_to_an_onnx_node_is_blamed_on_the_compiler():
    node = helper.make_node("RNN", ["x", "w", "r"], ["y"], hidden_size=2)
    values = {"x": normal(2, 1, 3), "w": normal(1, 2, 3), "r": normal(1, 2, 2)}
    kinds = endings(onnx_nodes.changed(onnx_nodes.Lone(node, values, frozenset("wr"), {"": 19})), ".onnx")
    assert min(kinds["compiled"], kinds["refused"]) > 50


@pytest.mark.parametrize("recipe", ["rectify", "svdf"])
def test_nor_is_any_to_a_tflite_operator(recipe):
    step = max(network(0, [recipe], INT8).main.steps, key=lambda step: len(step.inputs))
    kinds = endings(tflite_steps.changed(tflite_steps.Lone(step)), ".tflite")
    assert min(kinds["compiled"], kinds["refused"]) > 20
