"""A model is calibrated once, and can then be put in integer form by any number of recipes."""

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from onnx2c_edge import passes
from onnx2c_edge.fidelity import Fidelity
from onnx2c_edge.graph import Array, Conv, Graph, Node, Quantization, Tensor
from onnx2c_edge.passes.watch import after_step
from onnx2c_edge.quantize.affine import fuse_channel_affines
from onnx2c_edge.quantize.calibrate import calibrate
from onnx2c_edge.quantize.choose import choose_quantizations
from onnx2c_edge.quantize.drift import without_drift
from onnx2c_edge.quantize.examples import Examples, Samples
from onnx2c_edge.quantize.features import scaled_from_bits
from onnx2c_edge.quantize.floats import float_remainder
from onnx2c_edge.quantize.forms import MOVES
from onnx2c_edge.quantize.grids import held_range
from onnx2c_edge.quantize.magnitudes import join_magnitudes
from onnx2c_edge.quantize.notices import erased_operands, erased_parts, some, widened
from onnx2c_edge.quantize.recipe import Recipe, Types, Weights
from onnx2c_edge.quantize.recurrent import with_measured_recurrences
from onnx2c_edge.quantize.rewrite import rewrite
from onnx2c_edge.quantize.room import Room
from onnx2c_edge.quantize.rounding import rounded
from onnx2c_edge.quantize.splicing import spliced
from onnx2c_edge.quantize.thresholds import few_steps, with_fitted_thresholds
from onnx2c_edge.quantize.trimming import trimmed
from onnx2c_edge.quantize.weights import in_16_bits, least_steps
from onnx2c_edge.quantize.widening import Group, groups_to_widen, wide_states, with_followers

_FEWEST_TO_NARROW = 4  # weights in a channel; with fewer, its bias and multiplier outweigh any saving
_FEWEST_TO_PRUNE = 32  # with fewer, too few are left to make up for the others


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    source: Graph  # in float form
    notices: tuple[str, ...] = ()  # warnings for the user
    limits: Mapping[Tensor, tuple[float, float]] = field(default_factory=dict)  # beyond which its tensors are clipped
    samples: Samples = ()  # a few of those that it was calibrated on
    # On new data, an equalised channel of `source` may meet an upper limit that the model's own would not.
    unequalized: Graph | None = None
    gains: Mapping[Tensor, Array] = field(default_factory=dict)  # from its channels to those of `source`
    fidelity: Fidelity | None = None  # as calibration measured it
    floor: float | None = None  # that it is held to, unless the user chose the loss
    widest: str | None = None  # the place that most needs more than int8
    plainer: Callable[[], Iterator["Quantized"]] | None = None  # ever cheaper builds, for when this one doesn't fit
    types: Types | None = None  # that calibration chose


