"""What takes code in a function, counted in its C. Templates indent loops, and put spaces around binary operators."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from onnx2c_edge.kernels.footprint.operations import operations

Traits: TypeAlias = Mapping[str, float]  # how often each thing that takes code occurs

_UNCOMPILED = re.compile(r"(?ms)/\*.*?\*/|^#else.*?^#endif|^#.*?$|static const [^;]*;")
_INLINE = re.compile(r"(?ms)^O2C_INLINE \w+ (\w+)\(.*?^}")
_ADDRESS = re.compile(r"\[[^\[\]]*\]|for \(.*?;.*?;|\*(?:const )?\w+ = .*| g\d+\(.*|o2c_copy.*")
_INTRINSIC = re.compile(r"o2c_(?:dot\d+|even|odd)\(")  # each is an instruction, like an operator
_PATTERNS = {
    "branches": r"if \(|while \(",
    "choices": r" \? ",
    "conditions": r" && | \|\| ",
    "offsets": r" [-+] \d",
    "scalings": r" \* (?![01]\b)\d",
    "bitwise": r" (?:<<|>>|[&|^])=? ",
    "elements": r"\[(?!\d+\])|\+\+ =",
    "fixed elements": r"\[\d+\]",
    "far elements": r"\[(?:\w+ \+ )?(?:[3-9]\d|\d{3,})\]",
    "calls": r" g\d+\(",
    "band": r"\b(?:first_row|first_input|rows|count|pixels|bytes)\b",
    "written instructions": r'__asm__\("|\\n \w',
    "vector intrinsics": r"\bv(?!reinterpret|get_low|combine|create|dupq?_n)\w+_[suf]\d+(?:_x\d)?\(|O2C_FMLA\(",
    "limits of halves": r"o2c_(?:limit|relu)8\(",
    # The runtime's helpers.
    "extrema": r"o2c_(?:min|max|any_shift)\(",
    "rescales of long sums": r"o2c_any_rescale(?:16)?\((?!\(int32_t\))",
    "clamps": r"o2c_(?:clamp|saturate)",
    "long products": r"o2c_(?:multiply|long_rounded|shifted|weigh_)",
    "products of whole words": r"o2c_multiply(?:_unsigned\(|\(\w+\.)",
    "borders": r"o2c_(?:wrap|reflect|edge|place)",
    "ordinals": r"o2c_(?:from_)?ordinal\(",
    "word lanes": r"o2c_(?:dot2|max4|min4|add4|even|odd|add_even|add_odd|add_squares)\(",
    "curves": r"o2c_on_curve",
    "exponentials": r"o2c_(?:exp|logistic|tanh)f",
    "two tables": r"o2c_load_exponential",
    "series": r"o2c_tanhf",
    "long helpers": r"o2c_(?:quantize|power|signed_power|root|flip_signs)",
    "helpers": r"o2c_(?:rounded|is_|byte|half|load(?!ed|_exp)|store|add|max[4_]|min[4_]|splat|rescale_)",
}
_COMPILED = {name: re.compile(pattern) for name, pattern in _PATTERNS.items()}
# TFLite's arithmetic, in units of the usual requantisation.
_FIXED_POINT = {
    re.compile(r"o2c_multiply_q31\("): 1,
    re.compile(r"o2c_(?:rounded_away|multiply_small|rescale_simply)\("): 1,
    re.compile(r"o2c_any_rescale_simply\("): 2,
    re.compile(r"o2c_(?:multiply|rescale)_twice\("): 3,
    re.compile(r"o2c_rescale_twice\([^;]*, 32 \+ "): 2,  # by a shift that is known only at run time
    re.compile(r"o2c_rescale_simply\([^;]*, 32 \+ "): 1,
}
# These take more code as loops use up the registers.
_SPILLING = ("calls", "elements", "fixed elements", "scalings", "words", "bytes", "copy loops")
# A tile of halves adds each run of a deep sum to two further vectors. Past so many sums, those lie on the stack.
_RUN_TOTAL, _MOST_HELD_TOTALS = re.compile(r"vaddq_f32\((low\d+),"), 8
_COPY = re.compile(r"o2c_(copy|fill)\([^;]*?, ([^,;]+), ([01])\)[,;]")
_RESCALE = re.compile(r"o2c_(?:any_)?rescale(16)?\([^;]*?, (\d+), (-?\d+), (-?\d+), -?\d+\)")
# gcc turns a loop that stores one byte over and over into memset. Along a line of one element, any result may be such.
_SETTING = re.compile(
    r"(?:\]|\+\+) = (?:0|-1|0\.0f?|\*data)[;,]|(?s:int8_t \*(?:const )?(\w+).*\) \1\[i\] = [-*]?\w+;)"
)
_SHORT_LINE = re.compile(r"(?s)\*x = in.*(?:i0? < 1;|i = 0; i >= 0)|in \+= 1, out \+= 1\)")


class Abilities(NamedTuple):
    """What a core offers the same C."""

    unaligned_words: bool
    vector_bytes: int
    has_few_registers: bool
    routines: frozenset[str]  # the operations that take a call


class Known(NamedTuple):
    """What all the calls of a function have in common. gcc compiles the body for those calls alone."""

    same: bool = False  # they pass the same band
    divisor: int = 1  # the greatest that their last arguments share

    def may_leave(self, size: int) -> bool:
        """Whether dividing that argument may leave anything. Of counts that differ, gcc follows only the low bits."""
        return self.divisor % size > 0 or not (self.same or size.bit_count() == 1)


@lru_cache(maxsize=1 << 12)
def traits(text: str, core: Abilities, known: Known) -> tuple[Traits, frozenset[str]]:
    """And its operations."""
    text = _UNCOMPILED.sub("", text)
    text = _INLINE.sub(lambda inline: "\n".join([inline[0]] * (text.count(f"{inline[1]}(") - 1)), text)
    found, done = _of_lines(text, core, known), operations(text)
    numbers = set(re.findall(r"\b\d[\w.]{2,}", text))
    found["constants"] = sum(number.isdigit() and 256 <= int(number) < 4096 for number in numbers)
    found["long constants"] = sum(not number.isdigit() or int(number) >= 4096 for number in numbers)
    for name, pattern in ("parameters", r"O2C_FUNCTION[^{]*"), ("arguments", r" g\d+\([^;]*"):
        found[name] = sum(each.count(",") + 1 for each in re.findall(pattern, text))
    totals = _RUN_TOTAL.findall(text)
    if len(set(totals)) > _MOST_HELD_TOTALS:
        found.update({"spilt totals": len(set(totals)), "spilt additions": len(totals)})
    unit = math.gcd(*map(int, re.findall(r"\(size_t\)[^,;]* \* (\d+)", text)))  # of sizes known only at run time
    if found["any copy"] and not known.same:
        found.update({"blocks left": 1, "words left": unit % 16 > 0, "bytes left": unit % 4 > 0})
    if (found["any fill"] and unit % 4) or found["byte loops"] or _SETTING.search(text):
        done["memset"] += 0
    if _SHORT_LINE.search(text):
        done.update(memset=0, memmove=0)
    for name, count in done.items():
        kind = "routines" if name in core.routines else "instructions"
        found[f"long {kind}" if "64" in name or "double" in name else kind] += count
    return found, frozenset(done)


def _of_lines(text: str, core: Abilities, known: Known) -> Counter[str]:
    """A loop of one turn is no loop, and one of none has no body."""
    found = Counter[str]()
    nest = [(-1, 0, True)]  # for each loop around a line: its margin, how many real loops that makes, whether it runs
    for line in text.splitlines():
        margin, own, loops = _of_line(line, core, known)
        while nest[-1][0] >= margin:
            nest.pop()
        _, depth, runs = nest[-1]
        for turns in loops:
            if turns > 1:
                found["loops"] += 1
                found["nested loops"] += depth
            depth, runs = depth + (turns > 1), runs and turns > 0
            nest.append((margin, depth, runs))
        for name, count in own if runs else ():
            found[name] += count
            if name in _SPILLING:
                found[f"{name} in loops"] += count * depth
    return found


@lru_cache(maxsize=1 << 14)
def _of_line(line: str, core: Abilities, known: Known) -> tuple[int, tuple[tuple[str, int], ...], tuple[float, ...]]:
    """Its margin, its traits, and the turns of each loop that it opens."""
    found = {name: len(pattern.findall(line)) for name, pattern in _COMPILED.items()}
    found["arithmetic"] = len(re.findall(r" [-+*/%]=? ", _ADDRESS.sub("", line))) + len(_INTRINSIC.findall(line))
    if known.same:
        del found["band"]
    for wide, shift, zero_point, low in _RESCALE.findall(line):
        found[f"high words{wide}" if shift == "33" else f"long shifts{wide}"] = len(_RESCALE.findall(line))
        found["short cuts"] = int(zero_point) <= int(low)
    if products := sum(units * len(pattern.findall(line)) for pattern, units in _FIXED_POINT.items()):
        found["high words"] = found.get("high words", 0) + products
    for name, size, aligned in _COPY.findall(line):
        by_words = aligned == "1" or core.unaligned_words
        found |= (
            (_copy if name == "copy" else _fill)(int(size), by_words, core) if size.isdigit() else {f"any {name}": 1}
        )
    loops = tuple(_turns(head, known) for head in re.findall(r"for \(.*?;.*?;[^),]*", line))
    return len(line) - len(line.lstrip()), tuple(each for each in found.items() if each[1]), loops


def _turns(head: str, known: Known) -> float:
    if counted := re.search(r"= (\d+)(?:, [^;]*)?; \w+ < (\d+); \w+(?: \+= (\d+))?", head):
        return len(range(int(counted[1]), int(counted[2]), int(counted[3] or 1)))
    if counted := re.search(r"= out \+ (\d+); out != \w+; \w+ \+= (\d+)", head):
        return math.ceil(int(counted[1]) / int(counted[2]))
    is_band = re.search(r"(?:< (?:first_row \+ )?(?:rows|count)|(?:count|pixels) > 0); \w+(?:\+\+|--)", head)
    return known.divisor if is_band and known.same else math.inf


def _copy(size: int, by_words: bool, core: Abilities) -> dict[str, int]:
    """The parts of o2c_copy that gcc keeps."""
    vectors = words = single = loops = 0
    if width := core.vector_bytes:
        whole, ragged = size // width, size > width and size % width > 2 and size % 4 > 0
        vectors, loops, size = 3 * (whole >= 3) + whole % 3 + ragged, int(whole >= 6), 0 if ragged else size % width
    if by_words:
        words, loops, size = 4 * (size >= 16) + size % 16 // 4, loops + (size >= 32), size % 4
    for step in (9, 3) if core.has_few_registers else (3,):
        single, loops, size = single + step * (size >= step), loops + (size >= 2 * step), size % step
    return {"vectors": vectors, "words": words, "bytes": single + size, "copy loops": loops}


def _fill(size: int, by_words: bool, core: Abilities) -> dict[str, int]:
    stores = loops = 0
    if width := core.vector_bytes:
        stores, loops, size = 3 * (size >= 3 * width) + size // width % 3, int(size >= 6 * width), size % width
    if by_words:
        stores, loops, size = stores + min(size // 8, 2) * 2 + size % 8 // 4, loops + (size >= 24), size % 4
    return {"fills": stores + min(size, 4), "fill loops": loops, "byte loops": size > 4}
