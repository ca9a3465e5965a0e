"""Finding and calling compilers and emulators."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from onnx2c_edge.errors import ToolError
from onnx2c_edge.watch import LOOK_SECONDS, Watch

BUILD_SECONDS = 600
_SHOWN_CHARACTERS = 4000


def require(packages_by_program: Mapping[str, Sequence[str]]) -> None:
    """Names every program that is missing, and the one command that installs them all."""
    missing = [program for program in packages_by_program if not shutil.which(program)]
    if missing:
        packages = [package for program in missing for package in packages_by_program[program]]
        raise ToolError(f"can't find {' or '.join(missing)} on PATH.{how_to_install(packages)}")


def how_to_install(packages: Sequence[str]) -> str:
    """A sentence to follow another. The packages are Debian's."""
    if sys.platform != "linux":
        return " Install what is missing, and add its folder to PATH."
    command = f"sudo apt-get install --no-install-recommends {' '.join(packages)}"
    return f" On Debian or Ubuntu: {command}" if packages else ""


def call(purpose: str, command: Sequence[str | Path], folder: Path, seconds: float) -> None:
    """Runs a command to its end, and leaves none of its processes. `purpose` opens the message if it fails.

    The `seconds` are those that a `Watch` counts.
    """
    try:
        with ExitStack() as running, _process_group() as group:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(folder)),  # for a killed compiler's files
                process_group=group,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            )
            running.enter_context(process)
            running.callback(process.kill)
            _end_with_its_children(process.pid, running)
            printed, complaint = _output(process, seconds)
    except subprocess.TimeoutExpired:
        raise ToolError(f"{purpose} was stopped after {seconds:.0f} s: it seems to hang.") from None
    except OSError as error:
        raise ToolError(f"{purpose} failed: can't start {command[0]}: {error.strerror}.") from None
    if status := process.returncode:
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        said = (complaint.strip() or printed.strip())[:_SHOWN_CHARACTERS]
        raise ToolError(f"{purpose} failed: {said or ending}")


def _output(process: subprocess.Popen[str], seconds: float) -> tuple[str, str]:
    watch = Watch(process.pid, seconds)
    while True:
        try:
            return process.communicate(timeout=LOOK_SECONDS)
        except subprocess.TimeoutExpired:
            if watch.has_run_out():
                raise


def _end_with_its_children(pid: int, stack: ExitStack) -> None:
    """On Windows, where a job stands for a process group."""
    if sys.platform == "win32":
        system, may_assign = ctypes.WinDLL("kernel32"), 0x101  # PROCESS_SET_QUOTA and PROCESS_TERMINATE
        system.CreateJobObjectW.restype = system.OpenProcess.restype = ctypes.c_void_p
        job = ctypes.c_void_p(system.CreateJobObjectW(None, None))
        process = ctypes.c_void_p(system.OpenProcess(may_assign, False, pid))
        system.AssignProcessToJobObject(job, process)
        system.CloseHandle(process)
        stack.callback(system.CloseHandle, job)
        stack.callback(system.TerminateJobObject, job, 1)


@contextmanager
def _process_group() -> Iterator[int | None]:
    """A group that is killed when the block ends. If this process dies first, the leader sees that and does it."""
    if sys.platform == "win32":
        yield None
        return
    with subprocess.Popen(["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0) as leader:
        try:
            yield leader.pid
        finally:
            with suppress(OSError):
                os.killpg(leader.pid, signal.SIGKILL)
