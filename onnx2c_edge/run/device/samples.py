"""Samples through firmware that waits at its mailbox."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.emit.blob import HEADER
from onnx2c_edge.emit.self_test import crc32
from onnx2c_edge.emit.verifying import Command, Counter
from onnx2c_edge.errors import InputError, ToolError
from onnx2c_edge.graph import Array, Port
from onnx2c_edge.progress import tracked
from onnx2c_edge.run import harness
from onnx2c_edge.run.device.mailbox import Visit

_MOST_REHEARSALS = 4
_COUNTERS = {
    Counter.CYCCNT: "DWT's CYCCNT",
    Counter.SYSTICK: "SysTick",
    Counter.MCYCLE: "mcycle",
    Counter.CCOUNT: "CCOUNT",
    Counter.ESP_COUNTER: "esp_cpu_get_cycle_count()",
    Counter.OWN_COUNTER: "the firmware's counter",
}


@dataclass(frozen=True)
class Measured:
    outputs: list[list[Array]]  # of each sample, as `oracle.run` gives them
    counter: str
    cycles: tuple[int, ...]  # the medians of the moves, of each layer and of the rest; empty if there are none
    timed_runs: int
    why_untimed: str | None


def measure(visit: Visit, samples: harness.Samples) -> Measured:
    graph, name = visit.mailbox.graph, visit.mailbox.api.name
    if visit.mailbox.arrays:
        _check_weights(visit)
    if visit.mailbox.blob:
        _check_blob(visit, visit.mailbox.blob)
    if visit.mailbox.self_test:
        visit.carry_out(Command.SELF_TEST)
        if not visit.seen["passed"]:
            raise ToolError(f"{name}_self_test() returned false on the device. Don't ship this build.")
    first = dict(zip(graph.inputs, samples[0], strict=True))
    for _ in range(_MOST_REHEARSALS):  # these show how long to leave the core alone, and fill its caches
        _reset(visit, first)
        if _run(visit, first) is not None:
            break
    _reset(visit, first)
    outputs, counts = [], []
    for sample in tracked(samples, "On the device"):
        cycles = _run(visit, dict(zip(graph.inputs, sample, strict=True)))
        if cycles is not None:
            counts.append(cycles)
        outputs.append([_output(visit, port) for port in graph.recorded])

    counter = _COUNTERS.get(Counter(visit.seen["counter"]), "")
    remedy = f"To name another counter, compile {name}.c with -D{name.upper()}_VERIFY_CYCLES=your_function"
    if not counter:
        why = f"the library knows no counter that this thread may read, with this core and compiler. {remedy}"
    elif not counts:
        why = "the debugger halted the core during every run. Try again with more samples"
    elif np.min(counts) < 0:
        why = f"a layer outlasted the 24 bits of {counter}. {remedy}"
    elif not np.any(counts):
        why = f"{counter} reads 0: the chip has none, or it is locked. {remedy}"
    else:
        return Measured(outputs, counter, tuple(map(round, np.median(counts, axis=0).tolist())), len(counts), None)
    return Measured(outputs, counter, (), 0, why)


def _check_weights(visit: Visit) -> None:
    """A small error in one may change no output of these few samples."""
    visit.carry_out(Command.SUM_WEIGHTS)
    found, wanted = int(visit.seen["checksum"]), crc32(array.values for array in visit.mailbox.arrays)
    if found != wanted:
        raise ToolError(
            f"the target has this build's fingerprint, but other weights: their checksum is {found:08x}, and should be "
            f"{wanted:08x}. Flash it again, with any external memory that holds them."
        )


def _check_blob(visit: Visit, blob: bytes) -> None:
    """The fingerprint is then of the code alone."""
    visit.carry_out(Command.CHECK_BLOB)
    if not visit.seen["passed"]:
        raise ToolError(f"{visit.mailbox.api.name}_check_blob() refuses the firmware's blob, or can't read it.")
    found, wanted = int(visit.seen["checksum"]), HEADER.unpack_from(blob)[-1]
    if found != wanted:
        raise InputError(
            f"the target runs this code with other weights: its blob has the checksum {found:08x}, and this model's "
            f"{wanted:08x}. Give verify the model that it was packed from, with --for DIR and --blob FILE.bin."
        )


def _check_reads(visit: Visit) -> None:
    if visit.mailbox.api.reads and not visit.seen["passed"]:
        raise ToolError("the firmware's reader failed to read the blob during a run.")


def _reset(visit: Visit, first: Mapping[Port, Array]) -> None:
    if visit.mailbox.api.has_state:
        visit.carry_out(Command.RESET)
        _check_reads(visit)
    for port in harness.starting_states(visit.mailbox.graph, first):
        visit.gdb.write(_state_address(visit, port), harness.stored_bytes(port, first[port]))


def _run(visit: Visit, sample: Mapping[Port, Array]) -> Array | None:
    """The cycles, negative if the counter overflowed. None if the core was halted, as some counters run on."""
    mailbox = visit.mailbox
    inputs = [harness.stored_bytes(port, sample[port]) for port in mailbox.graph.given]
    addresses = visit.seen["places"].tolist()
    for address, data in list(zip(addresses, inputs, strict=False))[1:]:
        visit.gdb.write(address, data)
    pushed, size = b"".join(inputs[:1]), max(mailbox.places[0].bytes, 1)
    cycles, is_undisturbed, overflowed = np.zeros(len(visit.seen["cycles"]), np.int64), True, False
    for at in range(0, len(pushed) or 1, size):  # once, unless it goes in rows
        visit.gdb.write(addresses[0], pushed[at : at + size])
        is_undisturbed &= visit.carry_out(Command.RUN, at)
        _check_reads(visit)
        cycles += visit.seen["cycles"].astype(np.int64)
        overflowed |= bool(visit.seen["overflowed"])
    if not is_undisturbed:
        return None
    return np.full_like(cycles, -1) if overflowed else cycles


def _output(visit: Visit, port: Port) -> Array:
    graph = visit.mailbox.graph
    if port.state is None:
        address = int(visit.seen["places"][len(graph.given) + graph.results.index(port)])
    else:
        address = _state_address(visit, port)
    data = visit.gdb.read(address, port.tensor.nbytes)
    return np.ndarray(port.stored_shape, port.tensor.dtype, data).copy()


def _state_address(visit: Visit, port: Port) -> int:
    return int(visit.seen["places"][-1]) + harness.state_offsets(visit.mailbox.graph)[port.state]
