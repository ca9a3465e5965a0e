"""From sums to bytes with SMULL, which is quicker than assembling the product from short multiplies."""

from onnx2c_edge.kernels.dsp.rescale import Rescaler


def rescaled(rescaler: Rescaler, value: str, multiplier: str, spare: str) -> list[str]:
    """Leaves the output in `value`, and may change the flags. The rounding has eight bits, so it is an immediate."""
    rounding = rescaler.rounding
    return [
        *[f"lsl {value}, {value}, #{rescaler.left}"] * (rescaler.left > 0),
        f"smull {spare}, {value}, {value}, {multiplier}",
        f"{'add' if rounding > 0 else 'sub'}s {value}, #{abs(rounding)}",
        *rescaler.saturated(value),
    ]
