"""Winograd with SMLAD on pairs. Only here is it offered at stride 2, where it takes 56% of the multiplications."""

from onnx2c_edge.kernels.assembly import Instruction, Shifted
from onnx2c_edge.targets.armv7m.winograd import transforms
from onnx2c_edge.targets.armv7m.winograd_transforms import Flavour
from onnx2c_edge.targets.dsp.instructions import Dsp, op, requantized


def _widened(value: str, rotation: int) -> list[Instruction]:
    return [op("sxtab16", value, "r11", Shifted(value, "ror", rotation))]


# On the Cortex-M4, LDM is slower than a run of single loads.
_FORMS = [(load, "smuad", "smlad") for load in ("ldr", "ldm")]
TRANSFORMS = transforms(Flavour(Dsp, 0x00800080, _widened, requantized), _FORMS, strides=(1, 2))
