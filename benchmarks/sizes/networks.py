"""Samples from whole networks: the code that calls the layers, and the functions as their callers leave them."""

import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.footprint import Footprint, linked, named_functions, plan_of
from benchmarks.meter.stack import deepest
from benchmarks.random_networks import LAYERS, random_network
from benchmarks.sizes.bodies import Body, suffixes
from benchmarks.sizes.fitting import Sample
from onnx2c_edge import planner
from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import Graph
from onnx2c_edge.kernels.footprint import Known, c_text
from onnx2c_edge.options import Options
from onnx2c_edge.profile import Board

_CALLERS = ("net_run", "net_begin", "net_step", "net_push_row", "resume", "o2c_take_row")


def graph_of(seed: int) -> Graph:
    """A network in some precision."""
    pick = random.Random(seed).choice
    few_bits = {"weights": pick(["int4", "ternary", "int3", "int6"]), "prune": pick([0, 0.6])}
    with tempfile.TemporaryDirectory() as folder:
        depth, layers = pick([0, 1, 2, 4, 5, 6, 7]), LAYERS
        if _is_plain(seed):
            layers = "wwwwm"
        elif seed % 4 == 2:
            layers = "cdmdpd"
        elif seed % 14 in (4, 11) or seed % 16 == 5:  # like layers, which share functions and differ in their arrays
            depth, layers = 6 * depth + 8, "s"
        model, data = random_network(seed, depth, Path(folder), layers)
        int8 = {"calibrate": data, "min_snr": -100}
        kinds: list[dict[str, Any]] = [int8, int8, int8, int8, {}, int8 | {"precision": "int16"}, int8 | few_bits]
        return plan_of(model, "host", Options(io_layout="nhwc", **kinds[seed % len(kinds)])).graph


def _is_plain(seed: int) -> bool:
    """For Winograd, which only suits such networks."""
    return seed % 7 == 3


def plans(graphs: Sequence[Graph], board: Board) -> Iterator[tuple[int, planner.Plan]]:
    """Each under some goal, and some of them paused."""
    goals: list[planner.Goal] = ["balanced", "balanced", "speed", "size", "ram"]
    for seed, graph in enumerate(graphs):
        goal = "speed" if _is_plain(seed) else goals[seed % len(goals)]
        with suppress(Refusal):
            push, steps = seed % 6 == 0, 60_000 if seed % 6 == 1 else None
            yield seed, planner.plan(graph, board, goal, push_rows=push, step_budget=steps)


def samples(graphs: Sequence[Graph], board: Board) -> tuple[list[Body], list[Sample]]:
    """The functions, and the code that calls them."""
    functions, callers = list[Body](), []
    for _, plan in plans(graphs, board):
        true = linked(plan, board)
        functions += _bodies(plan, true)
        frames = {name: true.frames[name] for name in _CALLERS if name in true.frames}
        code, frame = sum(true.sizes[name] for name in frames), max(deepest(frames, name) for name in frames)
        callers.append(Sample("", plan.calls.traits, code, frame))
    return functions, callers


def _bodies(plan: planner.Plan, true: Footprint) -> Iterator[Body]:
    for name, function in named_functions(plan).items():
        if function.is_estimated and name in true.frames:
            known = plan.calls.known.get(function, Known())
            text = c_text(function, plan.machine.sizes, known)
            parts = [name + suffix for suffix in suffixes(text) if name + suffix in true.frames]
            code, frame = sum(true.sizes[part] for part in parts), sum(true.frames[part].own_bytes for part in parts)
            yield Body(function.template, text, known, code, frame)
