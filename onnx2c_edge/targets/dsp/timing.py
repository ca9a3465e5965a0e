"""The Cortex-M7's dual issue, with the pipes and latencies of LLVM's scheduling model (ARMScheduleM7.td).

Memory never waits, and every branch is predicted. Unlike LLVM, we move two words a cycle in a multiple load or store.
"""

from functools import lru_cache
from typing import NamedTuple

from onnx2c_edge.kernels.assembly import Instruction, Shifted, Unit
from onnx2c_edge.kernels.assembly.instruction import Timing
from onnx2c_edge.targets.armv6m.thumb1 import words_moved

# There is one of each of these. Of ALUs and of load pipes there are two, so those never keep a pair apart.
_STORE, _SHIFTER, _MULTIPLIER, _BRANCH, _FPU = (1 << bit for bit in range(5))
_FIRST = 1 << 5  # it can only be the first of a pair, as SIMD instructions can
_ALONE = -1

MULTIPLIES = ("mul", "ml", "smul", "smua", "smus", "sml", "smm", "umul", "uml")  # how their mnemonics start
_SHIFTS = ("lsl", "lsr", "asr", "ror")
_SIMD = ("sxt", "uxt", "sadd", "uadd", "ssub", "usub", "sel", "clz")
_SHIFTING_SIMD = ("sxta", "uxta", "pkh", "sbfx", "ubfx", "bfi", "rev", "rbit", "ssat", "usat")
_SLOW_SIMD = ("ssat", "usat", "qadd", "qsub", "uqadd", "uqsub", "usad")


class _Demand(NamedTuple):
    pipes: int
    cycles: int  # for which nothing else issues, if it is alone
    reads: tuple[tuple[str, int], ...]  # and how many cycles before an ALU would need each
    writes: tuple[tuple[str, int], ...]  # and each one's latency


def shifts_an_operand(instruction: Instruction) -> bool:
    return any(isinstance(each, Shifted) and each.bits for each in instruction.operands)


def _pipes_and_latency(instruction: Instruction) -> tuple[int, int]:
    unit, name = instruction.unit, instruction.mnemonic
    if unit in (Unit.MULTIPLE, Unit.PAIR, Unit.DIVIDE, Unit.TABLE_BRANCH) or name == "vmrs":
        return _ALONE, 1
    if unit is Unit.LOAD:
        return 0, 1 if name in ("ldr", "vldr") else 2
    if unit in (Unit.STORE, Unit.FLOAT_STORE):
        return _STORE, 1
    if unit in (Unit.BRANCH, Unit.CALL):
        return _BRANCH, 1
    if name.startswith("v"):
        latency = {Unit.FLOAT_MAC: 5, Unit.FLOAT_DIVIDE: 16}.get(unit, 3)
        if name.endswith("f64"):
            return _ALONE, 2 * latency
        return 0 if unit is Unit.FLOAT_MOVE else _FPU, latency
    if name.startswith(MULTIPLIES):
        return _ALONE if len(instruction.writes) == 2 else _MULTIPLIER, 2
    pipes = 0
    if name.startswith(_SHIFTS + _SHIFTING_SIMD) or shifts_an_operand(instruction):
        pipes |= _SHIFTER
    if name.startswith(_SIMD + _SHIFTING_SIMD + _SLOW_SIMD):
        pipes |= _FIRST
    return pipes, 2 if name.startswith(_SLOW_SIMD) else 1


def _leads(instruction: Instruction) -> dict[str, int]:
    """Addresses and what is shifted are needed early, and what is stored or accumulated late."""
    unit, name, address = instruction.unit, instruction.mnemonic, instruction.address
    registers = [each for each in instruction.operands if isinstance(each, str)]
    shifted = [each.register for each in instruction.operands if isinstance(each, Shifted)]
    leads = dict.fromkeys(instruction.reads, 0)
    if address:
        leads = dict.fromkeys(leads, -1) | dict.fromkeys(filter(None, (address.base, address.offset_register)), 1)
    elif unit is Unit.FLOAT_MAC:
        leads[registers[0]] = -2
    elif name.startswith(MULTIPLIES) and len(registers) == 4:
        factors = registers[2:] if len(instruction.writes) == 2 else registers[1:3]
        leads = dict.fromkeys(leads, -1) | dict.fromkeys(factors, 0)
    elif name.startswith(_SHIFTING_SIMD):
        leads |= dict.fromkeys(shifted or registers[-1:], 1)
    elif not name.startswith(_SIMD):
        leads |= dict.fromkeys(shifted, 1)
    return leads


@lru_cache(maxsize=1 << 16)
def _demand(instruction: Instruction) -> _Demand:
    pipes, latency = _pipes_and_latency(instruction)
    cycles = {Unit.DIVIDE: 7, Unit.TABLE_BRANCH: 2}.get(instruction.unit, 1)
    if instruction.unit is Unit.MULTIPLE:
        cycles = (words_moved(instruction) + 1) // 2
    writes = dict.fromkeys(instruction.writes, latency)
    if (address := instruction.address) and address.update:
        writes[address.base] = 0
    return _Demand(pipes, cycles, tuple(_leads(instruction).items()), tuple(writes.items()))


class _DualIssue:
    def __init__(self) -> None:
        self._now = 0  # the cycle in which the last instruction issued
        self._taken = _ALONE  # the pipes of that cycle
        self._ready: dict[str, int] = {}

    def __call__(self, instruction: Instruction) -> int:
        pipes, cycles, reads, writes = _demand(instruction)
        before, ready = self._now, self._ready
        pairs = self._taken != _ALONE and not pipes & (self._taken | _FIRST)
        now = before if pairs else before + 1
        for register, lead in reads:
            if register in ready and ready[register] + lead > now:
                now = ready[register] + lead
        self._taken = _ALONE if now == before else pipes
        self._now = now = now + cycles - 1
        for register, latency in writes:
            ready[register] = now + latency
        return now - before


CORTEX_M7 = Timing(_DualIssue, taken_branch=0, fetch_bytes=8)
