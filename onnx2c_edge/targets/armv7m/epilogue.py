"""From sums to bytes with SMULL, which is quicker than assembling the product from short multiplies."""

from onnx2c_edge.kernels.epilogue import Requantizer


def rescaled(requantizer: Requantizer, value: str, multiplier: str, spare: str) -> list[str]:
    """Leaves the output in `value`, and may change the flags. The rounding has eight bits, so it is an immediate."""
    rounding = requantizer.rounding
    return [
        *[f"lsl {value}, {value}, #{requantizer.left}"] * (requantizer.left > 0),
        f"smull {spare}, {value}, {value}, {multiplier}",
        f"{'add' if rounding > 0 else 'sub'}s {value}, #{abs(rounding)}",
        *requantizer.saturated(value),
    ]
