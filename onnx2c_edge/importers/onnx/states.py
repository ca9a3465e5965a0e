"""--const and --state: inputs that the caller does not give."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx
from numpy.typing import ArrayLike

from onnx2c_edge.errors import InputError
from onnx2c_edge.importers.onnx.bodies import array_of
from onnx2c_edge.importers.onnx.call import numpy_type
from onnx2c_edge.importers.states import no_such
from onnx2c_edge.limits import MAX_ELEMENTS


def drop_defaults(graph: onnx.GraphProto, states: Collection[str]) -> None:
    """An input with a default is otherwise read as a constant."""
    named = {value.name for value in graph.input}.intersection(states)
    for default in [tensor for tensor in graph.initializer if tensor.name in named]:
        if array_of(default).any():
            raise InputError(
                f"--state {default.name}: the input's default is not 0, as a state is after a reset. "
                "Export the model with no default, and add the starting value inside it."
            )
        graph.initializer.remove(default)


def fix_inputs(graph: onnx.GraphProto, constants: Mapping[str, ArrayLike]) -> None:
    """Turns these inputs into initialisers. One value fills the whole shape, with 1 for a symbolic dimension."""
    for name, given in constants.items():
        declared = next((value for value in graph.input if value.name == name), None)
        if declared is None or not declared.type.HasField("tensor_type"):
            raise InputError(f"--const {name}: {no_such('input', [value.name for value in graph.input])}")
        kind = declared.type.tensor_type
        with np.errstate(all="ignore"):
            values, dtype = np.asarray(given), numpy_type(kind.elem_type)
            typed = values.astype(dtype) if values.dtype.kind in "biuf" else None
        if typed is None or (dtype.kind in "biu" and not np.array_equal(typed, values)):
            raise InputError(f"--const {name}: the input is {dtype.name}, which can't hold {values.tolist()}.")
        least = min(typed.size, 1)  # given any values, a size of 0 stands for an open one
        sizes = [
            size.dim_value if size.HasField("dim_value") and size.dim_value >= least else -1 for size in kind.shape.dim
        ]
        try:
            if typed.size == 1 and np.prod(np.abs(sizes), dtype=float) <= MAX_ELEMENTS:
                typed = np.full(np.abs(sizes).astype(int), typed.item(), dtype)
            elif kind.HasField("shape") and (typed.ndim != len(sizes) or -1 not in sizes):
                typed = typed.reshape(sizes)
        except ValueError:
            shape = ",".join("?" if size < 0 else str(size) for size in sizes)
            raise InputError(f"--const {name}: {typed.size} values don't fill the input's shape, [{shape}].") from None
        graph.input.remove(declared)
        for default in [tensor for tensor in graph.initializer if tensor.name == name]:
            graph.initializer.remove(default)
        graph.initializer.append(onnx.numpy_helper.from_array(typed, name))
