"""Decision trees as tables and one loop, and probabilities from pairs of classes."""

import numpy as np

from onnx2c_edge.graph import Array, Node
from onnx2c_edge.graph.classical import COUPLING_TOLERANCE, COUPLING_TURNS, LEAST_CHANCE, Forest, key_type
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.kernel import Bands, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.portable.building import c_function, c_kernel, declared
from onnx2c_edge.kernels.portable.soft_float import USUAL_COUPLING_TURNS
from onnx2c_edge.kernels.work import Work


def forest(node: Node, op: Forest) -> Kernel:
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
    constants = tuple(Constant(*each) for each in tables.items())
    function = c_function(
        node,
        f"forest_of_{len(op.roots)}",
        "forest",
        key=c_type(key),
        bits=8 * key.itemsize if source.is_float else 0,
        tables=declared(constants),
        features=features,
        keys=len(used),
        low_nan_keys=int(np.count_nonzero(used < features)),  # these put NaN below every threshold, and the rest above
        trees=len(op.roots),
        width=width,
        targets=targets,
        combine=op.combine,
        neutral=op.neutral,
    )
    trees = len(op.roots)
    scattered = 1.4 * depth + trees * (1 + width / 3)  # a split reads three tables, often beside what its parent read
    work = rows * Work(c=15 * len(used) + trees * (6 + 7 * width) + 11.5 * depth + 8 * targets, lookups=scattered)
    storage = Storage(Bands(rows, rows, run=1), scratch=(len(used) + 1) * key.itemsize)
    return c_kernel(node, function, 30, work, storage, constants)


def couple(node: Node) -> Kernel:
    rows, classes = node.output.shape
    limits = {"least": LEAST_CHANCE, "turns": COUPLING_TURNS, "tolerance": COUPLING_TOLERANCE}
    function = c_function(node, f"couple_{classes}", "couple", (), classes=classes, **limits)
    storage = Storage(Bands(rows, rows, run=1), scratch=4 * classes * (classes + 1))
    return c_kernel(node, function, 30, Work(c=rows * classes**2 * (20 + 30 * USUAL_COUPLING_TURNS)), storage)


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
    trees = np.broadcast_to(0 if shared else owners[:, None], ends.shape)[ends]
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
