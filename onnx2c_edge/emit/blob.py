"""The blob of a library with replaceable weights: what lies where, and its bytes. docs/blobs.md has the format."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnx2c_edge.emit.layers import NamedArray, NamedLayer, layers_of
from onnx2c_edge.emit.text import fill
from onnx2c_edge.graph import Array, Port, Quantization
from onnx2c_edge.kernels import aligned
from onnx2c_edge.planner import Fork, Plan, Repeat, Step

MAGIC, FORMAT = b"O2CW", 1
HEADER = struct.Struct("<4sIQII")  # magic, format, fingerprint, length, and the CRC-32 of all that follows
ALIGNMENT = 16  # at the least, of the blob and of each buffer

_SCALE = np.dtype([("scale", "<f4"), ("zero_point", "<i4")])
_SLACK = 16  # bytes after the last array, as a kernel may load a little ahead
_STREAM_BYTES = 80  # an o2c_stream, with pointers of up to 8 bytes
_SLICES_BYTES = 12  # an o2c_slices

# Bytes on the core where each is largest.
_CHECK_CODE, _CHECK_FRAME, _RESET_CODE = 480, 224, 70
_STREAM_CODE, _STREAM_FRAME, _FETCH_CODE, _POINTER_CODE, _POINTER_FRAME = 420, 96, 16, 6, 16


def blob_file(name: str) -> str:
    """The C file that holds the build's own blob."""
    return f"{name}_blob.c"


def binary_file(name: str) -> str:
    return f"{name}_blob.bin"


@dataclass(frozen=True)
class Blob:
    """`answers` are a self-test's."""

    plan: Plan
    answers: tuple[NamedArray, ...] = ()

    @property
    def is_read(self) -> bool:
        """Through the user's function, and not by a pointer."""
        return self.plan.machine.slice_bytes > 0

    @property
    def variable(self) -> str:
        """What every entry point takes last."""
        return "reader" if self.is_read else "blob"

    @property
    def parameter(self) -> str:
        return f"const {'o2c_reader' if self.is_read else 'void'} *{self.variable}"

    @cached_property
    def _layers(self) -> list[NamedLayer]:
        return layers_of(self.plan)

    @cached_property
    def rests(self) -> dict[Port, NamedArray]:
        """What fills each state of real numbers after a reset."""
        ports = (port for port, _ in self.plan.graph.states if port.tensor.is_float or port.tensor.quantization)
        return {
            port: NamedArray(
                f"rest{at}", np.array([port.tensor.zero_point] if port.rest is None else port.rest, port.tensor.dtype)
            )
            for at, port in enumerate(ports)
        }

    @cached_property
    def operands(self) -> list[NamedArray]:
        """A reader brings these into the arena once for the whole run."""
        return [each for layer in self._layers for each in layer.operands.values() if each.place != "code"]

    @cached_property
    def _arrays(self) -> list[NamedArray]:
        grids = [grid_of(port) or Quantization(1, 0 if port.raw else port.tensor.zero_point) for port in self.ports]
        scales = NamedArray(
            "scales", np.array([(grid.scale, grid.zero_point) for grid in grids], _SCALE).view(np.uint32)
        )
        constants = (each for layer in self._layers for each in layer.constants if each.place != "code")
        # The operands come before the answers, as their room in the arena is planned before there are any.
        return [scales, *self.rests.values(), *self.operands, *self.answers, *constants]

    @property
    def ports(self) -> tuple[Port, ...]:
        return *self.plan.graph.given, *self.plan.graph.results

    @cached_property
    def offsets(self) -> dict[str, int]:
        """By name."""
        found, end = {}, HEADER.size
        for array in self._arrays:
            found[array.name] = aligned(end, _alignment(array))
            end = found[array.name] + array.values.nbytes
        return found

    @property
    def size(self) -> int:
        last = self._arrays[-1]
        return aligned(self.offsets[last.name] + last.values.nbytes) + _SLACK

    @property
    def alignment(self) -> int:
        return max(ALIGNMENT, *map(_alignment, self._arrays))

    def to_bytes(self, fingerprint: str) -> bytes:
        body = bytearray(self.size)
        for array in self._arrays:
            stored = array.values.astype(array.values.dtype.newbyteorder("<")).tobytes()
            body[self.offsets[array.name] : self.offsets[array.name] + len(stored)] = stored
        return sealed(bytes(body[HEADER.size :]), fingerprint)

    @cached_property
    def order(self) -> list[tuple[int, int, int]]:
        """The offset, size and count of the slices that a run fetches."""
        layers = {named.layer: named for named in self._layers}
        steps = (action for action in self.plan.actions() if isinstance(action, Step))
        fetched = (each for step in steps for each in layers[step.layer].constants if each.place == "stream")
        return [(self.offsets[each.name], each.values[0].nbytes, len(each.values)) for each in fetched]

    @property
    def resident(self) -> range:
        """The operands' bytes, from a place as aligned as that in the arena is."""
        if not self.operands:
            return range(0)
        first, last = self.offsets[self.operands[0].name], self.operands[-1]
        return range(first - first % ALIGNMENT, self.offsets[last.name] + last.values.nbytes)

    @property
    def buffer_bytes(self) -> int:
        return aligned(max((size for _, size, _ in self.order), default=0), ALIGNMENT)

    @property
    def arena_bytes(self) -> int:
        """That reading takes, at the end of the arena: the operands, two buffers and the stream."""
        if not self.is_read:
            return 0
        return aligned(len(self.resident), ALIGNMENT) + 2 * self.buffer_bytes + _STREAM_BYTES

    @property
    def resident_at(self) -> int:
        return self.plan.arena_bytes - self.arena_bytes

    @property
    def buffers_at(self) -> int:
        return self.stream_at - 2 * self.buffer_bytes

    @property
    def stream_at(self) -> int:
        return self.plan.arena_bytes - _STREAM_BYTES

    @property
    def flash_bytes(self) -> int:
        """Beyond the plan's, at the most. A blob that a pointer reaches counts once."""
        pointers = sum(len(step.layer.kernel.constants) for step in _written_steps(self.plan))
        code = _CHECK_CODE + _RESET_CODE * len(self.rests) + _POINTER_CODE * pointers
        if self.is_read:
            operands = sum(aligned(each.values.nbytes) for each in self.operands)
            return code + _STREAM_CODE + _SLICES_BYTES + (_SLICES_BYTES + _FETCH_CODE) * len(self.order) - operands
        return code + self.size - sum(each.values.nbytes for each in self._arrays[1 + len(self.rests) :])

    @property
    def stack_bytes(self) -> int:
        """Without what the user's read function takes."""
        return max(self.plan.stack_bytes + (_STREAM_FRAME if self.is_read else _POINTER_FRAME), _CHECK_FRAME)


