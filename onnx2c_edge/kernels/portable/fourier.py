"""The fast Fourier transform, a frame at a time, in scratch of one frame's size.

A frame is tapered and stored in digit-reversed order. Each pass then joins transforms in place, 2, 3, 4 or 5 at a time,
and reads its twiddles in sequence. A larger prime factor p takes a plain sum, at p multiplications a point. A real
frame of even length is transformed as half as many complex points, whose bins are then separated. An inverse transform
is a forward one with the real and imaginary parts exchanged on the way in and out.
"""

import math
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array, DType, Fourier, Node
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.footprint import measured
from onnx2c_edge.kernels.footprint.pieces import of_type
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload

_BUTTERFLY_OPERATIONS = {2: 4, 3: 16, 4: 16, 5: 48}  # in floating point, without the twiddles


@dataclass(frozen=True)
class _Pass:
    """Joins `radix` transforms of `span` points each, all along `points`."""

    element: str
    points: int
    radix: int
    span: int

    @property
    def is_spelled_out(self) -> bool:
        return self.radix in _BUTTERFLY_OPERATIONS

    @property
    def turns(self) -> list[tuple[float, float]]:
        """The cosine and sine of each multiple of the butterfly's own angle."""
        return [(math.cos(angle), math.sin(angle)) for angle in 2 * math.pi * np.arange(self.radix) / self.radix]

    @property
    def twiddles(self) -> Array:
        """A plain sum takes every root of unity. Butterflies take theirs in turn, but for the first, which are 1."""
        joined = self.radix * self.span
        powers = np.outer(range(1, self.span), range(1, self.radix)) if self.is_spelled_out else np.arange(joined)
        return np.asarray(np.exp(-2j * np.pi * powers.ravel() / joined))

    @property
    def operations(self) -> int:
        """Of one butterfly."""
        return _BUTTERFLY_OPERATIONS.get(self.radix, 8 * self.radix**2) + 6 * (self.radix - 1) * (self.span > 1)


@dataclass(frozen=True)
class _Frames:
    source: str
    element: str
    place: str
    kind: str
    parts: int  # of a sample
    size: int  # samples that a frame reads
    hop: int
    length: int
    points: int  # half the length, if samples are taken in pairs
    bins: int
    tapered: bool
    passes: tuple[tuple[_Pass, int], ...]  # each with where its twiddles start
    separating: int  # where the twiddles start that separate a real frame's bins


def fourier(node: Node, op: Fourier, machine: Machine) -> Kernel:
    source, output = node.inputs[0], node.output
    element, parts, bins = c_type(output.dtype), source.shape[3], output.shape[3 if op.kind == "power" else 2]
    in_pairs = parts == 1 and op.kind in ("forward", "power") and op.length % 2 == 0
    points = op.length // 2 if in_pairs else op.length
    radices = _radices(points)
    passes = [_Pass(element, points, radix, math.prod(radices[:index])) for index, radix in enumerate(radices)]

    tables = [each.twiddles for each in passes]
    starts = np.cumsum([0, *(2 * len(table) for table in tables)]).tolist()
    tables.append(-0.5j * np.exp(-2j * np.pi * np.arange(points // 2 + 1 if in_pairs else 1) / op.length))
    places = _places(radices).astype(np.min_scalar_type(points - 1))
    constants = [
        Constant("places", places),
        Constant("twiddles", np.concatenate(tables).view(np.float64).astype(output.dtype)),
        *([] if op.taper is None else [Constant("taper", op.taper.astype(output.dtype))]),
    ]
    frames = _Frames(
        c_type(source.dtype),
        element,
        c_type(places.dtype),
        op.kind,
        parts,
        op.window.size[0],
        op.window.stride[0],
        op.length,
        points,
        bins,
        op.taper is not None,
        tuple(zip(passes, starts, strict=False)),
        starts[-1],
    )
    emulated = output.dtype.itemsize == 8 or not (machine.has_fpu or machine.costs.soft_float is None)
    callees = tuple(_pass_function(each, output.dtype, machine) for each in passes)
    function = Function(f"fft_{op.length}", "portable/fourier.c.j2", frames, calls=callees)
    work = {op.kind: 1, "in pairs": in_pairs, "tapered": frames.tapered, "parts": parts, "passes": len(passes)}
    function = measured(function, machine, of_type(output.dtype, work), padded=frames.size < op.length)
    spare = max((radix for radix in radices if radix not in _BUTTERFLY_OPERATIONS), default=int(in_pairs))
    storage = Storage(Geometry.of(node, op.window).bands(), 2 * (points + spare) * output.dtype.itemsize)
    return Kernel(
        node, "c fft", function, Workload(Work(20), Work(_cost(frames, machine, emulated))), storage, tuple(constants)
    )


def _radices(points: int) -> list[int]:
    found = []
    for radix in (4, 2, *range(3, math.isqrt(points) + 1, 2)):
        while points % radix == 0:
            found.append(radix)
            points //= radix
    return found + [points] * (points > 1)


def _places(radices: list[int]) -> Array:
    """Where each point must lie for the passes to leave the bins in order."""
    return np.arange(math.prod(radices)).reshape(radices[::-1]).T.ravel()


def _pass_function(each: _Pass, dtype: DType, machine: Machine) -> Function:
    form = f"radix {each.radix}" + " with twiddles" * (each.span > 1) if each.is_spelled_out else "plain sum"
    name = f"radix{each.radix}_{each.span}_of_{each.points}"
    work = {form: 1, "groups": each.points > each.radix * each.span, "long spans": each.span > 8}
    return measured(Function(name, "portable/fourier_pass.c.j2", each), machine, of_type(dtype, work))


def _cost(frames: _Frames, machine: Machine, emulated: bool) -> float:
    """Of one frame."""
    numbers = frames.size * frames.parts
    operations = numbers * (frames.tapered + (frames.source != frames.element))
    operations += frames.bins * (7 * (frames.points < frames.length) + 3 * (frames.kind == "power"))
    others = 5.0 * numbers + 11 * frames.bins
    for each, _ in frames.passes:
        operations += each.operations * frames.points // each.radix
        others += frames.points * (5.5 if each.is_spelled_out else 9 * each.radix) + 3 * frames.points // each.radix
    each_operation = machine.costs.soft_butterfly * machine.c_cost if emulated else 1
    return each_operation * operations + machine.c_cost * others
