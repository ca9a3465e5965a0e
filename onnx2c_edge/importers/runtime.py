"""The independent judge: a format's own runtime, which runs the model as it was written."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, TypeAlias

from onnx2c_edge.data.paging import joined
from onnx2c_edge.data.ports import declared_inputs
from onnx2c_edge.errors import ToolError
from onnx2c_edge.graph import Array, Graph
from onnx2c_edge.importers.apart import apart

Samples: TypeAlias = Sequence[Sequence[Array]]  # each has a value for every input


class Runtime(ABC):
    name: ClassVar[str]
    is_exact: ClassVar[bool] = False  # a model that came in integers must give its very bits

    @abstractmethod
    def run(self, graph: Graph, samples: Samples) -> Iterator[dict[str, Array]]:
        """For each sample, the outputs by name with an axis of 1 in front, or a ToolError. It carries its own state.

        Only the ports of `graph` matter, and values are in the shapes and types that those declare.
        """

    def outputs(self, graph: Graph, samples: Samples) -> dict[str, Array]:
        """Each by name, with the samples in front. A crash or a hang in native code is a Crash."""
        return joined(apart(lambda: self.run(graph, samples), self.name))

    def outputs_if_known(self, graph: Graph, runs: Sequence[Samples]) -> dict[str, Array] | None:
        """On runs of samples as a graph in float form stores them. None for a model that it can't run."""
        given = [[declared_inputs(graph, sample) for sample in run] for run in runs]
        if not graph.states:
            given = [[sample for run in given for sample in run]]

        def judge() -> Iterator[dict[str, Array]]:
            for run in given:
                yield from self.run(graph, run)

        try:
            return joined(apart(judge, self.name))
        except ToolError:
            return None
