"""--plugin FILE.py: custom operators from a file of the user's."""

import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from onnx2c_edge.errors import InputError


def operators_in(path: Path) -> list[Any]:
    """Runs the file, and returns its OPERATORS."""
    name, source = f"onnx2c_edge_plugin_{path.stem}", str(path.absolute())
    specification = importlib.util.spec_from_file_location(name, source)
    if not (specification and specification.loader and path.is_file()):
        raise InputError(f"--plugin {path}: there is no such Python file.")
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    try:
        specification.loader.exec_module(module)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
        raise InputError(
            f"--plugin {path} failed{f' at line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}."
        ) from error
    operators = getattr(module, "OPERATORS", None)
    if not isinstance(operators, list | tuple):
        raise InputError(f"--plugin {path} must end with a list of its operators, such as OPERATORS = [MyOperator()].")
    return list(operators)
