"""Runs code with replaceable weights on blobs of any bytes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from fuzz import building, programs
from fuzz.generate import Draw
from fuzz.programs import NAME
from onnx2c_edge import data
from onnx2c_edge.compiler import Compiled
from onnx2c_edge.emit.blob import blob_file
from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import Array
from onnx2c_edge.verify.random_inputs import random_samples

_HOSTILE = Path(__file__).with_name("hostile.c")
_KEPT_OPTIONS = ("calibrate", "states", "optimize", "no_assembly", "slice_size")
_HOOKS = f"-D{NAME.upper()}_LAYER_HOOKS"


def built_from(seed: int, folder: Path) -> Compiled:
    """The seed's model on its board, with replaceable weights and few other options."""
    case = Draw().case(seed)
    options = {key: value for key, value in case.settings.options.items() if key in _KEPT_OPTIONS}
    settings = msgspec.structs.replace(case.settings, options=options | {"replaceable": True}, budgets={})
    built = building.build(replace(case, settings=settings), folder / f"model{case.suffix}", [])
    if not (built and built.blob):
        raise Refusal("its weights can't be replaceable", [])
    return built


def with_any_blobs(built: Compiled, seed: int, count: int, *, emulated: bool = False) -> None:
    """Fails at an access out of bounds or undefined behaviour. Under QEMU: at a fault or a stray write."""
    assert built.blob
    words = ", ".join(f"{word}u" for word in np.frombuffer(built.blob, "<u4").tolist())
    opening = [f"#define {NAME}_blob as_declared", f'#include "{NAME}.h"', f"#undef {NAME}_blob"]
    source = "\n".join([*opening, f"#define SEED {seed}u", f"#define GENUINE {words}", _HOSTILE.read_text()])
    files, graph = built.files | {blob_file(NAME): source}, built.graph
    runs: list[Sequence[Array]] = [data.stored_inputs(graph, sample) for sample in random_samples(graph, count)]
    if emulated:
        programs.on_qemu(files, graph, runs, built.board, "-O1", _HOOKS)
    else:
        programs.on_host(files, graph, runs, _HOOKS, "-DDAMAGE", "-D_POSIX_C_SOURCE=200112L")
