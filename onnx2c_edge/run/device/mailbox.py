"""The debugger's side of library/verify.h.j2.

The firmware comes to the mailbox by itself, as it starts a run. So the thread, the stack, the clocks and the arena are
those that the model always has, and no register or breakpoint is needed. The core is halted only to look and to copy.
"""

import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np

from onnx2c_edge import progress
from onnx2c_edge.emit.verifying import HEAD, MAGIC, Command, Mailbox
from onnx2c_edge.errors import InputError, ToolError
from onnx2c_edge.run.device.faults import fault
from onnx2c_edge.run.device.gdb import Gdb, LostLink, Refused

_SHORTEST_WAIT, _FIRST_WAIT, _LONGEST_WAIT = 0.01, 0.05, 0.5  # seconds between looks
_BOOT_SECONDS = 2  # for the start-up code to fill the mailbox, as some servers reset the chip when gdb attaches
_ARRIVAL_SECONDS, _SILENT_SECONDS = 60, 2


class Cancelled(Exception):
    """The user has asked to stop."""


@dataclass
class Visit:
    """One stay of the firmware at the mailbox."""

    gdb: Gdb
    mailbox: Mailbox
    fingerprint: str
    patience: float  # seconds that a command may take
    cancelled: threading.Event
    address: int = 0
    seen: np.void = field(init=False)  # the mailbox, at the last look
    _borrowed: dict[int, bytes] = field(default_factory=dict)  # what the firmware had at each address
    _durations: dict[Hashable, float] = field(default_factory=dict)
    _earlier_fault: str | None = None
    _is_asking: bool = False

    @contextmanager
    def held(self, candidates: Sequence[int]) -> Iterator[None]:
        """Nothing is written until the target's own RAM has shown the fingerprint."""
        self._find(candidates)
        self._earlier_fault = fault(self.gdb)
        try:
            self._wait_for_firmware(candidates)
            places = zip(self.mailbox.places, map(int, self.seen["places"]), strict=True)
            self._borrowed = {at: self.gdb.read(at, place.bytes) for place, at in places if place.is_live}
            yield
        except LostLink:
            raise
        except BaseException:
            self.leave()
            raise
        self.leave()

    def carry_out(self, command: Command, kind: Hashable = None) -> bool:
        """Whether it was done before the first look, so that no halt is in its counts. A `kind` takes a like time."""
        self._set("command", command)
        first = self._durations.get((command, kind), _SHORTEST_WAIT)
        looks, seconds = self._finish(first, self.cancelled)
        if looks > 1:
            self._durations[command, kind] = 1.25 * seconds
        return looks == 1

    def leave(self) -> None:
        """Gives the firmware back its inputs and state, and lets it go on."""
        if not self._is_asking:
            return
        self.gdb.halt()
        self._look()
        if not self._is_intact():
            return
        if self._borrowed and self.seen["serving"]:
            if self.seen["command"]:
                self._finish(_SHORTEST_WAIT, threading.Event())
            for address, data in self._borrowed.items():
                self.gdb.write(address, data)
        self._set("wanted", 0)
        self._is_asking = False

    def _find(self, candidates: Sequence[int]) -> None:
        """The core runs first, as after a reset the RAM is still that of whatever ran before."""
        found: dict[str, int] = {}
        for _ in self._looks(_BOOT_SECONDS, _FIRST_WAIT, self.cancelled):
            found = {digits: address for address in candidates if (digits := self._fingerprint_at(address))}
            if self.fingerprint in found:
                self.address = found[self.fingerprint]
                return
        if found:
            raise InputError(
                f"the target runs another build: it has the fingerprint {' and '.join(found)}, and this model, "
                f"board and options give {self.fingerprint}. Give verify what that build was given, or build and "
                "flash again."
            )
        raise InputError(
            "the target does not run this ELF file, or has crashed: its RAM has no mailbox where the file has one, "
            f"and {self._whereabouts()}. Flash the file, or give the one that is flashed."
        )

    def _fingerprint_at(self, address: int) -> str | None:
        head = np.dtype(HEAD)
        with suppress(Refused):  # another chip may have no memory there
            seen = np.frombuffer(self.gdb.read(address, head.itemsize), head)[0]
            if seen["magic"] == MAGIC.encode():
                return f"{int(seen['fingerprint']):016x}"
        return None

    def _wait_for_firmware(self, candidates: Sequence[int]) -> None:
        name = self.mailbox.api.name
        self._look()
        if self.seen["wanted"] and self.seen["serving"]:
            raise ToolError("the firmware is still waiting for an earlier verify, which was cut off. Reset the board.")
        self._is_asking = True
        calls = " or ".join(f"{name}_{entry}()" for entry in self.mailbox.entries)
        remedy = f"If it does so seldom, or only at start-up, compile {name}.c with -D{name.upper()}_VERIFY_WAIT too"
        start, has_spoken = time.monotonic(), False
        for _ in self._looks(_ARRIVAL_SECONDS, 0, self.cancelled):
            self._look()
            if not self._is_intact():  # it was left from before a reset
                self._find(candidates)
                continue
            if self.seen["serving"] and self.seen["wanted"]:
                return
            if not self.seen["serving"]:  # again at each look, as the start-up code may yet have cleared it
                self._set("command", Command.NOTHING)
                self._set("wanted", 1)
            if not has_spoken and time.monotonic() - start >= _SILENT_SECONDS:
                progress.say(f"Waiting up to {_ARRIVAL_SECONDS} s for the firmware to call {calls}. {remedy}.")
                has_spoken = True
        raise ToolError(f"the firmware did not call {calls} in {_ARRIVAL_SECONDS} s; {self._whereabouts()}. {remedy}.")

    def _whereabouts(self) -> str:
        return f"the core is at {self.gdb.place}{f' ({found})' if (found := fault(self.gdb)) else ''}"

    def _finish(self, first: float, cancelled: threading.Event) -> tuple[int, float]:
        """The looks and the seconds that the command took."""
        place, start = None, time.monotonic()
        for looks, _ in enumerate(self._looks(self.patience, first, cancelled), 1):
            self._look()
            if not (self._is_intact() and self.seen["serving"]):
                self._is_asking = False
                raise ToolError(
                    "the target was reset during the run, by a watchdog or a fault. To feed a watchdog, compile "
                    f"{self.mailbox.api.name}.c with -D{self.mailbox.api.name.upper()}_VERIFY_WATCHDOG=your_function."
                )
            if not self.seen["command"]:
                return looks, time.monotonic() - start
            if place == self.gdb.place and self._new_fault():  # a handler that spins, and not one that returns
                break
            place = self.gdb.place
        self._is_asking = False  # its input can't be given back, so it must not go on if the run does end
        if found := self._new_fault():
            raise ToolError(f"the core faulted during the run: {found}. It is now at {place}. Reset the board.")
        raise ToolError(f"the run has not ended after {self.patience:.0f} s; the core is at {place}. Reset the board.")

    def _new_fault(self) -> str | None:
        return found if (found := fault(self.gdb)) != self._earlier_fault else None

    def _looks(self, seconds: float, first: float, cancelled: threading.Event) -> Iterator[None]:
        """Yields with the core halted, after it has run for `first` seconds, and then ever less often."""
        deadline, wait = time.monotonic() + seconds, first
        while True:
            if wait:
                self.gdb.resume()
                cancelled.wait(wait)
                self.gdb.halt()
            if cancelled.is_set():
                raise Cancelled
            yield
            if time.monotonic() > deadline:
                return
            wait = min(max(2 * wait, _SHORTEST_WAIT), _LONGEST_WAIT)

    def _look(self) -> None:
        layout = self.mailbox.layout
        self.seen = np.frombuffer(self.gdb.read(self.address, layout.itemsize), layout)[0]

    def _is_intact(self) -> bool:
        return bool(self.seen["magic"] == MAGIC.encode() and self.seen["fingerprint"] == int(self.fingerprint, 16))

    def _set(self, word: str, value: int) -> None:
        fields = self.mailbox.layout.fields
        assert fields
        self.gdb.write(self.address + fields[word][1], value.to_bytes(4, "little"))
