"""Reductions, running totals and determinants."""

from dataclasses import dataclass

from onnx2c_edge.graph import Clamp, Cumulate, Node, Reduce
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.footprint import measured
from onnx2c_edge.kernels.footprint.pieces import of_epilogue, of_type
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.lines import Lines, libm_suffix, lines_of, total_type
from onnx2c_edge.kernels.work import Work, Workload

_LIBM_COST = 90  # of an exponential or a logarithm


@dataclass(frozen=True)
class _Reduce:
    function: str
    lines: Lines
    source: str
    element: str
    total: str
    kind: str  # numpy's letter for the source's type
    suffix: str
    zero_points: int = 0  # what the input's zero point adds to a total
    multiplier: int = 0
    epilogue: Epilogue | None = None


@dataclass(frozen=True)
class _Cumulate:
    function: str
    lines: Lines
    element: str
    total: str
    suffix: str
    exclusive: bool
    reverse: bool


@dataclass(frozen=True)
class _Determinant:
    count: int
    size: int
    element: str
    suffix: str


def reduce(node: Node, op: Reduce, machine: Machine) -> Kernel:
    source, output = node.inputs[0], node.output
    lines, bands = lines_of(source, op.axes)
    selects = op.function in ("max", "min")
    total = c_type(source.dtype) if selects else "int32_t" if op.rescale else total_type(source.dtype)
    if op.function == "mean" and not op.rescale and not source.is_float:
        total = "uint64_t"
    parameters = _Reduce(
        op.function,
        lines,
        c_type(source.dtype),
        c_type(output.dtype),
        total,
        source.dtype.kind,
        libm_suffix(source.dtype),
        source.zero_point * (1 if selects else lines.length),
        int(op.rescale.multipliers.item()) if op.rescale else 0,
        Epilogue.of(output, Clamp(), op.rescale) if op.rescale else None,
    )
    calls_libm = {"l2": 1, "log_sum": 1, "log_sum_exp": 2}.get(op.function, 0)
    function = Function(
        f"reduce_{op.function}_{lines.length}",
        "portable/reduce.c.j2",
        parameters,
        libm=bool(calls_libm) or (op.function == "l1" and source.is_float),
    )
    work = {"selects" if selects else op.function: 1, "passes": len(lines.along) * (1 + (calls_libm == 2))}
    traits = lines.traits(source.dtype), of_type(source.dtype, work), of_epilogue(parameters.epilogue)
    function = measured(function, machine, *traits)
    cost = source.count * (_LIBM_COST if calls_libm == 2 else 7) + output.count * (_LIBM_COST if calls_libm else 18)
    return Kernel(node, "c", function, Workload(Work(15), Work(machine.c_cost * cost / bands.rows)), Storage(bands))


def cumulate(node: Node, op: Cumulate, machine: Machine) -> Kernel:
    dtype = node.output.dtype
    lines, bands = lines_of(node.output, (op.axis,))
    parameters = _Cumulate(
        op.function, lines, c_type(dtype), total_type(dtype), libm_suffix(dtype), op.exclusive, op.reverse
    )
    calls_libm = 2 * (op.function == "log_sum_exp")
    name = f"running_{op.function}_{lines.length}"
    workload = Workload(Work(15), Work(machine.c_cost * (8 + _LIBM_COST * calls_libm) * node.output.count / bands.rows))
    function = Function(name, "portable/cumulate.c.j2", parameters, libm=bool(calls_libm))
    function = measured(function, machine, lines.traits(dtype), of_type(dtype, {"logarithms": calls_libm}))
    return Kernel(node, "c", function, workload, Storage(bands, in_place=True))


def determinant(node: Node, machine: Machine) -> Kernel:
    (count, size, _), dtype = node.inputs[0].shape, node.output.dtype
    parameters = _Determinant(count, size, c_type(dtype), libm_suffix(dtype))
    function = Function(f"determinant_{size}", "portable/determinant.c.j2", parameters, libm=True)
    function = measured(function, machine, of_type(dtype))
    workload = Workload(Work(20 + machine.c_cost * count * (3 * size**3 + 30 * size**2)))
    return Kernel(node, "c", function, workload, Storage(scratch=size * size * dtype.itemsize))
