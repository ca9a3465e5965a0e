"""Statements in NEON intrinsics: loading, widening and storing vectors, and counting what that takes."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from onnx2c_edge.kernels.kernel import Function

Lines: TypeAlias = tuple[str, ...]

VECTOR_BYTES = 16
CONDITION = (
    "defined(__AARCH64EL__) && defined(__ARM_NEON) && defined(__GNUC__) && (defined(__clang__) || __GNUC__ >= 10)"
    " && !defined(O2C_PLAIN_C)"
)
NEON = Function("vectors", "neon/vectors.c.j2", CONDITION, is_inline=True)
DOT = Function("dot", "neon/dot.c.j2", None, calls=(NEON,), is_inline=True)
CURVES = Function("curves", "neon/curves.c.j2", None, calls=(NEON,), is_inline=True)
_A_FUNCTION, _A_NEST, _A_LONG_OUTPUT = 24, 32, 16  # instructions of code
_ADDRESSING, _SPILLING = 1.06, 1.45  # times the intrinsics
_FRAME_BYTES = 176  # with every register saved that the caller keeps
TURN = 4  # instructions of a loop, with its pointers

# All but those that only rename a register, and the constants, which the compiler takes out of loops.
# A load of several vectors takes one more, for its address.
_INSTRUCTION = re.compile(r"\bv(?!reinterpret|get_low|getq_lane|combine|create|dupq?_n)(?=\w+\()|o2c_any|_x\d\(")
_CURVE, _A_CURVE = re.compile(r"o2c_\w+q_f32"), 28


@dataclass(frozen=True)
class Lane:
    """A type of number. It prints as the suffix of its intrinsics."""

    kind: str  # int or float
    size: int  # bytes

    @classmethod
    def of(cls, element: str) -> "Lane":
        return next(lane for lane in (S8, S16, S32, S64, F32) if lane.element == element)

    def __str__(self) -> str:
        return f"{'f' if self.kind == 'float' else 's'}{8 * self.size}"

    @property
    def element(self) -> str:
        return "float" if self.kind == "float" else f"int{8 * self.size}_t"

    @property
    def count(self) -> int:
        """In a vector."""
        return VECTOR_BYTES // self.size

    @property
    def vector(self) -> str:
        return f"{self.kind}{8 * self.size}x{self.count}_t"

    @property
    def wider(self) -> "Lane":
        return Lane(self.kind, 2 * self.size)

    def vectors(self, count: int) -> int:
        """That so many elements take."""
        return -(-count // self.count)


S8, S16, S32, S64, F32 = Lane("int", 1), Lane("int", 2), Lane("int", 4), Lane("int", 8), Lane("float", 4)


def at(pointer: str, offset: int) -> str:
    return f"{pointer} + {offset}" if offset else pointer


def pieces(count: int, largest: int) -> Iterator[tuple[int, int]]:
    """The offsets and sizes of the powers of two that make up a count, from the largest down."""
    offset = 0
    while offset < count:
        size = min(largest, 1 << (count - offset).bit_length() - 1)
        yield offset, size
        offset += size


def turn_counts(run: int, *, is_multiple: bool, most: int = 16) -> dict[int, float]:
    """The sizes of turn that take a run, and how many each takes of it. Up to three elements are left over.

    If the length `is_multiple` of the run, any of the smaller sizes may have a turn, but only once in a call.
    """
    if is_multiple:
        return {most: run / most} | {size: 0 for size in (8, 4) if size < most and run % (2 * size)}
    return dict(Counter(size for _, size in pieces(run, most) if size >= 4))


class Turns(NamedTuple):
    """The loops that take a run in vectors, for the `in_turns` of twin.c.j2."""

    blocks: tuple[tuple[int, Lines], ...]  # each size of turn, and its statements
    instructions: float  # of them all, for one run
    left: int  # elements, for plain C

    @classmethod
    def of(cls, run: int, write: Callable[[int], Lines], *, is_multiple: bool, most: int = 16) -> "Turns | None":
        """`write` gives the statements for so many lanes. None if the run is too short for any."""
        if not (counts := turn_counts(run, is_multiple=is_multiple, most=most)):
            return None
        blocks = tuple((lanes, write(lanes)) for lanes in counts)
        total = sum(counts[lanes] * (instructions(lines) + TURN) for lanes, lines in blocks)
        return cls(blocks, total, run % min(counts))


def instructions(lines: Iterable[str]) -> int:
    text = "\n".join(lines)
    return len(_INSTRUCTION.findall(text)) + _A_CURVE * len(_CURVE.findall(text))


def with_size(function: Function, length: float, spilled: int) -> Function:
    """Bounds its code by so many instructions, and its frame by so many vectors that may find no register.

    A fitted size errs the same way for all of a model's tiles, so that its errors don't cancel.
    """
    frame = _FRAME_BYTES + VECTOR_BYTES * spilled
    return replace(function, c_bytes=4 * round(_A_FUNCTION + length), c_stack_bytes=frame, states_size=True)


def length_of(loops: Sequence[Lines], *, may_spill: bool = False) -> float:
    """The most instructions in these loop nests. One that `may_spill` holds more than the registers do."""
    every = [line for lines in loops for line in lines]
    copies = sum(re.match(r"\w+_t \w+ = ", line) is not None for line in every)  # that start an accumulator
    scalars = _A_LONG_OUTPUT * sum("o2c_" in line and "vgetq_lane_s64" in line for line in every)
    vectors = (_SPILLING if may_spill else _ADDRESSING) * instructions(every)
    return _A_NEST * len(loops) + vectors + copies + scalars


def without_unused(before: Lines, after: Lines) -> tuple[Lines, Lines]:
    """Lanes past the last channel leave variables that nothing reads, and compilers warn of those."""
    used, kept = set[str](), set[str]()
    for line in reversed((*before, *after)):
        if not line.startswith("const ") or line.split()[2] in used:
            kept.add(line)
            used.update(re.findall(r"\w+", line))
    return tuple(filter(kept.__contains__, before)), tuple(filter(kept.__contains__, after))


@dataclass
class Block:
    """Statements in order. It numbers its variables, and a block within it goes on from there."""

    written: list[str] = field(default_factory=list)
    _used: Counter[str] = field(default_factory=Counter)

    def __call__(self, *statements: str) -> None:
        self.written += statements

    @property
    def lines(self) -> Lines:
        return tuple(self.written)

    def inner(self) -> "Block":
        return Block([], self._used.copy())

    def let(self, type_: str, stem: str, value: str, *, changes: bool = False) -> str:
        name = f"{stem}{self._used[stem]}"
        self._used[stem] += 1
        self(f"{'' if changes else 'const '}{type_} {name} = {value};")
        return name

    def load(self, stem: str, lane: Lane, pointer: str, count: int, to: Lane | None = None) -> list[str]:
        """Reads no more than so many elements, which are whole vectors or else a power of two."""
        vectors = []
        for first in range(0, count, 4 * lane.count):
            source, size = at(pointer, first), min(count - first, 4 * lane.count) * lane.size
            if (several := size // VECTOR_BYTES) > 1:
                name = self.let(f"{lane.vector[:-2]}x{several}_t", stem, f"vld1q_{lane}_x{several}({source})")
                vectors += [f"{name}.val[{index}]" for index in range(several)]
            else:
                vectors.append(self.let(lane.vector, stem, _start(lane, source, size)))
        return self.widened(stem, lane, vectors, count, to or lane)

    def widened(self, stem: str, lane: Lane, vectors: Sequence[str], count: int, to: Lane) -> list[str]:
        """Their first `count` elements."""
        while lane.size < to.size:
            halves = [half for each in vectors for half in both("vmovl", lane, each)]
            lane = lane.wider
            vectors = [self.let(lane.vector, stem, half) for half in halves[: lane.vectors(count)]]
        if lane != to:
            vectors = [self.let(to.vector, stem, f"vcvtq_{to}_{lane}({each})") for each in vectors]
        return list(vectors)

    def gathered(self, stem: str, table: str, indices: str) -> str:
        """The word at each of four places of a table."""
        places = self.let(S32.vector, "at", indices)
        words = [f"(int32_t)*(const o2c_any32 *)({table} + vgetq_lane_s32({places}, {lane}))" for lane in range(4)]
        name = self.let(S32.vector, stem, f"vdupq_n_s32({words[0]})", changes=True)
        self(*(f"{name} = vsetq_lane_s32({words[lane]}, {name}, {lane});" for lane in range(1, 4)))
        return name

    def store(self, lane: Lane, pointer: str, offset: int, vectors: Sequence[str], count: int) -> None:
        """Writes no more than their first `count` elements."""
        for first, size in pieces(count, lane.count):
            target, vector, bits = at(pointer, offset + first), vectors[first // lane.count], 8 * size * lane.size
            if bits == 128:
                self(f"vst1q_{lane}({target}, {vector});")
            elif bits == 64:
                self(f"vst1_{lane}({target}, vget_low_{lane}({vector}));")
            else:
                piece = f"vgetq_lane_u{bits}(vreinterpretq_u{bits}_{lane}({vector}), {first % lane.count // size})"
                self(f"*(o2c_any{bits} *)({target}) = {piece};")


def both(operation: str, lane: Lane, *operands: str, onto: Sequence[str] = ()) -> list[str]:
    """A widening operation on the low halves and on the high ones. `onto` has a wide first operand for each."""
    halves = (
        (f"{operation}_{lane}", [f"vget_low_{lane}({each})" for each in operands]),
        (f"{operation}_high_{lane}", list(operands)),
    )
    firsts = [[each] for each in onto] or [[], []]
    return [f"{name}({', '.join(first + rest)})" for (name, rest), first in zip(halves, firsts, strict=False)]


def _start(lane: Lane, pointer: str, size: int) -> str:
    """A vector of so many bytes, and then zeros."""
    if size == VECTOR_BYTES:
        return f"vld1q_{lane}({pointer})"
    if size == VECTOR_BYTES // 2:
        return f"vcombine_{lane}(vld1_{lane}({pointer}), vdup_n_{lane}(0))"
    return f"vcombine_{lane}(vcreate_{lane}(*(const o2c_any{8 * size} *)({pointer})), vdup_n_{lane}(0))"
