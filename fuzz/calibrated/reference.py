"""The model as written, in onnxruntime, with none of the compiler's reading of it."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from fuzz.calibrated.cases import Samples
from onnx2c_edge.graph import Array
from onnx2c_edge.importers.onnx.reference import exact_session


class Reference:
    def __init__(self, model: onnx.ModelProto, states: Mapping[str, str], hidden: Sequence[str] = ()) -> None:
        """`hidden` names further tensors that must be finite, since a comparison or a Relu can hide a NaN."""
        self._states, self._outputs = states, [each.name for each in model.graph.output]
        self._at_rest = {each.name: _zeros(each) for each in model.graph.input if each.name in states}
        further = [name for name in hidden if name not in self._outputs]
        opened = onnx.ModelProto()
        opened.CopyFrom(model)
        opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in further)
        self._session, self._names = exact_session(opened), self._outputs + further

    def run(self, samples: Samples, most: int | None = None) -> tuple[Samples, Samples]:
        """The first samples that lie within the operators' domains, and their outputs other than states.

        A sample that is dropped leaves the state as it was, so what remains is still a recording.
        """
        state, kept, rows = self._at_rest, list[int](), list[dict[str, Array]]()
        for index in range(len(next(iter(samples.values())))):
            if row := self._step({name: np.array(values[index]) for name, values in samples.items()} | state):
                state = {before: row[after] for before, after in self._states.items()}
                kept.append(index)
                rows.append(row)
            if len(kept) == most:
                break
        names = [name for name in self._outputs if rows and name not in self._states.values()]
        outputs = {name: np.stack([row[name] for row in rows]) for name in names}
        return {name: values[kept] for name, values in samples.items()}, outputs

    def _step(self, feed: dict[str, Array]) -> dict[str, Array] | None:
        try:
            row = dict(zip(self._names, self._session.run(self._names, feed), strict=True))
        except Exception:  # its exceptions share no narrower base class
            return None
        if not all(np.isfinite(values).all() for values in row.values() if values.dtype.kind == "f"):
            return None
        return {name: row[name] for name in self._outputs}


def _zeros(declaration: onnx.ValueInfoProto) -> Array:
    tensor = declaration.type.tensor_type
    return np.zeros([size.dim_value for size in tensor.shape.dim], helper.tensor_dtype_to_np_dtype(tensor.elem_type))
