"""The CPU time and the memory that whole commands take."""

import compileall
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.figures.bench import FLOAT, INT8, REFERENCE_BOARD, Bench
from benchmarks.pages import ROOT, table
from benchmarks.process import usage_of

# MobileNet v1 at a quarter of its width, as MLPerf Tiny's vww is: each block's channels and stride.
_BLOCKS = ((16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), *[(128, 1)] * 5, (256, 2), (256, 1))
_REPEATS = 19  # of each block, for about 500 convolutions
_IMAGE = (1, 3, 96, 96)
_STEPS_DEVIATION = 73  # of numbers that are spread evenly over int8
_SAMPLES = 8
_REFUSED = 1  # the exit status


def commands(bench: Bench) -> str:
    compileall.compile_dir(ROOT / "onnx2c_edge", quiet=1)  # as pip does, or each row may pay for the bytecode
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def row(label: str, *arguments: object, status: int = 0) -> list[str]:
            build = sys.executable, "-m", "onnx2c_edge", "build", "--board", REFERENCE_BOARD, "-o", folder / "out"
            usage = usage_of(*build, *arguments, status=status)
            return [label, f"{usage.seconds:.1f}", f"{usage.peak_bytes / 1e6:.0f}"]

        rows = [
            row("The example", ROOT / "examples/vibration.onnx", "--calibrate", ROOT / "examples/calib.npz"),
            row("vww, published in int8", bench.path("vww", INT8)),
        ]
        for model in ("vww", "mobilenet_v3"):
            rows.append(row(model, bench.path(model, FLOAT), "--calibrate", bench.calibration(model)))

        network = _long_network()
        onnx.save(network, folder / "long.onnx")
        np.save(folder / "calib.npy", np.random.default_rng(0).random((_SAMPLES, *_IMAGE), np.float32))
        long = folder / "long.onnx", "--calibrate", folder / "calib.npy", "--flash", "16M"
        convolutions = sum(node.op_type == "Conv" for node in network.graph.node)
        rows.append(row(f"{convolutions} convolutions", *long))
        rows.append(row("The same, refused for `--ram 24K`", *long, "--ram", "24K", status=_REFUSED))
    return table(["Model", "CPU seconds", "Peak MB"], rows)


def _long_network() -> onnx.ModelProto:
    """With random weights."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def conv(x: str, inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> str:
        name = f"conv{len(nodes)}"
        steps = random.integers(-127, 128, (outputs, inputs // groups, size, size), np.int8)
        weights = steps / _STEPS_DEVIATION / math.sqrt(steps[0].size)
        bias = random.uniform(0.1, 0.5, outputs)  # so that no channel is dead
        constants.append(numpy_helper.from_array(weights.astype(np.float32), f"{name}/weights"))
        constants.append(numpy_helper.from_array(bias.astype(np.float32), f"{name}/bias"))
        operands, pads = [x, f"{name}/weights", f"{name}/bias"], [size // 2] * 4
        nodes.append(
            helper.make_node("Conv", operands, [f"{name}/sums"], strides=[stride] * 2, pads=pads, group=groups)
        )
        nodes.append(helper.make_node("Relu", [f"{name}/sums"], [name]))
        return name

    channels = 8
    x = conv("x", _IMAGE[1], channels, 3, 2)
    for width, stride in _BLOCKS:
        for repeat in range(_REPEATS):
            x = conv(x, channels, channels, 3, 1 if repeat else stride, groups=channels)
            x, channels = conv(x, channels, width), width
    nodes.append(helper.make_node("GlobalAveragePool", [x], ["mean"]))
    y = conv("mean", channels, 2)
    given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, _IMAGE)
    graph = helper.make_graph(nodes, "long", [given], [onnx.ValueInfoProto(name=y)], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
