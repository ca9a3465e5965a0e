"""From a .tflite file to a graph that computes TFLite Micro's very bits, with that runtime as the reference.

An integer operator is written as integer primitives, which the quantiser leaves as they are. Products and means round
twice, as TFLite does. Additions, pools and resizes take our own single rounding where it provably gives the same
bits. Functions of one int8 tensor become tables, and most of the rest formulas of plain integers.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from onnx2c_edge.errors import InputError, Problem, Refusal
from onnx2c_edge.graph import INT8, Graph, Port, Tensor
from onnx2c_edge.importers.demands import endless_run
from onnx2c_edge.importers.dimensions import Declaration, bind_dimensions
from onnx2c_edge.importers.faults import TooLarge, Unsupported, refusal, require
from onnx2c_edge.importers.source import Listed, Lowered, Request, Source
from onnx2c_edge.importers.states import no_such, pair_states
from onnx2c_edge.importers.tflite import ports
from onnx2c_edge.importers.tflite.call import every_value
from onnx2c_edge.importers.tflite.control import Abandoned
from onnx2c_edge.importers.tflite.file import blaming, read_file
from onnx2c_edge.importers.tflite.inventory import inventory
from onnx2c_edge.importers.tflite.lowering import Lowerer
from onnx2c_edge.importers.tflite.model import Declared
from onnx2c_edge.importers.tflite.reference import TfliteMicro
from onnx2c_edge.importers.tflite.variables import Unknown, Value

__all__ = ["TfliteSource"]


class TfliteSource(Source):
    def __init__(self, path: Path) -> None:
        self._file = read_file(path)

    @property
    def path(self) -> Path:
        return self._file.path

    def lower(self, request: Request) -> Lowered:
        inputs = {declared.name: declared for declared in self._file.main.inputs}
        bind_dimensions(
            [Declaration(name, None, x.shape) for name, x in inputs.items()], request.dims, request.shapes, {}
        )
        if unknown := [name for name in request.constants if name not in inputs]:
            raise InputError(f"--const {unknown[0]}: {no_such('input', list(inputs))}")
        try:
            with blaming(self.path):
                fixed = {name: ports.fixed_input(inputs[name], value) for name, value in request.constants.items()}
                graph = self._graph(request, fixed)
        except (TooLarge, Unsupported) as error:
            raise self._refusal([error.at("the model")]) from None
        except Abandoned as abandoned:  # in what follows a circular buffer
            raise self._refusal(abandoned.problems) from None
        constants = {name: tensor.value for name, tensor in fixed.items() if tensor.value is not None}
        return Lowered(graph, TfliteMicro(self._file, constants, request.states))

    def digest(self) -> bytes:
        return hashlib.sha256(self._file.content).digest()

    def inventory(self, request: Request) -> list[Listed]:
        return inventory(self._file.subgraphs, self._ends(request), request.constants)

    def _graph(self, request: Request, fixed: dict[str, Tensor]) -> Graph:
        main, ends = self._file.main, self._ends(request)
        require(ends and len(set(main.inputs)) == len(main.inputs), "it has no output, or names an input twice")
        lowerer = Lowerer(self._file.subgraphs, request.allowed, ends)
        inputs, given = list[Port](), list[Value]()
        for declared in main.inputs:
            call = ports.edge(lowerer, declared)
            if value := fixed.get(declared.name):
                given.append(call.look_up(every_value(INT8), value, declared.grid) if declared.offset else value)
            else:
                port, found = ports.input_port(call)
                inputs += [port] if port else []
                given.append(found)
        results = lowerer.run(0, given, ends)
        unknown = [each for each in (*given, *results) if isinstance(each, Unknown)]
        if unknown:
            unknown += (each for each in lowerer.variables.now.values() if isinstance(each, Unknown))
            raise self._refusal([problem for each in unknown for problem in each.problems])
        tensors = [each for each in results if isinstance(each, Tensor)]
        require(len(tensors) == len(ends), "an output is a variable's handle")
        outputs = tuple(ports.output_port(ports.edge(lowerer, end), t) for end, t in zip(ends, tensors, strict=True))
        graph = pair_states(Graph(tuple(inputs), outputs, tuple(lowerer.program.nodes)), request.states)
        graph, problems = ports.with_variables(graph, lowerer.variables)
        if problems := problems or list(endless_run(graph, request.will_calibrate)):
            raise self._refusal(problems)
        return graph

    def _ends(self, request: Request) -> list[Declared]:
        main = self._file.main
        named = {declared.name: declared for declared in main.tensors}
        if unknown := [name for name in request.ends if name not in named]:
            raise InputError(f"--outputs {unknown[0]}: the model has no tensor of that name. report.html lists them.")
        return list(dict.fromkeys([named[name] for name in request.ends] or main.outputs))

    def _refusal(self, problems: Sequence[Problem]) -> Refusal:
        return refusal(self.path, *dict.fromkeys(problems))
