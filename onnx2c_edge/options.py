"""What the user asks of a build, checked as far as that is possible without the model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from os import PathLike
from typing import get_args

from numpy.typing import ArrayLike

from onnx2c_edge import emit, search
from onnx2c_edge.choices import Goal, IoLayout, Precision, WeightFormat
from onnx2c_edge.data import Source, read
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph.custom import CustomOperator
from onnx2c_edge.limits import MAX_CORES
from onnx2c_edge.profile import parse_size


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to compile. Each field is the command-line option of the same name."""

    name: str | None = None
    calibrate: Source | None = None
    input_range: tuple[float, float] | None = None
    precision: Precision | None = None
    weights: WeightFormat | None = None
    prune: float = 0.0
    max_loss: float | None = None
    min_snr: float | None = None
    metric: search.Metric | None = None  # (outputs, data) to a score, higher for better; it has no option
    integer_only: bool = False
    optimize: Goal = "balanced"
    no_assembly: bool = False
    profile: str | PathLike[str] | None = None
    ram: int | str | None = None
    slow_ram: int | str | None = None
    flash: int | str | None = None
    push_rows: bool = False
    step_budget: int | None = None
    cores: int = 1
    self_test: bool = False
    replaceable: bool = False
    slice_size: int | str | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    constants: Mapping[str, ArrayLike] = field(default_factory=dict)  # --const
    states: Mapping[str, str] = field(default_factory=dict)  # --state
    stream: bool = False
    time_axis: int | None = None
    io_layout: IoLayout = "onnx"
    raw_input: str | Mapping[str, str] | None = None  # "uint8" or "int16"; by name, if there are several inputs
    input_mean: ArrayLike | Mapping[str, ArrayLike] | None = None
    input_scale: ArrayLike | Mapping[str, ArrayLike] | None = None
    outputs: Sequence[str] = ()
    operators: Sequence[CustomOperator] = ()  # --plugin

    def __post_init__(self) -> None:
        if self.name is not None:
            emit.check_name(self.name)
        self._check_quantization()
        self._check_planning()
        self._check_interface()
        self._check_operators()
        self._check_search()
        self._check_replaceable()
        if self.input_range is not None:
            self._check_input_range(self.input_range)
        if isinstance(self.calibrate, Iterator):  # read now, so that the options serve more than one call
            object.__setattr__(self, "calibrate", read(self.calibrate))

    @property
    def calibrates(self) -> bool:
        """In float16, samples only judge the build."""
        return (self.calibrate is not None or bool(self.input_range)) and self.precision != "float16"

    @property
    def searches(self) -> bool:
        return self.precision == "mixed" or self.weights == "auto"

    @property
    def slice_bytes(self) -> int:
        try:
            return 0 if self.slice_size is None else parse_size(self.slice_size)
        except ValueError as error:
            raise InputError(f"--slice-size: {error}.") from None

    def _check_replaceable(self) -> None:
        if self.slice_bytes and not self.replaceable:
            raise InputError("--slice-size is for reading a blob of weights. Add --replaceable.")
        by_value = "its code depends on the weights' values"
        for is_given, option, reason in (
            (self.weights not in (None, "int8"), f"--weights {self.weights}", by_value),
            (self.prune, "--prune", by_value),
            (self.precision == "mixed", "--precision mixed", "pack holds a floor, and searches nothing"),
            (self.precision == "float16", "--precision float16", "the weights decide which layers can be halves"),
            (self.operators, "--plugin", "nothing shows that a plugin's code is safe on any weights"),
        ):
            if is_given and self.replaceable:
                raise InputError(f"--replaceable can't go with {option}: {reason}. Drop one.")
        if self.slice_bytes and self.cores > 1:
            raise InputError("--slice-size can't go with --cores: each core would read every slice. Drop one.")

    def _check_quantization(self) -> None:
        if self.precision not in (None, *get_args(Precision)):
            raise InputError(f"--precision is int8, int16, mixed, float16 or float32, not {self.precision!r}.")
        if self.weights not in (None, *get_args(WeightFormat)):
            raise InputError(f"--weights is int1 to int8, ternary or auto, not {self.weights!r}.")
        if not (isinstance(self.prune, int | float) and 0 <= self.prune < 1):
            raise InputError(f"--prune is a share of at least 0 and under 1, such as 0.5, not {self.prune!r}.")
        if self.calibrate is None and (self.prune or self.weights not in (None, "int8")):
            option = "--prune" if self.prune else f"--weights {self.weights}"
            raise InputError(f"{option} needs --calibrate DATA, to find which weights matter.")
        if self.min_snr is not None and not (isinstance(self.min_snr, Real) and math.isfinite(self.min_snr)):
            raise InputError(f"--min-snr is a number of decibels, such as 30, not {self.min_snr!r}.")
        if self.min_snr is not None and not self.calibrates and self.precision != "float16":
            raise InputError("--min-snr is the floor of a calibrated build. Add --calibrate DATA, or drop it.")
        if self.min_snr is not None and self.precision == "mixed":
            raise InputError("--precision mixed holds --max-loss, in place of --min-snr. Drop one.")
        if self.precision == "float16" and (self.weights or self.prune or self.integer_only):
            option = "--weights" if self.weights else "--prune" if self.prune else "--integer-only"
            raise InputError(f"{option} is for integers, and can't go with --precision float16. Drop one.")
        if self.precision == "float16" and self.calibrate is None and not self.input_range:
            raise InputError(
                "--precision float16 needs --calibrate DATA, to find the layers that must keep float32."
                " With no data, give --input-range LOW HIGH."
            )
        if self.precision == "float32" and self.calibrate is not None:
            raise InputError("--calibrate quantises the model, and --precision float32 keeps it float. Drop one.")

    def _check_planning(self) -> None:
        if self.optimize not in get_args(Goal):
            raise InputError(f"--optimize is one of {', '.join(get_args(Goal))}, not {self.optimize!r}.")
        if not isinstance(self.profile, str | PathLike | None):
            raise InputError(f"--profile is a profile's name or a .toml file, not {self.profile!r}.")
        if self.step_budget is not None and not (isinstance(self.step_budget, int) and self.step_budget > 0):
            raise InputError(f"--step-budget is a whole number above 0, not {self.step_budget!r}.")
        if not (isinstance(self.cores, int) and 1 <= self.cores <= MAX_CORES):
            raise InputError(f"--cores is a whole number from 1 to {MAX_CORES}, not {self.cores!r}.")

    def _check_interface(self) -> None:
        if self.io_layout not in get_args(IoLayout):
            raise InputError(f"--io-layout is onnx or nhwc, not {self.io_layout!r}.")
        if isinstance(self.outputs, str) or not all(name and isinstance(name, str) for name in self.outputs):
            raise InputError(f"--outputs is a list of tensors' names, not {self.outputs!r}.")
        if self.time_axis is not None and not (self.stream and isinstance(self.time_axis, int)):
            raise InputError("--time-axis takes the number of an axis, and needs --stream.")
        if both := [name for name in self.states if name in self.constants]:
            raise InputError(f'The input "{both[0]}" has both --const and --state. Drop one.')
        if self.stream and (self.states or self.push_rows):
            other = "--state" if self.states else "--push-rows"
            raise InputError(f"--stream is for a model that takes a whole window, and can't go with {other}. Drop one.")

    def _check_operators(self) -> None:
        for operator in self.operators if isinstance(self.operators, Sequence) else [None]:
            if not isinstance(operator, CustomOperator) or not isinstance(getattr(operator, "op_type", None), str):
                raise InputError(f"List instances of CustomOperator that have an op_type, not {operator!r}.")

    def _check_search(self) -> None:
        if self.max_loss is not None and not (isinstance(self.max_loss, Real) and 0 < self.max_loss < math.inf):
            raise InputError(f"--max-loss is a number of points above 0, such as 1, not {self.max_loss!r}.")
        if self.metric is not None and not callable(self.metric):
            raise InputError(f"The metric is a function of the outputs and the data, not {self.metric!r}.")
        if not self.searches and (self.max_loss or self.metric):
            raise InputError(
                f"{'--max-loss' if self.max_loss else 'A metric'} needs --precision mixed or --weights auto."
            )
        if self.precision == "mixed" and (self.max_loss is None or self.calibrate is None):
            raise InputError("--precision mixed needs --max-loss POINTS, and --calibrate DATA to judge by.")
        if self.weights == "auto" and self.prune:
            raise InputError("--weights auto prunes where that pays. Drop --prune.")

    def _check_input_range(self, given: object) -> None:
        listed = given if isinstance(given, tuple | list) else ()
        ends = [float(end) if isinstance(end, Real) else math.nan for end in listed]
        if len(ends) != 2 or not -1e30 < ends[0] < ends[1] < 1e30:
            raise InputError(f"--input-range is two finite numbers, the lower first, not {given!r}.")
        if self.calibrate is not None:
            raise InputError("--input-range is for when there is no data. With --calibrate, drop it.")
        if self.precision not in (None, "int16", "float16"):
            raise InputError(f"--input-range gives an int16 build. Drop --precision {self.precision}.")
