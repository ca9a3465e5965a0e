"""The shapes, types and quantisations that each simple primitive takes and gives."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from onnx2c_edge.graph.classical import Couple, Forest
from onnx2c_edge.graph.convolution import Conv
from onnx2c_edge.graph.custom import Custom
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.graph.epilogue import Rescale
from onnx2c_edge.graph.formula import Formula
from onnx2c_edge.graph.fourier import Fourier
from onnx2c_edge.graph.indexing import Accumulate, Gather, Indexing, Scatter
from onnx2c_edge.graph.primitives import (
    CURVE_STEP,
    AveragePool,
    Clip,
    Concat,
    Convert,
    Elementwise,
    Lookup,
    MaskedSoftmax,
    MatMul,
    MaxPool,
    Pad,
    Reshape,
    Simple,
    Slice,
    Softmax,
    Swish,
    Transpose,
)
from onnx2c_edge.graph.recurrent import GATES, Recurrent
from onnx2c_edge.graph.reductions import Cumulate, Determinant, Normalize, Rank, Reduce, Suppress
from onnx2c_edge.graph.resampling import Interpolate, PoolRegions, Remap, Sample
from onnx2c_edge.graph.tensor import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, Array, Shape, Tensor
from onnx2c_edge.graph.tflite import LstmCell, Q31Softmax, Squash
from onnx2c_edge.graph.tflite_signal import (
    Energy,
    FilterBank,
    Pcan,
    RealFft,
    ScaledLog,
    SpareBits,
    WideRoot,
    signal_fits,
)


class Mismatch(Exception):
    """A node's tensors don't suit its primitive."""


def check_signature(op: Simple, inputs: Sequence[Tensor], output: Tensor) -> None:
    """Raises the first Mismatch."""
    count = _operand_count(op)
    _require(count in (None, len(inputs)), f"it has {len(inputs)} inputs, and takes {count}")
    _check_shapes(op, [tensor.shape for tensor in inputs], output.shape)
    _check_types(op, inputs, output)


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise Mismatch(fault)


def _operand_count(op: Simple) -> int | None:
    match op:
        case Formula() | Concat() | Custom():
            return None
        case MatMul() | Elementwise() | MaskedSoftmax() | Gather() | Sample() | PoolRegions():
            return 2
        case Scatter() | Accumulate() | Swish() | LstmCell():
            return 3
        case Pcan() | RealFft(shifts=True):
            return 2
        case Suppress():
            return 2 + [op.most, op.overlap, op.threshold].count(None)
        case Recurrent():
            return len(op.roles)
    return 1


def _check_shapes(op: Simple, inputs: Sequence[Shape], output: Shape) -> None:
    fault = f"it can't make {list(output)} of {' and '.join(str(list(shape)) for shape in inputs)}"
    try:
        _require(_shapes_fit(op, inputs, output), fault)
    except (ValueError, IndexError):  # a wrong rank
        raise Mismatch(fault) from None


def _shapes_fit(op: Simple, inputs: Sequence[Shape], output: Shape) -> bool:
    source = inputs[0]
    match op:
        case Conv():
            return _are_images(source, output) and _weights_fit(op, source[3], output[3])
        case MaxPool():
            return _are_images(source, output) and source[3] == output[3]
        case AveragePool():
            return _are_images(source, output) and source[3] == output[3] and _broadcasts(op.divisors.shape, output)
        case MatMul():
            (left, m, k), (right, depth, n), product = (op.logical(*each) for each in enumerate((*inputs, output)))
            return k == depth and product == (max(left, right), m, n) and {left, right} <= {1, product[0]}
        case Elementwise() | Formula():
            return all(len(shape) == len(output) and _broadcasts(shape, output) for shape in inputs)
        case Swish():
            by_channel = inputs[1] == inputs[2] and math.prod(inputs[1]) == inputs[1][-1]
            return source == output and by_channel and len(inputs[1]) == len(output) and _broadcasts(inputs[1], output)
        case Clip() | Lookup() | Convert() | Softmax() | Squash() | Q31Softmax():
            return source == output
        case LstmCell():
            batch, units = inputs[2]
            return source == inputs[1] == (batch, 4 * units) and output == (2, batch, units)
        case MaskedSoftmax():
            return source == output and len(inputs[1]) == len(output) and _broadcasts(inputs[1], output)
        case Reshape():
            return math.prod(source) == math.prod(output)
        case Transpose():
            is_order = sorted(op.permutation) == list(range(len(source)))
            return is_order and output == tuple(source[axis] for axis in op.permutation)
        case Pad():
            return len(op.before) == len(source) == len(output)
        case Slice():
            axes = zip(op.starts, op.steps, output, source, strict=True)
            return all(0 <= first < size and 0 <= first + step * (n - 1) < size for first, step, n, size in axes)
        case Concat():
            is_even = all(_resized(shape, [op.axis], output[op.axis]) == output for shape in inputs)
            return is_even and sum(shape[op.axis] for shape in inputs) == output[op.axis]
        case Reduce():
            return _are_axes(op.axes, source) and output == _resized(source, op.axes, 1)
        case Cumulate():
            return _are_axes([op.axis], source) and source == output
        case Normalize():
            has_gains = op.scale.shape == op.bias.shape and _broadcasts(op.scale.shape, source)
            return _are_axes(op.axes, source) and source == output and has_gains
        case Rank():
            return output == _resized(source, [op.axis], output[op.axis]) and output[op.axis] <= source[op.axis]
        case Determinant():
            return source == (*output, source[1], source[1])
        case Suppress():
            batch, _, boxes = inputs[1]
            return source == (batch, boxes, 4) and output[1:] == (3,)
        case Gather() | Scatter() | Accumulate():
            return _indices_fit(op, inputs, output)
        case Remap():
            has_parts = _are_images(source, output) and source[3] % output[3] == 0
            return has_parts and _tables_fit(op.rows, op.columns, source, output)
        case Interpolate():
            has_channels = _are_images(source, output) and source[3] == output[3]
            return has_channels and _tables_fit(op.rows.indices, op.columns.indices, source, output)
        case Sample():
            return inputs[1] == (*output[:2], len(source) - 2) and output == (source[0], output[1], source[-1])
        case PoolRegions():
            return len(source) == len(output) == 4 and inputs[1] == (output[0], 5) and source[3] == output[3]
        case Fourier():
            return _are_images(source, output) and op.window.reach(0, output[1]) <= source[1] and source[2] == 1
        case Recurrent():
            return _recurrence_fits(op, inputs, output)
        case Forest():
            return output == (source[0], len(op.base)) and len(source) == 2 and bool((op.features < source[1]).all())
        case Distances():
            return len(source) == 2 and (source[1], output) == (op.points.shape[1], (source[0], len(op.points)))
        case Couple():
            rows, classes = output
            return source == (rows, classes * (classes - 1) // 2)
        case Custom():
            return op.replaces is None or _shapes_fit(op.replaces, inputs, output)
        case SpareBits() | RealFft() | Energy() | FilterBank() | WideRoot() | Pcan() | ScaledLog():
            return True  # they depend on the types
    assert_never(op)


def _are_images(source: Shape, output: Shape) -> bool:
    return len(source) == len(output) == 4 and source[0] == output[0]


def _are_axes(axes: Sequence[int], shape: Shape) -> bool:
    return list(axes) == [axis for axis in range(len(shape)) if axis in axes]


def _broadcasts(shape: Shape, to: Shape) -> bool:
    return len(shape) <= len(to) and all(own in (1, size) for own, size in zip(shape[::-1], to[::-1], strict=False))


def _resized(shape: Shape, axes: Sequence[int], size: int) -> Shape:
    return tuple(size if axis in axes else own for axis, own in enumerate(shape))


def _weights_fit(conv: Conv, inputs: int, outputs: int) -> bool:
    has_groups = inputs % conv.groups == outputs % conv.groups == 0
    has_weights = conv.weights.shape == (outputs, *conv.window.size, inputs // conv.groups)
    by_output = (conv.bias, conv.weight_scales, conv.rescale.multipliers if conv.rescale else None)
    return has_groups and has_weights and all(each is None or each.shape == (outputs,) for each in by_output)


def _tables_fit(rows: Array, columns: Array, source: Shape, output: Shape) -> bool:
    axes = zip((rows, columns), source[1:3], output[1:3], strict=True)
    return all(len(table) == count and 0 <= table.min() <= table.max() < size for table, size, count in axes)


def _indices_fit(op: Indexing, inputs: Sequence[Shape], output: Shape) -> bool:
    data, (*indices, numbers) = inputs[:2]
    if numbers != len(op.axes) or len(indices) != len(output) or not _are_axes(sorted(op.axes), output):
        return False
    if isinstance(op, Gather):
        return len(data) == len(output) and _broadcasts(tuple(indices), output)
    return len(np.broadcast_shapes(indices, inputs[2])) == len(output) and (data == output or math.prod(data) == 1)


def _recurrence_fits(op: Recurrent, inputs: Sequence[Shape], output: Shape) -> bool:
    (steps, batch, features), units = inputs[0], output[2]
    sums = GATES[op.cell.kind] * units
    expected = {
        "sequence": (steps, batch, features if op.entry else sums),
        "hidden": (batch, units),
        "cell": (batch, units),
        "lengths": (batch,),
        "peepholes": (3, units),
        "weights": (sums, units + 1),
    }
    if op.entry and not (_weights_fit(op.entry, features, sums) and sum(len(c.bias) for c in op.feedback) == sums):
        return False
    if "sequence" in op.parts[1:]:
        return False
    rows = sum(steps if part == "sequence" else 1 for part in op.parts)
    return output == (rows, batch, units) and list(inputs) == [expected[role] for role in op.roles]


def _check_types(op: Simple, inputs: Sequence[Tensor], output: Tensor) -> None:
    source = inputs[0]
    match op:
        case Softmax() | Normalize() if source.dtype == FLOAT64:
            _check_move(inputs, output)
        case Conv(halves="sums") | AveragePool() | MatMul(factor=1) | Softmax() if source.dtype == FLOAT16:
            _check_move(inputs, output)
        case (
            Conv(rescale=Rescale(rounding="far" | "twice") as rescale)
            | AveragePool(rescale=Rescale(rounding="twice") as rescale)
        ):
            _check_form(True, inputs, output)
            multipliers, shifts = rescale.parts
            is_exact = (multipliers << rescale.shift - shifts == rescale.multipliers).all()
            _require(is_exact and multipliers.min() >= 0, "a multiplier is negative, or has too many significant bits")
            _require(shifts.min() >= 1 and 31 <= rescale.shift <= 62, "a shift is out of range")
        case Conv() | AveragePool() | Elementwise() | Softmax() | Interpolate() | Distances():
            _check_arithmetic(op.rescale, inputs, output)
        case MatMul() | Reduce() if op.rescale:
            _check_arithmetic(op.rescale, inputs, output)
        case MaskedSoftmax():
            _check_arithmetic(op.rescale, [source], output)
            _require(inputs[1].dtype == BOOL, "its mask is not bool")
        case Normalize():
            _check_form(op.fixed is not None, inputs, output)
        case Recurrent():
            plain = ("lengths", "peepholes") if op.fixed else ("lengths",)
            reals = [tensor for role, tensor in zip(op.roles, inputs, strict=True) if role not in plain]
            _check_form(op.fixed is not None, reals, output)
        case Accumulate() if op.gains:
            _check_form(True, [source, inputs[2]], output)
        case Clip() | Sample() | PoolRegions() | Couple():
            _check_form(False, inputs, output)
        case MatMul():
            sums = source.dtype if source.dtype.itemsize >= 4 else INT32
            _require((inputs[1].dtype, output.dtype) == (source.dtype, sums), "its types differ")
        case Reduce() | Cumulate() | Determinant():
            _require(source.dtype == output.dtype, "it changes the type")
        case Squash() | LstmCell():
            _require(all(tensor.dtype == INT16 for tensor in (*inputs, output)), "it needs int16")
        case Q31Softmax():
            _require(source.dtype == INT8 and output.dtype in (INT8, INT16), "it needs int8")
        case Reshape(relabels=True):
            _require(source.dtype == output.dtype, "it changes the type")
        case Pad():
            _check_move(inputs, output)
            _require(_holds(output, op.value), f"{output.dtype} can't hold its value of {op.value}")
        case Reshape() | Transpose() | Slice() | Concat() | MaxPool() | Remap():
            _check_move(inputs, output)
        case Gather() | Scatter() | Accumulate():
            _check_move([source, *inputs[2:]], output)
            _require(inputs[1].dtype.kind in "iu", "its indices are not integers")
        case Formula():
            _check_formula(op, inputs, output)
        case Swish():
            _check_form(True, [source], output)
            _require(all(t.dtype == INT32 and t.value is not None for t in inputs[1:]), "it needs int32 constants")
        case Lookup():
            entries = 2**16 // CURVE_STEP + 1 if source.dtype == INT16 else 256
            _require(op.table.shape == (entries,), f"its table does not have {entries} entries")
            _require(source.dtype == INT16 or source.dtype.itemsize == 1, f"it looks up {source.dtype}")
            _require(source.dtype == INT16 or op.table.dtype == output.dtype, "its table is not of its output's type")
        case Convert():
            real, stored = (output, source) if output.is_float else (source, output)
            _require(real.dtype == FLOAT32 and _is_quantized(stored), "it needs float32 and a quantised type")
        case Rank() | Suppress():
            _require(output.dtype == INT64, "its output is not int64")
        case Fourier():
            _require(output.is_float if op.fixed is None else _is_quantized(output), "its output is of the other form")
        case SpareBits() | RealFft() | Energy() | FilterBank() | WideRoot() | Pcan() | ScaledLog():
            given = " and ".join(f"{tensor.dtype} {list(tensor.shape)}" for tensor in inputs)
            _require(signal_fits(op, inputs, output), f"it can't make {output.dtype} {list(output.shape)} of {given}")
        case Forest() | Custom():
            pass  # any types
        case _:
            assert_never(op)


def _holds(tensor: Tensor, number: float) -> bool:
    return tensor.dtype.kind not in "iu" or np.iinfo(tensor.dtype).min <= number <= np.iinfo(tensor.dtype).max


def _is_quantized(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "iu" and tensor.quantization is not None


def _check_form(is_integer: bool, inputs: Sequence[Tensor], output: Tensor) -> None:
    for tensor in (*inputs, output):
        if is_integer:
            _require(_is_quantized(tensor), f'it is in integer form, and "{tensor.name}" is not quantised')
        else:
            _require(tensor.dtype == FLOAT32, f'it is in float form, and "{tensor.name}" is {tensor.dtype}')


def _check_arithmetic(rescale: Rescale | None, inputs: Sequence[Tensor], output: Tensor) -> None:
    _check_form(rescale is not None, inputs, output)
    if rescale:
        multipliers = np.asarray(rescale.multipliers)
        _require(_broadcasts(multipliers.shape, output.shape), "its multipliers don't broadcast to its output")
        _require(rescale.rounding == "usual", "it has only the usual rounding")
        _require(1 <= rescale.shift <= 33, f"it shifts by {rescale.shift}")
        _require(0 <= multipliers.min() <= multipliers.max() < 2**31, "a multiplier is out of range")
        lowest_bits = np.maximum(multipliers & -multipliers, 1)
        _require((multipliers // lowest_bits < 2**16).all(), "a multiplier has more than 16 significant bits")


def _check_move(inputs: Sequence[Tensor], output: Tensor) -> None:
    for tensor in inputs:
        _require(tensor.dtype == output.dtype, f"it moves {tensor.dtype} into {output.dtype}")
        is_same = output.is_float or tensor.quantization == output.quantization
        _require(is_same, f'it moves "{tensor.name}" to another quantisation')


def _check_formula(op: Formula, inputs: Sequence[Tensor], output: Tensor) -> None:
    _require(op.result.dtype == output.dtype, f"it computes {op.result.dtype}, and its output is {output.dtype}")
    for step in op.steps:
        if step.function == "operand":
            position = int(step.value)
            _require(position < len(inputs), f"it lacks operand {position}")
            _require(inputs[position].dtype == step.dtype, f"its operand {position} is not {step.dtype}")
