"""Older kinds of file, options, and what is refused."""

import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from fuzz.tflite.campaign import network, samples
from fuzz.tflite.network import Network, integers
from fuzz.tflite.recipes import dilated
from fuzz.tflite.stateful import history, lstm, svdf
from fuzz.tflite.writer import Step, Value
from onnx2c_edge import api
from onnx2c_edge.graph import BOOL, FLOAT32, INT8, INT32, UINT8, Transpose
from onnx2c_edge.importers import Request, read_source


def saved(net, folder, name="model.tflite"):
    (folder / name).write_bytes(net.content)
    return folder / name


def outputs(net, folder, x, on="oracle", **options):
    found = api.run(saved(net, folder), board="host", data=x, on=on, options=api.Options(**options))
    return list(found.outputs.values())


def dense(x, weights, y, bias=None):
    net = Network(0, x.dtype)
    net.main.inputs, net.main.outputs = [x], [net.add("FULLY_CONNECTED", [x, weights, bias], y, "FullyConnected")]
    return net


WEIGHTS = np.random.default_rng(0).integers(-8, 8, (3, 5)).astype(INT8)
BYTES = np.random.default_rng(1).integers(-128, 128, (20, 5)).astype(INT8)
X, Y = Value((1, 5), INT8, 0.05, -3, name="x"), Value((1, 3), INT8, 0.11, 7, name="y")
SIGNED = Value((3, 5), INT8, 0.1, data=WEIGHTS)
REAL_X, REAL_Y = Value((1, 5), FLOAT32), Value((1, 3), FLOAT32)


def test_uint8_is_int8_with_its_zero_points_moved(tmp_path):
    def unsigned(value, zero_point=0):
        data = None if value.data is None else (value.data.astype(int) + 128 + zero_point).astype(UINT8)
        return replace(value, dtype=UINT8, zero_point=value.zero_point + 128 + zero_point, data=data)

    [signed] = outputs(dense(X, SIGNED, Y), tmp_path, BYTES)
    net = dense(unsigned(X), unsigned(SIGNED, 30), unsigned(Y))
    [found] = outputs(net, tmp_path, BYTES.view(UINT8) ^ 128, on="host")
    assert found.dtype == UINT8 and np.array_equal(found - 128.0, signed)
    exact = np.rint((BYTES + 3.0) @ WEIGHTS.T * (0.05 * 0.1 / 0.11) + 7).clip(-128, 127)
    assert np.abs(signed - exact).max() <= 1


def test_weights_of_four_bits_have_the_first_in_the_low_half(tmp_path):
    halves = np.append(WEIGHTS, 0).astype(UINT8) & 15
    packed = replace(SIGNED, data=halves[::2] | halves[1::2] << 4, type_name="INT4")
    assert np.array_equal(*(outputs(dense(X, each, Y), tmp_path, BYTES) for each in (packed, SIGNED)))


def test_dynamic_range_and_float16_weights_compute_in_float(tmp_path):
    x, scales = BYTES / np.float32(64), np.array([0.5, 0.25, 2], FLOAT32)
    real = WEIGHTS * scales[:, None]
    halves = dense(REAL_X, widened := Value((3, 5), FLOAT32), REAL_Y)
    halves.main.steps.insert(0, Step("DEQUANTIZE", [Value((3, 5), np.dtype("f2"), data=real.astype("f2"))], [widened]))
    for net in dense(REAL_X, replace(SIGNED, scales=scales), REAL_Y), halves:
        np.testing.assert_allclose(outputs(net, tmp_path, x)[0], x @ real.T, rtol=1e-6)
        found = api.verify(saved(net, tmp_path), board="host", data=x, on="oracle")
        assert found.passed and "was not compared with the model as written" in found.notices[0]


