"""Generated C, built through its own CMakeLists.txt and run on an emulated core."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from onnx2c_edge.errors import ToolError, typed
from onnx2c_edge.graph import Array, Graph
from onnx2c_edge.profile import Board, Core, Emulator
from onnx2c_edge.resources import BOARDS
from onnx2c_edge.run import harness, tools
from onnx2c_edge.run.cores import with_cores
from onnx2c_edge.run.emulators import emulator_for
from onnx2c_edge.targets import machine_of, target_named

# Under -icount, each instruction moves the emulated clock on by 2**shift ns. At QEMU's largest shift that is ten
# or more ticks of any machine's timer, so the time rounds to an exact count.
_ICOUNT_SHIFT = 10
_FIGURES = (("idle_nanoseconds", "<u8"), ("nanoseconds", "<u8"), ("stack_bytes", "<u8"))
_PLACED = ("-fno-pic",)  # the harness has no loader to set up a static base
_HEADLESS = ("-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none")


@dataclass(frozen=True)
class Emulated:
    outputs: harness.Samples  # of each sample, as `oracle.run` gives them
    instructions: int  # of one run with its call; the most that any sample took
    stack_bytes: int  # the deepest that any run wrote
    slowest: int  # the sample that took those instructions
    core_stack_bytes: int | None = None  # of any other core, if there were several


def on_qemu(
    files: Mapping[str, str],
    graph: Graph,
    name: str,
    board: Board,
    samples: harness.Samples,
    *,
    flags: Sequence[str] = (),
) -> Emulated:
    """`flags` follow -O2 and the core's own.

    The cores' shares run in turn, and the slowest of each band counts. Where a machine can, it then runs them at once.
    """
    outputs, records = _emulate(files, graph, name, board, samples, flags, "qemu.c.j2", _FIGURES)
    counts = [_instructions(record["nanoseconds"]) - _instructions(record["idle_nanoseconds"]) for record in records]
    most = max(counts, default=0)
    found = Emulated(outputs, most, int(records["stack_bytes"].max(initial=0)), counts.index(most) if counts else 0)
    cores = harness.core_count(files, name)
    if cores == 1 or not (several := with_cores(emulator_for(board), cores)):
        return found
    again, records = _emulate(files, graph, name, board, samples, flags, "at_once.c.j2", [("stack", "<u8")], several)
    if any(a.tobytes() != b.tobytes() for pair in zip(outputs, again, strict=True) for a, b in zip(*pair, strict=True)):
        raise ToolError(f"{cores} cores at once gave other results than one in turn. Don't ship this build.")
    return replace(found, core_stack_bytes=int(records["stack"].max(initial=0)))


def layer_instructions(
    files: Mapping[str, str], graph: Graph, name: str, board: Board, samples: harness.Samples, layer_count: int
) -> list[int]:
    """Of the last sample, by the numbers of the timing hooks, and without what the hooks themselves take."""
    hooks, figures = [f"-D{name.upper()}_LAYER_HOOKS"], [("layers", np.dtype(("<i8", (layer_count + 1,))))]
    _, records = _emulate(files, graph, name, board, samples, hooks, "layers.c.j2", figures)
    return [int(count) for count in records["layers"][-1]]


def _emulate(
    files: Mapping[str, str],
    graph: Graph,
    name: str,
    board: Board,
    samples: harness.Samples,
    flags: Sequence[str],
    template: str,
    figures: Sequence[tuple[str, DTypeLike]],
    several: Emulator | None = None,
) -> tuple[harness.Samples, Array]:
    core, emulator = board.core, several or emulator_for(board)
    fixing = target_named(core.kernels).architecture.fixing(machine_of(board).reserved)
    flags = [*(flag.text for flag in fixing), *flags]
    tools.require({core.compiler: core.packages, emulator.program: emulator.packages, "make": ["make"]})
    with harness.workspace(files, graph, name, samples, template, instruction_nanoseconds=1 << _ICOUNT_SHIFT) as folder:
        _build(folder, name, core, emulator, flags)
        command = [emulator.program, "-M", emulator.machine, *emulator.options, *_HEADLESS, "-semihosting"]
        if not several:  # counting would make the cores take turns
            command += ["-icount", f"shift={_ICOUNT_SHIFT},sleep=off"]
        command += ["-kernel", "build/harness-firmware"]
        tools.call(f"the run on QEMU's {emulator.machine}", command, folder, harness.patience(graph, samples))
        return harness.read_results(folder, graph, samples, figures)


def _instructions(nanoseconds: int) -> int:
    return round(int(nanoseconds) / (1 << _ICOUNT_SHIFT))


def _build(folder: Path, name: str, core: Core, emulator: Emulator, flags: Sequence[str]) -> None:
    import cmake  # here, as it searches its installed files on loading

    project = harness.render("CMakeLists.txt.j2", name=name, emulator=emulator)
    (folder / "CMakeLists.txt").write_text(project, encoding="utf-8")
    program = Path(cmake.CMAKE_BIN_DIR) / "cmake"
    settings = {
        "CMAKE_C_COMPILER": core.compiler,
        "CMAKE_C_FLAGS": typed([*core.flags, *emulator.compiler_flags, *_PLACED, "-O2", *flags]),
        "CMAKE_BUILD_TYPE": "",  # so that the environment adds no flags
        "CMAKE_EXE_LINKER_FLAGS": "",
        "SUPPORT": (BOARDS / "emulation").as_posix(),
    }
    configure = ["-G", "Unix Makefiles", "-B", "build", *(f"-D{key}={value}" for key, value in settings.items())]
    for arguments in (configure, ["--build", "build"]):
        tools.call(f"building with CMake and {core.compiler}", [program, *arguments], folder, tools.BUILD_SECONDS)
