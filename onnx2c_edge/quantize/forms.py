"""The integer form of each primitive, given the quantisations around it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    FLOAT32,
    INT8,
    INT16,
    Accumulate,
    Array,
    AveragePool,
    Clamp,
    Clip,
    Concat,
    Conv,
    Convert,
    Custom,
    Elementwise,
    Formula,
    Fourier,
    Gather,
    Interpolate,
    Lookup,
    MaskedSoftmax,
    MatMul,
    MaxPool,
    Node,
    Normalize,
    Pad,
    Primitive,
    Quantization,
    Rank,
    Recurrent,
    Reduce,
    Remap,
    Reshape,
    Scatter,
    Slice,
    Softmax,
    Suppress,
    Tensor,
    Transpose,
    largest_offset,
)
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.passes.formulas import is_uniform
from onnx2c_edge.quantize.distances import integer_distances
from onnx2c_edge.quantize.grids import (
    EVERY_INT8,
    is_8_bit,
    offset_from_int8,
    signed_grid,
    stored_clamp,
    stored_number,
)
from onnx2c_edge.quantize.interpolation import has_exact_weights, integer_interpolation
from onnx2c_edge.quantize.magnitudes import is_magnitude
from onnx2c_edge.quantize.piecewise import is_piecewise_linear
from onnx2c_edge.quantize.recurrent import can_be_fixed_point
from onnx2c_edge.quantize.reductions import can_be_integer, fixed_point_norm, integer_reduce, integer_softmax
from onnx2c_edge.quantize.rescales import gains_for, gains_for_many, proven_rescale
from onnx2c_edge.quantize.swishes import Amplified
from onnx2c_edge.quantize.weights import integer_conv

# They only rearrange elements, and have the same form in every type.
MOVES = (Reshape, Remap, Transpose, Slice, Concat, Gather, Scatter)
# Each output is an input's value or a fixed number, so quantising before or after gives the same integers.
SELECTIONS = (*MOVES, Pad, MaxPool, Clip)
# Their weights or quotients have a fixed number of bits, whatever the output's scale.
FIXED_PRECISION = (Interpolate, Softmax, MaskedSoftmax)

_MOST_REFINEMENT = 4  # output steps to an input's, of which the weights' rounding can cost a quarter
_FINEST_PROBABILITY = 2.0**-15


def clamp_of(node: Node) -> Clamp:
    """On its result. A primitive that has none has no limits."""
    return getattr(node.op, "clamp", Clamp())


def has_integer_form(node: Node) -> bool:
    if is_table(node):
        return True
    match node.op:
        case Custom(operator=operator):
            return operator.supports_int8 and all(tensor.dtype == FLOAT32 for tensor in (*node.inputs, node.output))
        case Elementwise(function="div"):
            return False
        case Scatter(function="max" | "min"):  # they often start from an infinity, which saturates
            return True
        case Amplified():
            return True
        case Formula():
            return is_piecewise_linear(node) or is_magnitude(node)
        case Interpolate():
            return True
        case Fourier():
            return node.op.is_for_integers
        case Distances():
            return bool(np.isfinite(node.op.points).all())
        case Recurrent():
            return can_be_fixed_point(node, node.op)
        case Accumulate(function="mul"):
            return False
        case MaskedSoftmax():
            return can_be_integer(replace(node, op=Softmax()))
        case Softmax() | Reduce() | Normalize() | Rank() | Suppress():
            return can_be_integer(node)
    known = isinstance(node.op, (*SELECTIONS, Conv, MatMul, AveragePool, Elementwise, Accumulate, Convert, Lookup))
    return known and all(np.isfinite(tensor.value).all() for tensor in node.inputs if tensor.value is not None)


def is_precise_enough(op: Primitive, source: Quantization, output: Quantization) -> bool:
    """For a form in FIXED_PRECISION, whether the output's steps are too coarse to show its own rounding."""
    if isinstance(op, Interpolate):
        return source.scale <= _MOST_REFINEMENT * output.scale or has_exact_weights(op)
    is_logarithm = isinstance(op, Softmax) and op.logarithm
    return is_logarithm or output.bits == 16 or output.scale >= _FINEST_PROBABILITY


