"""The Cortex-M55's beats, with the pipes and latencies of LLVM's scheduling model (ARMScheduleM55.td).

A vector instruction holds its pipe for two cycles, and the next instruction starts beside the second if it takes
another pipe. Memory never waits. Where LLVM has no figure or a token one, ours is a guess: a taken branch and a
division cost what they do on the Cortex-M4, a multiple load or store moves two words a cycle, and LE takes one
cycle, taken or not.
"""

from functools import lru_cache
from typing import NamedTuple

from onnx2c_edge.kernels.assembly import Instruction, Unit
from onnx2c_edge.kernels.assembly.instruction import Timing
from onnx2c_edge.targets.armv6m.thumb1 import words_moved
from onnx2c_edge.targets.dsp.timing import MULTIPLIES, shifts_an_operand

_SCALAR, _MEMORY, _INTEGER, _MULTIPLIER = range(4)

# By how a mnemonic starts.
_MULTIPLYING = ("vmul", "vml", "vqdm", "vqrdm", "vrm", "vaddv", "vaddlv", "vfm", "vcvt", "vcmp", "vmov.i")
_NARROWING = ("vmovn", "vqmov", "vshrn", "vrshrn", "vqshr", "vqrshr")
_ROUNDING = ("vqshl", "vrshl", "vqrshl", "vrshr")
_SLOW_SCALARS = (*MULTIPLIES, "ssat", "usat", "sbfx", "ubfx", "sxta", "uxta", "pkh", "q", "uq", "sadd", "ssub", "usub")
_SIMPLE = ("mov", "sxt", "uxt", "it", "nop")


class _Demand(NamedTuple):
    pipe: int
    held: int  # cycles, for which the pipe is
    cycles: int  # before the next instruction may issue
    writes: tuple[tuple[str, int], ...]  # and each one's latency
    is_simple: bool  # enough to issue beside another, where both are of 16 bits


def _vector(instruction: Instruction) -> tuple[int, int]:
    """Its pipe and its latency."""
    name = instruction.mnemonic
    if name.startswith(("vld", "vst")):
        return _MEMORY, 1
    if name.startswith(_MULTIPLYING) or name.endswith(("f16", "f32")):
        return _MULTIPLIER, 2
    if name.startswith(_NARROWING):
        return _INTEGER, 3
    return _INTEGER, 2 if name.startswith(_ROUNDING) else 1


def _scalar(instruction: Instruction) -> tuple[int, int]:
    unit, name = instruction.unit, instruction.mnemonic
    if name.startswith(("vld", "vst")):
        return _MEMORY, 2
    if name.startswith("v") and not name.startswith(("vpst", "vctp")):
        latency = 16 if unit is Unit.FLOAT_DIVIDE else 2
        return _MULTIPLIER, latency + 16 if name.endswith("f64") else latency
    if unit in (Unit.LOAD, Unit.PAIR, Unit.MULTIPLE) or name.startswith(_SLOW_SCALARS):
        return _SCALAR, 2
    return _SCALAR, 2 if shifts_an_operand(instruction) else 1


@lru_cache(maxsize=1 << 16)
def _demand(instruction: Instruction) -> _Demand:
    unit, name = instruction.unit, instruction.mnemonic
    is_vector = any(register[0] == "q" for register in instruction.reads | instruction.writes)
    pipe, latency = _vector(instruction) if is_vector else _scalar(instruction)
    cycles = {Unit.DIVIDE: 7, Unit.TABLE_BRANCH: 2}.get(unit, 1)
    if unit is Unit.MULTIPLE:
        cycles = (words_moved(instruction) + 1) // 2
    writes = dict.fromkeys(instruction.writes, latency)
    if (address := instruction.address) and address.update:
        writes[address.base] = 1
    adds_a_constant = name.startswith(("add", "sub")) and isinstance(instruction.operands[-1], int)
    is_simple = unit is Unit.BRANCH or adds_a_constant or name.startswith(_SIMPLE)
    return _Demand(pipe, 2 if is_vector else 0, cycles, tuple(writes.items()), is_simple)


class _Beats:
    def __init__(self) -> None:
        self._now = 0  # the cycle in which the last instruction issued
        self._free = [0, 0, 0, 0]  # when each pipe is
        self._ready: dict[str, int] = {}
        self._unpaired: _Demand | None = None  # the last instruction, if it is of 16 bits and alone in its cycle

    def __call__(self, instruction: Instruction) -> int:
        demand, before, ready = _demand(instruction), self._now, self._ready
        is_narrow = instruction.size == 2
        pairs = is_narrow and self._unpaired is not None and (demand.is_simple or self._unpaired.is_simple)
        now = max(before if pairs else before + 1, self._free[demand.pipe])
        for register in instruction.reads:
            if register in ready and ready[register] > now:
                now = ready[register]
        self._unpaired = demand if is_narrow and now > before else None
        self._free[demand.pipe] = now + demand.held
        self._now = now = now + demand.cycles - 1
        for register, latency in demand.writes:
            ready[register] = now + latency
        return now - before


CORTEX_M55 = Timing(_Beats, taken_branch=2)
