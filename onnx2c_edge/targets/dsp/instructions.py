"""The DSP extension's instructions, and the epilogue that they make short: SMMLA and SSAT."""

from onnx2c_edge.kernels.assembly import Instruction, Shifted, Unit
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m.epilogue import raised, saturated

op = thumb2.op.extended(
    {
        (Unit.ALU, "wr"): "sxtb16",
        (Unit.ALU, "wrr"): "sxtab16 pkhbt pkhtb smuad smulbb smultt",
        (Unit.ALU, "wrrr"): "smlad smmla smlabb smlabt smlatb smlatt",
        (Unit.ALU, "xxrr"): "smlald",
    }
)


class Dsp(thumb2.Thumb2):
    op = op
    CONDITION = "O2C_DSP"


def requantized(requantizer: Requantizer, value: str, multiplier: str, rounding: str) -> list[Instruction]:
    """Leaves the output in `value`, and may change the flags."""
    product = op("smmla", value, value, multiplier, rounding)
    return [*raised(requantizer, value), product, *saturated(value, requantizer.right, requantizer.epilogue)]


def odd_bytes(target: str, word: str) -> Instruction:
    return op("sxtb16", target, Shifted(word, "ror", 8))
