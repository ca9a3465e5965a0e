"""From a seed to a case. The model does not depend on whether the case is emulated."""

import functools
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx
from msgspec.structs import replace

from fuzz import recipes
from fuzz.builder import Builder, Rejected, Value
from fuzz.cases import AnyCase, Case, TfliteCase
from fuzz.dice import Dice
from fuzz.disguises import DISGUISES
from fuzz.draft import Draft, needed, reads
from fuzz.settings import EMULATED, Subject, drawn_settings
from fuzz.starts import STARTS
from fuzz.tflite.campaign import network, samples
from fuzz.tflite.signals import signal_network, sounds
from onnx2c_edge.graph import INT8
from onnx2c_edge.importers.onnx.reading import OPSETS

# Of each 25 seeds. "layers" are TFLite's too: those of most networks, in int8.
SOURCES = {"onnx": 19, "tflite": 3, "layers": 2, "signal": 1}
_LAYERS = ("conv", "depthwise", "dense") * 3 + ("pool", "binary", "totals", "softmax", "pad", "leaky", "requantize")
_FIRST_QDQ_OPSET = 10


@dataclass(frozen=True)
class Draw:
    """What a campaign draws from. By default that is everything."""

    emulated: float = EMULATED  # the chance that a case runs under QEMU
    recipes: tuple[str, ...] = ()  # of ONNX models, or modules of them
    sources: tuple[str, ...] = ()
    board: str | None = None  # in place of each seed's own

    def case(self, seed: int) -> AnyCase:
        dice = Dice(np.random.default_rng(seed))
        sources = self.sources or (["onnx"] if self.recipes else SOURCES)
        source = dice.choice([each for each in sources for _ in range(SOURCES[each])])
        return generate(seed, self) if source == "onnx" else _tflite_case(seed, source, dice, self)


def generate(seed: int, draw: Draw = Draw()) -> Case:
    """A case of an ONNX model."""
    only = draw.recipes
    among = [each for each in recipes.all_recipes() if not only or each.module in only or each.name in only]
    for attempt in range(100):
        with suppress(Rejected):
            return _onnx_case(np.random.default_rng([seed, attempt + 1]), among, draw)
    raise ValueError(f"no recipe applies, of {', '.join(only)}")


@functools.cache
def opsets() -> range:
    """Those that both the compiler and onnxruntime take."""
    for newest in reversed(OPSETS):
        with suppress(Rejected):
            Draft(newest).node("Relu", 1.0)
            break
    return range(OPSETS[0], newest + 1)


def any_opset(rng: np.random.Generator) -> int:
    # From opset 13 on, most operators have their present form.
    return int(rng.choice([each for each in opsets() if each >= 13] if rng.random() < 0.65 else opsets()))


def grown(b: Builder, among: list[recipes.Recipe], start: str) -> tuple[onnx.ModelProto, dict[str, str]]:
    """A model and its states."""
    STARTS[start].begin(b)
    started, steps = len(b.pool), b.choice(STARTS[start].steps)
    recipes.grow(b, steps, among)
    b.require(len(b.pool) > started or not steps)
    outputs, states = _outputs(b), {}
    if start == "state":
        outputs.append(b.offer(b.node("Tanh", b.pick(shape=b.inputs[0].shape))))
        states = {b.inputs[0].name: outputs[-1].name}
    model = b.model(needed(b.protos, [value.name for value in outputs]), [value.declaration for value in outputs])
    b.require(model.graph.input and model.graph.node)
    return model, states


def _onnx_case(rng: np.random.Generator, among: list[recipes.Recipe], draw: Draw) -> Case:
    opset = any_opset(rng)
    quantized = opset >= _FIRST_QDQ_OPSET and rng.random() < 0.3
    b = Builder(rng, opset, quantized, extreme=rng.random() < 0.25)
    is_network = b.chance(0.9 if quantized else 0.65)
    among = [each for each in among if each.integer or not is_network] or among
    starts = [name for name, each in STARTS.items() for _ in range(each.weight)]
    start = b.choice(starts) if is_network and not draw.recipes else "free"
    model, states = grown(b, among, start)
    if b.chance(0.03):
        model.graph.input.append(b.input(b.shape(2)).declaration)  # which nothing reads
    every = {each.name: b.known[each.name].values for each in model.graph.input}
    given = {name: values for name, values in every.items() if name not in states}
    b.require(given and states.keys() <= every.keys())
    disguises = {option: True for option in DISGUISES if b.chance(0.06)}
    settings = drawn_settings(b, Subject(given, quantized, is_network, start, states), draw.emulated, draw.board)
    return Case(model, every, replace(settings, options=settings.options | disguises))


def _tflite_case(seed: int, source: str, dice: Dice, draw: Draw) -> TfliteCase:
    if source == "signal":
        net = signal_network(seed)
    elif source == "layers":
        net = network(seed, [dice.choice(_LAYERS) for _ in range(dice.integer(1, 4))], INT8)
    else:
        net = network(seed)
    given = {"input0": sounds(net) if source == "signal" else samples(net)}
    subject = Subject(given, is_quantized=not net.is_real, is_network=source != "signal")
    return TfliteCase(net.content, given, drawn_settings(dice, subject, draw.emulated, draw.board))


def _outputs(b: Builder) -> list[Value]:
    """All that nothing reads, and at times a tensor that is read, or an input."""
    read, given = set(reads(b.protos)), {value.name for value in b.inputs}
    chosen = [value for value in b.pool if value.name not in read and value.name not in given]
    if b.chance(0.25):
        chosen.append(b.choice(b.pool))
    b.require(chosen)
    return [chosen[index] for index in b.rng.permutation(len(chosen)) if chosen[index] not in chosen[:index]]
