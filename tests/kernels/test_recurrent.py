"""Recurrent layers in fixed point against float32, and their C against the oracle."""

import numpy as np
import pytest

from onnx2c_edge import api, oracle, passes, quantize
from onnx2c_edge.graph import INT8, INT16, Recurrent
from onnx2c_edge.importers.onnx.reference import exact_session
from onnx2c_edge.quantize.byte_weights import with_byte_weights
from tests.kernels.bench import check, kernels_for
from tests.models import load, normal, save
from tests.quantize.graphs import decibels, plainest, samples_for
from tests.recurrent_models import in_float_only, in_integers, layer

MODELS = in_integers()


def simplified(model):
    return passes.simplify(load(model))


def calibrated(model, *, int16=False):
    graph = simplified(model)
    return plainest(graph, samples_for(graph, 8), int16=int16).graph


def loops(graph):
    return [node for node in graph.nodes if isinstance(node.op, Recurrent)]


@pytest.mark.parametrize(("int16", "least"), [(False, 28), (True, 35)])
@pytest.mark.parametrize("name", MODELS)
def test_fixed_point_is_close(name, int16, least):
    source, graph = simplified(MODELS[name]), calibrated(MODELS[name], int16=int16)
    assert quantize.arithmetic_of(graph) == "integer"
    assert decibels(graph, source, samples_for(source, 8)) > least


def test_a_cell_state_that_is_read_is_int16():
    assert [loops(calibrated(MODELS[name]))[0].output.dtype for name in ("lstm", "lstm in full")] == [INT8, INT16]


def counter(steps):
    """Its gates stay open, so its cell gains 1 a step."""
    model = layer("LSTM", steps, 1, 1, 1, constant="B", reads="c")
    for constant in model.graph.initializer:
        constant.raw_data = np.full(constant.dims, 9 * (constant.name == "B"), np.float32).tobytes()
    return model


def test_the_cell_state_never_wraps():
    source = simplified(counter(300))
    graph = plainest(source, samples_for(source, 1)).graph
    assert decibels(graph, source, samples_for(source, 1)) > 80
    check(kernels_for(loops(graph), "host")[:1], "host")


@pytest.mark.parametrize("name", ["run-time gru", "jump"])
def test_the_rest_stays_float_and_says_so(name):
    source = simplified(in_float_only()[name])
    result = plainest(source, samples_for(source, 4))
    assert "(GRU) will run in float32" in " ".join(result.notices)
    assert decibels(result.graph, source, samples_for(source, 4)) > 25


@pytest.mark.parametrize(("curve", "arithmetic"), [("Softsign", "float"), ("Relu", "integer")])
def test_a_curve_is_not_stretched_past_its_bend(curve, arithmetic):
    source = simplified(layer("GRU", activations=["Sigmoid", curve]))
    loud = [[50 * x for x in sample] for sample in samples_for(source, 4)]
    assert quantize.arithmetic_of(plainest(source, loud).graph) == arithmetic


def test_weights_of_one_byte():
    source = simplified(MODELS["lstm"])
    graph = with_byte_weights(source)[0]
    assert quantize.arithmetic_of(graph) == "hybrid"
    assert decibels(graph, source, samples_for(source, 4)) > 35
    kernels = kernels_for(loops(graph), "cortex-m4")
    assert max(kernel.weight_bytes for kernel in kernels) < 2 * 64 * (8 + 16)


def one_kernel_each(graphs, board):
    nodes = [loops(graph)[-1] for graph in graphs]
    found = [kernels_for([node], board) for node in nodes]
    return [kernels[index % len(kernels)] for index, kernels in enumerate(found)]


@pytest.fixture(scope="module")
def integer_graphs():
    models = [*MODELS.values(), layer("GRU", 6, 1, given="H")]
    return [calibrated(model, int16=int16) for int16 in (False, True) for model in models[int16 :: 1 + 2 * int16]]


@pytest.mark.parametrize("board", ["cortex-m4", "cortex-m0plus"])
def test_integer_c_equals_the_oracle(integer_graphs, board):
    lengths = simplified(layer("LSTM", 3, 3, given="L", direction="reverse"))
    samples = [[x, np.int32([3, 2, 1])] for x, _ in samples_for(lengths, 4)]
    graphs = [*integer_graphs, plainest(lengths, samples).graph]
    check(one_kernel_each(graphs[:: 1 if board == "cortex-m4" else 4], board), board, host=board == "cortex-m4")


def test_float_c_equals_the_oracle():
    graphs = [simplified(model) for model in [*list(MODELS.values())[1::2], *in_float_only().values()]]
    check(one_kernel_each([*graphs, with_byte_weights(simplified(MODELS["lstm"]))[0]], "cortex-m4"), "cortex-m4")


def test_state_is_carried_from_one_chunk_of_steps_to_the_next(tmp_path):
    model = layer("LSTM", 4, 1, 6, 8, given="HC", constant="B", reads="y,h,c")
    data = {"x": normal(40, 4, 1, 6)}
    options = api.Options(calibrate=data, states={"H": "h", "C": "c"}, integer_only=True)
    graph = api.compile_model(save(model, tmp_path), "host", options).graph
    source, wanted, first = graph.inputs[0].tensor, [], np.zeros((1, 1, 8), np.float32)
    feeds, session = {"H": first, "C": first}, exact_session(model)
    for x in data["x"]:
        y, feeds["H"], feeds["C"] = session.run(None, feeds | {"x": x})
        wanted.append(y)
    rest = [np.zeros(port.tensor.shape, port.tensor.dtype) for port in graph.inputs[1:]]
    samples = [[oracle.quantize(x, source.quantization, source.dtype), *rest] for x in data["x"]]
    ours = np.stack([outputs[0] for outputs in oracle.run_in_turn(graph, samples)])
    np.testing.assert_allclose(oracle.dequantize(ours, graph.outputs[0].tensor.quantization), wanted, atol=0.04)
