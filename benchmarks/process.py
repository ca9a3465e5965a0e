"""Run other programs. As a script: run the arguments, and print the seconds and peak bytes that they took."""

import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

TIMEOUT_SECONDS = 600


class Failure(Exception):
    """A step failed; the message ends with what it printed."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int


def call(*command: object, stdin: bytes = b"", folder: Path | None = None, name: str | None = None) -> bytes:
    words = [str(word) for word in command]
    name = name or Path(words[0]).name
    try:
        done = subprocess.run(words, input=stdin, capture_output=True, cwd=folder, timeout=TIMEOUT_SECONDS)
    except FileNotFoundError:
        raise Failure(f"{name} is not installed; `scripts/setup dev` installs it") from None
    except subprocess.TimeoutExpired:
        raise Failure(f"{name} was still running after {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace")[-1500:].strip()
        raise Failure(f"{name} exited with {done.returncode}: {said}")
    return done.stdout


def usage_of(*command: object) -> Usage:
    # A child's peak memory starts at its parent's, so the command gets a parent that has loaded nothing.
    seconds, peak_bytes = call(sys.executable, "-I", "-S", __file__, *command, name=Path(str(command[0])).name).split()
    return Usage(float(seconds), int(peak_bytes))


if __name__ == "__main__":
    started = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
    print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
    sys.exit(status)
