"""Run other programs. As a script: run a command, and print the CPU seconds and peak bytes that it took."""

import resource
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TIMEOUT_SECONDS = 600


class Failure(Exception):
    """A step failed; the message ends with what it printed."""


@dataclass(frozen=True)
class Usage:
    seconds: float  # of CPU time, in the program and in the system
    peak_bytes: int


def call(*command: object, stdin: bytes = b"", folder: Path | None = None, name: str | None = None) -> bytes:
    words = [str(word) for word in command]
    name = name or Path(words[0]).name
    try:
        done = subprocess.run(words, input=stdin, capture_output=True, cwd=folder, timeout=TIMEOUT_SECONDS)
    except FileNotFoundError:
        raise Failure(f"{name} is not installed; `scripts/setup dev` installs the compilers and QEMU") from None
    except subprocess.TimeoutExpired:
        raise Failure(f"{name} was still running after {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace")[-1500:].strip()
        raise Failure(f"{name} exited with {done.returncode}: {said}")
    return done.stdout


def children_seconds() -> float:
    """The CPU time of all the programs that this process has run."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def usage_of(*command: object, status: int = 0) -> Usage:
    """`status` is the one that the command must exit with."""
    # A child's peak memory starts at its parent's, so the command gets a parent that has loaded nothing.
    printed = call(sys.executable, "-I", "-S", __file__, status, *command, name=Path(str(command[0])).name)
    seconds, peak_bytes = printed.split()
    return Usage(float(seconds), int(peak_bytes))


if __name__ == "__main__":
    wanted, found = int(sys.argv[1]), subprocess.call(sys.argv[2:], stdout=sys.stderr)
    if found != wanted:
        sys.exit(f"Its status was {found}, not {wanted}.")
    print(children_seconds(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
