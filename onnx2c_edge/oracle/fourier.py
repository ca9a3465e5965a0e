"""Fourier transforms, in float64."""

import numpy as np

from onnx2c_edge.graph import Array, Fourier, Tensor


def fourier(op: Fourier, x: Array, output: Tensor) -> Array:
    signal = x[:, :, 0].astype(np.float64) @ np.array([1, 1j])[: x.shape[3]]
    frames = signal[:, op.window.stride[0] * np.arange(output.shape[1])[:, None] + np.arange(op.window.size[0])]
    frames = frames if op.taper is None else frames * op.taper
    match op.kind:
        case "power":
            result = np.abs(np.fft.fft(frames, op.length)[:, :, None, : output.shape[3]]) ** 2
        case "to real":
            result = np.fft.irfft(frames, op.length)[..., None]
        case "forward" | "inverse":
            bins = (np.fft.fft if op.kind == "forward" else np.fft.ifft)(frames, op.length)
            result = np.stack([bins.real, bins.imag], axis=-1)[:, :, : output.shape[2]]
    return np.asarray(result, output.dtype)
