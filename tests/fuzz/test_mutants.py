from random import Random

import numpy as np
import pytest
from click.testing import CliRunner
from onnx import numpy_helper

from fuzz.confined import Attempt, BlobAttempt, Checked, ending_of
from fuzz.mutants import mutant, mutants
from fuzz.mutations import mutated
from onnx2c_edge import api, emit, passes, quantize
from onnx2c_edge.api import Options
from onnx2c_edge.importers import Request, read_source
from onnx2c_edge.quantize.grains import Values, values_in
from tests.models import normal, parse


def test_a_fixed_set_of_mutants_compiles_or_is_refused(tmp_path):
    result = CliRunner().invoke(mutants, ["--seed", "120", "--count", "80", "-o", str(tmp_path)])
    compiled, refused, failed = (int(part.split()[0]) for part in result.output.splitlines()[-2].split(", "))
    assert (failed, result.exit_code) == (0, 0), result.output
    assert min(compiled, refused) >= 10
    assert (mutant(140)[1].suffix, mutant(160)[1].suffix, type(mutant(180)[1])) == (".tflite", ".onnx", BlobAttempt)


def test_an_unforeseen_error_counts_as_a_failure(monkeypatch):
    attempt = Attempt(parse("(float[4] x) => (y) { y = Relu(x) }").SerializeToString(), "host")
    assert ending_of(attempt).kind == "compiled"
    monkeypatch.setattr(passes, "simplify", lambda graph: [][0])
    assert ending_of(attempt).kind == "failed"


def test_so_does_a_damaged_blob_that_is_run(monkeypatch):
    attempt = next(each for _, each in map(mutant, range(180, 200)) if each.is_damaged)
    assert ending_of(attempt).kind == "refused"
    monkeypatch.setattr(api, "run", lambda **_: None)
    assert ending_of(attempt).kind == "failed"


def test_so_does_c_that_gcc_rejects(monkeypatch):
    attempt, render = Checked(parse("(float[4] x) => (y) { y = Relu(x) }").SerializeToString(), "host"), emit.render
    assert ending_of(attempt).kind == "compiled"

    def broken(*arguments, **keywords):
        files = render(*arguments, **keywords)
        return files | {"model.c": files["model.c"] + "float limit = inf;\n"}

    monkeypatch.setattr(emit, "render", broken)
    ending = ending_of(attempt)
    assert ending.kind == "failed" and "undeclared" in ending.message


@pytest.mark.parametrize(
    "nodes",
    [
        "flat = Mul(x, zero)  fixed = Clip(flat, huge, huge)  y = MatMul(fixed, w)",
        "q = QuantizeLinear(x, huge)  r = DequantizeLinear(q, huge)  s = Tanh(r)  y = QuantizeLinear(s, huge)",
    ],
)
def test_numbers_that_overflow_while_compiling_give_no_warning(nodes):
    model = parse(f"(float[1,4] x) => (y) {{ {nodes} }}", zero=0.0, huge=3e38, w=np.ones((4, 2), np.float32))
    assert (ending := ending_of(Attempt(model.SerializeToString(), "host"))).kind == "compiled", ending.message


@pytest.mark.parametrize("nodes", ["y = Shrink<bias=-3.4e38>(x)", "y = Elu<alpha=-3.4e38>(x)", "y = Gemm(x, w, huge)"])
def test_nor_do_those_that_overflow_while_calibrating(nodes):
    model = parse(f"(float[2,4] x) => (y) {{ {nodes} }}", w=normal(4, 3), huge=[3.4e38] * 3)
    attempt = Attempt(model.SerializeToString(), "host", Options(calibrate=normal(4, 2, 4)))
    assert (ending := ending_of(attempt)).kind != "failed", ending.message


def test_an_overflow_of_our_own_while_calibrating_counts_as_a_failure(monkeypatch):
    monkeypatch.setattr(quantize, "quantize", lambda *_, **__: np.float32(3e38) * 2)
    model = parse("(float[4] x) => (y) { y = Relu(x) }").SerializeToString()
    assert "overflow encountered" in ending_of(Attempt(model, "host", Options(calibrate=normal(4, 4)))).message


def test_a_model_with_strings_can_be_mutated():
    model = parse("(float[4] x) => (y) { y = Add(x, w) }", w=[1.0])
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.array(["text"]), "w"))
    assert all(mutated(model, Random(seed))[1] for seed in range(200))


def test_a_mutant_is_named_for_what_was_done_to_it():
    bare = parse("(float[4] x) => (y) { y = Relu(x) }")
    names = {name for seed in range(100) if len(made := mutated(bare, Random(seed))[1]) == 1 for name in made}
    assert "wiring" in names and "stored_value" not in names


@pytest.mark.filterwarnings("error")
def test_a_signalling_nan_gives_no_warning():
    model = parse("(float[2] x) => (y) { y = Div(x, w) }", w=np.array([0x7F800001, 0], np.uint32).view("f4"))
    assert list(values_in(read_source(model).lower(Request()).graph).values()) == [Values()]


def test_a_bias_near_the_largest_float_leaves_no_drift_to_correct():
    nodes = "a = Conv(x, w)  b = Relu(a)  c = Conv(b, w, huge)  d = Relu(c)  y = Conv(d, v)  z = Tanh(b)"
    weights = {"w": normal(4, 4, 1, 1), "v": normal(4, 4, 1, 1) / 100, "huge": [0.01, 0.1, 3.4e38, 0.15]}
    model = parse(f"(float[1,4,6,6] x) => (y, z) {{ {nodes} }}", **weights)
    attempt = Attempt(model.SerializeToString(), "host", Options(calibrate=normal(4, 1, 4, 6, 6)))
    assert (ending := ending_of(attempt)).kind == "compiled", ending.message


def test_a_table_of_floats_may_end_in_nan():
    model = parse("(int8[1,64] x) => (y) { real = DequantizeLinear(x, scale)  y = Log(real) }", scale=0.1)
    assert (ending := ending_of(Attempt(model.SerializeToString(), "cortex-m4"))).kind == "compiled", ending.message


def test_a_stream_may_be_infinite_at_rest():
    text = "(float[1,2,16] x) => (y) { a = Conv(x, w)  b = Log(a)  y = Conv(b, w) }"
    attempt = Attempt(parse(text, w=normal(2, 2, 3)).SerializeToString(), "host", Options(stream=True))
    assert (ending := ending_of(attempt)).kind == "compiled", ending.message
