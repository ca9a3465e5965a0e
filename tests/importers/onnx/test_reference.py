import numpy as np
import onnx
import pytest

from onnx2c_edge import api
from onnx2c_edge.importers import Request, read_source
from tests.models import normal, parse, save


def reference_outputs(path, samples):
    lowered = read_source(path).lower(Request())
    return lowered.reference.outputs(lowered.graph, samples)


def test_uint8_times_int8_does_not_saturate(tmp_path):
    text = "(uint8[1,8] x) => (y) { y = QLinearMatMul(x, one, zero, w, one, w_zero, scale, zero) }"
    weights = np.full((8, 4), 127, np.int8)
    path = save(parse(text, one=1.0, zero=np.uint8(0), w=weights, w_zero=np.int8(0), scale=255.0 * 8), tmp_path)
    outputs = reference_outputs(path, [[np.full((1, 8), 255, np.uint8)]])
    assert outputs["y"].tolist() == [[[127] * 4]]


def test_a_dft_with_empty_names_does_not_crash(tmp_path):
    path = save(parse('(float[1,4,1] x) => (y) { y = DFT(x, "", "") }', opset=20), tmp_path)
    outputs = reference_outputs(path, [[np.ones((1, 4, 1), np.float32)]])
    np.testing.assert_allclose(outputs["y"][0, 0, :, 0], [4, 0, 0, 0], atol=1e-6)


def test_nor_does_it_saturate_in_a_branch(tmp_path):
    text = """(uint8[1,8] x) => (y) {
        w_zero = Constant<value = int8 {0}>()
        y = If(yes) <
            then_branch = a () => (uint8[1,4] p) { p = QLinearMatMul(x, one, zero, w, one, w_zero, scale, zero) },
            else_branch = b () => (uint8[1,4] q) { q = QLinearMatMul(x, one, zero, w, one, w_zero, one, zero) }
        >
    }"""
    weights = np.full((8, 4), 127, np.int8)
    path = save(parse(text, yes=True, one=1.0, zero=np.uint8(0), w=weights, scale=255.0 * 8), tmp_path)
    outputs = reference_outputs(path, [[np.full((1, 8), 255, np.uint8)]])
    assert outputs["y"].tolist() == [[[127] * 4]]


@pytest.mark.parametrize("newer_ir", [0, 1])
@pytest.mark.parametrize(
    "call",
    ["Relu(x)", "Gemm(x, w)", "Gemm(deep, w)", "GeGLU(x, x)", "MeanVarianceNormalization<axes=[1], epsilon=0.1>(x)"],
)
def test_the_versions_that_onnx_stamps_by_default(call, newer_ir):
    graph = parse(f"(float[2,4] x, float[2,3,4] deep) => (y) {{ y = {call} }}", w=normal(4, 3)).graph
    model = onnx.helper.make_model(graph)
    model.ir_version += newer_ir
    assert api.verify(model, board="host", on="oracle").passed


def test_an_operator_with_no_kernel_runs_as_its_function():
    model = parse("(float[1,4] x) => (y) { y = Swish(x) }", opset=onnx.defs.onnx_opset_version())
    assert api.verify(model, board="host", on="oracle").passed
