"""A trained network as users bring one: in float, quantised by onnxruntime, or as an int8 .tflite."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnxruntime import quantization

from benchmarks.retraining.families import Residual, Trained
from examples.training.export import INPUT, OUTPUT, onnx_nodes, vibration_model
from examples.training.layers import Conv, Layer
from examples.training.signals import Floats
from fuzz.tflite.network import integers
from fuzz.tflite.writer import Step, Subgraph, Value, serialized
from onnx2c_edge.graph import INT8, INT32

FORMS = ("calibrated", "float32", "qdq-int8", "qdq-uint8", "tflite")


def save(model: Trained, form: str, stem: Path) -> Path:
    if form == "tflite":
        (path := stem.with_suffix(".tflite")).write_bytes(_tflite(model))
        return path
    onnx.save(_onnx(model.layers), path := stem.with_suffix(".onnx"))
    if form.startswith("qdq"):
        kind = quantization.QuantType.QInt8 if form == "qdq-int8" else quantization.QuantType.QUInt8
        logging.disable(logging.WARNING)  # it advises preprocessing
        quantization.quantize_static(
            path, path, _Reader(model.samples), per_channel=form == "qdq-int8", activation_type=kind, weight_type=kind
        )
        logging.disable(logging.NOTSET)
    return path


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: Floats) -> None:
        self._feeds = iter([{INPUT: samples}])

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._feeds, None)


def _onnx(layers: Sequence[Layer]) -> onnx.ModelProto:
    nodes, constants = list[onnx.NodeProto](), list[TensorProto]()

    def write(layers: Sequence[Layer], value: str) -> str:
        for layer in layers:
            if isinstance(layer, Residual):
                nodes.append(helper.make_node("Add", [value, write(layer.layers, value)], [layer.name], layer.name))
            else:
                (node, _), own = onnx_nodes([layer], value)
                nodes.append(node)
                constants.extend(own)
            value = nodes[-1].output[0]
        return value

    nodes.append(helper.make_node("Softmax", [write(layers, INPUT)], [OUTPUT], "softmax"))
    return vibration_model(nodes, constants)


def _tflite(model: Trained) -> bytes:
    """By TFLite's rules: each tensor spans its samples, weights have a scale a channel, and a Relu is fused."""
    graph = Subgraph()

    def spanning(x: Floats) -> Value:
        low, high = min(x.min(), 0), max(x.max(), 0)
        shape = (1, x.shape[2], 1, x.shape[1]) if x.ndim == 3 else (1, x.shape[1])
        return Value(shape, INT8, np.float32((high - low) / 255), round(-128 - low / (high - low) * 255))

    def step(kind: str, inputs: Sequence[Value], output: Value, options: str = "", **fields: float) -> Value:
        graph.steps.append(Step(kind, inputs, [output], options, fields))
        return output

    def constants(source: Value, weights: Floats, bias: Floats, axis: int) -> list[Value]:
        largest = np.abs(weights).max(tuple(each for each in range(weights.ndim) if each != axis), keepdims=True)
        scales = (largest.max() if weights.ndim == 2 else largest) / 127
        stored = Value(weights.shape, INT8, np.float32(scales).ravel(), 0, axis, np.rint(weights / scales).astype(INT8))
        steps = np.float32(source.scale) * np.ravel(stored.scales)
        return [source, stored, Value(bias.shape, INT32, steps, data=np.rint(bias / steps).astype(INT32))]

    def write(layers: Sequence[Layer], value: Value, x: Floats) -> Value:
        for layer, after in zip(layers, [*layers[1:], None], strict=True):
            y, relu = layer.forward(x), int(after is not None and after.operator == "Relu")
            output, window = spanning(np.maximum(y, 0) if relu else y), {"StrideH": 1, "StrideW": 1}
            if isinstance(layer, Residual):
                value = step("ADD", [value, write(layer.layers, value, x)], output, "Add", FusedActivationFunction=relu)
            elif isinstance(layer, Conv):
                weights, bias = layer.parameters[0].transpose(0, 2, 1)[:, :, None], layer.parameters[1]
                window["FusedActivationFunction"] = relu
                if layer.groups == 1:
                    value = step("CONV_2D", constants(value, weights, bias, 0), output, "Conv2D", **window)
                else:
                    inputs = constants(value, weights.swapaxes(0, 3), bias, 3)
                    value = step("DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2D", DepthMultiplier=1, **window)
            elif layer.operator == "Gemm":
                inputs = constants(value, layer.parameters[0], layer.parameters[1], 0)
                value = step("FULLY_CONNECTED", inputs, output, "FullyConnected", FusedActivationFunction=relu)
            elif layer.operator == "MaxPool":
                window |= {"StrideH": 2, "FilterHeight": 2, "FilterWidth": 1}
                value = step("MAX_POOL_2D", [value], replace(value, shape=output.shape), "Pool2D", **window)
            elif layer.operator == "GlobalAveragePool":
                value = step("MEAN", [value, integers([1, 2])], output, "Reducer", KeepDims=True)
            elif layer.operator == "Flatten":
                value = step(
                    "TRANSPOSE", [value, integers([0, 3, 2, 1])], replace(value, shape=(1, *value.shape[:0:-1]))
                )
                value = step("RESHAPE", [value, integers(output.shape)], replace(value, shape=output.shape))
            elif layer.operator == "Tanh":
                value = step("TANH", [value], Value(output.shape, INT8, 1 / 128, 0))
            elif layer.operator == "HardSwish":
                value = step("HARD_SWISH", [value], output)
            x = y
        return value

    graph.inputs.append(spanning(model.samples))
    logits = write(model.layers, graph.inputs[0], model.samples)
    graph.outputs.append(step("SOFTMAX", [logits], Value(logits.shape, INT8, 1 / 256, -128), "Softmax", Beta=1.0))
    return serialized([graph])
