"""Float images read at positions that are known only at run time."""

import math
from dataclasses import dataclass

from onnx2c_edge.graph import Node, Shape
from onnx2c_edge.graph.resampling import PoolRegions, Sample
from onnx2c_edge.kernels.footprint import measured
from onnx2c_edge.kernels.kernel import Function, Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import dimensions
from onnx2c_edge.kernels.work import Work, Workload

_SOFT_FLOAT = 12  # times the cost with an FPU
_FLOOR = Function("floor_within_reach", "portable/floor.c.j2", Sample.FARTHEST)


@dataclass(frozen=True)
class _Sample:
    taps: int
    outside: str
    images: int
    points: int  # for each image
    sizes: Shape  # innermost first
    channels: int


def sample(node: Node, op: Sample, machine: Machine) -> Kernel:
    (images, *sizes, channels), points = node.inputs[0].shape, node.output.shape[1]
    parameters = _Sample(op.taps, op.outside, images, points, tuple(reversed(sizes)), channels)
    floor = measured(_FLOOR, machine)
    function = Function(f"sample_{dimensions(tuple(sizes))}", "portable/sample.c.j2", parameters, calls=(floor,))
    function = measured(function, machine, {f"{op.taps} taps": 1, op.outside: 1}, axes=len(sizes))
    per_point = 30 * len(sizes) + 2 * channels + op.taps ** len(sizes) * (20 + 7 * channels)
    return Kernel(node, "c", function, _pace(images * points * per_point, machine))


@dataclass(frozen=True)
class _Regions:
    method: str
    scale: float
    half_pixel: bool
    samples: int
    image: Shape
    output: Shape


def pool_regions(node: Node, op: PoolRegions, machine: Machine) -> Kernel:
    """The cost depends on the regions. It is that of regions as large as the image."""
    image, output = node.inputs[0].shape, node.output.shape
    parameters = _Regions(op.method, op.scale, op.half_pixel, op.samples, image, output)
    aligned = op.method != "largest pixel"
    template = "portable/align_regions.c.j2" if aligned else "portable/pool_regions.c.j2"
    function = Function(
        f"pool_regions_{dimensions(output[1:])}", template, parameters, calls=(measured(_FLOOR, machine),)
    )
    function = measured(function, machine, adaptive=not op.samples)
    samples = math.prod(op.samples or -(-image[axis] // output[axis]) for axis in (1, 2))
    cost = math.prod(output[:3]) * (80 + samples * (50 + 30 * output[3] if aligned else 8 * output[3]))
    return Kernel(node, "c", function, _pace(cost, machine))


def _pace(instructions: int, machine: Machine) -> Workload:
    return Workload(Work(instructions * machine.c_cost * (1 if machine.has_fpu else _SOFT_FLOAT)))
