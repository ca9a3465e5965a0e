"""Generated C in the product's own harnesses, built by one call of the compiler instead of through CMake."""

import functools
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from fuzz.alignment import strict
from fuzz.cases import Failure
from onnx2c_edge.compiler import Compiled
from onnx2c_edge.emit.names import cores_file
from onnx2c_edge.errors import ToolError
from onnx2c_edge.graph import Graph
from onnx2c_edge.profile import Board, load_board
from onnx2c_edge.resources import BOARDS
from onnx2c_edge.run import harness, tools
from onnx2c_edge.run.harness import Samples
from onnx2c_edge.targets import machine_of, target_named

NAME = "net"
_STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Werror")
# Forced inlining would have each of the runtime's helpers instrumented at every call.
_SANITIZED = (
    "-O0",
    "-pipe",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "-Dalways_inline=unused",
    "--param=asan-instrumentation-with-call-threshold=0",  # calls compile faster than inline checks
    *(["-fuse-ld=gold"] if shutil.which("ld.gold") else []),  # three times as quick with the sanitizers' libraries
)
_EMULATION = BOARDS / "emulation"
_FIGURES = (("idle_nanoseconds", "<u8"), ("nanoseconds", "<u8"), ("stack_bytes", "<u8"))
_CORES = cores_file(NAME)
_BUILD_SECONDS = 120


def on_host(files: Mapping[str, str], graph: Graph, runs: Samples, *flags: str) -> Samples:
    """The arena has exactly its stated size, and is filled with garbage before each run."""
    with harness.workspace(files, graph, NAME, runs, "host.c.j2") as folder:
        sources = [*_sources(files), *([f"library/{_CORES}", "-pthread"] if _CORES in files else []), *flags]
        _call("host build", ["gcc", *_STRICT, *_SANITIZED, *sources, "-lm", "-o", "program"], folder, _BUILD_SECONDS)
        command = ["env", "ASAN_OPTIONS=detect_leaks=0", "./program"]
        _call("host run", command, folder, harness.patience(graph, runs))
        return harness.read_results(folder, graph, runs)[0]


def on_qemu(files: Mapping[str, str], graph: Graph, runs: Samples, board: Board, *flags: str) -> Samples:
    """Guard bytes lie around the arena."""
    assert board.emulator
    emulator = strict(board.emulator)
    linking = [f"-L{_EMULATION}", f"-T{emulator.linker_script}", "-nostartfiles", "-lm", "-o", "program"]
    with harness.workspace(files, graph, NAME, runs, "qemu.c.j2") as folder:
        sources = [*_sources(files), *map(str, _start_up_objects(board.name))]
        _call("emulated build", [*_compiler(board), *_STRICT, *flags, *sources, *linking], folder, _BUILD_SECONDS)
        command = [emulator.program, "-M", emulator.machine, *emulator.options, "-semihosting", "-kernel", "program"]
        command += ["-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none"]
        _call("emulated run", command, folder, harness.patience(graph, runs))
        return harness.read_results(folder, graph, runs, _FIGURES)[0]


def check_syntax(library: Path) -> None:
    """Of the C in a build's folder, as the host sees it."""
    sources = sorted(path.name for path in library.glob("*.c"))
    _call("host build", ["gcc", *_STRICT, "-fsyntax-only", *sources], library, _BUILD_SECONDS)


def requiring_assembly(compiled: Compiled) -> dict[str, str]:
    """Its files, which now fail to build if a C twin would run in a routine's place."""
    conditions = {function.routine.condition for function in compiled.plan.functions if function.routine}
    checks = "".join(f"\n#if !({each})\n#error the assembly is left out\n#endif\n" for each in sorted(conditions))
    source = f"{NAME}.c"
    return compiled.files | {source: compiled.files[source] + checks}


def _sources(files: Mapping[str, str]) -> Sequence[str]:
    return ["-Ilibrary", "main.c", *(f"library/{name}" for name in files if name.endswith(".c") and name != _CORES)]


def _compiler(board: Board) -> list[str]:
    assert board.emulator
    core = board.core
    fixing = (flag.text for flag in target_named(core.kernels).architecture.fixing(machine_of(board).reserved))
    return [core.compiler, *core.flags, *fixing, *board.emulator.compiler_flags, "-isystem", str(_EMULATION)]


@functools.cache
def _cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="fuzz-")


@functools.cache
def _start_up_objects(name: str) -> list[Path]:
    board, folder = load_board(name), Path(_cache().name) / name
    assert board.emulator
    folder.mkdir()
    sources = (_EMULATION / source for source in ("startup.c", *board.emulator.sources, *board.emulator.library))
    tools.call("building the start-up code", [*_compiler(board), "-O2", "-c", *sources], folder, _BUILD_SECONDS)
    return sorted(folder.glob("*.o"))


def _call(stage: str, command: list[str], folder: Path, seconds: float) -> None:
    try:
        tools.call("it", command, folder, seconds)
    except ToolError as error:
        raise Failure(stage, str(error)) from None
