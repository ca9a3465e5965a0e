"""From a seed to a case. The model does not depend on whether the case is emulated."""

import functools
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from fuzz import recipes
from fuzz.builder import Builder, Rejected, Value
from fuzz.cases import Case, Settings
from fuzz.disguises import DISGUISES
from fuzz.draft import Draft, needed, reads
from onnx2c_edge.graph import Array
from onnx2c_edge.importers.onnx.reading import OPSETS

CORES = (
    "cortex-m0plus",
    "cortex-m3",
    "cortex-m4",
    "cortex-m7",
    "cortex-m33",
    "cortex-m55",
    "rv32imc",
    "cortex-a53",
    "cortex-a76",
)
_FIRST_QDQ_OPSET = 10
# The chance of each, and the range of its share.
_BUDGETS = {"ram": (0.3, (-0.2, 1)), "flash": (0.1, (0.75, 1)), "step_budget": (0.12, (0.1, 0.8))}
_TWO_ARENAS, _FLOAT16 = 0.12, 0.1  # their chances


def generate(seed: int, emulated: float = 0.0, only: Collection[str] = (), core: str | None = None) -> Case:
    """`emulated` is the chance that it runs under QEMU. `only` names modules of recipes, or recipes."""
    among = [each for each in recipes.all_recipes() if not only or each.module in only or each.name in only]
    if not among:
        raise ValueError(f"no recipe or module of recipes is called {' or '.join(only)}")
    for attempt in range(100):
        with suppress(Rejected):
            return _case(np.random.default_rng([seed, attempt]), among, emulated, core)
    raise ValueError(f"no recipe applies, of {', '.join(each.name for each in among)}")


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


def grown(b: Builder, among: list[recipes.Recipe], kind: str) -> tuple[onnx.ModelProto, dict[str, str]]:
    """A model and its states. `kind` is how it starts: "free", or from an "image", a "signal" or a "state"."""
    _begin(b, kind)
    started = len(b.pool)
    recipes.grow(b, b.choice([1, 2] if kind == "signal" else [1, 2, 2, 3, 3, 4, 5, 6, 8]), among)
    b.require(len(b.pool) > started)
    outputs, states = _outputs(b), {}
    if kind == "state":
        outputs.append(b.offer(b.node("Tanh", b.pick(shape=b.inputs[0].shape))))
        states = {b.inputs[0].name: outputs[-1].name}
    model = b.model(needed(b.protos, [value.name for value in outputs]), [value.declaration for value in outputs])
    b.require(model.graph.input and model.graph.node)
    return model, states


def _case(rng: np.random.Generator, among: list[recipes.Recipe], emulated: float, core: str | None) -> Case:
    opset = any_opset(rng)
    quantized = opset >= _FIRST_QDQ_OPSET and rng.random() < 0.3
    b = Builder(rng, opset, quantized, extreme=rng.random() < 0.25)
    network = b.chance(0.9 if quantized else 0.45)
    among = [each for each in among if each.integer or not network] or among
    kind = b.choice(["free"] * 5 + ["image", "image", "signal", "state"]) if network else "free"
    model, states = grown(b, among, kind)
    if b.chance(0.03):
        model.graph.input.append(b.input(b.shape(2)).declaration)  # which nothing reads
    samples = {each.name: b.known[each.name].values for each in model.graph.input}
    given = {name: values for name, values in samples.items() if name not in states}
    b.require(given and states.keys() <= samples.keys())
    options = _numbers(b, network) | _interface(b, given, 0 if states else 0.8 if kind == "signal" else 0.04)
    options |= {"states": states} if states else {}
    budgets = {key: round(b.real(*shares), 2) for key, (chance, shares) in _BUDGETS.items() if b.chance(chance)}
    board, flag = b.choice(CORES), b.choice(["-O2", "-O2", "-Os", "-O0"])
    emulate = flag if b.chance(emulated) else None
    options |= {option: True for option in DISGUISES if b.chance(0.06)}
    if not (quantized or options.keys() & {"calibrate", "raw_input"}) and b.chance(0.1):
        reach = max(float(np.abs(x[np.isfinite(x)].astype(float)).max(initial=1e-3)) for x in given.values())
        options |= {"input_range": [-reach, reach]} if reach < 1e30 else {}
    if b.chance(0.5 if kind == "image" else 0.15):
        options["cores"] = b.choice([2, 2, 3, 4])
    if b.chance(_TWO_ARENAS):
        budgets["slow_ram"] = round(b.real(0, 0.8), 2)
    if b.chance(0.2):
        options["no_assembly"] = True
    if not quantized and b.chance(_FLOAT16):
        options = {key: value for key, value in options.items() if key not in ("weights", "prune", "max_loss")}
        options["precision"] = "float16"
        if not options.keys() & {"calibrate", "input_range"}:  # samples beyond the range try the check for overflow
            options |= {"calibrate": True} if "raw_input" in options else {"input_range": [-1, 1]}
        board = b.choice([board, "cortex-m55", "cortex-m55", "cortex-a76"])
    return Case(model, samples, Settings(core or board, options, budgets, emulate))


