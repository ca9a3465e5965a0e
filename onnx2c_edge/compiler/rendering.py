"""A plan's files, stamped with the fingerprint of all that they were made from."""

from dataclasses import replace

import msgspec

from onnx2c_edge import emit
from onnx2c_edge.compiler.known_answer import known_answer
from onnx2c_edge.compiler.replaceable import record
from onnx2c_edge.compiler.replaceable.ports import untrained
from onnx2c_edge.compiler.replaceable.record import Basis
from onnx2c_edge.compiler.results import Compiled
from onnx2c_edge.emit.blob import Blob, as_c, blob_file
from onnx2c_edge.emit.self_test import KnownAnswer, answer_arrays
from onnx2c_edge.emit.stamp import code_fingerprint, compiler_version, origin, stamp, stamped

# These options enter the fingerprint by the code that they lead to. Most may be paths or objects.
_INDIRECT = frozenset(
    {
        "name",
        "calibrate",
        "profile",
        "ram",
        "slow_ram",
        "flash",
        "metric",
        "operators",
        "cores",
        "no_assembly",
        "replaceable",
        "slice_size",
    }
)


def rendered(compiled: Compiled) -> Compiled:
    plan, report, basis = compiled.plan, compiled.report, compiled.basis
    answer = None
    if compiled.options.self_test:
        answer = known_answer(report.model, plan.graph, basis.noises if basis else None)
    files = emit.render(plan, report.name, report.model, cost_unit=report.cost_unit, answer=answer)
    if basis:
        basis = msgspec.structs.replace(basis, noises=answer.inputs if answer else None)
        return _with_blob(compiled, basis, files, answer)
    files, fingerprint = stamp(files, report.name, _origin(compiled))
    report = msgspec.structs.replace(report, fingerprint=fingerprint)
    return replace(compiled, report=report, files=files | {"report.json": report.to_json()})


def _with_blob(compiled: Compiled, basis: Basis, files: dict[str, str], answer: KnownAnswer | None) -> Compiled:
    name = compiled.report.name
    fingerprint = code_fingerprint(files, name)
    blob = Blob(compiled.plan, answer_arrays(compiled.plan, answer)).to_bytes(fingerprint)
    report = msgspec.structs.replace(compiled.report, fingerprint=fingerprint, blob_bytes=len(blob))
    recorded = record.Record(
        compiler_version=compiler_version(),
        fingerprint=fingerprint,
        blob_bytes=len(blob),
        name=name,
        files=tuple(file for file in files if file.endswith((".c", ".h"))),
        options=record.recorded_options(compiled.options),
        is_calibrated=compiled.options.calibrate is not None,
        board=compiled.board,
        inputs=tuple(map(untrained, compiled.graph.inputs)),
        outputs=tuple(map(untrained, compiled.graph.outputs)),
        basis=basis,
    )
    files = stamped(files, name, fingerprint) | {
        blob_file(name): as_c(blob, name),
        record.FILE: recorded.to_json(),
        "report.json": report.to_json(),
    }
    return replace(compiled, report=report, files=files, basis=basis, blob=blob)


def _origin(compiled: Compiled) -> bytes:
    settings = {key: value for key, value in vars(compiled.options).items() if key not in _INDIRECT}
    return origin(compiled.source.digest(), settings, compiled.board)
