"""What a model decides from NaN and infinity holds under -Ofast, where compilers assume that there are none."""

import itertools

import numpy as np
import pytest
from msgspec.structs import replace

from onnx2c_edge import oracle
from onnx2c_edge.compiler import compile_model
from onnx2c_edge.profile import load_board
from onnx2c_edge.run import host, on_host, on_qemu
from tests.kernels.compilers import NEW_CLANG
from tests.models import normal, parse

EDGES = [np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1.0001, -2.5, 3e9, 7e4]
PAIRS = np.array(list(itertools.product(EDGES, repeat=2))).T
ANY_TYPE = [
    *(f"{name}(a)" for name in ("IsNaN", "IsInf", "IsInf<detect_negative=0>", "Relu", "Sign", "Clip")),
    *(f"Cast<to={code}>(a)" for code in (2, 3, 6, 7, 9, 10, 16)),
    *(f"{name}(a, b)" for name in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "Max", "Min")),
    "Equal(a, a)",
    *(f"{name}<axis=1>(pairs)" for name in ("ArgMax", "ArgMin")),
    *(f"{name}(pairs, one)" for name in ("ReduceMax", "ReduceMin")),
    "TopK(pairs, two)",
    *(f'ScatterElements<reduction="{name}">(a, places, b)' for name in ("max", "min")),
]
FLOAT32_ONLY = [
    "QuantizeLinear(a, half)",
    "QuantizeLinear(a, half, wide_zero)",
    "ai.onnx.ml.Imputer<imputed_value_floats=[5.0], replaced_value_float=0.0>(a)",
    "NonMaxSuppression(boxes, scores, many, half, half)",
    'GridSample<mode="nearest">(image, grid)',
    "MaxPool<kernel_shape=[1, 2]>(grid)",
]


def decisions(dtype):
    calls = ANY_TYPE + FLOAT32_ONLY * (dtype == "float")
    nodes = [f"{'values, ' * ('TopK' in call)}y{index} = {call}" for index, call in enumerate(calls)]
    text = f"""({dtype}[100] a, {dtype}[100] b) => ({", ".join(f"y{index}" for index in range(len(calls)))}) {{
        p = Unsqueeze(a, one)  q = Unsqueeze(b, one)  pairs = Concat<axis=1>(p, q)
        scores = Reshape(a, row)  grid = Reshape(pairs, points)
        {"  ".join(nodes)} }}"""
    boxes = np.arange(100, dtype=np.float32)[None, :, None] + np.float32([0, 0, 1, 1])
    numbers = {"one": [1], "two": [2], "many": [100], "half": 0.5, "wide_zero": np.int16(3), "places": np.arange(100)}
    return parse(text, 21, **numbers, row=[1, 1, 100], points=[1, 10, 10, 2], boxes=boxes, image=normal(1, 1, 3, 3))


@pytest.mark.parametrize("dtype", ["float", "double"])
@pytest.mark.parametrize("target", ["gcc", NEW_CLANG, "cortex-m4"])
def test_decisions_are_those_of_the_oracle(dtype, target, monkeypatch):
    board = load_board(target if target == "cortex-m4" else "host")
    compiled = compile_model(decisions(dtype), board.name, None)
    graph, flags = compiled.graph, ["-O3", "-ffast-math", "-Wconversion", "-Werror"]
    sample = [values.astype(port.dtype) for port, values in zip(graph.inputs, PAIRS, strict=True)]
    if target == "cortex-m4":
        [results] = on_qemu(compiled.files, graph, "model", board, [sample], flags=flags).outputs
    else:
        monkeypatch.setattr(host, "load_board", lambda _: replace(board, core=replace(board.core, compiler=target)))
        [results] = on_host(compiled.files, graph, "model", [sample], flags=flags)
    calls = {f"y{index}": call for index, call in enumerate(ANY_TYPE + FLOAT32_ONLY)}
    for port, ours, wanted in zip(graph.outputs, results, oracle.run(graph, sample), strict=True):
        np.testing.assert_array_equal(ours, wanted, err_msg=calls.get(port.name, port.name))
