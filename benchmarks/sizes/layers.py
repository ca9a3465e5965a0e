"""Random ONNX layers at working sizes, of every family that has C of its own."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_ML = "ai.onnx.ml"
_SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33, 40, 64)
_UNARY = ("Sigmoid", "Tanh", "Relu", "HardSwish", "Gelu", "Softplus", "Abs", "Neg", "LeakyRelu", "Elu", "Erf", "Sin")
_BINARY = ("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu")
_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp", "Prod")


class Layers:
    """Models of a few nodes. An argument is a shape for a new input, an array for a constant, or a result's name."""

    def __init__(self, chooser: random.Random, element: str) -> None:
        self._element = element
        self._chooser, self._numbers = chooser, np.random.default_rng(chooser.getrandbits(32))
        self._nodes: list[onnx.NodeProto] = []
        self._data: dict[str, Any] = {}
        self._constants: list[onnx.TensorProto] = []

    def models(self) -> Iterator[tuple[onnx.ModelProto, dict[str, Any]]]:
        families = self._moves, self._indexing, self._lines, self._formulas, self._images, self._sequences
        for family in (*families, self._classical, self._swishes):
            for result in family():
                inputs = [
                    helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape[1:])
                    for name, x in self._data.items()
                ]
                outputs = [helper.make_empty_tensor_value_info(result)]
                graph = helper.make_graph(self._nodes, "layer", inputs, outputs, self._constants)
                opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_ML, 3)]
                yield helper.make_model(graph, opset_imports=opsets), self._data
                self._nodes, self._data, self._constants = [], {}, []

    def _node(self, operator: str, *arguments: Any, results: int = 1, **attributes: Any) -> str:
        names = []
        for each in arguments:
            if isinstance(each, tuple):
                each = self._input(self._normal(3, *each))
            elif not isinstance(each, str):
                self._constants.append(numpy_helper.from_array(np.asarray(each), f"c{len(self._constants)}"))
                each = self._constants[-1].name
            names.append(each)
        outputs = [f"y{len(self._nodes)}_{index}" for index in range(results)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0]

    def _input(self, samples: Any) -> str:
        self._data[name := f"x{len(self._data)}"] = samples
        return name

    def _normal(self, *shape: int) -> Any:
        return self._numbers.standard_normal(shape).astype(self._element)

    def _pick(self, *choices: Any) -> Any:
        return self._chooser.choice(choices)

    def _shape(self, rank: int = 0) -> tuple[int, ...]:
        while True:
            shape = (self._pick(1, 1, 2), *self._chooser.choices(_SIZES, k=(rank or self._pick(2, 3, 3, 4, 4, 5)) - 1))
            if 4 < np.prod(shape) < 12000:
                return shape

    def _with(self, shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
        return (*shape[:axis], size, *shape[axis + 1 :])

    def _moves(self) -> Iterator[str]:
        for _ in range(2):
            rank = len(shape := self._shape())
            yield self._node("Transpose", shape, perm=self._chooser.sample(range(rank), rank))
            starts, steps = [self._pick(0, size // 3) for size in shape], [self._pick(1, 1, 1, 2) for _ in shape]
            yield self._node("Slice", shape, starts, list(shape), list(range(rank)), steps)
            axis = self._chooser.randrange(rank)
            parts = [self._with(shape, axis, self._pick(*_SIZES[:9])) for _ in range(self._pick(2, 2, 3, 4, 9))]
            yield self._node("Concat", *parts, axis=axis)
            pads = [self._pick(0, 1, 2) * (size > 2) for size in shape * 2]
            yield self._node("Pad", shape, pads, mode=self._pick("constant", "constant", "reflect", "edge", "wrap"))

    def _indexing(self) -> Iterator[str]:
        axis = self._chooser.randrange(len(shape := self._shape()))

        def indices(*sizes: int) -> Any:
            values = self._numbers.integers(0, shape[axis], (3, *sizes), self._pick(np.int32, np.int64))
            return self._input(values) if self._pick(0, 1) else values[0]

        yield self._node("Gather", shape, indices(self._pick(*_SIZES[:9])), axis=axis)
        yield self._node("GatherElements", shape, indices(*shape), axis=axis)
        for reduction in ("add", self._pick("none", "mul", "max")):
            yield self._node("ScatterElements", shape, indices(*shape), shape, axis=axis, reduction=reduction)
        yield self._node("ScatterND", shape[1:], np.array([[0], [shape[1] - 1]]), (2, *shape[2:]))

    def _lines(self) -> Iterator[str]:
        rank = len(shape := self._shape())
        for _ in range(3):
            axes = self._chooser.sample(range(rank), self._pick(1, 1, 2))
            yield self._node("Reduce" + self._pick(*_REDUCTIONS), shape, axes)
        yield self._node("CumSum", shape, axes[0], reverse=self._pick(0, 1), exclusive=self._pick(0, 1))
        yield self._node(self._pick("ArgMax", "ArgMin"), shape, axis=axes[0])
        yield self._node("TopK", shape, [min(shape[-1], self._pick(2, 5, 10))], results=2)
        yield self._node("TopK", (self._pick(1, 3), 99), [self._pick(33, 50)], results=2)
        yield self._node("Softmax", self._shape())
        yield self._node("LogSoftmax", self._shape())
        mask = self._input(self._normal(3, *(self._pick(1, size) for size in shape[:-1]), shape[-1]) > -1)
        yield self._node("Softmax", self._node("Where", mask, shape, np.float32(-np.inf)))
        yield self._node("LayerNormalization", shape, self._normal(shape[-1]), self._normal(shape[-1]))
        image = self._shape(4)
        yield self._node("InstanceNormalization", image, self._normal(image[1]), self._normal(image[1]))
        yield self._node("LpNormalization", shape, axis=axes[0])
        matrices = (self._pick(1, 5), *[self._pick(2, 3, 4, 9)] * 2)
        if self._element.startswith("float"):
            yield self._node("Det", matrices)

    def _formulas(self) -> Iterator[str]:
        for _ in range(5):
            result: Any = (shape := self._shape())
            for _ in range(self._pick(1, 2, 3, 6)):
                other = tuple(self._pick(1, size, size) for size in shape)
                if self._pick(0, 1):
                    result = self._node(self._pick(*_UNARY), result)
                else:
                    result = self._node(self._pick(*_BINARY), result, self._pick(other, self._normal(*other)))
            yield result
        yield self._node("Clip", self._shape(), np.float32(-0.5), np.float32(1))

    def _swishes(self) -> Iterator[str]:
        """Between layers whose channels are uneven enough for gains."""
        if self._element == "float32":
            channels = self._pick(3, 8, 17, 24)
            loudness = np.geomspace(0.1, 50, channels, dtype=np.float32).reshape(-1, 1, 1, 1)
            sums = self._node("Conv", (1, 4, 6, self._pick(*_SIZES[3:9])), self._normal(channels, 4, 1, 1) * loudness)
            gated = self._node(self._pick("HardSwish", "Gelu"), sums)
            yield self._node("Conv", gated, self._normal(channels, 1, 3, 3) / loudness, group=channels)

    def _images(self) -> Iterator[str]:
        image = (1, self._pick(1, 3, 4, 8, 16), self._pick(*_SIZES[2:9]), self._pick(*_SIZES[2:9]))
        for mode in ("nearest", "linear", self._pick("linear", "cubic")):
            scales = np.array([1, 1, self._pick(1, 2, 2, 4, 0.7), self._pick(2, 2, 2, 1.5)], np.float32)
            yield self._node("Resize", image, "", scales, mode=mode)
        mode, outside = self._pick("linear", "nearest", "cubic"), self._pick("zeros", "border", "reflection")
        yield self._node("GridSample", image, (1, 5, 6, 2), mode=mode, padding_mode=outside)
        regions = {"output_height": 3, "output_width": self._pick(2, 7), "sampling_ratio": self._pick(0, 2)}
        yield self._node("RoiAlign", image, (3, 4), [0, 0, 0], mode=self._pick("avg", "max"), **regions)
        yield self._node("MaxRoiPool", image, (3, 5), pooled_shape=[3, self._pick(2, 7)])
        boxes = self._pick(20, 300)
        limits = [self._pick(3, 10)], np.array([0.5], np.float32), np.array([0.2], np.float32)
        scores = (1, self._pick(1, 3), boxes)
        yield self._node("NonMaxSuppression", (1, boxes, 4), scores, *limits, center_point_box=self._pick(0, 1))

    def _sequences(self) -> Iterator[str]:
        batch, rows, depth, columns = self._pick(1, 2, 4), *self._chooser.choices(_SIZES, k=3)
        yield self._node("MatMul", (batch, rows, depth), (batch, depth, columns))
        yield self._node("MatMul", (batch, 1, depth), (batch, depth, columns))
        yield self._node("MatMul", (batch, rows, depth), self._node("Transpose", (batch, 9, depth), perm=[0, 2, 1]))
        for kind, gates in (self._pick(("LSTM", 4), ("RNN", 1), ("LSTM", 4)), ("GRU", 3)):
            units, batch = self._pick(*_SIZES[3:]), self._pick(1, 1, 3)
            weights = [self._normal(1, gates * units, size) / 4 for size in (depth, units)]
            states = [(1, batch, units)] * self._pick(0, 1 + (gates == 4))
            more = {"linear_before_reset": self._pick(0, 1)} if gates == 3 else {}
            more |= {"hidden_size": units, "direction": self._pick("forward", "reverse")}
            yield self._node(kind, (rows, batch, depth), *weights, "", "", *states, **more)
        length = self._pick(14, 30, 64, 100, 256, 400, 480, 512)
        yield self._node("DFT", (1, length, self._pick(1, 2)), inverse=self._pick(0, 1))
        spectra = self._node("STFT", (1, 3 * length, 1), length // 2, np.hanning(length).astype(np.float32))
        yield self._node("ReduceSumSquare", spectra, [-1], keepdims=0) if self._pick(0, 1) else spectra

    def _classical(self) -> Iterator[str]:
        length = self._pick(*_SIZES)
        for norm in ("ReduceL2", self._pick("ReduceL1", "ReduceSumSquare")):
            points = self._normal(1, self._pick(3, 10, 100), length)
            yield self._node(norm, self._node("Sub", (self._pick(1, 2), 1, length), points), [2])
        trees, features, targets = self._pick(1, 5, 40), self._pick(4, 30, 300), self._pick(1, 3, 10)
        splits = self._pick(3, 15)
        places = [(tree, node) for tree in range(trees) for node in range(2 * splits + 1)]
        each_target = self._pick(0, 1)
        leaves = [
            (tree, node, target)
            for tree, node in places
            for target in (range(targets) if each_target else [tree % targets])
            if node >= splits
        ]
        yield self._node(
            "TreeEnsembleRegressor",
            (self._pick(1, 4), features),
            domain=_ML,
            n_targets=targets,
            aggregate_function=self._pick("SUM", "SUM", "AVERAGE", "MAX"),
            base_values=[self._pick(0.0, 0.5)] * targets,
            nodes_treeids=[tree for tree, _ in places],
            nodes_nodeids=[node for _, node in places],
            nodes_modes=["BRANCH_LEQ" if node < splits else "LEAF" for _, node in places],
            nodes_featureids=self._chooser.choices(range(features), k=len(places)),
            nodes_values=[self._chooser.random() for _ in places],
            nodes_missing_value_tracks_true=self._chooser.choices([0, self._pick(0, 1)], k=len(places)),
            nodes_truenodeids=[(2 * node + 1) * (node < splits) for _, node in places],
            nodes_falsenodeids=[(2 * node + 2) * (node < splits) for _, node in places],
            target_treeids=[leaf[0] for leaf in leaves],
            target_nodeids=[leaf[1] for leaf in leaves],
            target_ids=[leaf[2] for leaf in leaves],
            target_weights=[self._chooser.random() for _ in leaves],
        )