class Calibrated:
    """Of a graph whose nodes are joined. `wide_outputs` are int32."""

    def __init__(
        self,
        graph: Graph,
        examples: Examples,
        room: Room | None = None,
        *,
        equalize: bool = True,
        holds_back: bool = True,
        wide_outputs: frozenset[Tensor] = frozenset(),
    ) -> None:
        held_back = examples.held_back if holds_back else ()
        calibration = calibrate(graph, examples.alone("Calibrating"), held_back, room, equalize=equalize)
        self._unequalized, self.samples = graph, examples.kept if holds_back else examples.of_all
        self._holds_back = holds_back
        self._again = partial(Calibrated, graph, examples, room, equalize=equalize, wide_outputs=wide_outputs)
        self.calibration = trimmed(replace(calibration, in_int32=calibration.in_int32 | wide_outputs), self.samples)
        measured = [*self.samples, *room.outliers, *room.stirred] if room else self.samples
        self.graph = with_measured_recurrences(calibration.graph, measured)  # in float form
        self._rounded: dict[tuple[Tensor, Weights, Quantization, Quantization], Conv] = {}

    @cached_property
    def on_every_sample(self) -> "Calibrated":
        """With the same tensors, so that it takes the same recipes."""
        return self._again(holds_back=False) if self._holds_back else self

    @cached_property
    def integer_nodes(self) -> list[Node]:
        """Those that have a quantisation for all that they read and write."""
        chosen = choose_quantizations(self.graph, self.grids(Recipe()))
        found = []
        for node in self.graph.every_node:
            reals = {t for t in (*node.data_inputs, node.output) if t.is_float and t.value is None}
            if reals and reals <= chosen.keys():
                found.append(node)
        return found

    @cached_property
    def layers(self) -> list[Node]:
        """The convolutions whose weights a recipe can narrow."""
        return [n for n in self.integer_nodes if isinstance(n.op, Conv) and n.op.weights[0].size >= _FEWEST_TO_NARROW]

    @cached_property
    def _few_steps(self) -> dict[Tensor, tuple[int, int] | None]:
        """Of the layers that the model has quantised on both sides."""
        own = choose_quantizations(self.graph, {})
        return {node.output: few_steps(self.graph, node, own) for node in self.layers if node.inputs[0] in own}

    @cached_property
    def groups(self) -> list[Group]:
        """The tensors that can be int16, and must be so together."""
        return groups_to_widen(self.graph, self.calibration)

    def plainest(self, *, int16: bool = False) -> Recipe:
        """int8 but for the states, or int16 wherever it can be."""
        return Recipe(frozenset().union(*self.groups) if int16 else wide_states(self.graph, self.groups))

    def narrowed(self, recipe: Recipe, weights: Weights) -> Recipe:
        """With these weights in every layer that can have them. Plain bytes don't replace int16."""
        few = {node for node in self.layers if node.products[0].weights[0].size < _FEWEST_TO_PRUNE}
        narrow = {n.output: replace(weights, prune=0) if n in few else weights for n in self.layers}
        if weights.is_narrow:
            return replace(recipe, weights={**recipe.weights, **narrow})
        return replace(recipe, weights={**narrow, **recipe.weights})

    def not_narrowed(self, recipe: Recipe) -> Iterator[str]:
        """Tells one who asked for narrow weights of the layers that can't have them."""
        layers = {node.output for node in self.layers} - recipe.floats
        weighty = (n for n in self.graph.every_node if any(c.weights[0].size >= _FEWEST_TO_NARROW for c in n.products))
        others = [node for node in weighty if node.output not in layers]
        settled = {node for node in others if all(conv.rescale for conv in node.products)}
        for is_settled, reason in (False, "being recurrent or in float"), (True, "as the file fixes their arithmetic"):
            if names := list(dict.fromkeys(node.where for node in others if (node in settled) == is_settled)):
                yield f"the weights of {some(names)} are neither narrowed nor pruned, {reason}"

    def trial(self, recipe: Recipe) -> Graph:
        """The integer form alone. A layer is rounded only once for each choice."""
        return self._built(recipe, self.with_rounded_weights(recipe)).graph

    def apply(self, recipe: Recipe, *, asked_for_int16: bool = False, refine: bool = False) -> Quantized:
        """With all that the user should know of it. To `refine` the biases makes it differ from the recipe's trial."""
        graph, own = self.with_rounded_weights(recipe), choose_quantizations(self.graph, {})
        found = self._built(recipe, graph)
        if refine:
            outputs = {node.output for node in self.layers} - recipe.wide - recipe.floats - own.keys()
            found = self._built(recipe, without_drift(graph, found.graph, self.samples, outputs))
        wide = recipe.wide - with_followers(self.graph, recipe.floats)
        notices = (
            *self.calibration.notices,
            *widened(self.graph, () if asked_for_int16 else wide, recipe.weights),
            *found.notices,
        )
        on_purpose = self.calibration.saturating | self.calibration.cut_short
        watched = (t for t in found.limits if t not in own and t not in on_purpose)
        limits = {tensor: found.limits[tensor] for tensor in watched}
        return Quantized(
            found.graph, self.graph, notices, limits, self.samples, self._unequalized, self.calibration.gains
        )

    def grids(self, recipe: Recipe) -> dict[Tensor, Quantization]:
        calibration = self.calibration.after_floats(with_followers(self.graph, recipe.floats))
        return {tensor: calibration.grid(tensor, wide=tensor in recipe.wide) for tensor in calibration.ranges}

    def _built(self, recipe: Recipe, graph: Graph) -> Quantized:
        return rewritten(graph, self.grids(recipe), with_followers(self.graph, recipe.floats), calibrated=True)

    def with_rounded_weights(self, recipe: Recipe) -> Graph:
        """Still in float form, with the same tensors."""
        chosen = choose_quantizations(self.graph, self.grids(recipe), with_followers(self.graph, recipe.floats))
        layers = {node.output for node in self.layers}

        def narrowed(node: Node) -> Node:
            weights = recipe.weights.get(node.output, Weights())
            if node.output in recipe.floats:
                return node
            if weights.bits == 16:
                return node.with_products([in_16_bits(conv) for conv in node.products])
            if node.output not in layers or not chosen.keys() >= {node.inputs[0], node.output}:
                return node
            key = node.output, replace(weights, coded=False), chosen[node.inputs[0]], chosen[node.output]
            if key not in self._rounded:
                self._rounded[key] = self._round(node.products[0], *key)
            conv = self._rounded[key]
            return replace(node, op=conv if weights.storage == "bytes" else replace(conv, storage=weights.storage))

        return passes.with_each_node(self.graph, narrowed)

    def _round(self, conv: Conv, output: Tensor, wanted: Weights, source: Quantization, result: Quantization) -> Conv:
        if not (np.isfinite(conv.weights).all() and np.isfinite(conv.bias).all()):
            return conv
        if _needs_no_rounding(conv, wanted):
            steps = self._few_steps.get(output) if source.bits == 8 and not wanted.is_narrow else None
            return with_fitted_thresholds(conv, source, result, steps) if steps else conv
        # Where loud samples set the mean, an offset to suit them would drown the quiet inputs that int16 can hold.
        moments = self.calibration.moments[output]
        shift_bias = wanted.is_narrow or result.bits == 8 or moments.has_steady_mean
        return rounded(conv, moments, wanted, least_steps(conv, source, result), shift_bias=shift_bias)


