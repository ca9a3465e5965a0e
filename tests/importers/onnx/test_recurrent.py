"""RNN, LSTM and GRU against onnxruntime."""

import numpy as np
import pytest

from onnx2c_edge import passes
from onnx2c_edge.errors import InputError
from tests.models import check, kinds, load, normal, onnxruntime_outputs, oracle_outputs, parse, random_feeds
from tests.recurrent_models import in_float_only, in_integers, layer

MODELS = in_integers() | in_float_only()


@pytest.mark.parametrize("name", MODELS)
def test_every_option(name):
    check(MODELS[name])


@pytest.mark.parametrize(
    ("names", "alphas", "betas"),
    [
        (["Relu", "LeakyRelu"], [0.3], []),
        (["ThresholdedRelu", "Affine"], [0.2, 0.5], [0.1]),
        (["HardSigmoid", "LeakyRelu"], [], []),
    ],
)
def test_activations_use_up_their_parameters_in_order(names, alphas, betas):
    parameters = {name: values for name, values in (("activation_alpha", alphas), ("activation_beta", betas)) if values}
    check(layer("RNN", direction="bidirectional", activations=names, **parameters))


@pytest.mark.parametrize(
    "model",
    [
        layer("RNN", 1, direction="bidirectional", constant="B", clip=0.5),
        layer("GRU", 1, given="H", constant="B"),
        layer("GRU", 1, given="HWRB", linear_before_reset=1),
        layer("GRU", 1, constant="B", linear_before_reset=1),
        layer("LSTM", 1, given="HC", constant="BP", reads="y,h,c", clip=0.8, input_forget=1),
        layer("LSTM", 1, constant="P", reads="y,h,c", direction="reverse"),
    ],
)
def test_one_step_is_ordinary_layers(model):
    assert "Recurrent" not in kinds(check(model))


def test_one_run_gives_every_result_and_unread_ones_cost_nothing():
    graph = check(layer("LSTM", reads="y,h,c"))
    assert kinds(graph).count("Recurrent") == 1
    assert graph.macs == 5 * 2 * 20 * (3 + 5)
    assert check(layer("LSTM", reads="h")).nodes[0].output.shape == (1, 2, 5)


@pytest.mark.parametrize(
    ("direction", "step", "rows"), [("forward", -1, 1), ("reverse", 0, 1), ("reverse", -1, 5), ("forward", 3, 5)]
)
def test_only_the_last_step_is_stored_if_only_that_is_read(direction, step, rows):
    model = layer("GRU", reads="picked", direction=direction)
    picking = parse(
        "(float[1] y) => (picked) { t = Transpose<perm=[2,1,0,3]>(y)  picked = Gather<axis=2>(t, at) }", at=step
    )
    model.graph.node.extend(picking.graph.node)
    model.graph.initializer.extend(picking.graph.initializer)
    assert check(model).nodes[0].output.shape[0] == rows


def test_a_long_sequence_is_not_unrolled():
    assert kinds(passes.simplify(load(layer("GRU", 5000, reads="h")))) == "Recurrent"


@pytest.mark.parametrize("steps", [1, 4])
def test_lengths_at_run_time(steps):
    model = layer("LSTM", steps, 3, given="LHC", reads="y,h,c", direction="bidirectional")
    graph = load(model)
    feeds = random_feeds(graph) | {"L": np.int32([steps, 0, 1])}
    for ours, theirs in zip(oracle_outputs(graph, feeds), onnxruntime_outputs(model, feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("steps", [1, 4])
def test_batch_first_is_the_same_transposed(steps):
    """onnxruntime has no such layout."""
    model, first = (
        layer("LSTM", steps, 3, given="HC", reads="y,h,c", direction="bidirectional", layout=n) for n in (0, 1)
    )
    for value in first.graph.input:
        dims = value.type.tensor_type.shape.dim
        dims[0].dim_value, dims[1].dim_value = dims[1].dim_value, dims[0].dim_value
    feeds = {"x": normal(steps, 3, 3), "H": normal(2, 3, 5), "C": normal(2, 3, 5, seed=1)}
    outputs = oracle_outputs(load(first), {name: values.swapaxes(0, 1) for name, values in feeds.items()})
    for ours, theirs in zip(outputs, onnxruntime_outputs(model, feeds), strict=True):
        np.testing.assert_allclose(np.moveaxis(ours, 0, -2), theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "fault"),
    [
        ({"activations": ["Sigmoid", "Gelu"]}, "not one of its activations"),
        ({"activations": ["Sigmoid"]}, "needs 2 activations"),
        ({"direction": "sideways"}, "its direction"),
        ({"hidden_size": 4}, "hidden_size"),
        ({"clip": -1.0}, "clip must be positive"),
    ],
)
def test_malformed_nodes(attributes, fault):
    with pytest.raises(InputError, match=fault):
        load(layer("GRU", **attributes))
