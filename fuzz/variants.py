"""Kernels chosen at random. Left to itself, the planner gives small layers only a few of the families."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np

from fuzz.dice import Dice
from onnx2c_edge.compiler import planning
from onnx2c_edge.graph import Graph
from onnx2c_edge.kernels import Kernel
from onnx2c_edge.options import Options
from onnx2c_edge.planner import Plan
from onnx2c_edge.planner.cores import Shared
from onnx2c_edge.planner.request import Sieve
from onnx2c_edge.profile import Board


@contextmanager
def any_variants(seed: int | None) -> Iterator[None]:
    """Each layer takes the same one in every plan. Without a seed, the planner chooses."""
    plan_once, own = planning.plan_once, None if seed is None else partial(_one_of, seed)

    def sieved(graph: Graph, board: Board, options: Options, sieve: Sieve | None = None) -> Plan:
        return plan_once(graph, board, options, sieve or own)

    with mock.patch.object(planning, "plan_once", sieved):
        yield


def _one_of(seed: int, place: int, offered: list[Kernel]) -> list[Kernel]:
    """A template first, so that a family with many tiles doesn't crowd out the others."""
    dice = Dice(np.random.default_rng([seed, place]))
    shared: list[Kernel] = [kernel for kernel in offered if isinstance(kernel, Shared)]
    kernels = shared if shared and dice.chance(0.8) else offered
    users: dict[tuple[str, bool], list[Kernel]] = {}
    for kernel in kernels:
        for function in kernel.function.with_callees():
            users.setdefault((function.template, function.routine is not None), []).append(kernel)
    # One that few kernels use is offered to few layers too, so it counts for more. So does assembly.
    weights = np.array([(1 + 2 * is_assembly) / len(own) ** 0.5 for (_, is_assembly), own in users.items()])
    return [dice.choice(list(users.values())[dice.rng.choice(len(users), p=weights / weights.sum())])]
