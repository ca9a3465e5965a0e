"""The rest of a convolution's epilogue, for every kernel on every core: steps on each band that it has just written.

Each step runs in place with its own rounding, so the bits are those of the separate layers with no tensor between.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from onnx2c_edge.graph import INT8, Clamp, Conv, Lookup, Node, Tail, Tensor, is_whole_bits, stored_limits
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.footprint import sized
from onnx2c_edge.kernels.kernel import Function, Kernel
from onnx2c_edge.kernels.machine import Machine, Variants
from onnx2c_edge.kernels.portable.building import declared
from onnx2c_edge.kernels.work import Cost, Work, Workload

_FEWEST_CLAMPED = 64  # elements, for a pass over them to earn its call
_CALL = Work(c=20)


@dataclass(frozen=True)
class _Calls:
    parameters: tuple[str, ...]
    arguments: tuple[tuple[str, ...], ...]  # of each call


def with_clamp_in_tail(node: Node, machine: Machine) -> Node:
    """A table takes in the clamp before it for nothing, and some cores clamp words quicker than single outputs."""
    conv, source = node.op, node.parts[0].output
    if not isinstance(conv, Conv) or source.dtype != INT8:
        return node
    low, high = stored_limits(source, conv.clamp)
    clamped = np.arange(-128, 128).clip(low, high)
    if node.tail and isinstance(lookup := node.tail[0].op, Lookup):
        tail = (replace(node.tail[0], op=Lookup(lookup.table[clamped + 128])), *node.tail[1:])
    elif _clamps_apart(conv, source, machine):
        tail = (Tail(Lookup(clamped.astype(INT8)), replace(source), (None,)), *node.tail)
    else:
        return node
    return replace(node, op=replace(conv, clamp=Clamp()), tail=tail)


def _clamps_apart(conv: Conv, output: Tensor, machine: Machine) -> bool:
    low, high = stored_limits(output, conv.clamp)
    if conv.leeway:  # an epilogue that reads its zero point only saturates
        return conv.leeway.limits or (conv.leeway.output and (low, high) != stored_limits(output, Clamp()))
    return machine.target.clamps_words and not is_whole_bits(low, high) and output.count >= _FEWEST_CLAMPED


def with_tail(node: Node, parts: Sequence[Node], machine: Machine, variants: Variants) -> list[Kernel]:
    """Each variant of the first part, with the best of each other one that takes the same bands. All are priced."""
    heads, *steps = (variants(part, machine) for part in parts)

    def best(offered: Sequence[Kernel], rows: int) -> Kernel:
        suited = (kernel for kernel in offered if rows in (1, kernel.rows))
        return min(suited, key=lambda kernel: kernel.function.code_bytes if machine.compresses else kernel.cost)

    return [_joined(node, head, [best(offered, head.rows) for offered in steps], machine) for head in heads]


def _joined(node: Node, head: Kernel, steps: Sequence[Kernel], machine: Machine) -> Kernel:
    constants, arguments = list(head.constants), [_arguments(head, ["in"], head)]
    later = range(1, len(node.inputs))
    names = {node.inputs[at]: f"in{at}" for at in reversed(later)}  # any other operand is what the last step wrote
    for number, step in enumerate(steps, 1):
        own = replace(step, constants=tuple(replace(each, name=f"{each.name}{number}") for each in step.constants))
        constants += own.constants
        arguments.append(_arguments(own, [names.get(each, "out") for each in step.node.inputs], head))

    scratch = max(kernel.storage.scratch for kernel in (head, *steps))
    storage = replace(head.storage, scratch=scratch)
    if bands := storage.bands:
        whole = tuple(at for at in later if node.inputs[at].shape != node.output.shape)
        storage = replace(
            storage, bands=replace(bands, whole=whole, beside=tuple(at for at in later if at not in whole))
        )

    pointers = [f"const {c_type(tensor.dtype)} *in{at or ''}" for at, tensor in enumerate(node.inputs)]
    pointers += [f"{c_type(node.output.dtype)} *out", *(f"const {kind} *{name}" for kind, name in declared(constants))]
    pointers += ["void *scratch"] * storage.has_scratch
    parameters = *pointers, *(f"int32_t {name}" for name in head.storage.band_arguments)
    calls = tuple(kernel.function for kernel in (head, *steps))
    stem = "_".join(function.stem for function in calls[:2])
    function = Function(stem, "tail.c.j2", _Calls(parameters, tuple(arguments)), calls=calls)
    workload, price = _totals(head, steps, machine)
    return replace(
        head,
        node=node,
        function=sized(function, machine.sizes),
        workload=workload,
        storage=storage,
        constants=tuple(constants),
        price=price,
    )


def _arguments(kernel: Kernel, inputs: Sequence[str], head: Kernel) -> tuple[str, ...]:
    found = [*inputs, "out", *(constant.name for constant in kernel.constants)]
    found += ["scratch"] * kernel.storage.has_scratch
    if kernel is head:
        return *found, *head.storage.band_arguments
    return (*found, _count(kernel, head)) if kernel.storage.bands else tuple(found)


def _count(step: Kernel, head: Kernel) -> str:
    """A step's last argument, from the band that the head gets."""
    assert step.storage.bands and step.storage.bands.run
    if head.storage.bands is None or head.rows == 1:
        return str(step.rows * step.storage.bands.run)
    share = Fraction(step.storage.bands.run, head.storage.bands.run or 1)
    divided = f" / {share.denominator}" if share.denominator > 1 else ""
    return head.storage.band_arguments[-1] + divided + (f" * {share.numerator}" if share.numerator > 1 else "")


def _totals(head: Kernel, steps: Sequence[Kernel], machine: Machine) -> tuple[Workload, Cost]:
    """Each part keeps its own price, since they don't meet the caches alike."""
    assert head.price
    workload = replace(head.workload, fixed=head.workload.fixed + _CALL)
    price = replace(head.price, fixed=head.price.fixed + machine.price(_CALL))
    for step in steps:
        assert step.price
        pieces = float(step.rows * step.price.pieces_per_row / math.ceil(head.rows * price.pieces_per_row))
        own = step.workload
        workload = replace(
            workload, fixed=workload.fixed + own.fixed, per_piece=workload.per_piece + pieces * own.per_piece
        )
        price = replace(
            price, fixed=price.fixed + step.price.fixed, per_piece=price.per_piece + pieces * step.price.per_piece
        )
    return workload, price
