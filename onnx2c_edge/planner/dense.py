"""A fully connected layer has a single row, so it is cut by its outputs: for short steps, or for several cores."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from onnx2c_edge.graph import Conv, Node
from onnx2c_edge.kernels import ALIGNMENT, Bands, Function, Kernel, Machine, Storage, Work, Workload, c_type, variants
from onnx2c_edge.kernels.footprint import sized
from onnx2c_edge.kernels.portable.building import declared
from onnx2c_edge.kernels.work import Cost

_CHOOSING = Work(c=25)  # to find a part, and pass its arguments on


@dataclass(frozen=True)
class _Parts:
    parameters: tuple[str, ...]
    arguments: tuple[tuple[str, ...], ...]  # of each part's call
    width: int


def is_dense(node: Node) -> bool:
    return isinstance(node.op, Conv) and node.op.groups == 1 and node.output.count == outputs_of(node)


def outputs_of(node: Node) -> int:
    return node.output.shape[-1] if node.output.shape else 1


def some_outputs(node: Node, first: int, end: int) -> Node:
    op, output = node.op, node.output
    assert isinstance(op, Conv)
    rescale = op.rescale and replace(op.rescale, multipliers=op.rescale.multipliers[first:end])
    scales = None if op.weight_scales is None else op.weight_scales[first:end]
    piece = replace(op, weights=op.weights[first:end], bias=op.bias[first:end], rescale=rescale, weight_scales=scales)
    return replace(node, op=piece, output=replace(output, shape=(*output.shape[:-1], end - first)))


def part_count(node: Node, most: int) -> int:
    """Of equal parts of a dense layer's outputs, each of whole words."""
    counts = range(2, most + 1)
    return max((n for n in counts if not (outputs_of(node) % n or node.output.nbytes % (n * ALIGNMENT))), default=1)


def in_parts(node: Node, most: int, machine: Machine) -> Iterator[Kernel]:
    """Kernels whose rows are such parts."""
    count = part_count(node, most)
    if count == 1 or not is_dense(node) or node.tail:
        return
    width = outputs_of(node) // count
    parts = (some_outputs(node, part * width, (part + 1) * width) for part in range(count))
    offers = [_by_name(variants(part, machine)) for part in parts]
    for name in offers[0]:
        if all(name in offered for offered in offers):  # that depends on each part's own weights
            yield _joined(node, [offered[name] for offered in offers], machine)


def _by_name(kernels: Sequence[Kernel]) -> dict[tuple[str, int], Kernel]:
    """Variants that differ in unrolling share a name."""
    found, seen = {}, Counter[str]()
    for kernel in kernels:
        found[kernel.variant, seen[kernel.variant]] = kernel
        seen[kernel.variant] += 1
    return found


def _joined(node: Node, parts: Sequence[Kernel], machine: Machine) -> Kernel:
    parts = [
        replace(part, constants=tuple(replace(each, name=f"part{number}_{each.name}") for each in part.constants))
        for number, part in enumerate(parts)
    ]
    constants = tuple(constant for part in parts for constant in part.constants)
    scratch = max(part.storage.scratch_bytes(1) for part in parts)
    parameters = [f"const {c_type(node.inputs[0].dtype)} *in", f"{c_type(node.output.dtype)} *out"]
    parameters += [f"const {element} *{name}" for element, name in declared(constants)]
    parameters += ["void *scratch"] * (scratch > 0) + ["int32_t first_part", "int32_t parts"]
    calls = _Parts(tuple(parameters), tuple(map(_arguments, parts)), parts[0].node.output.count)
    callees = tuple(part.function for part in parts)
    function = Function(f"dense_{outputs_of(node)}_in_parts", "library/parts.c.j2", calls, calls=callees)

    slowest = max(parts, key=lambda part: part.band_cost(1))
    spared = slowest.band_cost(1) - max(part.cost for part in parts)
    copies_weights = any(part.storage.copies_weights for part in parts)
    return Kernel(
        node,
        slowest.variant,
        sized(function, machine.sizes),
        Workload(_CHOOSING, slowest.work),
        Storage(Bands(len(parts), 1, whole=(0,)), scratch, copies_weights=copies_weights),
        constants,
        decodes=any(part.decodes for part in parts),
        price=Cost(machine.price(_CHOOSING), slowest.band_cost(1), Fraction(1), spared),
    )


def _arguments(part: Kernel) -> tuple[str, ...]:
    found = ["in", "out", *(constant.name for constant in part.constants)]
    found += ["scratch"] * (part.storage.scratch_bytes(1) > 0)
    if bands := part.storage.bands:
        found += ["0", "1"] if bands.run is None else [str(bands.run)]
    return tuple(found)
