"""Tells a process that hangs from one that only waits its turn on a busy computer."""

import time
from contextlib import suppress

import psutil

# Long enough that a process with a small share of a core still gains a tick of the system's clock.
LOOK_SECONDS = 1.0


class Watch:
    """Charges a process and all that it starts for their CPU time, and for each spell in which they use none."""

    def __init__(self, pid: int, seconds: float) -> None:
        self._pid, self._left = pid, seconds
        self._used: dict[psutil.Process, float] | None = None
        self._looked = time.monotonic()

    def has_run_out(self) -> bool:
        """To be asked about once in LOOK_SECONDS, or more often."""
        if (now := time.monotonic()) - self._looked >= LOOK_SECONDS:
            used = _cpu_seconds(self._pid)
            if self._used is not None:  # the first look only starts the count, so quick work needs none
                gained = sum(seconds - self._used.get(process, 0) for process, seconds in used.items())
                self._left -= gained or LOOK_SECONDS  # not the time that passed, as the computer may have slept
            self._used, self._looked = used, now
        return self._left <= 0


def _cpu_seconds(pid: int) -> dict[psutil.Process, float]:
    """Any of the processes may end meanwhile."""
    used = {}
    with suppress(psutil.Error):
        first = psutil.Process(pid)
        for process in (first, *first.children(recursive=True)):
            with suppress(psutil.Error):
                times = process.cpu_times()
                used[process] = times.user + times.system
    return used