def is_table(node: Node) -> bool:
    """Whether each output element is the same function of one run-time element."""
    if not isinstance(node.op, Clip | Elementwise | Formula) or node.output.dtype != FLOAT32:
        return False
    variables = {tensor for tensor in node.inputs if tensor.value is None}
    uniform = all(is_uniform(tensor) for tensor in node.inputs if tensor.value is not None)
    narrow = all(tensor.dtype == FLOAT32 or is_8_bit(tensor) for tensor in variables)
    return uniform and narrow and [tensor.shape for tensor in variables] == [node.output.shape]


def table_of(node: Node, source: Quantization, output: Quantization) -> Array:
    variable = node.variable
    stored = (EVERY_INT8.astype(np.int64) + offset_from_int8(variable)).astype(variable.dtype)
    reals = oracle.dequantize(EVERY_INT8, source) if variable.is_float else stored
    return oracle.quantize(oracle.evaluate_each(node, {variable: reals}), output, INT8)


def requantizing_table(source: Quantization, output: Quantization) -> Array:
    if source == output:
        return EVERY_INT8
    return oracle.quantize(oracle.dequantize(EVERY_INT8, source), output, INT8)


def shifted_form(node: Node) -> Primitive:
    """A primitive that already acts on 8-bit tensors, for their int8 forms."""
    op, offset = node.op, offset_from_int8(node.output)
    match op:
        case Lookup():
            return Lookup((op.table.astype(np.int64) - offset).astype(INT8))
        case Pad():
            return replace(op, value=op.value - offset)
        case MaxPool():
            return replace(op, clamp=replace(op.clamp, low=op.clamp.low - offset, high=op.clamp.high - offset))
    return op


def integer_form(op: Primitive, inputs: Sequence[Tensor], output: Quantization) -> Primitive:
    """A float primitive, for these int8 inputs. A selection's inputs must already have the output's quantisation."""
    if isinstance(op, (*MOVES, Custom)):
        return op
    scales = [signed_grid(tensor).scale for tensor in inputs]
    product = math.prod(scales) / output.scale
    largest_term = math.prod(map(largest_offset, inputs))
    proven = partial(proven_rescale, bits=output.bits, long=any(tensor.dtype == INT16 for tensor in inputs))
    match op:
        case Conv():
            return integer_conv(op, inputs[0], output)
        case MatMul():
            rescale = proven(product * op.factor, largest_term * inputs[0].shape[-1])
            return MatMul(stored_clamp(op.clamp, output), rescale, orders=op.orders)
        case AveragePool():
            rescale = proven(product / op.divisors.astype(np.float64), largest_term * math.prod(op.window.size))
            return replace(op, clamp=stored_clamp(op.clamp, output), rescale=rescale)
        case Elementwise(function="mul"):
            return Elementwise("mul", stored_clamp(op.clamp, output), proven_rescale(product, largest_term))
        case Elementwise(function="add" | "sub"):
            sign = 1 if op.function == "add" else -1
            gains, rescale = gains_for(scales[0] / output.scale, sign * scales[1] / output.scale)
            return Elementwise("add", stored_clamp(op.clamp, output), rescale, gains)
        case MaskedSoftmax():
            plain = integer_softmax(Softmax(), inputs[0], output)
            return MaskedSoftmax(plain.exponentials, plain.rescale)
        case Softmax():
            return integer_softmax(op, inputs[0], output)
        case Reduce():
            return integer_reduce(op, inputs[0], output)
        case Distances():
            return integer_distances(op, inputs[0], output)
        case Normalize():
            return replace(op, clamp=stored_clamp(op.clamp, output), fixed=fixed_point_norm(op, inputs[0], output))
        case Interpolate():
            return integer_interpolation(op, product)
        case Accumulate():
            terms = math.prod(inputs[1].shape[axis] for axis in op.axes)
            largest_sum = terms << 8 * inputs[1].dtype.itemsize
            weights, shift = gains_for_many(scales[0] / output.scale, scales[1] / output.scale, largest_sum)
            return replace(op, gains=weights, shift=shift)
        case MaxPool():
            return replace(op, clamp=stored_clamp(op.clamp, output))
        case Pad():
            return replace(op, value=stored_number(op.value, output))
    raise AssertionError(f"{type(op).__name__} has no integer form")
