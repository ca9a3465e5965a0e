"""The draw of how a model is built: its board, options and budgets."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzz.cases import Settings
from fuzz.dice import Dice
from onnx2c_edge.graph import Array
from onnx2c_edge.profile import Board, board_names, load_board, profile_names

EMULATED = 0.5

# How often each target is drawn, against 2 for any other: some have far more kernels, or boards that differ.
_WEIGHTS = {"dsp": 4, "helium": 3, "neon": 3, "xtensa": 1, "portable": 1}
_TUNED = ("block", "dense")  # starts, whose kernels are mostly for int8
_WITH_HALVES = ("cortex-m55", "cortex-m85", "cortex-a76", "raspberry-pi-5")
_SKIPPING_ZEROS = ("rp2040", "rp2040", "rp2350", "stm32l4r5", "nrf52840", "esp32-c3")  # some with a slow flash
_RESERVABLE = {"armv6m": "r9", "armv7m": "r9", "dsp": "r9", "helium": "r9", "rv32": "s11"}
# The chance of each, and the range of its share.
_BUDGETS = {
    "ram": (0.12, (-0.2, 1)),
    "slow_ram": (0.05, (0, 0.8)),
    "flash": (0.04, (0.75, 1)),
    "step_budget": (0.08, (0.1, 0.8)),
}


@dataclass(frozen=True)
class Subject:
    """What the draw needs to know of a model."""

    samples: Mapping[str, Array]  # of the inputs that are no state
    is_quantized: bool
    is_network: bool  # all its operators have integer kernels
    start: str = "free"  # of STARTS
    states: Mapping[str, str] = field(default_factory=dict)


def drawn_settings(dice: Dice, subject: Subject, emulated: float, board_name: str | None) -> Settings:
    """`emulated` is the chance that it runs under QEMU. It changes no other choice."""
    options = _numbers(dice, subject)
    options |= _interface(dice, subject) | ({} if "input_range" in options else _raw_input(dice, subject))
    if not (subject.is_quantized or options.keys() & {"calibrate", "raw_input", "precision"}) and dice.chance(0.1):
        options |= _input_range(subject)
    board = dice.choice(dice.choice(_boards_by_target()))
    if options.get("precision") == "float16" and dice.chance(0.8):
        board = load_board(dice.choice(_WITH_HALVES))
    elif subject.start == "dense" and dice.chance(0.5):
        board = load_board(dice.choice(_SKIPPING_ZEROS))
    board = load_board(board_name) if board_name else board
    options |= _planning(dice, subject, board)
    options |= _replaceable(dice, subject, options)
    budgets = {key: round(dice.real(*shares), 2) for key, (chance, shares) in _BUDGETS.items() if dice.chance(chance)}
    flag, is_emulated = dice.choice(["-O2", "-O1", "-Os", "-O0", "-O0"]), dice.chance(emulated)
    variants = dice.integer(0, 2**31) if dice.chance(0.8 if subject.start in _TUNED else 0.6) else None
    reserves = dice.chance(0.06)
    return Settings(
        board.name,
        options,
        budgets,
        emulate=flag if is_emulated and board.emulator else None,
        variants=variants,
        reserved=(_RESERVABLE[board.core.kernels],) if reserves and board.core.kernels in _RESERVABLE else (),
        hostile_blobs="replaceable" in options and "self_test" not in options and dice.chance(0.4),
    )


@functools.cache
def _boards_by_target() -> list[list[Board]]:
    """A target stands in the list as often as its weight."""
    boards: dict[str, list[Board]] = {}
    for board in map(load_board, board_names()):
        boards.setdefault(board.core.kernels, []).append(board)
    return [boards[target] for target in sorted(boards) for _ in range(_WEIGHTS.get(target, 2))]


def _numbers(dice: Dice, subject: Subject) -> dict[str, Any]:
    """The options that choose the arithmetic."""
    if subject.start == "sound" and dice.chance(0.7):  # or else the planner may take a float transform
        return {"calibrate": True, "integer_only": True}
    if not subject.is_quantized and dice.chance(0.2 if subject.start in ("block", "attention") else 0.08):
        # Samples beyond a stated range try the check for overflow.
        ranges: list[dict[str, Any]] = [{"calibrate": True}, {"input_range": [-1, 1]}]
        return {"precision": "float16"} | dice.choice(ranges)
    if subject.is_quantized:
        return {"calibrate": True} if dice.chance(0.04) else {}
    if subject.start in _TUNED and dice.chance(0.4):  # on so few samples, the usual floor often takes int16
        return {"calibrate": True, "precision": "int8", "min_snr": 1}
    if not dice.chance(0.7 if subject.is_network else 0.3):
        return dice.choice([*[{}] * 18, {"weights": "int8"}, {"precision": "float32"}])
    narrow = dice.choice(["int7", "int6", "int5", "int4", "int4", "int3", "int2", "int1", "ternary"])
    choices: list[dict[str, Any]] = [
        *[{}] * 6,
        *[{"precision": "int16"}] * 4,
        *[{"weights": narrow}] * 3,
        {"integer_only": True},
        {"min_snr": dice.choice([10, 45, 70])},
        {"prune": 0.5},
        {"weights": narrow, "prune": 0.75},
        {"weights": narrow, "precision": "int16"},
        dice.choice([{"precision": "mixed", "max_loss": 2}, {"weights": "auto", "max_loss": 2}]),
    ]
    return {"calibrate": True} | dice.choice(choices)


def _input_range(subject: Subject) -> dict[str, Any]:
    reach = max(float(np.abs(x[np.isfinite(x)].astype(float)).max(initial=1e-3)) for x in subject.samples.values())
    return {"input_range": [-reach, reach]} if reach < 1e30 else {}


def _interface(dice: Dice, subject: Subject) -> dict[str, Any]:
    options: dict[str, Any] = {"states": dict(subject.states)} if subject.states else {}
    is_image = next(iter(subject.samples.values())).ndim == 5
    if dice.chance(0.4 if is_image else 0.05):
        options["io_layout"] = "nhwc"
    if not subject.states and dice.chance(0.8 if subject.start == "signal" else 0.04):
        options |= {"stream": True} | ({"time_axis": 2} if dice.chance(0.2) else {})
    elif dice.chance(0.3 if "io_layout" in options and is_image else 0.03):
        options["push_rows"] = True
    if dice.chance(0.1):
        options["self_test"] = True
    return options


def _raw_input(dice: Dice, subject: Subject) -> dict[str, Any]:
    name, first = next(iter(subject.samples.items()))
    varies = first.dtype == np.float32 and first.size and np.isfinite(first).all() and np.ptp(first)
    if not (dice.chance(0.1) and varies):
        return {}
    limits = np.iinfo(kind := dice.choice(["uint8", "int16"]))
    scale = float(np.ptp(first)) / (limits.max - limits.min)
    mean = limits.min - float(first.min()) / scale
    mean = round(mean) if kind == "uint8" else mean  # a layer pads with the nearest byte
    numbers: dict[str, Any] = {"input_mean": mean, "input_scale": scale}
    if first.ndim > 2 and dice.chance(0.4):  # one of each for a channel, as ImageNet's normalisation has
        shape = (1, first.shape[2], *[1] * (first.ndim - 3))  # in the input's rank, since another axis may be as long
        numbers["input_mean"] = (mean + dice.rng.integers(-9, 10, shape)).tolist()
        numbers["input_scale"] = (scale * dice.rng.uniform(1, 1.3, shape)).tolist()
    return {"raw_input": {name: kind}} | {option: {name: value} for option, value in numbers.items()}


def _planning(dice: Dice, subject: Subject, board: Board) -> dict[str, Any]:
    usual = "speed" if subject.start == "block" else "balanced"  # speed is offered more kernels, such as Winograd's
    options: dict[str, Any] = {"optimize": dice.choice(["speed", "speed", usual, "balanced", "ram", "size"])}
    wanted = dice.choice([2, 2, 3, 4])
    shares = dice.chance(0.5 if subject.start in ("image", *_TUNED) else 0.2)
    present = wanted if board.name == board.core.name else board.chip.cores or 1  # a bare core stands for any chip
    if shares and present > 1:
        options["cores"] = min(wanted, present)
    if dice.chance(0.12):
        options["no_assembly"] = True
    if dice.chance(0.03):
        options["profile"] = dice.choice(profile_names())
    return options


def _replaceable(dice: Dice, subject: Subject, options: Mapping[str, Any]) -> dict[str, Any]:
    depends_on_weights = options.keys() & {"weights", "prune", "max_loss"} or options.get("precision") == "float16"
    if not dice.chance(0.15 if subject.is_network else 0.04) or depends_on_weights:
        return {}
    size = dice.choice([None, None, 256, 1024])
    return {"replaceable": True} | ({"slice_size": size} if size and "cores" not in options else {})
