"""One folder for each family of cores. Its `target.py` has a TARGET, and nothing else registers it."""

import importlib
from pathlib import Path

from onnx2c_edge.errors import InputError
from onnx2c_edge.kernels.machine import Machine, Target
from onnx2c_edge.profile import Board, Core
from onnx2c_edge.profile.settings import did_you_mean


def target_names() -> list[str]:
    return sorted(path.parent.name for folder in __path__ for path in Path(folder).glob("*/target.py"))


def target_named(name: str) -> Target:
    if name not in (names := target_names()):
        hint = did_you_mean(name, names) or f" The choices are {', '.join(names)}."
        raise InputError(f"core.kernels can't be {name!r}.{hint}")
    target: Target = importlib.import_module(f"{__name__}.{name}.target").TARGET
    return target


def machine_of(board: Board, *, spends_flash: bool = True) -> Machine:
    core = board.core
    target, features = target_named(core.kernels), _features(core)
    costs = target.cores.get(core.name, target.costs)
    return Machine(target, costs, features, board.memory, spends_flash, measured_as=_measured_as(core, features))


def cost_unit(board: Board) -> str | None:
    return machine_of(board).costs.unit


def _features(core: Core) -> frozenset[str]:
    features = {"unaligned"} if core.kernels in ("armv7m", "dsp", "helium") else set()
    if core.kernels in ("dsp", "helium") and not {"-mfloat-abi=hard", "-mfloat-abi=softfp"}.isdisjoint(core.flags):
        features.add("fpu")
        single_only = any("-sp-" in flag or "+nofp.dp" in flag for flag in core.flags)
        if core.name in ("cortex-m7", "cortex-m55") and not single_only:
            features.add("fp64")
    return frozenset(features)


def _measured_as(core: Core, features: frozenset[str]) -> str:
    """What matters most is which floating point is left to the libraries."""
    if "fpu" not in features:
        return {"armv6m": "cortex-m0plus", "rv32": "rv32imc", "portable": "cortex-m4"}.get(core.kernels, "cortex-m3")
    return core.name if "fp64" in features or core.name == "cortex-m33" else "cortex-m4"
