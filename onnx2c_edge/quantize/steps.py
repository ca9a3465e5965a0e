"""The steps by which a build can leave int8, and what each would be worth."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import (
    Array,
    Concat,
    Control,
    Convert,
    Fourier,
    Graph,
    Node,
    Port,
    Quantization,
    Result,
    Scatter,
    Tensor,
)
from onnx2c_edge.quantize.calibrated import Calibrated
from onnx2c_edge.quantize.choose import choose_quantizations
from onnx2c_edge.quantize.forms import MOVES
from onnx2c_edge.quantize.grids import LARGEST_WEIGHT, stored_type
from onnx2c_edge.quantize.probes import Disturbance, Probes, Values
from onnx2c_edge.quantize.recipe import Recipe, Weights
from onnx2c_edge.quantize.rewrite import rewrite
from onnx2c_edge.quantize.trials import real_values, rounded_inputs
from onnx2c_edge.quantize.widening import SMALL_INPUT, Group, work_of

_WIDE_WEIGHTS_COST = 4  # times that of int16 activations: they take twice the flash, and often sums of 64 bits
_UNKNOWN = 1e-3  # the effect that is assumed inside a branch or a loop, where no probe goes


@dataclass(frozen=True, eq=False)
class Step:
    kind: Literal["int16", "int16 weights", "float32"]
    tensors: Group  # to be widened, or the layer's output
    where: str
    cost: int  # in proportion to the time that it adds
    effect: float = 0.0  # the noise that it takes away


def taking(start: Recipe, steps: Iterable[Step]) -> Recipe:
    tensors: dict[str, frozenset[Tensor]] = {"int16": start.wide, "int16 weights": frozenset(), "float32": start.floats}
    for step in steps:
        tensors[step.kind] |= step.tensors
    weights = {**start.weights, **dict.fromkeys(tensors["int16 weights"], Weights(16))}
    return Recipe(tensors["int16"], weights, tensors["float32"])


def activation_steps(calibrated: Calibrated, start: Recipe) -> list[Step]:
    graph, groups = calibrated.graph, [group for group in calibrated.groups if not group <= start.wide]
    places = {port.tensor: f'input "{port.name}"' for port in graph.inputs}
    places |= {node.output: node.where for node in graph.every_node}
    order, works = {tensor: number for number, tensor in enumerate(places)}, work_of(graph, groups)
    firsts = {group: min(group, key=lambda tensor: order.get(tensor, len(order))) for group in groups}
    groups.sort(key=lambda group: order.get(firsts[group], len(order)))
    return [Step("int16", group, places.get(firsts[group], "a body's input"), works[group]) for group in groups]


def weight_steps(calibrated: Calibrated, start: Recipe) -> list[Step]:
    """Weights that the model has quantised stay as they are, and a lone weight is exact."""
    return [
        Step("int16 weights", frozenset([node.output]), node.where, _WIDE_WEIGHTS_COST * node.macs + 1)
        for node in calibrated.integer_nodes
        if node.output not in start.weights
        if node.products and all(conv.weight_scales is None for conv in node.products)
        if any(conv.weights[0].size > 1 and np.isfinite(conv.weights).all() for conv in node.products)
    ]


def float_steps(calibrated: Calibrated) -> list[Step]:
    """A move of one tensor follows that tensor. A transform in float32 is another build altogether."""
    steps = []
    for port in calibrated.graph.inputs:
        if port.tensor in calibrated.calibration.ranges and port.tensor.count > SMALL_INPUT:
            steps.append(Step("float32", frozenset([port.tensor]), f'input "{port.name}"', 4 * port.tensor.count))
    for node in calibrated.integer_nodes:
        joins = isinstance(node.op, Concat | Scatter)
        if joins or not isinstance(node.op, (*MOVES, Convert, Control, Result, Fourier)):
            steps.append(Step("float32", frozenset([node.output]), node.where, 1 + node.macs + node.output.count))
    return steps


def ranked(steps: Sequence[Step], calibrated: Calibrated, start: Recipe, probes: Probes) -> list[Step]:
    """Those go first that take away the most noise for their cost, from a build by this recipe."""
    graph, rounded = calibrated.graph, calibrated.with_rounded_weights(start).producers
    chosen = choose_quantizations(graph, calibrated.grids(start))
    outer = {*(port.tensor for port in graph.inputs), *graph.producers}

    def disturbance(step: Step) -> Disturbance:
        tensors = [tensor for tensor in step.tensors if tensor in outer]
        if step.kind == "int16" or not rounded.keys() >= set(tensors):
            return {tensor: partial(_rounded, tensor, chosen[tensor]) for tensor in tensors if tensor in chosen}
        if step.kind == "int16 weights":
            return {tensor: partial(oracle.evaluate_in, _in_8_bits(rounded[tensor])) for tensor in tensors}
        return {tensor: _alone(rounded[tensor], chosen) for tensor in tensors}

    disturbances = list(map(disturbance, steps))
    effects = probes.effects(disturbances, "Probing layers")
    found = [replace(s, effect=e if d else _UNKNOWN) for s, e, d in zip(steps, effects, disturbances, strict=True)]
    return sorted(found, key=lambda step: -step.effect / math.sqrt(step.cost))


def _rounded(tensor: Tensor, grid: Quantization, values: Values) -> Array:
    return oracle.dequantize(oracle.quantize(values[tensor], grid, stored_type(grid)), grid)


def _in_8_bits(node: Node) -> Node:
    """In float form, as the rewriting would round any weights that are not yet on their steps."""
    convs = []
    for conv in node.products:
        steps = np.abs(conv.weights).max(axis=(1, 2, 3), keepdims=True) / LARGEST_WEIGHT
        plain = np.rint(conv.weights / np.where(steps > 0, steps, 1)) * steps
        convs.append(conv if conv.weight_scales is not None else replace(conv, weights=plain))
    return node.with_products(convs)


def _alone(node: Node, chosen: Mapping[Tensor, Quantization]) -> Callable[[Values], Array]:
    """The node's integer form, between the float model's values."""
    given = list(dict.fromkeys(tensor for tensor in node.inputs if tensor.value is None))
    *inputs, output = (Port(tensor.name, tensor.shape, tensor.dtype, tensor) for tensor in (*given, node.output))
    try:
        built = rewrite(Graph(tuple(inputs), (output,), (node,)), chosen)
    except Refusal:
        return lambda values: np.full_like(values[node.output], np.nan if node.output.is_float else 0)

    def run(values: Values) -> Array:
        (result,) = oracle.run(built, rounded_inputs(built, [values[tensor] for tensor in given]))
        return real_values(built.outputs[0].tensor, result) if node.output.is_float else result

    return run
