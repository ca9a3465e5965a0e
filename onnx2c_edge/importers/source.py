"""All that the rest of the compiler knows of a file format."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import ArrayLike

from onnx2c_edge.graph import Array, Graph, Origin, Shape
from onnx2c_edge.graph.custom import CustomOperator
from onnx2c_edge.importers.runtime import Runtime


@dataclass(frozen=True, kw_only=True)
class Request:
    """How to read a model. Symbolic dimensions are fixed by `dims` and `shapes`, and then by `sample_shapes`."""

    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    sample_shapes: Mapping[str, Shape] = field(default_factory=dict)  # of the user's data arrays
    constants: Mapping[str, ArrayLike] = field(default_factory=dict)
    states: Mapping[str, str] = field(default_factory=dict)
    outputs: Sequence[str] = ()  # in place of the model's own
    channels_last_io: bool = False
    allowed: Collection[str] | None = None  # the operators that may remain once constants are folded
    operators: Sequence[CustomOperator] = ()
    will_calibrate: bool = False  # so quantisation that integer kernels can't take, such as dynamic, is left out

    @property
    def ends(self) -> list[str]:
        """The tensors at which the model is cut, if it is."""
        return [*self.outputs, *self.states.values()] if self.outputs else []

    @property
    def settled(self) -> set[str]:
        """The inputs, outputs and dimensions that it names."""
        return {*self.dims, *self.shapes, *self.constants, *self.states, *self.states.values()}


@dataclass(frozen=True)
class Lowered:
    graph: Graph  # its arithmetic is in float form, with a Convert wherever the model quantises or dequantises
    reference: Runtime  # runs the model as it was requested


@dataclass(frozen=True)
class Listed:
    """A node of the file."""

    origin: Origin
    depth: int  # how many bodies lie around it
    needed: bool  # by some output
    constant: bool  # its value follows from constants and shapes alone
    inputs: tuple[str, ...]  # with what its bodies read
    outputs: tuple[str, ...]


class Source(ABC):
    """A model's file, parsed once. It may be lowered any number of times."""

    @property
    @abstractmethod
    def path(self) -> Path:
        """For messages and names. A model that was given in memory has no such file."""

    @abstractmethod
    def lower(self, request: Request) -> Lowered:
        """Raises InputError for an invalid model, and Refusal, with every problem, for one that can't be compiled."""

    @abstractmethod
    def digest(self) -> bytes:
        """Of the model and its weights, wherever those are kept."""

    @abstractmethod
    def inventory(self, request: Request) -> list[Listed]:
        """Every node, even if lowering never sees it: in the file's order, each followed by those of its bodies."""

    @property
    def external_files(self) -> tuple[str, ...]:
        """That hold its weights, from its own folder."""
        return ()

    def sample_rate(self, request: Request) -> int | None:
        """Of the sound that the model takes, if it says."""
        return None

    def likely_options(self, request: Request, arrays: Mapping[str, Array]) -> list[str]:
        """Words for the command line with which a refused model would probably compile. `arrays` are the user's."""
        return []

    def likely_states(self, request: Request) -> list[str]:
        """--state options for the inputs that an output seems to replace."""
        return []
