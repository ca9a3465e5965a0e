"""Small models and data on disk, for tests that go through the whole compiler."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

CLASSIFIER = """(float[N, 2, 6, 5] image) => (float[N, 3] scores) {
    convolved = Conv <pads = [1, 1, 1, 1]> (image, filters)
    features = Relu(convolved)
    flat = Flatten(features)
    scores = MatMul(flat, dense)
}"""
QUANTIZED = """(int8[1, 4] x) => (int8[1, 2] y) <float step = {0.05}, int8 zero = {-3}, int8 none = {0}> {
    real = DequantizeLinear(x, step, zero)
    weights = DequantizeLinear(stored, step, none)
    product = MatMul(real, weights)
    y = QuantizeLinear(product, step, zero)
}"""


def save(path, text, **constants):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, path)
    return path


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def classifier(folder):
    return save(folder / "classifier.onnx", CLASSIFIER, filters=normal(4, 2, 3, 3), dense=normal(120, 3))


def quantized(folder):
    return save(folder / "quantized.onnx", QUANTIZED, stored=np.arange(-4, 4, dtype=np.int8).reshape(4, 2))


def images(count=12):
    return normal(count, 2, 6, 5, seed=1)
