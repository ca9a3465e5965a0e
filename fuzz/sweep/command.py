"""python -m fuzz sweep"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from random import Random

import click
import numpy as np

from fuzz.commands import SEED, output_option
from fuzz.confined import Attempt, Checked, Lowering
from fuzz.mutants import BOARDS, Named, try_each
from fuzz.sweep import onnx_nodes, tflite_steps
from onnx2c_edge.api import Options

_BUILDS_A_PROCESS = 20_000  # these are small
_CALIBRATED = 0.4  # of the ONNX models that are built


@click.command(context_settings={"show_default": True})
@SEED
@click.option("--only", multiple=True, help="A format, onnx or tflite, or an operator.")
@click.option("--built", default=0.1, help="The share of the models that are built. The rest are only imported.")
@output_option()
def sweep(seed: int, only: tuple[str, ...], built: float, output: Path) -> None:
    """Change each operand and attribute of each operator in turn. The output folder gets each model that fails."""
    rng = Random(seed)
    attempts = chain(_of_onnx(seed, only, built, rng), _of_tflite(seed, only, built, rng))
    with np.errstate(all="ignore"):
        try_each(attempts, output, _BUILDS_A_PROCESS)


def _of_onnx(seed: int, only: Collection[str], built: float, rng: Random) -> Iterator[Named]:
    if set(only) == {"tflite"}:
        return
    for number, lone in enumerate(onnx_nodes.lone_nodes(seed)):
        if only and {"onnx", lone.node.op_type}.isdisjoint(only):
            continue
        for count, (words, model) in enumerate(onnx_nodes.changed(lone)):
            attempt: Attempt = Checked(model.content, rng.choice(BOARDS))
            if rng.random() >= built:
                attempt = Lowering(attempt.model)
            elif rng.random() < _CALIBRATED:
                attempt, words = replace(attempt, options=Options(calibrate=model.samples)), f"{words}, calibrated"
            yield f"{lone.node.op_type}-{number}-{count} ({words}, {attempt.board})", attempt


def _of_tflite(seed: int, only: Collection[str], built: float, rng: Random) -> Iterator[Named]:
    if set(only) == {"onnx"}:
        return
    for number, lone in enumerate(tflite_steps.lone_steps(seed)):
        if only and {"tflite", lone.step.kind}.isdisjoint(only):
            continue
        for count, (words, model) in enumerate(tflite_steps.changed(lone)):
            kind = Checked if rng.random() < built else Lowering
            attempt = kind(model.content, rng.choice(BOARDS), suffix=".tflite")
            yield f"{lone.step.kind}-{number}-{count} ({words}, {attempt.board})", attempt