def test_so_do_those_of_a_batch_of_matrices(tmp_path):
    net, stack = Network(0, FLOAT32), np.stack([WEIGHTS, -WEIGHTS])
    net.main.inputs, weights = [x := Value((2, 1, 5), FLOAT32)], replace(SIGNED, shape=stack.shape, data=stack)
    net.main.outputs = [net.add("BATCH_MATMUL", [x, weights], Value((2, 1, 3), FLOAT32), "BatchMatMul", AdjY=True)]
    [found] = outputs(net, tmp_path, values := samples(net))
    np.testing.assert_allclose(found, values @ (0.1 * stack.swapaxes(1, 2)), atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", [FLOAT32, INT8])
def test_a_dilated_convolution_with_an_open_batch_needs_no_shuffle(seed, dtype, tmp_path):
    def spelled(open_axes):
        net = Network(seed, dtype)
        net.main.inputs = [x := replace(net.fresh((1, 5, 7, 3)), zero_point=-20)]
        net.main.outputs = [dilated(net, x, open_axes)]
        return net

    net = spelled((0,))
    [found], graph = outputs(net, tmp_path, x := samples(net)), read_source(saved(net, tmp_path)).lower(Request()).graph
    assert not any(isinstance(node.op, Transpose) for node in graph.nodes)
    assert "batch_size=1" in api.verify(saved(net, tmp_path), board="host", data=x, on="oracle").notices[-1]
    # An output between the shuffles keeps them.
    net.main.outputs.append(next(step.outputs[0] for step in net.main.steps if step.kind == "CONV_2D"))
    np.testing.assert_allclose(outputs(net, tmp_path, x)[0], found, atol=1e-5)
    np.testing.assert_allclose(outputs(spelled(()), tmp_path, x)[0], found, atol=1e-5)


def test_space_to_batch_pads_with_the_zero_point_and_so_does_the_judge(judge, tmp_path):
    net, block = Network(0, INT8), integers([2])
    net.main.inputs = [x := replace(X, shape=(1, 5, 1))]
    halves = net.add("SPACE_TO_BATCH_ND", [x, block, integers([[1, 0]])], net.like(x, (2, 3, 1)))
    net.main.outputs = [net.add("SPACE_TO_BATCH_ND", [halves, block, integers([[0, 1]])], net.like(x, (4, 2, 1)))]
    data = np.arange(1, 6, dtype=INT8).reshape(x.shape)
    assert outputs(net, tmp_path, data)[0].ravel().tolist() == [-3, 4, 1, 5, 2, -3, 3, -3]
    found = api.verify(saved(net, tmp_path), board="host", data=data, on="oracle")
    assert found.passed and not found.notices


def test_keras_enlarges_by_tiles_and_leaves_the_sizes_open(tmp_path):
    net = Network(0, INT8)
    net.main.inputs = [x := net.fresh((2, 1, 3))]
    tiled = net.add("TILE", [x, integers([1, 2, 2])], net.like(x, (2, 2, 6)))
    flat = net.add("RESHAPE", [tiled, integers([2, -1, 3])], replace(net.like(x, (2, 4, 3)), open_axes=(0, 1)))
    net.main.outputs = [flat]
    [found] = outputs(net, tmp_path, values := samples(net))
    np.testing.assert_array_equal(found, np.tile(values, (1, 1, 2, 2)).reshape(-1, 2, 4, 3))


@pytest.mark.parametrize(
    ("x", "y", "values", "expected"),
    [
        (REAL_X, REAL_X, [-3, -1, -0.25, 0.5, 1.5], [-1, -1, -0.25, 0.5, 1]),
        (X, replace(Y, shape=X.shape, scales=0.01), [-128, -23, -8, 7, 18], [-93, -93, -18, 57, 107]),
    ],
)
def test_a_rectifier_between_minus_one_and_one(x, y, values, expected, tmp_path):
    net = Network(0, x.dtype)
    net.main.inputs, net.main.outputs = [x], [net.add("RELU_N1_TO_1", [x], replace(y))]
    [found] = outputs(net, tmp_path, np.array([values], x.dtype), on="host")
    assert found.ravel().tolist() == expected


def test_verify_without_tflite_micro_still_holds_the_c_to_the_oracle(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite_micro", None)
    found = api.verify(saved(dense(X, SIGNED, Y), tmp_path), board="host", data=BYTES)
    assert [(each.backend, each.against) for each in found.comparisons] == [("oracle", None), ("host", "oracle")]
    assert found.passed and "TFLite Micro is not installed" in found.notices[0]


def test_variables_start_as_call_once_sets_them_and_can_be_calibrated(judge, tmp_path):
    net = network(4, ["history", "conv"], FLOAT32)
    x = np.concatenate([samples(net) for _ in range(10)])
    found = api.verify(saved(net, tmp_path), board="host", data=x, options=api.Options(calibrate=x))
    assert found.passed and found.report.arithmetic == "integer" and found.report.state_bytes
    assert found.comparisons[1].against == "TFLite Micro"


def causal(net):
    """Two convolutions along time, as Keras's Conv1D is converted."""
    net.main.inputs = [x := net.fresh((1, 12, 3))]
    x = net.add("EXPAND_DIMS", [x, integers(-3)], net.like(x, (1, 1, 12, 3)))
    for frames in (10, 8):
        weights = net.weights((4, 1, 3, x.shape[3]), 0, 3 * x.shape[3])
        operands, y = [x, weights, net.bias(x, weights, 4)], net.fresh((1, 1, frames, 4))
        y = net.add("CONV_2D", operands, y, "Conv2D", Padding=1, StrideH=1, StrideW=1)
        x = net.add("HARD_SWISH", [y], net.fresh(y.shape))
    net.main.outputs = [x]
    return net


def test_a_stream_has_the_bits_of_each_whole_window(judge, tmp_path):
    path = saved(causal(Network(0, INT8)), tmp_path)
    found = api.verify(path, board="host", options=api.Options(stream=True))
    assert [(each.against, each.snr_db) for each in found.comparisons[1:]] == [
        ("TFLite Micro", np.inf),
        ("oracle", np.inf),
    ]
    assert found.report.state_bytes and found.report.macs == 4 * 3 * (3 + 4)


@pytest.mark.parametrize("recipe", [history, lstm, svdf])
def test_a_model_with_state_of_its_own_is_not_streamed(recipe, tmp_path):
    net = causal(Network(0, INT8))
    net.main.outputs = [recipe(net, *net.main.outputs)]
    with pytest.raises(api.Refusal, match=r"keeps state of its own.*Drop --stream"):
        api.check(saved(net, tmp_path), board="host", options=api.Options(stream=True))


def test_narrower_weights_leave_an_integer_model_as_it_is_and_say_why(tmp_path):
    net = dense(replace(X, shape=(1, 40)), Network(0, INT8).weights((3, 40), None, 40), Y)
    options = api.Options(calibrate=(data := BYTES.repeat(8, axis=1)), weights="int4")
    found = api.run(saved(net, tmp_path), board="host", data=data, options=options)
    np.testing.assert_array_equal(found.outputs["y"], *outputs(net, tmp_path, data))
    assert found.report.notices[0].endswith("neither narrowed nor pruned, as the file fixes their arithmetic")


def test_outputs_cut_off_what_is_refused_and_const_fixes_an_input(judge, tmp_path):
    net = dense(X, SIGNED, Y)
    net.main.inputs.append(other := replace(Y, name="other"))
    total = net.add("ADD", [Y, other], replace(Y, name="total"), "Add")
    net.main.outputs = [
        net.add("GELU", [total], replace(Y, name="last")),
        net.add("FlexErf", [total], replace(Y, name="flex")),
    ]
    with pytest.raises(api.Refusal, match=r'(?s)"last" \(GELU\): TFLite Micro has no kernel.*"flex".*SELECT_TF_OPS'):
        api.check(saved(net, tmp_path), board="host")
    options = {"outputs": ["y", "total"], "constants": {"other": 7}}
    np.testing.assert_array_equal(*outputs(net, tmp_path, BYTES, **options))


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("ethos-u", "before Vela"),
        ("Mine", "custom operator"),
        ("CONV_3D", "no kernel"),
    ],
)
def test_an_operator_that_we_lack_is_named(kind, reason, tmp_path):
    net = Network(0, INT8)
    net.main.inputs, net.main.outputs = [X], [net.add(kind, [X], Y)]
    with pytest.raises(api.Refusal, match=rf'node "y" \({kind}\): .*{reason}'):
        api.check(saved(net, tmp_path, "any name.bin"), board="host")


