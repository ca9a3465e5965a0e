"""Charges a kernel with the flash and stack of the floating-point routines that the toolchain links for it."""

from dataclasses import replace

from onnx2c_edge.graph import (
    Accumulate,
    AveragePool,
    Clip,
    Conv,
    Convert,
    Cumulate,
    Determinant,
    Elementwise,
    Formula,
    Fourier,
    Interpolate,
    MaskedSoftmax,
    MatMul,
    MaxPool,
    Normalize,
    PoolRegions,
    Primitive,
    Rank,
    Recurrent,
    Reduce,
    Sample,
    Softmax,
    Suppress,
)
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.kernels import formula_costs as costs
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Machine

# Formulas and custom operators count their own.
_ARITHMETIC = (
    *(Conv, MatMul, MaxPool, AveragePool, Elementwise, Clip, Convert, Softmax, MaskedSoftmax, Fourier, Recurrent),
    *(Reduce, Cumulate, Determinant, Normalize, Rank, Suppress, Accumulate, Interpolate, Sample, PoolRegions),
)


def with_libraries(kernel: Kernel, machine: Machine) -> Kernel:
    """It takes as much as a formula would that does arithmetic in its widest type, and calls the same functions."""
    node, function = kernel.node, kernel.function
    reals = [tensor.dtype for tensor in (*node.inputs, node.output) if tensor.is_float]
    if not reals or not isinstance(node.op, _ARITHMETIC):
        return kernel
    x = operand(0, max(reals, key=lambda dtype: dtype.itemsize))
    alike = Formula(sum(map(x.apply, _libm_functions(node.op)), x + x))
    if not (routines := costs.library_routines(alike, machine)):
        return kernel
    stack = function.c_stack_bytes + costs.library_stack_bytes(alike, machine)
    return replace(kernel, function=replace(function, library=function.library + routines, c_stack_bytes=stack))


def _libm_functions(op: Primitive) -> tuple[str, ...]:
    match op:
        case Softmax(logarithm=True) | Cumulate(function="log_sum_exp"):
            return "exp", "log1p"
        case Softmax() | MaskedSoftmax():
            return ("exp",)
        case Normalize() | Reduce(function="l2"):
            return ("sqrt",)
        case Reduce(function="log_sum"):
            return ("log",)
        case Reduce(function="log_sum_exp"):
            return "exp", "log"
    return ()
