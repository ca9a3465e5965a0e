"""The judge sees small faults, lets honest ties pass, and shrinks what fails."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from fuzz import layers
from fuzz.builder import Builder
from fuzz.cases import Case, Failure, Settings
from fuzz.generate import Draw
from fuzz.judge import judge
from fuzz.shrink import shrink
from fuzz.tolerance import Noise, deviation, require_close
from onnx2c_edge import emit, oracle
from onnx2c_edge.graph import Quantization
from onnx2c_edge.importers.faults import Malformed
from onnx2c_edge.importers.onnx import operators
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import qonnx
from onnx2c_edge.importers.tflite import file as tflite_file
from onnx2c_edge.quantize import forms, piecewise, weights
from onnx2c_edge.quantize.choose import choose_quantizations
from onnx2c_edge.quantize.rewrite import rewrite
from tests.models import load, normal, parse

NETWORK = """(float[1,3,6,5] x) => (float[1,4,6,5] y, float[1,4,6,5] z) {
    a = Conv<pads=[1,1,1,1]>(x, w)  b = Relu(a)  c = Add(a, b)  d = Floor(c)  y = Mul(d, b)  z = Tanh(b) }"""


def network(**options):
    settings = Settings("cortex-m4", options, {"ram": 0.9})
    return Case(parse(NETWORK, w=normal(4, 3, 3, 3)), {"x": normal(4, 1, 3, 6, 5)}, settings)


@pytest.mark.parametrize("options", [{}, {"calibrate": True}])
def test_a_sound_build_passes(options):
    outcome = judge(network(**options), run_c=False)
    assert outcome.arithmetic and not outcome.stage, outcome.detail


def test_a_wrong_lowering_shrinks_to_its_node(monkeypatch, tmp_path):
    monkeypatch.setitem(operators.DOMAINS[""], "Floor", operators.DOMAINS[""]["Round"])
    case = network(calibrate=True, io_layout="nhwc")
    assert judge(case, run_c=False).stage == "onnxruntime"
    shrink(case, lambda smaller: judge(smaller, run_c=False).stage == "onnxruntime", 600).save(tmp_path)
    small = Case.load(tmp_path)
    assert [node.op_type for node in small.model.graph.node] == ["Floor"]
    assert small.settings == Settings()
    assert [len(values) for values in small.samples.values()] == [1]
    assert judge(small, run_c=False).stage == "onnxruntime"


def test_a_quarter_of_a_step_in_one_channel_is_seen(monkeypatch):
    integer_conv = forms.integer_conv

    def biased(*arguments):
        conv = integer_conv(*arguments)
        quarter = 2**conv.rescale.shift // conv.rescale.multipliers[0] // 4
        return replace(conv, bias=conv.bias + quarter * (np.arange(len(conv.bias)) == 0))

    monkeypatch.setattr(forms, "integer_conv", biased)
    assert judge(network(calibrate=True), run_c=False).stage == "layers"


def test_an_arena_that_is_too_small_is_seen(monkeypatch):
    render = emit.render

    def cramped(plan, *arguments, **keywords):
        return render(replace(plan, arena_bytes=plan.arena_bytes - 16), *arguments, **keywords)

    monkeypatch.setattr(emit, "render", cramped)
    outcome = judge(network())
    assert outcome.stage == "host run" and "AddressSanitizer" in outcome.detail


def test_only_a_tie_may_go_either_way():
    graph = load(parse("(float[2] x) => (y) { a = Mul(x, ten)  y = Floor(a) }", ten=10.0))
    inputs, noise = [np.float32([0.3, 0.55])], Noise()
    wanted = {"y": oracle.run(graph, inputs)[0]}

    def deviate():
        return deviation({"y": noise.run(graph, inputs)[0]}, wanted)

    assert require_close("test", {"y": np.float32([2, 5])}, wanted, deviate)
    with pytest.raises(Failure, match=r"y\[1\] is 6"):
        require_close("test", {"y": np.float32([3, 6])}, wanted, deviate)


@pytest.mark.parametrize("fault", [KeyError, ZeroDivisionError, OverflowError])
def test_an_exception_in_a_lowering_is_no_refusal(fault, monkeypatch):
    monkeypatch.setattr(Call, "formula", Mock(side_effect=fault))
    assert judge(network(), run_c=False).stage == "refusal"


def test_a_valid_tflite_model_may_not_be_called_invalid(monkeypatch):
    monkeypatch.setattr(tflite_file._Reader, "subgraphs", Mock(side_effect=Malformed("it is odd")))
    assert judge(Draw(sources=("layers",)).case(0), run_c=False).stage == "refusal"


def test_a_change_of_scale_is_held_to_the_size_of_each_element(monkeypatch):
    text = """(int16[64] x) => (y) { a = DequantizeLinear(x, one, zero)  y = QuantizeLinear(a, other, zero) }"""
    model = parse(text, opset=21, one=0.01, other=0.0107, zero=np.array(0, np.int16))
    case = Case(model, {"x": np.tile(np.int16([32767, *range(63)]), (4, 1))})
    assert judge(case, run_c=False).stage is None
    plus = piecewise.plus
    monkeypatch.setattr(piecewise, "plus", lambda count, amount: plus(count, amount // 2))  # which rounds at a quarter
    assert judge(case, run_c=False).stage == "layers"


def test_a_lost_multiplier_does_not_excuse_itself(monkeypatch):
    proven_rescale = weights.proven_rescale

    def without_the_first(*arguments, **keywords):
        rescale = proven_rescale(*arguments, **keywords)
        return replace(rescale, multipliers=rescale.multipliers * (np.arange(len(rescale.multipliers)) > 0))

    rounded = "q = QuantizeLinear(x, s)  a = DequantizeLinear(q, s)  v = DequantizeLinear(w, s)"
    text = f"(float[1,3,4,4] x) => (y) {{ {rounded}  b = Conv(a, v)  y = QuantizeLinear(b, s) }}"
    case = Case(parse(text, s=0.02, w=np.full((2, 3, 1, 1), 20, np.int8)), {"x": normal(4, 1, 3, 4, 4)})
    assert judge(case, run_c=False).stage is None
    monkeypatch.setattr(weights, "proven_rescale", without_the_first)
    assert judge(case, run_c=False).stage == "layers"


def test_an_odd_zero_point_excuses_only_ties(monkeypatch):
    b = Builder(np.random.default_rng(0), 13)
    x = b.given(np.float32(0.37) * np.arange(-24, 24, 0.5, np.float32).reshape(4, 24) / 2)
    y = b.discontinuous(b.node(f"{qonnx.DOMAIN}.Quant", x, 0.37, 1.0, 4.0, signed=1, narrow=0))
    case = Case(b.model(b.protos, [y.declaration]), {x.name: x.values})
    assert judge(case, run_c=False).stage is None
    monkeypatch.setattr(qonnx, "_ends", lambda *_: (-7.0, 7.0))  # which clips a step early
    assert judge(case, run_c=False).stage == "onnxruntime"


def test_a_layer_may_read_a_float_and_its_rounded_form():
    text = "(float[64] x) => (y) { q = QuantizeLinear(x, s)  a = DequantizeLinear(q, s)  y = Mul(x, a) }"
    graph = load(parse(text, s=0.02))
    x, y = graph.inputs[0].tensor, graph.outputs[0].tensor
    chosen = choose_quantizations(graph, {}) | {x: Quantization(0.5, 0), y: Quantization(0.1, 0)}
    with layers.recording() as rewrites:
        built = rewrite(graph, chosen, {x})
    assert [tensor.quantization.scale for tensor in built.nodes[-1].inputs] == pytest.approx([0.5, 0.02])
    layers.check_layers(built, rewrites, [normal(64)])
