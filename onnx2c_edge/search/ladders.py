"""Recipes in order, each a small step from the one before, so that a few whole checks find the right one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from onnx2c_edge import oracle
from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import Conv, Node, Origin, Tensor
from onnx2c_edge.kernels import stored_bytes
from onnx2c_edge.passes.dead_channels import remove_dead_channels
from onnx2c_edge.progress import tracked
from onnx2c_edge.quantize import Calibrated, Recipe, Weights
from onnx2c_edge.quantize.probes import Probes
from onnx2c_edge.quantize.steps import activation_steps, ranked, taking

Change: TypeAlias = tuple[Tensor, Weights]  # of one layer

_PROBING = 2e10  # the work that it may take
_PROBE = Weights(4)  # its error is well above float32's, and small enough to pass through the model in proportion
_CHOICES = (
    *(Weights(bits) for bits in range(8, 1, -1)),
    Weights("ternary"),
    Weights(4, prune=0.5),
    Weights(3, prune=0.75),
)
_TOLL = 1.03  # on an entropy-coded layer's size, for the time that it takes to decode


@dataclass(frozen=True)
class Offer:
    """One way to store a layer."""

    weights: Weights
    size: float
    effect: float


def widening(calibrated: Calibrated, start: Recipe) -> list[Recipe]:
    """Up to int16 throughout. Those tensors go first whose rounding does the most harm, for the least work."""
    probes = Probes(calibrated.graph, calibrated.samples, _PROBING)
    steps = ranked(activation_steps(calibrated, start), calibrated, start, probes)
    return [taking(start, steps[:count]) for count in range(len(steps) + 1)]


def narrowing(calibrated: Calibrated, start: Recipe) -> list[Change]:
    """Down to the smallest weights. Each step is the one that does the least harm for each byte that it saves."""
    steps = [(*step, layer) for layer, offers in _offers(calibrated, start).items() for step in descent(offers)]
    return [(layer, offer.weights) for _, offer, layer in sorted(steps, key=lambda step: step[0])]


def rungs(start: Recipe, changes: Sequence[Change]) -> list[Recipe]:
    ladder = [start]
    for layer, weights in changes:
        ladder.append(replace(start, weights={**ladder[-1].weights, layer: weights}))
    return ladder


def descent(offers: Sequence[Offer]) -> Iterator[tuple[float, Offer]]:
    """From the first along the lower convex hull, with the harm that each step does for a byte, which never falls."""
    at, price = offers[0], -math.inf
    while smaller := {x: (x.effect - at.effect) / (at.size - x.size) for x in offers if x.size < at.size}:
        at = min(smaller, key=smaller.__getitem__)
        price = max(price, smaller[at])
        yield price, at


def _offers(calibrated: Calibrated, start: Recipe) -> dict[Tensor, list[Offer]]:
    """One partial run says how much a layer's error matters. Its other choices only have to be run alone."""
    layers = [node.output for node in calibrated.layers if node.output in calibrated.graph.producers]
    layers = [layer for layer in layers if layer not in start.floats and start.weights.get(layer) != Weights(16)]
    rounded: dict[Weights, dict[Tensor, Node]] = {}
    stored: dict[Weights, Mapping[tuple[str, tuple[Origin, ...]], Conv]] = {}
    for choice in tracked(_CHOICES, "Rounding weights"):
        recipe = replace(start, weights={**start.weights, **dict.fromkeys(layers, choice)})
        rounded[choice] = calibrated.with_rounded_weights(recipe).producers
        with suppress(Refusal):
            live = remove_dead_channels(calibrated.trial(recipe)).nodes
            stored[choice] = {(n.output.name, n.origins): n.op for n in live if isinstance(n.op, Conv) and n.op.rescale}
    probes = Probes(calibrated.graph, calibrated.samples, _PROBING)
    disturbances = [{layer: partial(oracle.evaluate_in, rounded[_PROBE][layer])} for layer in layers]
    effects = dict(zip(layers, probes.effects(disturbances, "Probing layers"), strict=True))
    errors = probes.errors(nodes[layer] for nodes in rounded.values() for layer in layers)

    def offers(layer: Tensor) -> Iterator[Offer]:
        sensitivity = effects[layer] / (errors[rounded[_PROBE][layer]] or math.inf)
        for choice, convs in stored.items():
            if conv := convs.get((layer.name, rounded[choice][layer].origins)):
                effect = sensitivity * errors[rounded[choice][layer]]
                if choice.storage != "coded":
                    yield Offer(choice, stored_bytes(conv), effect)
                yield Offer(replace(choice, coded=True), _TOLL * stored_bytes(replace(conv, storage="coded")), effect)

    return {layer: found for layer in layers if (found := list(offers(layer)))}
