"""The stack that a linked program can take, on any input."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from benchmarks.meter.disassembly import Line

_LEAVES = re.compile(r"(b|bx|j|jr|ret)(\.[nw])? .*|(pop|ldm|ldr).*\bpc\b.*|\..*|nop.*|unimp.*")
_MOVES_SP = re.compile(r"(?:sub\S* sp, (?:sp, )?#|addi? sp,sp,-|addi a1, a1, -|st[rp].*\[sp, #-(?=\d+\]!))(0x\w+|\d+)")
_XTENSA = re.compile(r"(l32[ir]|call0|ret\.n|movi?\.n) ")
_XTENSA_CALL = re.compile(r"(?:call0 \w+ |l32r a[89], .*\(\w+ )<([\w$]+)>\)?")
_WINDOW = 32  # bytes, of the least frame


@dataclass(frozen=True)
class Frame:
    own_bytes: int
    calls: frozenset[str]
    jumps: frozenset[str]  # tail calls, made after the frame is given back


def stated_frames(stack_usage: str) -> dict[str, int]:
    """Each function's bytes, from what -fstack-usage wrote. A clone counts for its original."""
    return {name: int(size) for name, size in re.findall(r":(\w+)[\w.$]*\t(\d+)\t", stack_usage)}


def frames(code: Mapping[int, Line], stack_usage: str) -> dict[str, Frame]:
    """`stack_usage` is what -fstack-usage wrote. Assembly and the toolchain's routines are read instead."""
    stated = stated_frames(stack_usage)
    bodies = [(name, list(body)) for name, body in groupby(code.values(), lambda each: _original(each.function))]
    found = {}
    for (name, body), (following, _) in zip(bodies, [*bodies[1:], ("", [])], strict=True):
        lines = [f"{each.mnemonic} {each.operands}" for each in body]
        calls, jumps = set[str](), set[str]()
        for line in lines:
            if (branch := re.fullmatch(r"(c?b\w*|jal|j)\S* (?!t0).*<([\w.]+)(\+\w+)?>", line)) is not None:
                (calls if branch[1] in ("bl", "blx", "jal") else jumps).add(_original(branch[2]))
            elif call := _XTENSA_CALL.fullmatch(line):
                calls.add(_original(call[1]))
        if any(map(_XTENSA.match, lines)):  # its libraries are not windowed, and the chip's are
            found[name] = Frame(stated.get(name) or _WINDOW + sum(_pushes(lines)), frozenset(calls), frozenset(jumps))
            continue
        if name not in stated and following and not _LEAVES.fullmatch(lines[-1]):
            jumps.add(following)
        found[name] = Frame(stated.get(name) or sum(_pushes(lines)), frozenset(calls), frozenset(jumps))
    return found


def deepest(found: Mapping[str, Frame], name: str, path: frozenset[str] = frozenset()) -> int:
    if name in path or name not in found:
        return 0
    frame, path = found[name], path | {name}
    called = max((deepest(found, callee, path) for callee in frame.calls), default=0)
    return max([frame.own_bytes + called, *(deepest(found, target, path) for target in frame.jumps)])


def _original(name: str) -> str:
    """Without the suffix of a clone, such as .constprop.0."""
    return re.split(r"[.$]", name)[0] or name


def _pushes(lines: Sequence[str]) -> Iterator[int]:
    for line in lines:
        if listed := re.fullmatch(r"(?:v?push\S*|v?stmdb\S* sp!,) \{(.*)\}", line):
            for kind, first, last in re.findall(r"([a-z]+)(\d*)(?:-[a-z](\d+))?", listed[1]):
                yield (8 if kind == "d" else 4) * (int(last) - int(first) + 1 if last else 1)
        elif moved := _MOVES_SP.match(line):
            yield int(moved[1], 0)
        elif saved := re.match(r"jal t0,.*<__riscv_save_(\d+)>", line):
            yield 16 * (int(saved[1]) // 4 + 1)
    if any(re.fullmatch(r"add sp, r\d", line) for line in lines):
        # Thumb-1 makes a large frame by adding a negative word that lies beside the code.
        words = (re.fullmatch(r"\.word 0xfffff(\w{3})", line) for line in lines)
        yield max((0x1000 - int(word[1], 16) for word in words if word), default=0)