def test_the_scratch_that_vela_leaves_unwritten_is_no_fault_of_the_file(tmp_path):
    net = Network(0, INT8)
    net.main.inputs, net.main.outputs = [X], [net.add("ethos-u", [SIGNED, Value((64,), UINT8), X], Y)]
    with pytest.raises(api.Refusal, match="before Vela"):
        api.check(saved(net, tmp_path), board="host")


def test_a_loop_needs_a_bound_and_may_not_run_itself(tmp_path):
    net = Network(0, INT8)
    net.main.inputs = [x := Value((1,), INT32)]
    test = net.body([x], lambda x: [net.add("NOT_EQUAL", [x, integers([3])], Value((1,), BOOL))])
    turn = net.body([x], lambda x: [net.add("MUL", [x, x], net.like(x), "Mul")])
    net.main.outputs = [net.add("WHILE", [x], net.like(x), "While", CondSubgraphIndex=test, BodySubgraphIndex=turn)]
    with pytest.raises(api.Refusal, match="nothing bounds it"):
        api.check(saved(net, tmp_path), board="host")
    net.subgraphs[turn] = net.main
    with pytest.raises(api.Refusal, match="nest more than 32 deep"):
        api.check(saved(net, tmp_path), board="host")


def test_a_profile_allows_operators_by_their_onnx_names(tmp_path):
    source = read_source(saved(dense(X, SIGNED, Y), tmp_path))
    assert source.lower(Request(allowed={"Gemm"})).graph.macs == 15
    with pytest.raises(api.Refusal, match="Add Gemm to the profile"):
        source.lower(Request(allowed={"Conv"}))


