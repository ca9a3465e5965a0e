"""Layers that compute in float32 from weights of half precision."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from onnx2c_edge.graph import FLOAT16
from onnx2c_edge.kernels.drivers.gemm import as_gemm, gemm_cut, gemms_of_a_slice
from onnx2c_edge.kernels.drivers.slices import Loader, in_slices, width_of
from onnx2c_edge.kernels.filters import Envelope, Filters, zero_padded
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, aligned
from onnx2c_edge.kernels.layout import Constant, plain
from onnx2c_edge.kernels.machine import Convolutions, Machine
from onnx2c_edge.kernels.microkernel import Convolution, Gemm, Microkernel, Packing
from onnx2c_edge.kernels.portable.conv import library_cost
from onnx2c_edge.kernels.work import Work

_SHAPES = ((3, 4), (1, 4))  # pixels x channels
_SLICE_BYTES = (2048, 10240)
_LOAD = Function("load_halves", "halves/load.c.j2", None)


@dataclass(frozen=True)
class _Packing(Packing):
    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        rows = np.column_stack([filters.bias, filters.weights]).astype(FLOAT16)
        rows = zero_padded(rows, (aligned(len(rows), self.group), rows.shape[1]))
        return (plain("weights", rows.reshape(-1, self.group, rows.shape[1]).swapaxes(1, 2)),)


def from_half_weights(layer: Convolution, machine: Machine, sources: Convolutions) -> Iterator[Kernel]:
    """Some tiles widen each weight as they read it. Any others get a slice at a time, if pixels share it."""
    if kernels := list(as_gemm(layer, machine, sources.widening_gemm)):
        yield from kernels
        return
    yield from as_gemm(layer, machine, [_microkernels])
    if layer.node.output.count == layer.geometry.outputs:
        return
    loader_of = partial(_loader, machine=machine)
    for width in sorted({width_of(layer.group_outputs, size // (4 * layer.depth)) for size in _SLICE_BYTES}):
        cut = gemm_cut(layer, width)
        for kernel, loader in gemms_of_a_slice(layer, machine, sources.gemm, cut, loader_of):
            sliced = in_slices(kernel, cut, loader, machine)
            yield replace(sliced, storage=replace(sliced.storage, copies_weights=False))


def _widening(machine: Machine) -> float:
    """Instructions, beside the load."""
    return 2 if machine.has_fpu else 12


def _loader(slices: Sequence[tuple[Constant, ...]], machine: Machine) -> Loader:
    floats = np.stack([np.concatenate([each.values.ravel() for each in constants]) for constants in slices])
    floats = zero_padded(floats, (len(floats), words := aligned(floats.shape[1], 2)))
    work = Work(c=floats.size * (4 + _widening(machine)))
    call = _LOAD, ("(float *)scratch", str(words // 2))
    return Loader("from halves", (call,), (plain("weights", floats.astype(FLOAT16)),), words, work)


def _microkernels(gemm: Gemm, _envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    for pixels, most in _SHAPES:
        group = min(most, gemm.channels)
        packing, sums = _Packing(gemm, pixels, group), pixels * group
        loops = gemm.depth * (1.25 * sums + pixels + group + 3) + 9 * sums + 8
        loops *= machine.costs.float_tile if machine.has_fpu else 1
        calls = library_cost(gemm.epilogue, machine) * gemm.depth * sums
        per_group = Work(calls, c=loops + gemm.depth * group * _widening(machine))
        function = Function(f"gemm_{gemm.label}", "halves/gemm.c.j2", packing)
        callee = Callee(function, Work(c=12), -(-gemm.channels // group) * per_group)
        yield Microkernel(f"c {pixels}x{group}, from halves", callee, pixels, packing)
