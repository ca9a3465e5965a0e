"""What stalls.c is given, and what it finds."""

from collections import Counter
from pathlib import Path

import msgspec

from benchmarks.meter.cycles import Program
from onnx2c_edge.profile import Memory

KINDS = ("fetch", "data", "unaligned")  # waiting for code, waiting for constants, and accesses in several pieces


def prepare(program: Program, memory: Memory, sections: dict[str, range], folder: Path) -> dict[str, int]:
    """Writes the clock that the plugin runs against, and returns its arguments."""
    (folder / "clock.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in program.clock()))
    text = sections["text"]
    flash = {
        "flash_start": text.stop if memory.code_in_ram else text.start,
        "flash_end": sections.get("rodata", text).stop,
    }
    return flash | {"fetch_bytes": program.timing.fetch_bytes} | msgspec.structs.asdict(memory)


def by_kind_and_function(program: Program, folder: Path) -> dict[str, Counter[str]]:
    stalls = {kind: Counter[str]() for kind in KINDS}
    for row in (folder / "stalls.txt").read_text().splitlines():
        address, *cycles = map(int, row.split())
        for kind, part in zip(KINDS, cycles, strict=True):
            stalls[kind][program.lines[address].function] += part
    return stalls
