"""A node that makes no sense is put down to the model, and never to the compiler."""

import numpy as np
import onnx
import pytest

from onnx2c_edge import api
from onnx2c_edge.errors import InputError, Refusal
from tests.models import integers, load, normal, parse, single


def classical(operator, shape, dtype="float", **attributes):
    model = single(operator, shape, dtype=dtype, **attributes)
    model.graph.node[0].domain = "ai.onnx.ml"
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    return model


def with_reference_to_nothing():
    model = single("LeakyRelu", (2,), alpha=0.5)
    model.graph.node[0].attribute[0].ref_attr_name = "slope"
    return model


BYTES, SCALE = integers(4, 4), np.float32(0.5)
MALFORMED = {
    "input 0 can't be bool": classical("Binarizer", (1, 2), "bool"),
    "input 0 can't be uint64": classical("Scaler", (1, 2), "uint64", offset=[0.0], scale=[1.0]),
    "has no features": classical("LinearRegressor", (1, 0), coefficients=[1.0]),
    '"layout" is 5': single("RNN", (2, 1, 3), normal(1, 2, 3), normal(1, 2, 2), hidden_size=2, layout=5),
    "indices are a scalar": single("ScatterND", (2,), 0, normal(1)),
    "nothing to repeat": single("Pad", (2, 0), [0, 1, 0, 1], mode="edge"),
    "asks for a tensor of shape": single("CenterCropPad", (4,), [-(2**63)]),
    "not a matrix": single("com.microsoft.Attention", (1, 2, 4), 1.0, num_heads=1),
    "heads are none": single("Attention", (1, 2, 3, 4), normal(1, 0, 3, 4), normal(1, 0, 3, 4), opset=23),
    "computed in int8": single("com.microsoft.FusedGemm", (4, 4), BYTES, dtype="int8", activation="Tanh"),
    "input 1 can't be float64": single(
        "com.microsoft.QLinearSigmoid", (4,), np.array(0.5), np.int8(0), SCALE, dtype="int8"
    ),
    "refers to that of no function": with_reference_to_nothing(),
}


@pytest.mark.parametrize("reason", MALFORMED)
def test_it_is_not_a_valid_model(reason):
    with pytest.raises(InputError, match=f"not a valid ONNX model: .*{reason}"):
        load(MALFORMED[reason])


def test_a_function_has_an_opset_that_we_know():
    function = f'<domain: "local", opset_import: ["": {2**40}]> F (x) => (y) {{ y = NonZero(x) }}'
    with pytest.raises(Refusal, match=f"opset {2**40}: only opsets"):
        load(parse("(float[2] x) => (y) { y = local.F(x) }" + function))


def test_advice_on_a_refused_model_passes_over_a_constant_with_no_output():
    model = parse("(float[2] x, int64[1] shape) => (y) { y = Reshape(x, shape) }")
    model.graph.node.append(onnx.helper.make_node("Constant", [], [], value_int=1))
    with pytest.raises(Refusal, match="shape must be constant"):
        api.check(model, board="host")


def test_a_table_whose_scale_overflows_is_read_as_floats():
    text = "(int64[2] x) => (y) { table = DequantizeLinear(stored, scale)  y = Gather(table, x) }"
    assert load(parse(text, stored=BYTES, scale=3e38)).nodes[-1].inputs[0].is_float


def test_leaves_that_add_up_to_infinity_are_refused():
    nodes = dict.fromkeys(("nodeids", "featureids", "truenodeids", "falsenodeids"), (0, 0))
    nodes |= {"treeids": (0, 1), "modes": ("LEAF", "LEAF"), "values": (0.0, 0.0)}
    leaves = {"target_treeids": (0, 1), "target_nodeids": (0, 0), "target_ids": (0, 0), "target_weights": (3e38, 3e38)}
    attributes = {f"nodes_{name}": values for name, values in nodes.items()} | leaves
    with pytest.raises(Refusal, match="add up to infinity"):
        load(classical("TreeEnsembleRegressor", (1, 1), n_targets=1, **attributes))
