"""The code through which a debugger has firmware run its samples, and what both sides know of their mailbox."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from onnx2c_edge.emit.blob import HEADER
from onnx2c_edge.emit.interface import Interface
from onnx2c_edge.emit.layers import NamedArray, linked_arrays
from onnx2c_edge.graph import Graph

MAGIC = "o2c mailbox v1"
# The fields that every library's mailbox begins with, as library/verify.h.j2 declares them.
HEAD = [
    ("magic", "S16"),
    ("fingerprint", "<u8"),
    *((word, "<u4") for word in ("wanted", "command", "serving", "counter", "overflowed", "passed")),
    ("checksum", "<u4"),
]
# Firmware that pushes rows has no room for a frame, but each visit of the debugger takes milliseconds.
_ROW_BUFFER_BYTES = 1024


class Command(IntEnum):
    NOTHING = 0
    RUN = 1
    RESET = 2
    SELF_TEST = 3
    CHECK_BLOB = 4
    SUM_WEIGHTS = 5


class Counter(IntEnum):
    NO_COUNTER = 0
    OWN_COUNTER = 1
    CYCCNT = 2
    SYSTICK = 3
    MCYCLE = 4
    CCOUNT = 5
    ESP_COUNTER = 6


@dataclass(frozen=True)
class Place:
    """Memory of the firmware's that the debugger reads or writes. The mailbox gives its address."""

    pointer: str  # in C
    bytes: int
    is_live: bool  # it holds something of the firmware's as a run starts


@dataclass(frozen=True)
class Mailbox:
    api: Interface
    self_test: bool
    blob: bytes | None = None  # that the firmware should have

    @cached_property
    def arrays(self) -> list[NamedArray]:
        return linked_arrays(self.api.plan)

    @property
    def graph(self) -> Graph:
        return self.api.plan.graph

    @property
    def rows_at_once(self) -> int:
        return min(max(_ROW_BUFFER_BYTES // self.api.plan.pushed_row_bytes, 1), self.api.rows)

    @property
    def entries(self) -> list[str]:
        """The functions that start a run."""
        if self.api.rows:
            return ["begin"]
        return ["run", "begin"] if self.api.plan.pausing else ["run"]

    @cached_property
    def places(self) -> list[Place]:
        """The inputs, the outputs, and any state."""
        api, found = self.api, []
        for index, port in enumerate(self.graph.given):
            if api.rows and not index:
                found.append(Place("o2c_rows", self.rows_at_once * api.plan.pushed_row_bytes, is_live=False))
            else:
                found.append(Place(f"{api.name}_input{index}(arena)", port.tensor.nbytes, is_live=True))
        for index, port in enumerate(self.graph.results):
            found.append(Place(f"{api.name}_output{index}(arena)", port.tensor.nbytes, is_live=False))
        if api.has_state:
            found.append(Place("state", api.plan.state_bytes, is_live=True))
        return found

    @property
    def layout(self) -> np.dtype[np.void]:
        """`cycles` has the moves, each layer, and what lies outside them."""
        counts = ("cycles", "<u8", (len(self.api.plan.layers) + 2,))
        return np.dtype([*HEAD, counts, ("places", "<u4", (len(self.places),))], align=True)


def verify_header(mailbox: Mailbox) -> str:
    return mailbox.api.fill(
        "library/verify.h.j2",
        m=mailbox,
        magic=MAGIC,
        commands=list(Command),
        counters=list(Counter),
        checksum_at=HEADER.size - 4,
    )
