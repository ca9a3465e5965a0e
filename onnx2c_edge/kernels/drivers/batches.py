"""The loop that takes a spatial kernel over a batch of images."""

from dataclasses import dataclass, replace

from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.kernel import Function, Kernel
from onnx2c_edge.kernels.work import Workload


@dataclass(frozen=True)
class _Images:
    count: int
    source: str
    element: str
    inputs: int  # elements an image
    skipped: int  # elements before the first row that the kernel reads
    outputs: int
    rows: int
    constants: tuple[tuple[str, str], ...]  # C type, name
    scratch: bool


def over_images(kernel: Kernel) -> Kernel:
    """Spatial kernels see one image. A batch of several is one piece of work, with a loop around the kernel."""
    source, output, bands = kernel.node.inputs[0], kernel.node.output, kernel.storage.bands
    count = output.shape[0]
    if count == 1 or bands is None or bands.run is not None:
        return kernel
    scratch = kernel.storage.scratch_bytes(bands.rows)
    constants = tuple((c_type(constant.values.dtype), constant.name) for constant in kernel.constants)
    images = _Images(
        count,
        c_type(source.dtype),
        c_type(output.dtype),
        source.count // count,
        bands.needs_from(0) * (source.count // count // bands.input_rows),
        output.count // count,
        bands.rows,
        constants,
        scratch > 0,
    )
    function = Function(f"each_{kernel.function.stem}", "images.c.j2", images, 80, (kernel.function,), c_stack_bytes=64)
    storage = replace(kernel.storage, bands=None, scratch=scratch, scratch_per_row=0)
    return replace(kernel, function=function, workload=Workload(count * kernel.work), storage=storage)
