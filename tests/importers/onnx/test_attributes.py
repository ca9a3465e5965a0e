"""No attribute is ignored in silence."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx2c_edge.errors import Refusal
from onnx2c_edge.importers.onnx import operators
from onnx2c_edge.importers.onnx.reading import OPSETS
from tests.importers.onnx.test_classical import model, node
from tests.models import check, load, normal, parse, single

# Lowerings put these names together from parts.
SPELLED_IN_PARTS = (
    r"(nodes|class|target|keys|values|value|imputed_value|replaced_value|activation|output)_\w+|\w+_as_tensor"
)
NEED_NO_READING = {
    "for training": {"momentum", "ratio", "seed"},
    "for 8-bit floats, which are refused": {"saturate", "round_mode"},
    "asks for float32 arithmetic, or for less": {"stash_type", "softmax_precision"},
    "allows more than one result": {"sorted"},
    "only describes the node": {"multi_class", "spatial", "type"},
    "is Constant's one attribute": {"sparse_value"},
    "asks for a failure at run time": {"zeros"},
}


def test_the_lowerings_name_every_attribute_of_every_opset():
    """By name alone, which is enough to show what a new opset adds."""
    source = "".join(path.read_text() for path in Path(operators.__file__).parent.rglob("*.py"))
    named = {*re.findall(r'(?<=")\w+(?=")|\w+(?==)', source)}.union(*NEED_NO_READING.values())
    versions = {"": OPSETS, "ai.onnx.ml": range(1, 6)}
    unread = {
        (operator, attribute)
        for domain, opsets in versions.items()
        for operator in operators.DOMAINS[domain]
        for opset in opsets
        if onnx.defs.has(operator, opset, domain)
        for attribute in onnx.defs.get_schema(operator, opset, domain).attributes
        if attribute not in named and not re.fullmatch(SPELLED_IN_PARTS, attribute)
    }
    assert unread == set()


@pytest.mark.parametrize(("opset", "meant"), [(23, [1, 1, 1]), (24, [1, 0, 0])])
def test_a_mask_of_one_key_is_broadcast_at_first_and_padded_later(opset, meant):
    def attention(mask):
        return single("Attention", (1, 1, 2, 4), normal(1, 1, 3, 4), normal(1, 1, 3, 4, seed=1), mask, opset=opset)

    check(attention(np.ones((2, 1), bool)), judge=attention(np.array([meant, meant], bool)))


TRAINING = "(float[1,2,3] x) => (y) { y, a, b, c, d = BatchNormalization(x, p, p, p, p) }"
ONE_TARGET = {"coefficients": [1.0, 2.0, 3.0], "post_transform": "LOGISTIC"}


@pytest.mark.parametrize(
    ("proto", "reason"),
    [
        (parse(TRAINING, opset=13, p=[1.0, 2.0]), "training mode"),
        (single("com.microsoft.Gelu", (2,), novelty=1), 'attribute "novelty"'),
        (model([node("LinearRegressor", "x", "y", **ONE_TARGET)], "y"), "LOGISTIC"),
        (model([node("SVMRegressor", "x", "y", rho=[0.5], **ONE_TARGET)], "y"), "LOGISTIC"),
    ],
)
def test_what_would_be_ignored_is_refused(proto, reason):
    with pytest.raises(Refusal) as refusal:
        load(proto)
    [problem] = refusal.value.problems
    assert reason in problem.reason
