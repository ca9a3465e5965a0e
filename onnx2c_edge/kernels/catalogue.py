"""Which variants a primitive has on a core."""

from collections.abc import Iterable
from dataclasses import replace
from typing import assert_never

from onnx2c_edge import graph
from onnx2c_edge.graph import Node
from onnx2c_edge.graph.classical import Couple, Forest
from onnx2c_edge.kernels.drivers.batches import over_images
from onnx2c_edge.kernels.drivers.by_rows import by_rows
from onnx2c_edge.kernels.drivers.convolutions import convolutions, meets_int16
from onnx2c_edge.kernels.drivers.panels import c_panels
from onnx2c_edge.kernels.drivers.recurrent import recurrences
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable import classical, indexing, moves, pool, reduce, resize, sample, selection, softmax
from onnx2c_edge.kernels.portable.custom import custom
from onnx2c_edge.kernels.portable.elementwise import elementwise
from onnx2c_edge.kernels.portable.formula import formula
from onnx2c_edge.kernels.portable.fourier import fourier
from onnx2c_edge.kernels.portable.maps import mapping
from onnx2c_edge.kernels.portable.matmul import matmul
from onnx2c_edge.kernels.portable.normalize import normalize
from onnx2c_edge.kernels.portable.pad import pad
from onnx2c_edge.kernels.portable.soft_float import with_soft_float


def variants(node: Node, machine: Machine) -> list[Kernel]:
    """Every way to compute the node exactly, priced. There is always one."""
    return [machine.priced(with_soft_float(kernel, machine)) for kernel in _variants(node, machine)]


def _variants(node: Node, machine: Machine) -> list[Kernel]:
    def unwrapped(node: Node) -> list[Kernel]:
        return [*_portable(node, machine), *machine.offers(node)]

    match op := node.op:
        case graph.MaxPool() | graph.AveragePool():
            return [*map(over_images, unwrapped(node)), *pool.running_pools(node, op, machine)]
        case graph.Conv() | graph.Fourier() | graph.Remap() | graph.Interpolate():
            return list(map(over_images, unwrapped(node)))
        case graph.Elementwise():
            return list(by_rows(node, unwrapped))
    return unwrapped(node)


def _portable(node: Node, machine: Machine) -> Iterable[Kernel]:
    """In C, or on the shared drivers."""
    match op := node.op:
        case graph.Conv():
            return convolutions(node, op, machine)
        case graph.MaxPool() | graph.AveragePool():
            return [pool.wide_pool(node, op)] if meets_int16(node) else pool.pools(node, op, machine)
        case graph.Elementwise():
            return elementwise(node, op, machine)
        case graph.Formula():
            return [formula(node, op, machine)]
        case graph.MatMul():
            return [*c_panels(node, op, machine), matmul(node, op, machine)]
        case graph.Reduce():
            return [reduce.reduce(node, op)]
        case graph.Recurrent():
            return recurrences(node, op, replace(machine, compresses=False), _variants)
        case graph.Cumulate():
            return [reduce.cumulate(node, op)]
        case graph.Fourier():
            return [fourier(node, op, machine)]
        case graph.Determinant():
            return [reduce.determinant(node)]
        case graph.Normalize():
            return [normalize(node, op, machine)]
        case Forest():
            return [classical.forest(node, op)]
        case Couple():
            return [classical.couple(node)]
        case graph.Rank():
            return [selection.rank(node, op)]
        case graph.Suppress():
            return [selection.suppress(node, op)]
        case graph.MaskedSoftmax():
            return [softmax.masked_softmax(node, op)]
        case graph.Softmax():
            return [softmax.softmax(node, op, machine)]
        case graph.Lookup() | graph.Clip() | graph.Convert():
            return [mapping(node, op)]
        case graph.Transpose() | graph.Slice() | graph.Reshape():
            return [moves.copy(node, op, machine)]
        case graph.Branch() | graph.Loop() | graph.Result():
            raise AssertionError("the planner makes the kernels of branches and loops, and their results are views")
        case graph.Custom():
            return [custom(node, op)]
        case graph.Concat():
            return [moves.concat(node, op, machine)]
        case graph.Pad():
            return [pad(node, op)]
        case graph.Gather():
            return [indexing.gather(node, op, machine)]
        case graph.Scatter() | graph.Accumulate():
            return [indexing.scatter(node, op, machine)]
        case graph.Remap():
            return [resize.remap(node, op, machine)]
        case graph.Interpolate():
            return resize.interpolations(node, op)
        case graph.Sample():
            return [sample.sample(node, op, machine)]
        case graph.PoolRegions():
            return [sample.pool_regions(node, op, machine)]
        case _:
            assert_never(op)
