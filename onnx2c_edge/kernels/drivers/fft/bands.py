"""From a frame's bins to the levels of its bands, in C."""

from typing import NamedTuple

import numpy as np

from onnx2c_edge.graph.fourier import FixedLevels
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import Parameters, declared
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.oracle.levels import LOGARITHMS, POWERS_OF_2


class Stage(NamedTuple):
    """function(points, out if it is the last, constants...). It may overwrite the points."""

    function: Function
    constants: list[Constant]  # the curves come first
    work: Work


def bands(levels: FixedLevels, epilogue: Epilogue, machine: Machine) -> Stage:
    raises = levels.shift is None or levels.first is not None
    curves = Constant("curves", np.concatenate([LOGARITHMS, POWERS_OF_2][: 1 + raises]).astype(np.uint16))
    first = _stage(levels.first, "bins", curves, None, machine) if levels.first else None
    return _stage(levels, "bands", curves, epilogue, machine, first)


def _stage(
    levels: FixedLevels,
    name: str,
    curves: Constant,
    epilogue: Epilogue | None,
    machine: Machine,
    first: Stage | None = None,
) -> Stage:
    """With no epilogue, each level takes the place of its bin's real part."""
    fields = {"floor": levels.floors, "gain": levels.gains, "offset": levels.offsets}
    if levels.epsilons.any():
        fields |= {"epsilon": levels.epsilons, "epsilon_exponent": levels.epsilon_exponents}
    constants, segments = [curves], levels.segments
    carries, terms = any(each.carried.any() for each in segments), sum(len(each.own) for each in segments)
    if segments:
        firsts, own, carried, ends = zip(*segments, strict=True)
        weights = np.concatenate(own).astype(np.uint32) | np.concatenate(carried).astype(np.uint32) << 16
        constants.append(Constant("weights", weights if carries else weights.astype(np.uint16)))
        bands = np.cumsum(ends) - ends
        fields = {field: values[bands] for field, values in fields.items()}
        fields = {"first": 8 * np.array(firsts), "bytes": 8 * np.array(list(map(len, own))), **fields}
        if not all(ends):
            fields["ends_band"] = np.array(ends, int)
    # A field that differs from band to band is in a record, and any other in the code.
    varying = [field for field, values in fields.items() if np.ptp(values)]
    if varying:
        constants.append(Constant(name, np.column_stack([fields[field] for field in varying]).astype(np.int32)))
    texts = {field: str(values[0]) for field, values in fields.items()}
    texts |= {field: f"{name}[{index}]" for index, field in enumerate(varying)}
    if first:
        constants += first.constants[1:]
    parameters = Parameters(
        count=len(segments) or len(levels.gains),
        carries=carries,
        has_leads="ends_band" in fields,
        records=name,
        recorded=tuple(varying),
        record_words=len(varying),
        fields=Parameters(**texts),
        has_bank=levels.bank is not None,
        has_epsilon="epsilon" in fields,
        first=tuple(constant.name for constant in first.constants) if first else (),
        shift=levels.shift,
        epilogue=epilogue,
        constants=declared(constants),
    )
    function = Function(
        f"levels_of_{len(levels.gains)}", "fft/bands.c.j2", parameters, calls=(first.function,) if first else ()
    )
    costs, count = machine.costs.spectra, len(levels.gains)
    cost = count * (costs.logarithm + costs.raised * (levels.shift is None) + costs.added * ("epsilon" in fields))
    cost += len(segments) * (costs.segment + costs.added * carries)
    cost += terms * ((costs.magnitude if first else costs.power) + costs.carried * carries)
    cost += 0 if segments or first else count * costs.lone_power
    return Stage(function, constants, Work(cost) + first.work if first else Work(cost))
