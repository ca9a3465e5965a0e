"""Four MACs from three multiplications, for a lone pixel and weights of one byte each.

Stored plus 128, the weights of channels A to D make a word, and its upper and middle halves are two more operands:

    whole = A + 2^8 B + 2^16 C + 2^24 D        upper = C + 2^8 D        middle = B + 2^8 C

The same holds of their sums, modulo 2^32. whole - 2^8 middle shows the low 24 bits of A, and the others follow.
"""

from collections.abc import Iterator, Sequence

from onnx2c_edge.kernels.assembly import Address, Assembly, Instruction, Pointer
from onnx2c_edge.targets.rv32.outer import SPARE
from onnx2c_edge.targets.rv32.riscv import REGISTERS, op

BITS = 24  # that the sums must fit
_WHOLE, _HALF, _INPUT, _INPUTS_SUM = REGISTERS[3:7]


def _threes(sums: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    return zip(sums[0::3], sums[1::3], sums[2::3], strict=True)


def step(asm: Assembly, source: Address, weights: Pointer, offset: int, sums: Sequence[str], first: bool) -> None:
    """One input times consecutive words of weights."""

    def accumulate(total: str, operand: str) -> None:
        asm(op("mul", total if first else SPARE, operand, _INPUT))
        if not first:
            asm(op("add", total, total, SPARE))

    asm(op("lb", _INPUT, source))
    asm(op("mv", _INPUTS_SUM, _INPUT) if first else op("add", _INPUTS_SUM, _INPUTS_SUM, _INPUT))
    for index, (whole, upper, middle) in enumerate(_threes(sums)):
        asm(op("lw", _WHOLE, weights.at(offset + 4 * index)))
        accumulate(whole, _WHOLE)
        asm(op("srli", _HALF, _WHOLE, 16))
        accumulate(upper, _HALF)
        asm(op("slli", _WHOLE, _WHOLE, 8), op("srli", _WHOLE, _WHOLE, 16))
        accumulate(middle, _WHOLE)


def remove_offsets(asm: Assembly, sums: Sequence[str]) -> None:
    """Takes off what the 128 in each weight has added."""
    for register, offsets in ((_WHOLE, 0x80808080), (_HALF, 0x8080)):
        asm.constant(register, offsets)
        asm(op("mul", register, register, _INPUTS_SUM))
    for three in _threes(sums):
        asm(*(op("sub", total, total, excess) for total, excess in zip(three, (_WHOLE, _HALF, _HALF), strict=True)))


def unpack(sums: Sequence[str], spare: str) -> Iterator[tuple[str, list[Instruction]]]:
    """Each channel's register, and the instructions that put its sum there. Use it before taking the next."""
    for whole, upper, middle in _threes(sums):
        found = [op("slli", spare, middle, 8), op("sub", spare, whole, spare)]
        yield spare, [*found, op("slli", spare, spare, 8), op("srai", spare, spare, 8), op("sub", whole, whole, spare)]
        yield whole, [op("slli", spare, upper, 16), op("sub", whole, whole, spare), op("srai", whole, whole, 8)]
        for total, lower in ((middle, whole), (upper, middle)):
            yield total, [op("sub", total, total, lower), op("srai", total, total, 8)]
