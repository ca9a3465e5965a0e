"""Requantises with SMULL, which is quicker than assembling the product from short multiplies, and SSAT."""

from onnx2c_edge.kernels.assembly import Instruction, Shifted
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer
from onnx2c_edge.targets.armv7m.thumb2 import op


def requantized(requantizer: Requantizer, value: str, multiplier: str, spare: str) -> list[Instruction]:
    """Leaves the output in `value`, and may change the flags. The rounding has eight bits, so it is an immediate."""
    rounding = requantizer.rounding
    product = op("smull", spare, value, value, multiplier), op("adds" if rounding > 0 else "subs", value, abs(rounding))
    return [*raised(requantizer, value), *product, *saturated(value, requantizer.right, requantizer.epilogue)]


def raised(requantizer: Requantizer, value: str) -> list[Instruction]:
    return [op("lsl", value, value, requantizer.left)] if requantizer.left else []


def saturated(value: str, right: int, epilogue: Epilogue) -> list[Instruction]:
    """Shifts `value` right by 1 to 31 bits and clamps it. May change the flags."""
    low, high = int(epilogue.low), int(epilogue.high)
    mnemonic, bits = ("usat", 7) if low == 0 else ("ssat", 8)
    found = [op(mnemonic, value, bits + 8 * epilogue.wide, Shifted(value, "asr", right))]
    if epilogue.wide:
        return found + _saturated_moved(value, -(2**15) - low if low else 0) + _saturated_moved(value, 2**15 - 1 - high)
    for limit, beyond, implied in ((low, "lt", (-128, 0)), (high, "gt", (127,))):
        if limit in implied:
            continue
        if limit >= 0:
            found += [op("cmp", value, limit), op("it", beyond), op(f"mov{beyond}", value, limit)]
        else:
            found += [op("cmn", value, -limit), op("it", beyond), op(f"mvn{beyond}", value, ~limit)]
    return found


def _saturated_moved(value: str, distance: int) -> list[Instruction]:
    """Clamps to a limit that lies `distance` short of int16's own. Such a limit is too long for an immediate."""
    parts = [part for part in (abs(distance) & 0xFF00, abs(distance) & 0xFF) if part]
    there, back = ([op(mnemonic, value, value, part) for part in parts] for mnemonic in ("add", "sub"))
    if distance < 0:
        there, back = back, there
    return [*there, op("ssat", value, 16, value), *back] if distance else []
