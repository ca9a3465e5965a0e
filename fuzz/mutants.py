"""The commands for bad input. Each model must compile or be refused, within the limits of `confined`."""

import atexit
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from fuzz import blobs
from fuzz.cases import Case
from fuzz.commands import SEED, output_option
from fuzz.confined import Attempt, BlobAttempt, Checked, Worker
from fuzz.extremes import EXTREMES
from fuzz.generate import generate
from fuzz.mutations import INTEGERS, REALS, badly_copied, mutated
from fuzz.programs import NAME
from fuzz.tflite.campaign import network
from fuzz.tflite.mutations import mutated as mutated_tflite
from fuzz.tflite.network import Network
from fuzz.tflite.signals import signal_network
from onnx2c_edge import data
from onnx2c_edge.api import Options, Refusal
from onnx2c_edge.emit.blob import HEADER, binary_file, sealed
from onnx2c_edge.emit.folder import write_folder
from onnx2c_edge.verify.random_inputs import random_samples

_MUTANTS_OF_A_MODEL = 20  # a random graph takes longer to make than most mutants take to refuse
_BUILDS_A_PROCESS = 500  # or what earlier builds leave on the heap counts against a later one
_CALIBRATING_SECONDS = 60  # a valid model may take many trial builds to reach the floor, so this only finds a hang
_FORMATS = ("onnx", "tflite") * 4 + ("onnx", "blob")  # of one model after another
_KEPT_OPTIONS = ("optimize", "io_layout", "stream", "push_rows", "states", "self_test", "no_assembly")
BOARDS = ("cortex-m4", "cortex-m0plus", "rv32imc", "cortex-m55", "cortex-a53", "esp32-s3")
_WAYS: tuple[dict[str, Any], ...] = (*[{}] * 9, {"optimize": "ram"}, {"self_test": True}, {"replaceable": True})

_original = lru_cache(maxsize=1)(generate)

Named = tuple[str, Attempt | BlobAttempt]  # with words for how it was made


def mutant(seed: int) -> Named:
    turn, place = divmod(model := seed // _MUTANTS_OF_A_MODEL, len(_FORMATS))
    match _FORMATS[place]:
        case "onnx":
            return _of_onnx(seed, _original(model))
        case "tflite":
            return _of_tflite(seed, _network(model))
    return _of_blob(seed, Path(_release(turn).name))


def _of_onnx(seed: int, case: Case) -> Named:
    rng = Random(seed)
    model, changes = mutated(case.model, rng)
    options = {key: value for key, value in case.settings.options.items() if key in _KEPT_OPTIONS}
    calibrated = {"calibrate": case.samples}
    options |= rng.choice([*[{}] * 10, calibrated, calibrated, calibrated | {"precision": "int16"}])
    board = case.settings.board if rng.random() < 0.3 else "host"  # which has the fewest kernels to weigh
    attempt = Checked(model, board, Options(**options))
    if "calibrate" in options:
        attempt = replace(attempt, most_seconds=_CALIBRATING_SECONDS)
    return f"{seed} ({', '.join([*changes, board, *options])})", attempt


@lru_cache(maxsize=1)
def _network(seed: int) -> Network:
    own = Random(seed).getrandbits(32)  # since a network's type follows its seed in a short cycle
    return signal_network(own) if own % 7 == 0 else network(own)


def _of_tflite(seed: int, net: Network) -> Named:
    rng = Random(seed)
    model, changes = mutated_tflite(net.subgraphs, rng)
    board, options = rng.choice(BOARDS) if rng.random() < 0.3 else "host", rng.choice(_WAYS)
    return f"{seed} ({', '.join([*changes, board, *options])})", Checked(model, board, Options(**options), ".tflite")


@lru_cache(maxsize=1)
def _release(seed: int) -> TemporaryDirectory[str]:
    """Of the first model from this seed on whose weights can be replaceable."""
    folder = TemporaryDirectory()
    atexit.register(folder.cleanup)
    while True:
        with suppress(Refusal):
            built = blobs.built_from(seed, Path(folder.name))
            break
        seed += 1
    assert built.blob
    write_folder(Path(folder.name) / "out", {**built.files, binary_file(NAME): built.blob})
    [sample] = random_samples(built.graph, 1)
    given = {port.name: x[None] for port, x in zip(built.graph.inputs, sample, strict=True) if port.state is None}
    data.write(Path(folder.name) / "out" / "samples.npz", given)
    return folder


def _of_blob(seed: int, folder: Path) -> Named:
    """A few get a right checksum again, as from a faulty tool. The C runs on those, which takes a while."""
    rng, release = Random(seed), folder / "out"
    genuine = (release / binary_file(NAME)).read_bytes()
    blob, changes = badly_copied(genuine, rng)
    is_damaged = not blob.startswith(genuine)
    if rng.random() < 0.1:
        body = bytearray(blob.ljust(len(genuine), b"\0")[HEADER.size : len(genuine)])
        scale, zero_point = np.float32(rng.choice(REALS)), np.array(rng.choice(INTEGERS)).astype("<i4")
        place = 8 * rng.randrange(2) + 4 * (side := rng.randrange(2))  # the ports' come first
        body[place : place + 4] = (scale, zero_point)[side].tobytes()
        blob, changes = sealed(bytes(body), f"{HEADER.unpack_from(genuine)[2]:x}"), [*changes, "sealed"]
        is_damaged = False
    return f"{seed} ({', '.join([*changes, 'blob'])})", BlobAttempt(blob, release, is_damaged)


@click.command(context_settings={"show_default": True})
@SEED
@click.option("--count", type=click.IntRange(1), default=1000, help="How many mutants.")
@output_option()
def mutants(seed: int, count: int, output: Path) -> None:
    """Build mutated ONNX and TFLite models, and run mutated blobs. The output folder gets each that fails."""
    try_each(map(mutant, range(seed, seed + count)), output)


@click.command(context_settings={"show_default": True})
@output_option()
def extremes(output: Path) -> None:
    """Build small files that ask for too much. The output folder gets each model that fails."""
    try_each(((name, make()) for name, make in EXTREMES.items()), output)


def try_each(attempts: Iterable[Named], output: Path, builds_a_process: int = _BUILDS_A_PROCESS) -> None:
    """Exits with 1 after a failure."""
    kinds, times = Counter[str](), list[tuple[float, str]]()
    with closing(Worker(builds_a_process)) as worker:
        for name, attempt in attempts:
            ending = worker.build(attempt)
            kinds[ending.kind] += 1
            times.append((ending.seconds, name))
            if ending.kind == "failed":
                output.mkdir(parents=True, exist_ok=True)
                attempt.save(output / name.partition(" (")[0])
                click.echo(f"FAILED {name}: {ending.message[:300]}")
    click.echo(", ".join(f"{kinds[kind]:,} {kind}" for kind in ("compiled", "refused", "failed")))
    mean, (longest, name) = sum(seconds for seconds, _ in times) / len(times), max(times)
    click.echo(f"CPU time: {1000 * mean:.0f} ms on average, and at most {longest:.1f} s, for {name}")
    sys.exit(kinds["failed"] > 0)
