"""Reductions, running totals and determinants."""

from onnx2c_edge.graph import INT16, Clamp, Cumulate, DType, Node, Reduce
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Kernel, Storage
from onnx2c_edge.kernels.portable.building import c_function, c_kernel, multiplier_of
from onnx2c_edge.kernels.portable.lines import lines_of
from onnx2c_edge.kernels.work import Work

_LIBM_COST = 90  # of an exponential or a logarithm
_ROOT_COST = 15


def reduce(node: Node, op: Reduce) -> Kernel:
    source, output = node.inputs[0], node.output
    lines, bands = lines_of(source, op.axes)
    selects = op.function in ("max", "min")
    squares_steps = op.function == "squares" and op.rescale
    if selects:
        total = c_type(source.dtype)
    elif squares_steps:
        total = "uint64_t" if source.dtype == INT16 else "uint32_t"
    elif op.rescale:
        total = "int32_t"
    elif op.function == "mean" and not source.is_float:
        total = "uint64_t"
    else:
        total = _total_type(source.dtype)
    function = c_function(
        node,
        f"reduce_{op.function}_{lines.length}",
        "reduce",
        function=op.function,
        lines=lines,
        total=total,
        kind=source.dtype.kind,
        zero_points=source.zero_point * (1 if selects or squares_steps else lines.length),  # that a total or a term has
        dropped=op.dropped,
        multiplier=multiplier_of(op.rescale),
        epilogue=Epilogue.of(output, Clamp(), op.rescale) if op.rescale else None,
    )
    per_input = _LIBM_COST if op.function == "log_sum_exp" else 4 if squares_steps and source.dtype != INT16 else 7
    per_output = _LIBM_COST if op.function in ("log_sum", "log_sum_exp") else 18 + _ROOT_COST * (op.function == "l2")
    return c_kernel(node, function, 15, Work(c=source.count * per_input + output.count * per_output), Storage(bands))


def cumulate(node: Node, op: Cumulate) -> Kernel:
    lines, bands = lines_of(node.output, (op.axis,))
    stem, total = f"running_{op.function}_{lines.length}", _total_type(node.output.dtype)
    way = {"function": op.function, "exclusive": op.exclusive, "reverse": op.reverse}
    function = c_function(node, stem, "cumulate", (), lines=lines, total=total, **way)
    each = 8 + (2 * _LIBM_COST if op.function == "log_sum_exp" else 0)
    return c_kernel(node, function, 15, Work(c=each * node.output.count), Storage(bands, in_place=True))


def determinant(node: Node) -> Kernel:
    count, size, _ = node.inputs[0].shape
    function = c_function(node, f"determinant_{size}", "determinant", count=count, size=size)
    storage = Storage(scratch=size * size * node.output.dtype.itemsize)
    return c_kernel(node, function, 20, Work(c=count * (3 * size**3 + 30 * size**2)), storage)


def _total_type(dtype: DType) -> str:
    """Integers are totalled without a sign, so that they wrap."""
    return c_type(dtype) if dtype.kind == "f" else "uint64_t" if dtype.itemsize == 8 else "uint32_t"