@pytest.mark.filterwarnings("error")
def test_a_damaged_file_gets_a_message(tmp_path):
    content, path = network(2, ["conv", "history", "pool", "branch", "lstm"], INT8).content, tmp_path / "damaged.tflite"
    for size in (0, 7, 40, len(content) // 2, len(content) - 8):
        path.write_bytes(content[:size])
        with pytest.raises(api.InputError, match=r"not a TFLite model|damaged or cut short|not a valid TFLite model"):
            read_source(path).lower(Request())
    signalling = np.array([0x7F800001], np.uint32).view(FLOAT32)
    with pytest.raises(api.InputError, match="has a scale of nan"):
        read_source(saved(dense(X, SIGNED, replace(Y, scales=signalling)), tmp_path)).lower(Request())
    random = np.random.default_rng(0)
    for _ in range(60):
        damaged = np.frombuffer(content, UINT8).copy()
        damaged[random.integers(8, len(content), 3)] = random.choice([0, 1, 127, 255], 3)
        path.write_bytes(damaged.tobytes())
        with suppress(api.InputError, api.Refusal):
            read_source(path).lower(Request())


@pytest.mark.parametrize(("kind", "options"), [("GATHER", "Gather"), ("GATHER_ND", "")])
def test_quantised_bytes_are_no_indices(kind, options, tmp_path):
    net, indices = Network(0, INT8), replace(X, shape=(1, 1), name="indices")
    net.main.inputs, net.main.outputs = [X, indices], [net.add(kind, [X, indices], net.like(X), options)]
    with pytest.raises(api.Refusal, match="its input 1 is"):
        read_source(saved(net, tmp_path)).lower(Request())


def test_a_scale_means_nothing_on_uint32(tmp_path):
    net, x = Network(0, INT8), Value((1, 2), np.dtype(np.uint32), 3.0)
    net.main.inputs, net.main.outputs = [x], [net.reshape(x, (2, 1))]
    found = api.run(saved(net, tmp_path), board="host", data=np.array([[1, 2**32 - 1]], np.uint32), on="host")
    assert [port.scale for port in found.report.outputs] == [None]
    assert [each.ravel().tolist() for each in found.outputs.values()] == [[1, 2**32 - 1]]


def test_padding_with_a_value_that_the_type_cannot_hold_is_refused(tmp_path):
    net, value = Network(0, INT8), Value((1,), INT32, data=np.array([300], INT32))
    padded = net.add("PADV2", [X, integers([[0, 0], [1, 0]]), value], net.like(X, (1, 6)))
    net.main.inputs, net.main.outputs = [X], [padded]
    with pytest.raises(api.Refusal, match="its input 2 is INT32, beside an operand that is INT8"):
        read_source(saved(net, tmp_path)).lower(Request())
