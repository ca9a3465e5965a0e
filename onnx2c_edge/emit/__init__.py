"""A plan to files. Templates lay out text; decisions are made before them."""

from collections.abc import Mapping, Sequence

from onnx2c_edge.emit import runtime, self_test
from onnx2c_edge.emit.blob import blob_file, blob_of
from onnx2c_edge.emit.header import header
from onnx2c_edge.emit.interface import Interface
from onnx2c_edge.emit.names import check_name, cores_file, default_name
from onnx2c_edge.emit.source import source
from onnx2c_edge.emit.text import fill
from onnx2c_edge.emit.verifying import Mailbox, verify_header
from onnx2c_edge.errors import InputError
from onnx2c_edge.kernels.architecture import Flag
from onnx2c_edge.planner import Plan

__all__ = ["check_name", "default_name", "project", "render"]


def render(
    plan: Plan, name: str, model_name: str, *, cost_unit: str | None = None, answer: self_test.KnownAnswer | None = None
) -> dict[str, str]:
    """The library's files, by name, with zeros for a fingerprint. With an `answer`, they have a self-test.

    A blob's file is not among them, as it holds the fingerprint.
    """
    api = Interface(name, plan, blob_of(plan, self_test.answer_arrays(plan, answer)))
    own = {f"{name}.h": header(api, model_name, cost_unit, self_test=answer is not None)}
    own |= source(api, model_name, cost_unit, answer)
    own[f"{name}_verify.h"] = verify_header(Mailbox(api, self_test=answer is not None))
    own |= runtime.headers(own[f"{name}.h"] + own[f"{name}.c"], has_assembly=plan.machine.target.has_assembly)
    if plan.cores > 1:
        own[cores_file(name)] = api.fill("library/cores.c.j2")
    files = _with_custom_files(own, plan)
    sources = [f"{name}.c", *(file for file in files if file.endswith(".c") and file not in own)]
    if plan.cores > 1:
        sources.append(cores_file(name))
    if api.blob:
        sources.append(blob_file(name))
    return files | project(name, sources, plan.machine.isa.flags, needs_libm=plan.needs_libm)


def _with_custom_files(own: Mapping[str, str], plan: Plan) -> dict[str, str]:
    files = dict(own)
    for function in plan.functions:
        for file, text in function.files:
            differs_in_case = file not in files and file.lower() in map(str.lower, files)  # one file, on Windows
            if differs_in_case or files.setdefault(file, text) != text:
                raise InputError(f"a custom operator's file {file} has the name of another in the library. Rename it.")
    return files


def project(name: str, sources: Sequence[str], flags: Sequence[Flag], *, needs_libm: bool) -> dict[str, str]:
    text = fill("library/CMakeLists.txt.j2", name=name, sources=sources, needs_libm=needs_libm, flags=flags)
    return {"CMakeLists.txt": text}
