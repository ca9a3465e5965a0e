"""The loop that takes a spatial kernel over a batch of images."""

from dataclasses import replace

from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.kernel import Function, Kernel
from onnx2c_edge.kernels.portable.building import Parameters, declared
from onnx2c_edge.kernels.work import Workload


def over_images(kernel: Kernel) -> Kernel:
    """Spatial kernels see one image. A batch of several is one piece of work, with a loop around the kernel."""
    source, output, bands = kernel.node.inputs[0], kernel.node.output, kernel.storage.bands
    count = output.shape[0]
    if count == 1 or bands is None or bands.run is not None:
        return kernel
    scratch = kernel.storage.scratch_bytes(bands.rows)
    images = Parameters(
        count=count,
        source=c_type(source.dtype),
        element=c_type(output.dtype),
        inputs=source.count // count,  # elements an image
        skipped=bands.needs_from(0) * (source.count // count // bands.input_rows),  # before the first row that is read
        outputs=output.count // count,
        rows=bands.rows,
        constants=declared(kernel.constants),
        scratch=scratch > 0,
    )
    function = Function(f"each_{kernel.function.stem}", "images.c.j2", images, calls=(kernel.function,))
    storage = replace(kernel.storage, bands=None, scratch=scratch, scratch_per_row=0)
    return replace(kernel, function=function, workload=Workload(count * kernel.work), storage=storage)
