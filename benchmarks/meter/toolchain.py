"""Compiling, linking and inspecting firmware, with the flags and start-up code that a board file names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.meter.disassembly import Line
from benchmarks.process import call
from onnx2c_edge.profile import Core, Emulator
from onnx2c_edge.resources import BOARDS

METER = Path(__file__).resolve().parent
_SUPPORT = BOARDS / "emulation"


@dataclass(frozen=True)
class Toolchain:
    core: Core
    emulator: Emulator
    flags: Sequence[str] = ()  # follow -O2

    @property
    def library(self) -> list[Path]:
        return [_SUPPORT / source for source in self.emulator.library]

    def _gcc(self, *arguments: object) -> None:
        common = ["-O2", "-ffunction-sections", "-fdata-sections", f"-I{METER}", f"-I{_SUPPORT}"]
        call(self.core.compiler, *self.core.flags, *self.emulator.compiler_flags, *common, *self.flags, *arguments)

    def binutil(self, name: str, *arguments: object) -> str:
        return call(self.core.compiler.removesuffix("gcc") + name, *arguments).decode()

    def compile(self, source: Path, folder: Path, *flags: str) -> Path:
        compiled = folder / f"{source.stem}.o"
        self._gcc(*flags, "-c", source, "-o", compiled)
        return compiled

    def compile_start_up(self, folder: Path) -> list[Path]:
        sources = ["startup.c", *self.emulator.sources]
        return [self.compile(_SUPPORT / source, folder, "-O2", "-fno-lto") for source in sources]

    def link(self, inputs: Sequence[Path], firmware: Path) -> None:
        script = ["-nostartfiles", f"-L{_SUPPORT}", f"-T{_SUPPORT / self.emulator.linker_script}"]
        self._gcc(*inputs, *self.library, *script, "-Wl,--gc-sections", "-lm", "-o", firmware)

    def section_sizes(self, firmware: Path) -> Counter[str]:
        return Counter({name: len(span) for name, span in self.section_addresses(firmware).items()})

    def section_addresses(self, firmware: Path) -> dict[str, range]:
        rows = re.findall(r"^\.(\w+)\s+(\d+)\s+(\d+)", self.binutil("size", "-A", firmware), re.MULTILINE)
        return {name: range(int(start), int(start) + int(size)) for name, size, start in rows}

    def symbols(self, firmware: Path) -> dict[str, int]:
        rows = re.findall(r"^([0-9a-f]+) . (\S+)$", self.binutil("nm", firmware), re.MULTILINE)
        return {name: int(address, 16) for address, name in rows}

    def symbol_sizes(self, firmware: Path) -> Counter[str]:
        """A clone, such as f.constprop.0, counts for its original. On Xtensa, so do the literals before a function."""
        sizes: Counter[str] = Counter()
        end, text = 0, self.section_addresses(firmware).get("text", range(0))
        for *numbers, name in re.findall(r"^(\w+) (\w+) . (\w+)", self.binutil("nm", "-nS", firmware), re.MULTILINE):
            start, size = (int(each, 16) for each in numbers)
            has_literals = self.core.compiler.startswith("xtensa") and start in text
            sizes[name] += size + has_literals * max(start - max(end, text.start), 0)
            end = start + size
        return sizes

    def disassemble(self, firmware: Path) -> dict[int, Line]:
        # objdump shows Helium as coprocessor instructions unless it is told the architecture.
        machine = ["-m", "armv8.1-m.main"] if self.core.kernels == "helium" else []
        code, function = {}, ""
        for line in self.binutil("objdump", "-d", *machine, firmware).splitlines():
            if label := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
                function = label[1]
            elif row := re.match(r" *([0-9a-f]+):\t([0-9a-f ]+)\t(\S+)\t?([^@;]*)", line):
                size = len(row[2].replace(" ", "")) // 2
                code[int(row[1], 16)] = Line(size, row[3], row[4].strip(), function)
        return code
