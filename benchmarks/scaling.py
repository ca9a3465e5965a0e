"""How a build's CPU time and peak memory grow with the model: python -m benchmarks.scaling"""

import math
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.process import call
from onnx2c_edge import api
from onnx2c_edge.graph import Array

# MobileNet v1 at a quarter of its width, as MLPerf Tiny's vww is: each block's channels and stride.
_BLOCKS = ((16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), *[(128, 1)] * 5, (256, 2), (256, 1))
_IMAGE = (1, 3, 96, 96)
_SAMPLES = 8
_SIZES = {"As vww": (1, 1), "Ten times the layers": (10, 1), "Ten times the weights": (1, 10)}


class _Network:
    def __init__(self, quantized: bool) -> None:
        self.quantized, self._random = quantized, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, operator: str, *inputs: str | Array, **attributes: int | list[int]) -> str:
        names = []
        for each in inputs:
            if not isinstance(each, str):
                self.constants.append(numpy_helper.from_array(each, f"c{len(self.constants)}"))
            names.append(each if isinstance(each, str) else self.constants[-1].name)
        self.nodes.append(node := helper.make_node(operator, names, [f"t{len(self.nodes)}"]))
        node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
        return str(node.output[0])

    def rounded(self, x: str) -> str:
        grid = np.array(0.02, np.float32), np.array(-128, np.int8)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *grid), *grid) if self.quantized else x

    def conv(self, x: str, inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> str:
        steps = self._random.integers(-127, 128, (outputs, inputs // groups, size, size), np.int8)
        scale = np.array(1 / 73 / math.sqrt(steps[0].size), np.float32)
        weights = self.node("DequantizeLinear", steps, scale) if self.quantized else steps * scale
        bias = self._random.uniform(0.1, 0.5, outputs).astype(np.float32)  # so that no channel is dead
        sums = self.node("Conv", x, weights, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        return self.rounded(self.node("Relu", sums))


def network(layers: int, weights: int, quantized: bool) -> onnx.ModelProto:
    """With each block repeated `layers` times, and as much wider as gives `weights` times the weights."""
    net, channels = _Network(quantized), 8
    x = net.conv(net.rounded("x"), _IMAGE[1], channels, 3, 2)
    for width, stride in _BLOCKS:
        for step in (stride, *[1] * (layers - 1)):
            wider = 4 * round(width * math.sqrt(weights) / 4)
            x, channels = net.conv(net.conv(x, channels, channels, 3, step, channels), channels, wider), wider
    y = net.conv(net.rounded(net.node("GlobalAveragePool", x)), channels, 2)
    given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, _IMAGE)
    graph = helper.make_graph(net.nodes, "net", [given], [onnx.ValueInfoProto(name=y)], net.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def build(layers: int, weights: int, quantized: int) -> None:
    """Prints the layers, the CPU seconds and the process's peak megabytes."""
    samples = None if quantized else np.random.default_rng(0).random((_SAMPLES, *_IMAGE), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(network(layers, weights, bool(quantized)), model := Path(folder) / "net.onnx")
        # Random weights have no answers to keep, so they are not widened for any.
        options = None if quantized else api.Options(calibrate=samples, precision="int8", min_snr=-200)
        started = time.process_time()
        report = api.build(model, board="cortex-m4", output=Path(folder) / "out", options=options)
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"{len(report.layers)} | {report.weight_bytes:,} | {seconds:.1f} | {peak}")


def main() -> None:
    print("| Network | Form | Layers | Weight bytes | CPU seconds | Peak MB |\n|---|---|---|---|---|---|")
    for quantized, form in ((1, "Quantised"), (0, "Calibrated")):
        for name, size in _SIZES.items():
            command = ("env", "OPENBLAS_NUM_THREADS=1", sys.executable, "-m", "benchmarks.scaling", *size, quantized)
            print(f"| {name} | {form} | {call(*command).decode().strip()} |", flush=True)


if __name__ == "__main__":
    build(*map(int, sys.argv[1:])) if sys.argv[1:] else main()
