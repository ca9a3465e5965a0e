"""Synthetic vibration of a small motor, as a 3-axis accelerometer on its housing would record it."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

CLASSES = ("healthy", "imbalance", "misalignment", "looseness", "bearing")
AXES, WINDOW = 3, 64  # x and y are radial, z runs along the shaft
SAMPLE_RATE = 400.0  # Hz
COUNTS_PER_G = 32  # an 8-bit sensor with a range of 4 g


def _window(condition: str, random: np.random.Generator) -> Floats:
    """One recording, in g. Speed, phase, gain and severity all vary, and mild faults drown in the noise."""
    angle = 2 * np.pi * (random.uniform(18, 32) * np.arange(WINDOW) / SAMPLE_RATE + random.uniform())
    severity = random.uniform(0.15, 1.0)

    def orbit(harmonic: float) -> Floats:
        phase = harmonic * angle + random.uniform(0, 2 * np.pi)
        return np.stack([np.cos(phase), np.sin(phase), np.zeros(WINDOW)])

    signal = random.uniform(0.05, 0.3) * orbit(1)
    if condition == "imbalance":
        signal += severity * orbit(1)
    elif condition == "misalignment":
        signal += 0.4 * severity * orbit(2)
        signal[2] += 0.5 * severity * np.sin(2 * angle + random.uniform(0, 2 * np.pi))
    elif condition == "looseness":  # the housing knocks once a turn
        signal[1] += 1.5 * severity * np.maximum(np.cos(angle), 0) ** 8
    elif condition == "bearing":  # each ball that rolls over the pit rings the housing
        since_impact = (3.6 * angle / (2 * np.pi) + random.uniform()) % 1
        ringing = np.exp(-3 * since_impact) * np.sin(2 * np.pi * random.uniform(1.5, 2.0) * since_impact)
        signal += 1.2 * severity * random.uniform(0.3, 1.0, (AXES, 1)) * ringing
    signal = signal * random.uniform(0.85, 1.15, (AXES, 1)) + random.normal(0, 0.12, (AXES, WINDOW))
    counts: Floats = np.clip(np.rint(signal * COUNTS_PER_G), -128, 127)
    return counts / COUNTS_PER_G


def record(count: int, seed: int) -> tuple[Floats, NDArray[np.int64]]:
    """`count` windows of shape (AXES, WINDOW) and their labels, which take the classes in turn."""
    random = np.random.default_rng(seed)
    labels = np.arange(count, dtype=np.int64) % len(CLASSES)
    return np.stack([_window(CLASSES[label], random) for label in labels]), labels
