"""What a build is and what it needs. The fields are the keys of report.json."""

from typing import Annotated

import msgspec

EXACT_DB = 200.0  # stands for identical outputs, since JSON has no infinity
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


def stated(decibels: float) -> float:
    """As a report gives it."""
    return round(min(max(decibels, -EXACT_DB), EXACT_DB), 1)


class PortReport(msgspec.Struct, frozen=True, omit_defaults=True):
    """An input or output as the C stores it. The scale and zero point lead to the ONNX model's float value."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None
    zero_point: int | None
    labels: tuple[str | int, ...] | None = None  # that the values are indices of, or that name the columns
    raw_mean: tuple[float, ...] | None = None  # the model takes (value - raw_mean) * raw_scale; one, or one a channel
    raw_scale: tuple[float, ...] | None = None


class LayerReport(msgspec.Struct, frozen=True):
    nodes: tuple[str, ...]  # the ONNX nodes that it stands for
    summary: str
    kernel: str
    macs: int
    weight_bytes: int
    ram_bytes: int  # of the arena, live while it runs
    estimated_cost: int | None = None
    dtype: str | None = None  # of its output
    why_float: str | None = None  # in a hybrid build
    function: str | None = None  # in the C; layers that are alike share one
    cost_per_mac: float | None = None
    why_untuned: str | None = None  # if it is off the core's tuned path
    cores: int = 1  # that share it
    slow_ram_bytes: int = 0  # of the slow arena, live while it runs
    slow_ram_cost: int | None = None  # the part of its cost that is waiting for that


class SlowRamReport(msgspec.Struct, frozen=True):
    """Where a second arena lies, and what that costs."""

    kind: str
    limit: int
    estimated_cost: int | None  # the part of a run's that is waiting for it
    estimated_latency_ms: float | None


class LimitReport(msgspec.Struct, frozen=True):
    """One limit of the profile, and how the build stands against it."""

    name: str  # the profile's key; one that starts with min_ is a floor, and any other a ceiling
    limit: float
    figure: float | None  # None if it can't be worked out
    unit: str
    passed: bool | None  # None if the figure is unknown


class AccuracyReport(msgspec.Struct, frozen=True):
    """The build against the model in onnxruntime, on the samples of `check --data`."""

    samples: int
    top1: float | None  # in percent, with labels
    reference_top1: float | None
    top1_loss: float | None  # in points; without labels, the percent of answers that changed
    snr_db: float  # on the worst part of the outputs


class FidelityReport(msgspec.Struct, frozen=True):
    """A calibrated build against the model as written, on the calibration samples."""

    snr_db: float
    part: str  # of the outputs, where it is least
    min_snr_db: float | None  # None where the user chose the loss
    made_up: bool = False  # whether the samples were

    @property
    def basis(self) -> str:
        return "by made-up inputs" if self.made_up else "by the calibration data"


class Report(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    name: str
    model: str
    external_files: tuple[str, ...] = ()  # that hold its weights, from its own folder
    board: str
    fingerprint: str | None = None  # as in the header, if there is one
    compiler_version: str | None = None
    arithmetic: str
    macs: int  # that the C executes
    model_macs: int  # before dead channels were removed
    estimated_cost: int | None = None  # of one run
    cost_unit: str | None = None
    cost_has_stalls: bool = False  # those of the board's flash
    clock_mhz: float | None = None
    estimated_latency_ms: float | None = None
    estimated_energy_uj: float | None = None
    arena_bytes: int
    slow_arena_bytes: int = 0
    slow_ram: SlowRamReport | None = None
    state_bytes: int
    stack_bytes: int
    cores: int = 1
    core_stack_bytes: int = 0  # of each core but the caller's
    ram_code_bytes: int = 0  # where the board runs its kernels from RAM
    flash_bytes: int
    weight_bytes: int
    blob_bytes: int | None = None  # with replaceable weights; in flash_bytes, unless it is read in slices
    ram_limit: int | None
    flash_limit: int | None
    profile: str | None = None  # as --profile named it
    limits: tuple[LimitReport, ...] = ()
    accuracy: AccuracyReport | None = None
    fidelity: FidelityReport | None = None
    inputs: tuple[PortReport, ...]
    outputs: tuple[PortReport, ...]
    layers: tuple[LayerReport, ...]
    notices: tuple[str, ...]

    @property
    def ram_bytes(self) -> int:
        return sum(ram_parts(self).values())

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"


class Baseline(msgspec.Struct, frozen=True):
    """The keys that `check --against` compares, and only those, so that earlier and later releases' reports open."""

    board: str
    arena_bytes: _Count
    stack_bytes: _Count
    flash_bytes: _Count
    state_bytes: _Count = 0
    slow_arena_bytes: _Count = 0
    estimated_cost: _Count | None = None
    cost_unit: str | None = None
    cost_has_stalls: bool = False
    ram_code_bytes: _Count = 0
    cores: _Count = 1
    core_stack_bytes: _Count = 0
    accuracy: AccuracyReport | None = None


def ram_parts(figures: Report | Baseline) -> dict[str, int]:
    return {
        "arena": figures.arena_bytes,
        "state": figures.state_bytes,
        "stack": figures.stack_bytes,
        "other cores' stacks": (figures.cores - 1) * figures.core_stack_bytes,
        "code": figures.ram_code_bytes,
    }


def flash_parts(report: Report) -> dict[str, int]:
    return {"weights": report.weight_bytes, "code": report.flash_bytes - report.weight_bytes}
