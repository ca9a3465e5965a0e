"""The library within the user's own firmware, on a chip that a gdb server leads to."""

import contextvars
import shutil
import signal
import threading
from collections.abc import Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from onnx2c_edge import disk
from onnx2c_edge.emit.verifying import Mailbox
from onnx2c_edge.errors import InputError, ToolError
from onnx2c_edge.profile import Core
from onnx2c_edge.run import harness, tools
from onnx2c_edge.run.device.firmware import read_firmware
from onnx2c_edge.run.device.gdb import LostLink, Refused, attached, check_address
from onnx2c_edge.run.device.mailbox import Cancelled, Visit
from onnx2c_edge.run.device.samples import Measured, measure

__all__ = ["Device", "Measured", "on_device"]

_ANY_CORE = "gdb-multiarch"


@dataclass(frozen=True)
class Device:
    """Making one checks all that needs no model and no connection."""

    elf: Path
    address: str  # HOST:PORT
    library: str  # its name
    program: str | None = None  # gdb

    def __post_init__(self) -> None:
        check_address(self.address)
        firmware = read_firmware(self.elf)
        if not firmware.mailboxes:
            name, macro = self.library, f"{self.library.upper()}_VERIFY"
            raise InputError(
                f"{self.elf} has no library that can be verified. Compile {name}.c with -D{macro}, as by CMake's "
                f"target_compile_definitions({name} PRIVATE {macro}), and flash that. The firmware must run the model, "
                "or the linker drops it."
            )
        if firmware.needs_own_gdb and not self.program:
            raise InputError("this core needs its chip's own gdb, as in --gdb-program xtensa-esp32s3-elf-gdb.")


def on_device(device: Device, core: Core, mailbox: Mailbox, fingerprint: str, samples: harness.Samples) -> Measured:
    """The work has a thread of its own, so that no signal can land between borrowing something and giving it back."""
    program, cancelled = _program(device, core), threading.Event()

    def work(folder: Path) -> Measured:
        visit, patience = None, harness.patience(mailbox.graph, ())
        try:
            with attached(program, device.elf, device.address, folder) as gdb:
                visit = Visit(gdb, mailbox, fingerprint, patience, cancelled)
                with visit.held(read_firmware(device.elf).mailboxes):
                    return measure(visit, samples)
        except LostLink as error:
            outcome = _mend(program, device, folder, visit)
            raise ToolError(f"lost the link to {device.address}: {error}. {outcome}") from None
        except Refused as error:
            raise ToolError(f"the gdb server at {device.address} failed: {error}. Check the probe's link.") from None

    with disk.temporary() as folder, _deferring_interrupts() as pressed, futures.ThreadPoolExecutor(1) as pool:
        try:
            outcome = pool.submit(contextvars.copy_context().run, work, folder)
            while not (outcome.done() or pressed):
                futures.wait([outcome], 0.1)  # on Windows, Ctrl-C can't end an endless wait
        finally:
            cancelled.set()
    if pressed and isinstance(outcome.exception(), Cancelled | None):
        raise KeyboardInterrupt
    return outcome.result()


@contextmanager
def _deferring_interrupts() -> Iterator[list[int]]:
    """Ctrl-C is only noted, so that a second can't cut the tidying short. A program's own handler stays."""
    pressed: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as taken:
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            taken.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
        yield pressed


def _mend(program: str, device: Device, folder: Path, visit: Visit | None) -> str:
    """Attaches once more, only to set the firmware free."""
    try:
        with attached(program, device.elf, device.address, folder) as gdb:
            if visit:
                visit.gdb = gdb
                visit.leave()
    except ToolError:
        return "The core may be halted, or waiting for the debugger: reset the board. Deep sleep can cut a probe off."
    return "A second connection worked, and the firmware is running again."


def _program(device: Device, core: Core) -> str:
    own = f"{core.compiler.removesuffix('gcc')}gdb"
    program = device.program or (own if core.compiler.endswith("-gcc") and shutil.which(own) else _ANY_CORE)
    if found := shutil.which(program):
        return str(Path(found).absolute())
    if device.program:
        raise ToolError(f"--gdb-program {program}: there is no such program.")
    raise ToolError(f"can't find a gdb for this core. Name one with --gdb-program.{tools.how_to_install([_ANY_CORE])}")