def blob_of(plan: Plan, answers: tuple[NamedArray, ...] = ()) -> Blob | None:
    return Blob(plan, answers) if plan.machine.is_replaceable else None


def _written_steps(plan: Plan) -> Iterator[Step]:
    """Once for each call in the C, however often it runs."""
    for item in plan.program:
        for action in item.body if isinstance(item, Repeat) else [item]:
            if isinstance(action, Fork):
                yield from action.shares
            elif isinstance(action, Step):
                yield action


def _alignment(array: NamedArray) -> int:
    return max(array.alignment, array.values.itemsize, 4)


def grid_of(port: Port) -> Quantization | None:
    return None if port.tensor.is_float or port.raw else port.tensor.quantization


def with_scales(ports: Sequence[Port], blob: bytes) -> dict[Port, Port]:
    """Those of the inputs and outputs that are quantised, each as this blob has it."""
    found = {}
    for port, (scale, zero_point) in zip(ports, np.frombuffer(blob, _SCALE, len(ports), HEADER.size), strict=True):
        if grid := grid_of(port):
            grid = replace(grid, scale=float(scale), zero_point=int(zero_point))
            found[port] = replace(port, tensor=replace(port.tensor, quantization=grid))
    return found


def fault_in_scales(ports: Sequence[Port], blob: bytes) -> str | None:
    """A checksum shows only that nothing has changed since the blob was written."""
    for port in with_scales(ports, blob).values():
        grid, limits = port.tensor.quantization, np.iinfo(port.tensor.dtype)
        if grid and not (0 < grid.scale < np.inf and limits.min <= grid.zero_point <= limits.max):
            return f'it gives "{port.name}" a scale of {grid.scale:g} and a zero point of {grid.zero_point}'
    return None


def sealed(body: bytes, fingerprint: str) -> bytes:
    """With its header."""
    return HEADER.pack(MAGIC, FORMAT, int(fingerprint, 16), HEADER.size + len(body), zlib.crc32(body)) + body


def fault_of(blob: bytes, fingerprint: str, size: int) -> str | None:
    """What the C's check would find wrong with it."""
    if len(blob) < HEADER.size or not blob.startswith(MAGIC):
        return "it is no blob of weights"
    _, version, code, length, crc = HEADER.unpack_from(blob)
    if version != FORMAT:
        return f"it is of format {version}, and the code reads format {FORMAT}"
    if code != int(fingerprint, 16):
        return f"it was packed for the code {code:016x}, and this is {fingerprint}"
    if length != size:
        return f"it gives its length as {length:,} bytes, and the code takes {size:,}"
    if len(blob) < length:
        return f"it has only {len(blob):,} of its {length:,} bytes"
    return None if zlib.crc32(blob[HEADER.size : length]) == crc else "its checksum is wrong"


def as_c(blob: bytes, name: str) -> str:
    words: Array = np.frombuffer(blob + bytes(-len(blob) % 4), "<u4").astype(np.uint32)
    return fill("library/blob.c.j2", name=name, words=words)