def with_joined_nodes(graph: Graph) -> Graph:
    """Those that have one integer form together."""
    graph = passes.throughout(graph, lambda each: fuse_channel_affines(passes.merge_functions_of_one_tensor(each)))
    return after_step("join", passes.throughout(graph, join_magnitudes))


def rewritten(
    graph: Graph, grids: Mapping[Tensor, Quantization], floats: Set[Tensor], *, calibrated: bool
) -> Quantized:
    scaled = after_step("scale-features", scaled_from_bits(graph, grids, floats))
    chosen = choose_quantizations(scaled, grids, floats)
    result = after_step("rewrite", rewrite(scaled, chosen, floats))
    result = after_step("tabulate", passes.throughout(result, passes.tabulate))
    graph, source = spliced(graph), graph
    erased = () if grids else (*erased_parts(graph, chosen), *erased_operands(result))  # or a trial has judged it
    notices = (*erased, *float_remainder(result, calibrated=calibrated))
    unlimited = {node.output for node in graph.nodes if isinstance(node.op, MOVES)} | floats
    limits = {t: held_range(chosen[t]) for t in grids if t in chosen and t not in unlimited}
    return Quantized(result, source, notices, limits)


def _needs_no_rounding(conv: Conv, wanted: Weights) -> bool:
    """The model's own integers stay, if they are narrow enough."""
    if conv.weight_scales is None or not wanted.is_narrow:
        return conv.weight_scales is not None
    with np.errstate(all="ignore"):
        integers = np.nan_to_num(np.rint(conv.weights / np.abs(conv.weight_scales)[:, None, None, None]))
    fit = np.array_equal(integers, integers.clip(*wanted.ends)) and (wanted.bits != 1 or integers.all())
    return bool(fit and np.mean(integers == 0) >= wanted.prune)
