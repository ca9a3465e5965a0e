"""What was measured of a build, as the page takes it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class LayerNoise:
    node: str  # its name in the ONNX model
    operator: str
    dtype: str  # of its output
    snr_db: float  # with all the error of the layers before it
    own_snr_db: float  # given the float model's inputs, rounded as it takes them


@dataclass(frozen=True)
class Noise:
    """The quantisation error by layer."""

    basis: str  # how it was measured; with no layers, why it wasn't and how to get it
    layers: Sequence[LayerNoise] = ()
    accumulates: bool = True  # if not, only each layer's own error is known


@dataclass(frozen=True)
class DeviceCycles:
    """Each figure is the median of the runs."""

    counter: str
    runs: int
    total: int  # with what lies between the layers
    layers: tuple[int, ...]  # for each of report.layers
    moves: int
    key: str  # of a board file's [chip]: cycles_per_cost, or latency_factor
    ratio: float | None  # the value for it; None on a core with no estimate


@dataclass(frozen=True)
class Verified:
    passed: bool
    judge_crashed: bool
    ran_c: bool
    comparisons: Sequence[tuple[Sequence[str], bool]]  # back end, samples, top-1 and agreement; and whether it passed
    clipping: Sequence[Sequence[str]]  # tensor, share, the range that it reaches and the one that it holds
    notices: Sequence[str]
    instructions: int | None  # of one run under QEMU
    stack_bytes: int | None
    layer_instructions: Sequence[int]  # empty if they weren't measured
    cycles: DeviceCycles | None = None

    @property
    def layer_counts(self) -> Sequence[int]:
        return self.cycles.layers if self.cycles else self.layer_instructions
