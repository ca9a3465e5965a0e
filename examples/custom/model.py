"""Writes spread.onnx, an untrained model with a node that ONNX does not define, and spread.npz, some samples."""

from pathlib import Path

import numpy as np
import onnx.parser

MODEL = """
<ir_version: 10, opset_import: ["": 19, "com.example": 1]>
spread (float[1, 3, 64] signal) => (float[1, 4] scores) {
    filtered = Conv(signal, filters)
    active = Relu(filtered)
    mixed = Conv(active, mixing)
    spreads = com.example.Spread(mixed)
    scores = MatMul(spreads, classes)
}
"""


def write(folder: Path) -> None:
    model, generator = onnx.parser.parse_model(MODEL), np.random.default_rng(0)
    weights = {
        "filters": generator.standard_normal((8, 3, 5), np.float32),
        "mixing": generator.standard_normal((12, 8, 1), np.float32),
        "classes": generator.random((12, 4), np.float32),  # of one sign, since int8 can't hold terms that cancel
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in weights.items())
    onnx.save(model, folder / "spread.onnx")
    loudness = generator.uniform(0, 1, (64, 3, 1)).astype(np.float32)
    np.savez(folder / "spread.npz", signal=loudness * generator.standard_normal((64, 3, 64), np.float32))


if __name__ == "__main__":
    write(Path.cwd())
