"""Random float ONNX networks of convolutions, pools, sums and dense layers."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnx2c_edge.graph import Array

LAYERS = "ccppddaabgmm"  # see _Network.layer


class _Network:
    def __init__(self, seed: int) -> None:
        self.chooser, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.constants, self.last = list[onnx.NodeProto](), list[TensorProto](), "x"
        pick = self.chooser.choice
        self.shape = [1, pick([1, 2, 3, 3, 4, 8]), pick([8, 12, 16, 21, 32, 48]), pick([1, 5, 8, 10, 16, 28])]

    def add(self, kind: str, *others: str, **attributes: Any) -> None:
        self.nodes.append(helper.make_node(kind, [self.last, *others], [f"t{len(self.nodes)}"], **attributes))
        self.last = self.nodes[-1].output[0]

    def constant(self, *shape: int) -> str:
        values = self.generator.normal(0, 1 / np.sqrt(np.prod(shape[1:])), shape).astype(np.float32)
        self.constants.append(numpy_helper.from_array(values, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def window(self, size: int, stride: int, same: bool, dilation: int = 1) -> dict[str, list[int]]:
        taps = [min(size, -(-length // dilation)) for length in self.shape[2:]]
        reach = [dilation * (n - 1) for n in taps]
        pads = [same * (n // 2) for n in reach] + [same * (n - n // 2) for n in reach]
        self.shape[2:] = [(self.shape[2 + a] - 1 - n * (not same)) // stride + 1 for a, n in enumerate(reach)]
        return {"kernel_shape": taps, "pads": pads, "strides": [stride, stride]}

    def conv(self, channels: int, size: int, stride: int = 1, groups: int = 1, same: bool = True) -> None:
        dilation = self.chooser.choice([1] * 9 + [2])
        window = self.window(size, stride, same, dilation) | {"dilations": [dilation] * 2}
        weights = self.constant(channels, self.shape[1] // groups, *window["kernel_shape"])
        self.add("Conv", weights, self.constant(channels), group=groups, **window)
        self.shape[1] = channels
        if self.chooser.random() < 0.7:
            self.add("Relu")

    def layer(self, kind: str) -> None:
        pick, channels, before = self.chooser.choice, self.shape[1], self.last
        width, stride, same = pick([4, 6, 8, 8, 11, 16, 16, 24, 32, 64]), pick([1, 1, 2]), pick([True, True, False])
        match kind:
            case "c":  # a convolution of any size
                self.conv(width, pick([2, 3, 3, 3, 3, 5, 7]), stride, same=same)
            case "w":  # 3x3, as Winograd takes
                self.conv(width, 3, same=same)
            case "p":  # pointwise
                self.conv(width, 1)
            case "s":  # pointwise, to the same width
                self.conv(channels, 1)
            case "d":  # depthwise
                self.conv(channels, pick([3, 3, 3, 5, 7]), stride, channels, same)
            case "g":  # grouped
                self.conv(2 * width, 3, stride, 2 - channels % 2)
            case "a":  # a residual sum or product
                self.conv(channels, pick([1, 3]))
                self.add(pick(["Add", "Add", "Mul"]), before)
            case "b":  # the same, broadcast from a global pool
                self.add("GlobalAveragePool")
                self.add(pick(["Add", "Mul"]), before)
            case "m":  # a pool
                size = pick([2, 2, 2, 3, 3, 5])
                self.add(pick(["MaxPool", "AveragePool"]), **self.window(size, 2, same and size > 2))

    def dense(self, channels: int) -> None:
        self.add("Flatten")
        self.add("Gemm", self.constant(channels, int(np.prod(self.shape))), self.constant(channels), transB=1)
        self.shape = [1, channels]


def random_network(seed: int, depth: int, folder: Path, kinds: str = LAYERS) -> tuple[Path, dict[str, Array]]:
    """Returns the file, and samples to calibrate it with."""
    net = _Network(seed)
    given = list(net.shape)
    for index in range(depth):
        net.layer(net.chooser.choice(kinds if index else kinds[0]))
    if np.prod(net.shape) > 300:
        net.add("GlobalAveragePool")
        net.shape[2:] = 1, 1
    for _ in range(net.chooser.choice([1, 1, 2])):
        net.dense(net.chooser.choice([2, 5, 10, 16]))
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in (("x", given), (net.last, net.shape))]
    graph = helper.make_graph(net.nodes, "random", ports[0], ports[1], net.constants)
    path = folder / f"random{seed}.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return path, {"x": net.generator.normal(size=(4, *given[1:])).astype(np.float32)}
