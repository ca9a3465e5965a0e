"""Decision trees as tables and one loop, and probabilities from pairs of classes."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array, Node
from onnx2c_edge.graph.classical import COUPLING_TOLERANCE, COUPLING_TURNS, LEAST_CHANCE, Forest, key_type
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.footprint import measured
from onnx2c_edge.kernels.footprint.pieces import of_type
from onnx2c_edge.kernels.kernel import Bands, Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.work import Work, Workload

_TYPICAL_TURNS = 5


@dataclass(frozen=True)
class _Forest:
    element: str
    key: str
    bits: int  # of a float input, or 0
    total: str
    tables: tuple[tuple[str, str], ...]  # type and name
    features: int
    keys: int
    low_nan_keys: int  # the first keys put NaN below every threshold, and the rest above
    trees: int
    width: int
    targets: int
    combine: str
    neutral: float


@dataclass(frozen=True)
class _Couple:
    classes: int
    least: float = LEAST_CHANCE
    turns: int = COUPLING_TURNS
    tolerance: float = COUPLING_TOLERANCE


def forest(node: Node, op: Forest, machine: Machine) -> Kernel:
    source, (rows, targets), width = node.inputs[0], node.output.shape, op.leaves.shape[1]
    features, key = source.shape[1], key_type(source.dtype)
    used, tested = np.unique(op.features + features * op.nan_is_above, return_inverse=True)
    owners, depth = _owners_and_depth(op)
    layouts = (_leaf_tables(op, owners, shared=shared) for shared in (True, False))
    tables = {
        "features": _narrowed(used % features),
        "roots": _narrowed(op.roots),
        "tested": _narrowed(tested),
        "thresholds": op.thresholds,
        **min(layouts, key=lambda layout: sum(table.nbytes for table in layout.values())),
        **({"first_targets": _narrowed(op.first_targets)} if width < targets else {}),
        **({"base": op.base} if op.base.any() else {}),
    }
    parameters = _Forest(
        c_type(source.dtype),
        c_type(key),
        8 * key.itemsize * source.is_float,
        c_type(node.output.dtype),
        tuple((c_type(table.dtype), name) for name, table in tables.items()),
        features,
        len(used),
        int(np.count_nonzero(used < features)),
        len(op.roots),
        width,
        targets,
        op.combine,
        op.neutral,
    )
    function = Function(f"forest_of_{len(op.roots)}", "portable/forest.c.j2", parameters)
    work = {"selects": op.combine != "sum", "base": "base" in tables, "wide leaves": width > 1, "targets": targets > 1}
    keys = {f"{parameters.bits}-bit floats": 1, "low keys": parameters.low_nan_keys > 0, "tables": len(tables)}
    function = measured(function, machine, of_type(node.output.dtype, work), keys)
    cost = machine.c_cost * (15 * len(used) + len(op.roots) * (12 + 8 * width) + 14 * depth + 8 * targets)
    storage = Storage(Bands(rows, rows, run=1), scratch=(len(used) + 1) * key.itemsize)
    return Kernel(
        node, "c", function, Workload(Work(30), Work(cost)), storage, tuple(Constant(*each) for each in tables.items())
    )


def couple(node: Node, machine: Machine) -> Kernel:
    rows, classes = node.output.shape
    function = measured(Function(f"couple_{classes}", "portable/couple.c.j2", _Couple(classes)), machine)
    workload = Workload(Work(30), Work(machine.c_cost * classes**2 * (20 + 30 * _TYPICAL_TURNS)))
    return Kernel(node, "c", function, workload, Storage(Bands(rows, rows, run=1), scratch=4 * classes * (classes + 1)))


def _owners_and_depth(op: Forest) -> tuple[Array, int]:
    """The tree of each split, and the sum of the trees' longest paths."""
    heights = [0] * len(op.branches)
    for split, branches in reversed(list(enumerate(op.branches.tolist()))):
        heights[split] = 1 + max(heights[branch] if branch >= 0 else 0 for branch in branches)
    owners = np.searchsorted(op.roots, np.arange(len(heights)), "right") - 1
    return owners, sum(heights[root] for root in op.roots.tolist())


def _leaf_tables(op: Forest, owners: Array, *, shared: bool) -> dict[str, Array]:
    """Equal leaves are stored once: in the whole forest, or in each tree, whose branches then need fewer bits."""
    ends = op.branches < 0
    trees = np.broadcast_to(owners[:, None], ends.shape)[ends] * (not shared)
    values, kinds = np.unique(op.leaves, axis=0, return_inverse=True)
    kept, places = np.unique(trees * len(values) + kinds.ravel()[~op.branches[ends]], return_inverse=True)
    firsts = np.searchsorted(kept, np.arange(len(op.roots)) * len(values))
    branches = op.branches - np.arange(len(op.branches))[:, None]
    branches[ends] = firsts[trees] - places
    tables = {"branches": _narrowed(branches), "leaves": values[kept % len(values)]}
    return tables if shared else tables | {"first_leaves": _narrowed(firsts)}


def _narrowed(values: Array) -> Array:
    types = (np.iinfo(name) for name in ("int8", "uint8", "int16", "uint16", "int32"))
    return values.astype(next(each.dtype for each in types if each.min <= values.min() and values.max() <= each.max))