def _begin(b: Builder, kind: str) -> None:
    """Gives the recipes a start from which some options have work to do."""
    if kind == "image":  # large enough for bands of rows to pay
        b.offer(b.input((1, b.choice([1, 3, 4, 8]), b.integer(10, 26), b.integer(6, 20))))
    elif kind == "signal":
        x = b.offer(b.input((1, b.channels(), b.integer(16, 30))))
        for _ in range(b.integer(1, 2)):
            weights = b.weights((b.channels(), x.shape[1], b.integer(2, 3)))
            spacing = b.choice([{"dilations": [b.integer(1, 3)]}, {"strides": [b.integer(1, 2)]}])
            x = b.offer(b.node("Conv", x, weights, b.bias(weights.shape[0], x, weights), **spacing))
    elif kind == "state":
        state = b.offer(b.input(b.shape(b.integer(2, 4))))
        b.offer(b.node("Add", state, b.offer(b.input(state.shape))))


def _outputs(b: Builder) -> list[Value]:
    """All that nothing reads, and at times a tensor that is read, or an input."""
    read, given = set(reads(b.protos)), {value.name for value in b.inputs}
    chosen = [value for value in b.pool if value.name not in read and value.name not in given]
    if b.chance(0.25):
        chosen.append(b.choice(b.pool))
    b.require(chosen)
    return [chosen[index] for index in b.rng.permutation(len(chosen)) if chosen[index] not in chosen[:index]]


def _numbers(b: Builder, network: bool) -> dict[str, Any]:
    """The options that choose the arithmetic."""
    if not b.chance(0.1 if b.quantized else 0.75 if network else 0.3):
        return {"weights": "int8"} if b.chance(0.05) else {}
    narrow = b.choice(["int7", "int6", "int5", "int4", "int4", "int3", "int2", "int1", "ternary"])
    choices: list[dict[str, Any]] = [
        *[{}] * 8,
        *[{"precision": "int16"}] * 4,
        *[{"weights": narrow}] * 3,
        {"prune": 0.5},
        {"weights": narrow, "prune": 0.75},
        {"weights": narrow, "precision": "int16"},
        b.choice([{"precision": "mixed", "max_loss": 2}, {"weights": "auto", "max_loss": 2}]),
    ]
    return {"calibrate": True} | b.choice(choices)


def _interface(b: Builder, samples: dict[str, Array], streaming: float) -> dict[str, Any]:
    options: dict[str, Any] = {"optimize": b.choice(["speed", "balanced", "ram", "size"])}
    name, first = next(iter(samples.items()))
    is_image = first.ndim == 5
    if b.chance(0.4 if is_image else 0.05):
        options["io_layout"] = "nhwc"
    if b.chance(streaming):
        options["stream"] = True
    elif b.chance(0.3 if "io_layout" in options and is_image else 0.03):
        options["push_rows"] = True
    if b.chance(0.1):
        options["self_test"] = True
    if b.chance(0.1) and first.dtype == np.float32 and first.size and np.isfinite(first).all() and np.ptp(first):
        limits = np.iinfo(kind := b.choice(["uint8", "int16"]))
        scale = float(np.ptp(first)) / (limits.max - limits.min)
        mean = limits.min - float(first.min()) / scale
        mean = round(mean) if kind == "uint8" else mean  # a layer pads with the nearest byte: docs/generated-code.md
        options |= {"raw_input": {name: kind}, "input_mean": {name: mean}, "input_scale": {name: scale}}
    return options
