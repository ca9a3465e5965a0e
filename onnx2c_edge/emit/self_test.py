"""A known answer and the constants' checksum, as C."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from onnx2c_edge.emit.interface import Interface
from onnx2c_edge.emit.layers import NamedArray, layers_of, linked_arrays
from onnx2c_edge.graph import Array, Port
from onnx2c_edge.kernels import aligned
from onnx2c_edge.planner import Plan
from onnx2c_edge.quantize import arithmetic_of

MOST_PROBES = 32  # of each output

# Bytes on the core where each is largest.
_FIXED_CODE, _REAL_CODE, _STATE_CODE, _ROW_CODE = 250, 90, 50, 70
_ARRAY_CODE, _INPUT_CODE, _OUTPUT_CODE, _PROBE = 20, 70, 70, 12
_FRAME = 64
_PAIR_CODE, _PAIR_FRAME = 40, 32  # to hand on two arenas

_Ranked: TypeAlias = tuple[int, int, int]  # an o2c_probe: an index, and the ranks of its limits


@dataclass(frozen=True)
class Noise:
    """Element i of an input, counted through all runs, is o2c_noise(seed + (i >> hold), low, span) * 2^exponent."""

    low: int
    span: int
    exponent: int = 0
    hold: int = 0
    seed: int = 0


@dataclass(frozen=True)
class Exact:
    """The CRC-32 of an output's valid elements, which lie in pieces of equal size."""

    crc: int
    size: int  # elements
    pieces: int = 1


@dataclass(frozen=True)
class Probe:
    index: int
    low: float
    high: float


@dataclass(frozen=True)
class KnownAnswer:
    inputs: tuple[Noise, ...]
    runs: int  # from a reset; the outputs are those of the last
    outputs: tuple[Exact | tuple[Probe, ...], ...]


def crc32(arrays: Iterable[Array]) -> int:
    """Of their bytes on a little-endian core, where every NaN is the one that C's NAN gives."""
    crc = 0
    for values in arrays:
        plain = np.where(np.isnan(values), math.nan, values) if values.dtype.kind == "f" else values
        crc = zlib.crc32(plain.astype(values.dtype.newbyteorder("<")).tobytes(), crc)
    return crc


def self_test(api: Interface, answer: KnownAnswer) -> str:
    plan, arrays = api.plan, linked_arrays(api.plan)
    exact, probed = [], []
    for number, (port, wanted) in enumerate(zip(plan.graph.results, answer.outputs, strict=True)):
        if isinstance(wanted, Exact):
            exact.append((number, port, wanted))
            continue
        probes = _filled(_ranked(wanted, port), port) if api.blob else _ranked(wanted, port)
        if probes:
            probed.append((number, port, probes))
    return api.fill(
        "library/self_test.c.j2",
        arrays=arrays,
        checksum=crc32(array.values for array in arrays),
        runs=answer.runs,
        inputs=list(zip(plan.graph.given, answer.inputs, strict=True)),
        exact=exact,
        probed=probed,
    )


def answer_arrays(plan: Plan, answer: KnownAnswer | None) -> tuple[NamedArray, ...]:
    """As a blob holds it: each output's CRC-32, or its probes."""
    if not (answer and plan.machine.is_replaceable):
        return ()
    arrays = []
    for number, (port, wanted) in enumerate(zip(plan.graph.results, answer.outputs, strict=True)):
        if isinstance(wanted, Exact):
            arrays.append(NamedArray(f"answer{number}", np.array([wanted.crc], np.uint32)))
        else:
            arrays.append(NamedArray(f"answer{number}", np.array(_filled(_ranked(wanted, port), port), np.int32)))
    return tuple(arrays)


def _ranked(probes: Sequence[Probe], port: Port) -> list[_Ranked]:
    return [(probe.index, _rank(probe.low, port), _rank(probe.high, port)) for probe in probes]


def _filled(probes: list[_Ranked], port: Port) -> list[_Ranked]:
    """To as many as any weights may have, since a blob's layout is fixed."""
    spare = probes[0] if probes else (0, -(2**31), 2**31 - 1)
    return probes + [spare] * (min(port.tensor.count, MOST_PROBES) - len(probes))


def _rank(value: float, port: Port) -> int:
    """As o2c_rank_float and o2c_rank_double."""
    if not port.tensor.is_float:
        return int(value)
    size = int.from_bytes(np.array(abs(value), port.tensor.dtype.newbyteorder(">")).tobytes()[:4], "big")
    return -size if value < 0 else size


def self_test_flash(plan: Plan) -> int:
    """Bytes that it adds at the most, whatever the answer."""
    graph = plan.graph
    probes = 0 if arithmetic_of(graph) == "integer" else sum(min(p.tensor.count, MOST_PROBES) for p in graph.results)
    return (
        _FIXED_CODE
        + _REAL_CODE * any(port.tensor.is_float for port in graph.given)
        + _PAIR_CODE * bool(plan.slow_arena_bytes)
        + _STATE_CODE * bool(graph.states)
        + _ROW_CODE * bool(plan.pushed_row_bytes)
        + _ARRAY_CODE * sum(len(layer.arrays) for layer in layers_of(plan))
        + _INPUT_CODE * len(graph.given)
        + _OUTPUT_CODE * len(graph.results)
        + _PROBE * probes
    )


def self_test_stack(plan: Plan) -> int:
    """Bytes that it adds to those of a run."""
    return _FRAME + _PAIR_FRAME * bool(plan.slow_arena_bytes) + aligned(plan.pushed_row_bytes, 16)
