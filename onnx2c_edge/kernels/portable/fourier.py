"""The fast Fourier transform, a frame at a time, in scratch of one frame's size.

A frame is tapered and stored in digit-reversed order. Each pass then joins transforms in place, 2, 3, 4 or 5 at a time,
and reads its twiddles in sequence. A larger prime factor p takes a plain sum, at p multiplications a point. A real
frame of even length is transformed as half as many complex points, whose bins are then separated. An inverse transform
is a forward one with the real and imaginary parts exchanged on the way in and out.
"""

import math
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array, Fourier, Node
from onnx2c_edge.graph.butterflies import Pass, Schedule
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage, reading
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function
from onnx2c_edge.kernels.portable.soft_float import soft_float
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload

_BUTTERFLY_OPERATIONS = {2: 4, 3: 16, 4: 16, 5: 48}  # in floating point, without the twiddles


@dataclass(frozen=True)
class _RealPass(Pass):
    element: str

    @property
    def turns(self) -> list[tuple[float, float]]:
        """The cosine and sine of each multiple of the butterfly's own angle."""
        return [(math.cos(angle), math.sin(angle)) for angle in 2 * math.pi * np.arange(self.radix) / self.radix]

    @property
    def table(self) -> Array:
        """A plain sum takes every root of unity. Butterflies take theirs in turn, but for the first, which are 1."""
        joined = self.radix * self.span
        powers = np.outer(range(1, self.span), range(1, self.radix)) if self.is_butterfly else np.arange(joined)
        return np.asarray(np.exp(-2j * np.pi * powers.ravel() / joined))

    @property
    def operations(self) -> int:
        """Of one butterfly."""
        summing = _BUTTERFLY_OPERATIONS[self.radix] if self.is_butterfly else 8 * self.radix**2
        return summing + 6 * (self.radix - 1) * (self.span > 1)


def fourier(node: Node, op: Fourier, machine: Machine) -> Kernel:
    source, output = node.inputs[0], node.output
    element, parts, bins = c_type(output.dtype), source.shape[3], output.shape[3 if op.kind == "power" else 2]
    in_pairs = parts == 1 and op.kind in ("forward", "power") and op.length % 2 == 0
    schedule = Schedule(op.length, in_pairs)
    points = schedule.points
    passes = [_RealPass(points, each.radix, each.span, element) for each in schedule.passes]

    tables = [each.table for each in passes]
    starts = np.cumsum([0, *(2 * len(table) for table in tables)]).tolist()
    tables.append(-0.5j * np.exp(-2j * np.pi * np.arange(points // 2 + 1 if in_pairs else 1) / op.length))
    places = schedule.places.astype(np.min_scalar_type(points - 1))
    twiddles = np.concatenate(tables).view(np.float64).astype(output.dtype)
    constants = [Constant("places", places), Constant("twiddles", twiddles)]
    if op.taper is not None:
        constants.append(Constant("taper", op.taper.astype(output.dtype)))
    function = c_function(
        node,
        f"fft_{op.length}",
        "fourier",
        tuple(Function(f"radix{p.radix}_{p.span}_of_{points}", "portable/fourier_pass.c.j2", p) for p in passes),
        place=c_type(places.dtype),
        kind=op.kind,
        parts=parts,  # of a sample
        size=op.window.size[0],  # samples that a frame reads
        hop=op.window.stride[0],
        length=op.length,
        points=points,
        bins=bins,
        tapered=op.taper is not None,
        passes=tuple(zip(passes, starts, strict=False)),  # each with where its twiddles start
        separating=starts[-1],  # where the twiddles start that separate a real frame's bins
    )

    numbers = op.window.size[0] * parts
    operations = numbers * ((op.taper is not None) + (source.dtype != output.dtype))
    operations += bins * (7 * in_pairs + 3 * (op.kind == "power"))
    others = 5.0 * numbers + 11 * bins
    for each in passes:
        operations += each.operations * points // each.radix
        others += points * (5.5 if each.is_butterfly else 9 * each.radix) + 3 * points // each.radix
    an_operation = Work(c=machine.costs.soft_butterfly) if soft_float(machine, output.dtype).add else Work(1)
    workload = Workload(Work(20), operations * an_operation + Work(c=others) + reading(constants))
    spare = max((each.radix for each in passes if not each.is_butterfly), default=int(in_pairs))
    storage = Storage(Geometry.of(node, op.window).bands(), 2 * (points + spare) * output.dtype.itemsize)
    return Kernel(node, "c fft", function, workload, storage, tuple(constants))
