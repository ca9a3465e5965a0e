"""Gives every input a static shape."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from onnx2c_edge.data.dataset import position_key
from onnx2c_edge.errors import InputError, Problem, quoted
from onnx2c_edge.graph import DType, Shape
from onnx2c_edge.importers.states import FIXED_CACHE


@dataclass(frozen=True)
class Declaration:
    """An input as the model declares it. A symbolic dimension is its name, or "" if it has none."""

    name: str
    dtype: DType | None  # None for a sequence, map or optional
    dimensions: tuple[int | str, ...] | None  # None if even the rank is left open


def bind_dimensions(
    inputs: Sequence[Declaration],
    dims: Mapping[str, int],
    shapes: Mapping[str, Shape],
    sample_shapes: Mapping[str, Shape],
    states: Collection[str] = (),
) -> dict[str, Shape | Problem]:
    """In order of authority: --dim and --shape, then 1 for a leading dimension, then the data."""
    symbols = [size for declared in inputs for size in declared.dimensions or () if isinstance(size, str) and size]
    _check_names("--dim", dims, symbols, "symbolic dimension")
    _check_names("--shape", shapes, [declared.name for declared in inputs], "input")
    if too_small := [name for name, size in dims.items() if size < 1]:
        raise InputError(f"--dim {too_small[0]} must be at least 1.")

    if _has_batch_of_zero(inputs):
        inputs = [declared if declared.name in shapes else _with_zeros_open(declared) for declared in inputs]
    named = dict(dims)
    for declared in inputs:
        if declared.name in shapes and not _match(declared, shapes[declared.name], named):
            given, wanted = _text(shapes[declared.name]), _text(_substitute(declared, named))
            raise InputError(
                f"--shape {declared.name}={given} does not fit the input, whose shape is [{wanted}]."
                " A size that the model fixes can be changed only by exporting it again."
            )
    for declared in inputs:
        if declared.dimensions and isinstance(first := declared.dimensions[0], str) and first:
            named.setdefault(first, 1)

    samples = _samples_by_input([each for each in inputs if each.name not in states], sample_shapes)
    known = dict(shapes)
    for declared in inputs:
        sample = samples.get(declared.name)
        if declared.name not in known and sample and (shape := _from_data(declared, sample, named)) is not None:
            known[declared.name] = shape
    bound: dict[str, Shape | Problem] = {}
    for declared in inputs:  # the data of a later input may have settled a name
        if declared.name in known:
            bound[declared.name] = tuple(known[declared.name])
        else:
            bound[declared.name] = _static_shape(declared, named, samples.get(declared.name), declared.name in states)
    return bound


def _from_data(declared: Declaration, data: Shape, named: dict[str, int]) -> Shape | None:
    """The first that fits, of the ways in which an array can hold an input's samples. It adds to `named`."""
    in_batches = [(1, *data[2:])] if len(data) > 2 else []
    has_unnamed_batch = (declared.dimensions or ())[:1] == ("",)
    for shape in ((1, *data[1:]), data[1:], *in_batches, _between_ones(declared, data[1:])):
        if (shape[:1] == (1,) or not has_unnamed_batch) and _match(declared, shape, named):
            return shape
    return None


def _between_ones(declared: Declaration, sizes: Shape) -> Shape:
    """As for mono sound, which has no axis where the input has its one channel."""
    dimensions, left = declared.dimensions or (), list(sizes)
    shape = tuple(left.pop(0) if axis and size != 1 and left else 1 for axis, size in enumerate(dimensions))
    return shape if len(sizes) == sum(size != 1 for size in dimensions[1:]) else sizes


def _has_batch_of_zero(inputs: Sequence[Declaration]) -> bool:
    """If so, the exporter writes 0 for a size that it doesn't know. Beside inputs with a batch, it means empty."""
    shapes = [declared.dimensions for declared in inputs if declared.dimensions]
    batched = [shape for shape in shapes if len(shape) > 1 or len(shapes) == 1]
    return any(shape[0] == 0 for shape in batched) and all(0 in shape for shape in batched)


def _with_zeros_open(declared: Declaration) -> Declaration:
    if declared.dimensions is None:
        return declared
    return replace(declared, dimensions=tuple(size or "" for size in declared.dimensions))


def _check_names(option: str, given: Iterable[str], valid: Sequence[str], kind: str) -> None:
    if unknown := [name for name in given if name not in valid]:
        choices = quoted(dict.fromkeys(valid))
        raise InputError(f"{option} {unknown[0]}: the model has no {kind} of that name. It has {choices}.")


def _samples_by_input(inputs: Sequence[Declaration], sample_shapes: Mapping[str, Shape]) -> Mapping[str, Shape]:
    arrays = [shape for key, shape in sample_shapes.items() if key != "labels"]
    if len(inputs) == len(arrays) == 1:
        return {inputs[0].name: arrays[0], **sample_shapes}
    placed = {each.name: sample_shapes.get(position_key(place)) for place, each in enumerate(inputs)}
    return {**{name: shape for name, shape in placed.items() if shape}, **sample_shapes}


def _match(declared: Declaration, shape: Shape, named: dict[str, int]) -> bool:
    """Whether the input can have this shape. If so, the sizes of its named dimensions are added to `named`."""
    dimensions = shape if declared.dimensions is None else declared.dimensions
    if len(dimensions) != len(shape) or min(shape, default=1) < (0 if 0 in dimensions else 1):
        return False
    bound = dict(named)
    for dimension, size in zip(dimensions, shape, strict=True):
        if dimension in ("", 0):
            continue
        if size != (bound.setdefault(dimension, size) if isinstance(dimension, str) else dimension):
            return False
    named.update(bound)
    return True


def _substitute(declared: Declaration, named: Mapping[str, int]) -> list[int | str]:
    return [named.get(size, size) if isinstance(size, str) else size for size in declared.dimensions or ()]


def _static_shape(
    declared: Declaration, named: Mapping[str, int], sample: Shape | None, is_state: bool
) -> Shape | Problem:
    sizes = _substitute(declared, named)
    if sizes[:1] == [""]:
        sizes[0] = 1
    unbound = [size for size in sizes if isinstance(size, str)]
    if declared.dimensions is not None and not unbound:
        return tuple(map(int, sizes))
    if sample is not None:
        raise InputError(
            f'The data for input "{declared.name}" has shape [{_text(sample)}], which does not fit [{_text(sizes)}]. '
            "Axis 0 of the data must count the samples."
        )
    where = f'input "{declared.name}"'
    if declared.dimensions is None:
        return Problem(where, "the model does not give its shape", f"Give it with --shape {declared.name}=1,...")
    by_name = " ".join(f"--dim {name}=N" for name in dict.fromkeys(unbound))
    by_shape = f"--shape {declared.name}=" + _text("N" if isinstance(size, str) else size for size in sizes)
    remedy = f"Fix it with {by_name if all(unbound) else by_shape}"
    if is_state:
        remedy += f". {FIXED_CACHE}"
    return Problem(where, f"its shape [{_text(sizes)}] is not fixed", remedy)


def _text(sizes: Iterable[int | str]) -> str:
    return ",".join(str(size) or "?" for size in sizes)
