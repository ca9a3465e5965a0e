"""A plan to files. Templates lay out text; decisions are made before them."""

from onnx2c_edge.emit.header import header
from onnx2c_edge.emit.names import check_name, default_name
from onnx2c_edge.emit.source import source
from onnx2c_edge.emit.text import fill
from onnx2c_edge.planner import Plan
from onnx2c_edge.resources import RUNTIME_C

__all__ = ["check_name", "default_name", "render"]


def render(plan: Plan, name: str, model_name: str) -> dict[str, str]:
    """The library's files, by name."""
    library = source(plan, name, model_name)
    return {
        f"{name}.h": header(plan, name, model_name),
        f"{name}.c": library.code,
        f"{name}_weights.h": library.weights,
        **{path.name: path.read_text(encoding="utf-8") for path in sorted(RUNTIME_C.glob("*.h"))},
        "CMakeLists.txt": fill("library/CMakeLists.txt.j2", name=name, needs_libm=library.needs_libm),
    }
