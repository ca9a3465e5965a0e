"""Float images read at positions that are known only at run time."""

import math

from onnx2c_edge.graph import Node
from onnx2c_edge.graph.resampling import PoolRegions, Sample
from onnx2c_edge.kernels.kernel import Function, Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function, c_kernel
from onnx2c_edge.kernels.portable.soft_float import soft_float
from onnx2c_edge.kernels.shapes import dimensions
from onnx2c_edge.kernels.work import Work

_FLOOR = Function("floor_within_reach", "portable/floor.c.j2", Sample.FARTHEST)


def sample(node: Node, op: Sample, machine: Machine) -> Kernel:
    (images, *sizes, channels), points = node.inputs[0].shape, node.output.shape[1]
    stem, shape = f"sample_{dimensions(tuple(sizes))}", (images, points, tuple(reversed(sizes)), channels)
    function = c_function(node, stem, "sample", (_FLOOR,), taps=op.taps, outside=op.outside, shape=shape)
    per_point = 30 * len(sizes) + 2 * channels + op.taps ** len(sizes) * (20 + 7 * channels)
    return c_kernel(node, function, 0, _work(images * points * per_point, machine))


def pool_regions(node: Node, op: PoolRegions, machine: Machine) -> Kernel:
    """The cost depends on the regions. It is that of regions as large as the image."""
    image, output, aligned = node.inputs[0].shape, node.output.shape, op.method != "largest pixel"
    stem, template = f"pool_regions_{dimensions(output[1:])}", "align_regions" if aligned else "pool_regions"
    bins = {"method": op.method, "scale": op.scale, "half_pixel": op.half_pixel, "samples": op.samples}
    function = c_function(node, stem, template, (_FLOOR,), image=image, output=output, **bins)
    samples = math.prod(op.samples or -(-image[axis] // output[axis]) for axis in (1, 2))
    cost = math.prod(output[:3]) * (80 + samples * (50 + 30 * output[3] if aligned else 8 * output[3]))
    return c_kernel(node, function, 0, _work(cost, machine))


def _work(instructions: int, machine: Machine) -> Work:
    return Work(c=instructions * (machine.costs.soft_sampling if soft_float(machine).add else 1))
