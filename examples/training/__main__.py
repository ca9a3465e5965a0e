"""Train the vibration classifier from fixed seeds, and write it beside its calibration and held-out data."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from . import export
from .layers import Conv, Dense, Flatten, GlobalAveragePool, Layer, MaxPool, Relu
from .signals import AXES, CLASSES, Floats, record

TRAINING_WINDOWS, CALIBRATION_WINDOWS, HELD_OUT_WINDOWS = 8000, 100, 200
BATCH, LEARNING_RATE = 32, 0.005


def network(random: np.random.Generator) -> list[Layer]:
    def weights(*shape: int) -> Floats:
        return random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)

    def separable(name: str, inputs: int, outputs: int) -> list[Layer]:
        return [
            MaxPool(f"{name}/pool"),
            Conv(f"{name}/depthwise", weights(inputs, 1, 5), groups=inputs),
            Relu(f"{name}/depthwise_relu"),
            Conv(f"{name}/pointwise", weights(outputs, inputs, 1)),
            Relu(f"{name}/pointwise_relu"),
        ]

    return [
        Conv("stem", weights(16, AXES, 7)),
        Relu("stem_relu"),
        *separable("block1", 16, 32),
        *separable("block2", 32, 32),
        GlobalAveragePool("average"),
        Flatten("flatten"),
        Dense("classifier", weights(len(CLASSES), 32)),
    ]


def predict(layers: Sequence[Layer], x: Floats) -> Floats:
    for layer in layers:
        x = layer.forward(x)
    odds: Floats = np.exp(x - x.max(1, keepdims=True))
    odds /= odds.sum(1, keepdims=True)
    return odds


def train(layers: Sequence[Layer], windows: Floats, targets: Floats, steps: int, random: np.random.Generator) -> None:
    """Adam on the cross-entropy, with a learning rate that falls to zero."""
    parameters = [parameter for layer in layers for parameter in layer.parameters]
    moments = [(np.zeros_like(parameter), np.zeros_like(parameter)) for parameter in parameters]
    for step in range(1, steps + 1):
        batch = random.integers(len(windows), size=BATCH)
        error = (predict(layers, windows[batch]) - targets[batch]) / BATCH
        for layer in reversed(layers):
            error = layer.backward(error)
        gradients = [gradient for layer in layers for gradient in layer.gradients]
        rate = LEARNING_RATE * (1 - (step - 1) / steps) * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        for parameter, gradient, (mean, power) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            power += 0.001 * (gradient**2 - power)
            parameter -= rate * mean / (np.sqrt(power) + 1e-8)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.training", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1], help="examples/ by default")
    parser.add_argument("--steps", type=int, default=2500)
    options = parser.parse_args()

    random = np.random.default_rng(0)
    windows, labels = record(TRAINING_WINDOWS, seed=1)
    held_out, held_out_labels = record(HELD_OUT_WINDOWS, seed=2)
    layers = network(random)
    train(layers, windows, np.eye(len(CLASSES))[labels], options.steps, random)
    accuracy = np.mean(predict(layers, held_out).argmax(1) == held_out_labels)
    print(f"top-1 on {HELD_OUT_WINDOWS} held-out windows: {accuracy:.1%}")

    folder: Path = options.output
    (folder / "firmware").mkdir(parents=True, exist_ok=True)
    onnx.save(export.onnx_model(layers), folder / "vibration.onnx")
    np.savez_compressed(folder / "calib.npz", acceleration=windows[:CALIBRATION_WINDOWS].astype(np.float32))
    np.savez_compressed(folder / "eval.npz", acceleration=held_out.astype(np.float32), labels=held_out_labels)
    (folder / "firmware/recordings.h").write_text(export.recordings_header(held_out[: len(CLASSES)]))


if __name__ == "__main__":
    main()
