"""What the sweeps of both formats try in place of a shape or a constant."""

from collections.abc import Iterator

import numpy as np

from onnx2c_edge.graph import Array, Shape

INTEGERS = (0, 1, -1, 2, 5, -7, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63))
REALS = (0.0, -1.0, 1e-45, 1e-20, 1e20, 3.4e38, -3.4e38, np.inf, -np.inf, np.nan)


def other_shapes(shape: Shape) -> list[Shape]:
    """Of each rank nearby, and with each axis empty, of one element, or longer."""
    shapes = [(), (1,), (0,), shape[1:], shape[:-1], (1, *shape), (*shape, 1), (*shape, 2)]
    for axis, size in enumerate(shape):
        shapes += [(*shape[:axis], new, *shape[axis + 1 :]) for new in (0, 1, size + 1)]
    return [each for each in dict.fromkeys(shapes) if each != shape]


def other_values(values: Array) -> Iterator[tuple[str, Array]]:
    """With an extreme number in the last place, or in all."""
    if not values.size or values.dtype.kind not in "iuf":
        return
    for number in REALS if values.dtype.kind == "f" else INTEGERS:
        fresh, one = np.array(number).astype(values.dtype), values.copy()
        one.flat[-1] = fresh
        yield f"ends in {number}", one
        if values.size > 1:
            yield f"is all {number}", np.full_like(values, fresh)
