"""Makes a failing case smaller, for as long as it fails at the same stage."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

import msgspec
import onnx
from onnx import numpy_helper

from fuzz.cases import AnyCase, Case, Settings
from fuzz.draft import SAMPLES, Draft, Rejected, Value, needed
from onnx2c_edge.graph import Array

_OPTIONAL = ("emulate", "variants", "reserved", "hostile_blobs")
_BELONGING = {
    "calibrate": ("precision", "weights", "prune", "max_loss", "min_snr", "integer_only"),
    "input_range": ("precision",),
    "replaceable": ("slice_size",),
    "stream": ("time_axis",),
    "raw_input": ("input_mean", "input_scale"),
    "precision": ("max_loss",),
    "weights": ("max_loss",),
}


def shrink(case: AnyCase, fails: Callable[[AnyCase], bool], seconds: float) -> AnyCase:
    deadline = time.monotonic() + seconds

    def in_time(_: AnyCase) -> bool:
        return time.monotonic() < deadline

    while True:
        before = case
        for smaller in (_with_fewer_outputs, _with_fewer_nodes, _with_fewer_settings, _with_fewer_samples):
            while found := next(filter(fails, takewhile(in_time, smaller(case))), None):
                case = found
        if case is before:
            return case


def _with_fewer_outputs(case: AnyCase) -> Iterator[AnyCase]:
    """One tensor alone, the earliest first; then all outputs but one."""
    if not isinstance(case, Case):
        return
    draft, outputs = _replayed(case), [each.name for each in case.model.graph.output]
    results = [name for node in draft.protos for name in node.output if name in draft.known]
    choices = [[name] for name in results if not draft.known[name].is_constant]
    choices += [[name for name in outputs if name != left] for left in outputs if len(outputs) > 2]
    for names in choices:
        if names != outputs:
            yield from _cut(case, draft, draft.protos, names)


def _with_fewer_nodes(case: AnyCase) -> Iterator[AnyCase]:
    """A tensor becomes an input or a constant, the latest first; or a node is bypassed."""
    if not isinstance(case, Case):
        return
    draft, outputs = _replayed(case), [each.name for each in case.model.graph.output]
    inner = [node for node in reversed(draft.protos) if all(n in draft.known and n not in outputs for n in node.output)]
    for node in inner:
        yield from _cut(case, draft, [each for each in draft.protos if each is not node], outputs)
    for node in inner:
        source, result = draft.known.get(node.input[0] if node.input else ""), draft.known[node.output[0]]
        if source and (source.shape, source.dtype) == (result.shape, result.dtype):
            rest = [_reading(each, {result.name: source.name}) for each in draft.protos if each is not node]
            yield from _cut(case, draft, rest, outputs)


def _with_fewer_settings(case: AnyCase) -> Iterator[AnyCase]:
    settings, plain = case.settings, Settings()
    changes: list[dict[str, object]] = [{key: getattr(plain, key)} for key in _OPTIONAL if getattr(settings, key)]
    changes += ({"budgets": _without(settings.budgets, key)} for key in settings.budgets)
    for key in settings.options.keys() - {"input_mean", "input_scale", "max_loss"}:
        changes.append({"options": _without(settings.options, key, *_BELONGING.get(key, ()))})
    if settings.board != "host" and not (settings.emulate or settings.reserved):
        changes.append({"board": "host"})
    for change in sorted(changes, key=str):
        yield replace(case, settings=msgspec.structs.replace(settings, **change))


def _with_fewer_samples(case: AnyCase) -> Iterator[AnyCase]:
    count = _count(case.samples)
    for index in range(count if count > 1 else 0):
        yield replace(case, samples={name: values[index : index + 1] for name, values in case.samples.items()})


def _count(samples: Mapping[str, Array]) -> int:
    return len(next(iter(samples.values())))


def _without(mapping: Mapping[str, object], *keys: str) -> dict[str, object]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _replayed(case: Case) -> Draft:
    """With the values of every tensor that onnxruntime can give."""
    graph, draft = case.model.graph, Draft(case.model.opset_import[0].version)
    draft.functions += case.model.functions
    for name, values in case.samples.items():
        draft.known[name] = Value(name, values.take(range(SAMPLES), 0, mode="wrap"))
    for tensor in graph.initializer:
        draft.known[tensor.name] = Value(tensor.name, numpy_helper.to_array(tensor)[None].repeat(SAMPLES, 0), True)
    for node in graph.node:
        draft.protos.append(node)
        with suppress(Rejected):
            draft.known |= {value.name: value for value in draft.evaluate(list(filter(None, node.output)))}
    return draft


def _reading(node: onnx.NodeProto, renamed: Mapping[str, str]) -> onnx.NodeProto:
    changed = onnx.NodeProto()
    changed.CopyFrom(node)
    changed.input[:] = [renamed.get(name, name) for name in node.input]
    return changed


def _cut(case: Case, draft: Draft, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> Iterator[Case]:
    """Nothing, if what remains has no input."""
    declared = {each.name: each for each in case.model.graph.output}
    kept = needed(nodes, outputs)
    model = draft.model(kept, [declared.get(name) or draft.known[name].declaration for name in outputs])
    samples = {each.name: draft.known[each.name].values[: _count(case.samples)] for each in model.graph.input}
    if samples and kept:
        yield replace(case, model=model, samples=samples)
