"""Models that arrive with weights of a few bits keep their size, and any model shrinks where flash is short."""

import numpy as np
import onnx
import pytest

from onnx2c_edge import api
from tests.models import check, normal, parse, save

K, N = 128, 64
RANDOM = np.random.default_rng(0)


def typed(name, values):
    return values.astype(onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name)))


def weight_only(weights, scales, attributes="<axis=1>"):
    text = f"(float[2,{len(weights)}] x) => (y) {{ w = DequantizeLinear{attributes}(q, s)  y = MatMul(x, w) }}"
    return parse(text, 25, q=weights, s=scales)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.02, shape).astype(np.float32)


def report_of(model, folder, **options):
    return api.check(save(model, folder), board="cortex-m4", options=api.Options(**options))


@pytest.mark.parametrize(
    ("name", "values", "bits"),
    [
        ("INT4", range(-8, 8), 4),
        ("UINT4", range(16), 4),
        ("INT2", range(-2, 2), 2),
        ("INT8", (-1, 0, 1), 2),
        ("INT8", (-1, 1), 1),
        ("FLOAT4E2M1", (-6, -1.5, 0, 0.5, 3, 6), 5),
    ],
)
def test_narrow_weights_keep_their_size(name, values, bits, tmp_path):
    model = weight_only(typed(name, RANDOM.choice(values, (K, N))), scales(N))
    for options in ({"optimize": "speed"}, {"calibrate": normal(4, 2, K)}):
        assert report_of(model, tmp_path, **options).weight_bytes < K * N * bits / 8 + 6 * N + 100


@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E5M2", "FLOAT4E2M1"])
def test_small_floats_are_converted(name, tmp_path):
    weights, steps, x = typed(name, 2 * normal(K, N)), scales(N), normal(1, 2, K)
    result = api.run(save(weight_only(weights, steps), tmp_path), board="host", data=x)
    np.testing.assert_allclose(result.outputs["y"], x @ (weights.astype(np.float32) * steps), atol=1e-5)


@pytest.mark.parametrize("inputs", [K, K + 20], ids=["whole blocks", "a short block"])
def test_blocked_weights_keep_their_size(inputs, tmp_path):
    blocks = -(-inputs // 32)
    text = f"""(float[2,{inputs}] x) => (y) {{
        y = com.microsoft.MatMulNBits<K={inputs}, N={N}, bits=4, block_size=32>(x, q, s) }}"""
    model = parse(text, q=RANDOM.integers(0, 256, (N, blocks, 16), np.uint8), s=scales(N * blocks))
    check(model)
    for options in ({}, {"calibrate": normal(8, 2, inputs)}):
        assert report_of(model, tmp_path, **options).weight_bytes < blocks * N * (16 + 5)


def test_the_sums_of_blocks_need_not_exist_for_all_rows_at_once(tmp_path):
    text = f"(float[32,{K}] x) => (y) {{ w = DequantizeLinear<axis=0, block_size=16>(q, s)  y = MatMul(x, w) }}"
    model = parse(text, 21, q=typed("INT4", RANDOM.integers(-8, 8, (K, N))), s=scales(K // 16, N))
    report = report_of(model, tmp_path, ram="40K")  # they would take 64K
    assert report.weight_bytes < 0.75 * K * N


def test_weights_are_coded_for_size_or_where_nothing_else_fits(tmp_path):
    weights = normal(K, N) * (RANDOM.random((K, N)) < 0.1)
    model, data = parse(f"(float[1,64,{K}] x) => (y) {{ y = MatMul(x, w) }}", w=weights), normal(4, 1, 64, K)
    plain = report_of(model, tmp_path, calibrate=data)
    assert plain.weight_bytes > K * N
    for options in ({"optimize": "size"}, {"flash": plain.flash_bytes - K * N // 2}):
        assert report_of(model, tmp_path, calibrate=data, **options).weight_bytes < 0.3 * K * N
