"""The trained layers as an ONNX model, and sample recordings as a C header."""

from collections.abc import Sequence
from textwrap import fill

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .layers import Layer
from .signals import AXES, CLASSES, COUNTS_PER_G, WINDOW, Floats

INPUT, OUTPUT = "acceleration", "probabilities"


def onnx_model(layers: Sequence[Layer]) -> onnx.ModelProto:
    return vibration_model(*onnx_nodes(layers, INPUT))


def vibration_model(nodes: Sequence[onnx.NodeProto], constants: Sequence[TensorProto]) -> onnx.ModelProto:
    """The nodes lead from INPUT to OUTPUT."""
    given = helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["batch", AXES, WINDOW])
    taken = helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", len(CLASSES)])
    return model_of(helper.make_graph(nodes, "vibration", [given], [taken], constants))


def onnx_nodes(layers: Sequence[Layer], value: str) -> tuple[list[onnx.NodeProto], list[TensorProto]]:
    """The layers in a row from `value`, then a softmax."""
    nodes, constants = [], []
    for layer in layers:
        parameters = [
            numpy_helper.from_array(array.astype(np.float32), f"{layer.name}.{role}")
            for role, array in zip(("weight", "bias"), layer.parameters, strict=False)
        ]
        inputs = [value, *(tensor.name for tensor in parameters)]
        value = f"{layer.name}.output"
        nodes.append(helper.make_node(layer.operator, inputs, [value], layer.name, **layer.attributes))
        constants += parameters
    nodes.append(helper.make_node("Softmax", [value], [OUTPUT], "softmax"))
    return nodes, constants


def model_of(graph: onnx.GraphProto) -> onnx.ModelProto:
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.checker.check_model(model, full_check=True)
    return model


def recordings_header(windows: Floats) -> str:
    """`windows` holds one recording of each class, in order."""
    rows = []
    for condition, window in zip(CLASSES, windows, strict=True):
        counts = ", ".join(str(int(value * COUNTS_PER_G)) for value in window.ravel())
        lines = fill(counts, 112, initial_indent=" " * 8, subsequent_indent=" " * 8)
        rows.append(f"    {{ /* {condition} */\n{lines}\n    }},\n")
    return f"""/* Written by examples/training: the first held-out recording of each class, in sensor counts. */
#ifndef RECORDINGS_H
#define RECORDINGS_H

#include <stdint.h>

#define RECORDING_COUNT {len(windows)}
#define COUNTS_PER_G {COUNTS_PER_G}.0f

/* {WINDOW} readings of x, then of y, then of z: the order of the model's input. */
static const int8_t recordings[RECORDING_COUNT][{AXES} * {WINDOW}] = {{
{"".join(rows)}}};

#endif
"""
