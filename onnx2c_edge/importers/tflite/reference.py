"""The independent judge: the model as written, in TFLite Micro."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2c_edge.data.raw import model_values
from onnx2c_edge.graph import Array, Graph
from onnx2c_edge.importers.apart import NoJudge
from onnx2c_edge.importers.runtime import Runtime, Samples
from onnx2c_edge.importers.tflite.file import ModelFile
from onnx2c_edge.importers.tflite.model import Declared
from onnx2c_edge.limits import MAX_TENSOR_BYTES
from onnx2c_edge.progress import tracked

_SPARE_BYTES = 2**24  # for its own records and its kernels' scratch


@dataclass(frozen=True)
class TfliteMicro(Runtime):
    name = "TFLite Micro"
    is_exact = True

    file: ModelFile
    constants: Mapping[str, Array]  # --const
    states: Mapping[str, str]  # --state. It keeps the model's own variables itself

    def run(self, graph: Graph, samples: Samples) -> Iterator[dict[str, Array]]:
        main = self.file.main
        if any(each.outgrows_its_shape for subgraph in self.file.subgraphs for each in subgraph.operations):
            reason = "it gets SPACE_TO_BATCH_ND wrong where the batch is open. Convert the model with batch_size=1"
            raise NoJudge(f"{self.name} can't run {self.file.path.name}: {reason}.")
        named = {declared.name: declared for declared in main.tensors}
        ports = [port for port in graph.outputs if port.state is None or port.name in self.states.values()]
        found: dict[str, Array] = {}  # of one sample
        try:
            interpreter = self._interpreter([named[port.name] for port in ports])
            for number, sample in enumerate(tracked(samples, self.name)):
                known = {port.name: model_values(port, x) for port, x in zip(graph.inputs, sample, strict=True)}
                known |= {old: found[new][0] for old, new in self.states.items() if number}
                for place, declared in enumerate(main.inputs):
                    value = (known | dict(self.constants))[declared.name]
                    interpreter.set_input(
                        np.array(value, declared.written_type, order="C").reshape(declared.shape), place
                    )
                interpreter.invoke()
                for port in ports:
                    if (declared := named[port.name]) in main.outputs:
                        value = interpreter.get_output(main.outputs.index(declared))
                    else:
                        value = interpreter.GetTensor(main.tensors.index(declared), 0)["tensor_data"]
                    found[port.name] = np.array(value).reshape(1, *port.shape)
                yield dict(found)
        except (RuntimeError, ValueError) as error:
            reason = (
                "It has no kernels for uint8, dynamic-range or float16 models, nor for every type of every operator"
            )
            raise NoJudge(f"{self.name} can't run {self.file.path.name}. {reason}.") from error

    def outputs_if_known(self, graph: Graph, runs: Sequence[Samples]) -> dict[str, Array] | None:
        """Nothing can set its variables, so it can't start in the middle of a recording."""
        for place, port in enumerate(graph.inputs):
            rest = port.tensor.zero_point if port.rest is None else port.rest.ravel()
            is_variable = port.state is not None and port.name not in self.states
            if is_variable and any((run[0][place].ravel() != rest).any() for run in runs if run):
                return None
        return super().outputs_if_known(graph, runs)

    def _interpreter(self, ends: Sequence[Declared]) -> Any:
        try:
            from tflite_micro import runtime

            from onnx2c_edge.importers.tflite.repeatable import repeatable
        except ImportError as error:
            remedy = "On x86-64 Linux, install onnx2c-edge with its extra [tflite-micro]"
            raise NoJudge(f"{self.name} is not installed. {remedy}.") from error
        elements = sum(math.prod(each.shape) for subgraph in self.file.subgraphs for each in subgraph.tensors)
        size = _SPARE_BYTES + min(16 * elements, MAX_TENSOR_BYTES)
        modes, content = runtime.InterpreterConfig, repeatable(self.file, ends)
        keeps_all = not set(ends) <= set(self.file.main.outputs)
        with redirect_stdout(io.StringIO()):  # it prints a count of variables
            return runtime.Interpreter.from_bytes(
                content, [], size, modes.kPreserveAllTensors if keeps_all else modes.kAllocationRecording
            )
