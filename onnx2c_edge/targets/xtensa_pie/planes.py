"""What the kernels share: a band is first copied, with its padding, to a plane in which each pixel starts a vector.

So the loops meet no border and no unaligned address, and the output may overwrite the input.
"""

from collections.abc import Callable
from dataclasses import dataclass

from onnx2c_edge.graph import INT8, INT16, Node
from onnx2c_edge.kernels.assembly import Address, Processor, Routine, encoded
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.kernel import ALIGNMENT, Callee, Function, Kernel, Storage, aligned, reading
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.plane import Plane
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.xtensa_pie.vectors import VECTOR, Pie, op, past

ALIGNING = VECTOR - ALIGNMENT  # bytes of scratch that may lie before the plane
_CALLS = 14  # instructions of C, around each pass


@dataclass(frozen=True)
class Staging:
    """Some channels of the pixels of some rows."""

    channels: int
    in_pitch: int  # bytes from one pixel to the next
    widens: bool = False  # to int16
    columns: int = 1
    width: int = 1  # pixels from one row to the next, in the image
    pitch: int = 1  # and in the plane

    @classmethod
    def of(cls, geometry: Geometry, channels: int, *, widens: bool = False) -> "Staging":
        return cls(channels, geometry.inputs, widens, geometry.x.read, geometry.x.inputs, Plane.least_pitch(geometry))

    @property
    def element(self) -> str:
        return "int16_t" if self.widens else "int8_t"

    @property
    def pixel_bytes(self) -> int:
        return aligned(self.channels << self.widens, VECTOR)

    @property
    def pixel(self) -> int:
        """In elements."""
        return self.pixel_bytes >> self.widens

    def plane(self, geometry: Geometry) -> Plane:
        """Which counts pixels."""
        return Plane(geometry, self.pitch, INT16 if self.widens else INT8)

    def callee(self, processor: Processor) -> Callee:
        return _callee(f"stage_{self.columns}x{self.channels}", "xtensa_pie/stage.c.j2", _stage, processor, self)


@dataclass(frozen=True)
class _Passes:
    plane: Plane
    staging: Staging
    constants: tuple[tuple[str, str, int], ...]  # C type, name, and elements from one pass's to the next
    element: str  # of the output


@dataclass(frozen=True)
class _Padding:
    value: int
    widens: bool


def on_plane(
    node: Node,
    variant: str,
    stem: str,
    processor: Processor,
    plane: Plane,
    staging: Staging,
    apply: Callee,
    constants: tuple[Constant, ...],
    records: int = 0,
    *,
    padding: int,
    slack: int = 0,
) -> Kernel:
    """apply(plane, out, constants..., rows) takes the staged channels.

    Where that takes several passes, the first `records` constants have a row for each, and the last may step back.
    """
    geometry, stage = plane.geometry, staging.callee(processor)
    passes, vectors = -(-geometry.inputs // staging.channels), staging.pixel_bytes // VECTOR
    steps = (each.values.size // passes if passes > 1 and n < records else 0 for n, each in enumerate(constants))
    declared = tuple((c_type(c.values.dtype), c.name, step) for c, step in zip(constants, steps, strict=True))
    calls = [stage.function, apply.function]
    halo, a_row = geometry.y.staged
    fixed = Work(c=20) + passes * (Work(c=_CALLS) + stage.fixed + halo * stage.per_turn + apply.fixed)
    per_row = passes * (a_row * stage.per_turn + apply.per_turn)
    if geometry.y.padded or geometry.x.padded:
        fill = _callee("pad", "xtensa_pie/pad.c.j2", _pad, processor, _Padding(padding, staging.widens))
        calls.append(fill.function)
        fixed += fill.fixed + plane.base * vectors * fill.per_turn
        per_row += plane.per_row * vectors * fill.per_turn
    parameters = _Passes(plane, staging, declared, c_type(node.output.dtype))
    function = Function(f"{stem}_{geometry.label}", "xtensa_pie/passes.c.j2", parameters, calls=tuple(calls))
    in_place = geometry.inputs % staging.channels == 0 and node.output.nbytes <= node.inputs[0].nbytes
    scratch = ALIGNING + plane.base * staging.pixel_bytes + slack, plane.per_row * staging.pixel_bytes
    workload = Workload(fixed + reading(constants), per_row)
    return Kernel(node, variant, function, workload, Storage(geometry.bands(), *scratch, in_place), constants)


def _callee(stem: str, template: str, write: Callable[..., Routine], processor: Processor, p: object) -> Callee:
    routine = encoded(write, processor, p)
    assert routine, "its loops are short"
    return Callee.assembled(stem, template, p, routine)


def _pad(processor: Processor, p: _Padding) -> Routine:
    asm = Pie(processor, "plane", "vectors")
    asm.constant("a4", p.value % (1 << 16) * 0x10001 if p.widens else p.value % 256 * 0x1010101)
    asm(*(op("ee.movi.32.q", "q0", "a4", word) for word in range(4)))
    with asm.counting("a3"):
        asm(op("ee.vst.128.ip", "q0", past("a2")))
    return asm.finish()


def _stage(processor: Processor, p: Staging) -> Routine:
    asm = Pie(processor, "in", "plane", "rows", spare="a7")

    def copy(size: int, step: int) -> None:
        asm.take("q0", "q1", "a2", size, step, last)
        if p.widens:
            asm.widen("q0", "q1", "q2")
        asm(op("ee.vst.128.ip", "q0", past("a3")))

    whole = (p.channels - 1) // VECTOR  # before a pixel's last vector
    is_one_run = p.in_pitch == p.pixel_bytes and p.channels % VECTOR == 0
    last = Address("a8", 0, "after", "a9") if not whole and p.columns > 2 else None
    if p.widens:
        asm(op("ee.zero.q", "q2"))
    if last:
        asm.constant(last.offset_register, p.in_pitch)
    with asm.counting("a4"):
        if last:
            asm.add(last.base, p.channels - 1, source="a2")
        with asm.repeat("a5", p.columns * (whole + 1 if is_one_run else 1)):
            if whole and not is_one_run:
                with asm.repeat("a6", whole):
                    copy(VECTOR, VECTOR)
            copy(p.channels - whole * VECTOR, p.in_pitch - whole * VECTOR)
        asm.add("a2", (p.width - p.columns) * p.in_pitch)
        asm.add("a3", (p.pitch - p.columns) * p.pixel_bytes)
    return asm.finish()
