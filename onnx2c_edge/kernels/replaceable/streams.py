"""Puts a kernel's constants in the blob. Where no pointer reaches that, the kernel fetches them a slice at a time.

The stream knows the order of a run's slices, so a kernel only asks for the next one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Array, Conv, Node
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.drivers.batches import over_images
from onnx2c_edge.kernels.drivers.convolutions import sources_for
from onnx2c_edge.kernels.drivers.depthwise import on_planes
from onnx2c_edge.kernels.drivers.gemm import gemm_cut, gemms_of_a_slice, is_gemm
from onnx2c_edge.kernels.drivers.slices import Cut, width_of
from onnx2c_edge.kernels.kernel import Function, Kernel, aligned
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine, Variants
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.portable.building import Parameters, declared
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.profile import Memory

_A_BYTE, _A_FETCH = 2.0, 120  # cycles. The device's are unknown, and these keep plans from reading a layer often
_A_CHANNEL = 12  # bytes beside its weights, about


def from_blob(kernel: Kernel, machine: Machine) -> Kernel:
    if all(constant.steers for constant in kernel.constants):
        return kernel
    if machine.slice_bytes:
        return _fetching(kernel, [kernel.constants])
    return replace(
        kernel, constants=tuple(each if each.steers else replace(each, place="blob") for each in kernel.constants)
    )


def in_stream(node: Node, conv: Conv, machine: Machine, usual: Variants) -> list[Kernel]:
    """Those whose slices keep within the size. If there are none, those with the smallest."""
    machine = replace(machine, memory=Memory())  # nothing is gained by copying weights that lie in RAM
    whole = usual(node, machine)
    found = [_fetching(kernel, [kernel.constants]) for kernel in whole]
    if max(map(slice_bytes, found)) > machine.slice_bytes:
        layer = Convolution.of(node, conv)
        bounds = whole[0].bounds
        assert isinstance(bounds, dict)  # all the layer's variants share it, and these add to it
        layer = replace(layer, envelope=replace(layer.envelope, bounds=bounds))
        found += (replace(kernel, bounds=bounds) for kernel in _sliced(layer, machine))
    most = max(machine.slice_bytes, min(map(slice_bytes, found)))
    return [kernel for kernel in found if slice_bytes(kernel) <= most]


def slice_bytes(kernel: Kernel) -> int:
    return max((each.values[0].nbytes for each in kernel.constants if each.place == "stream"), default=0)


def _sliced(layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    sources = sources_for(layer, machine)
    sizes = (1, 4) if layer.conv.rescale is None else (1, 2)  # of a stored weight
    channels = layer.group_outputs if is_gemm(layer) else layer.geometry.outputs
    fitting = (machine.slice_bytes // (size * aligned(layer.depth) + _A_CHANNEL) for size in sizes)
    for width in sorted({width_of(channels, most) for most in fitting}):
        if is_gemm(layer):
            cut = gemm_cut(layer, width)
            for kernel, slices in gemms_of_a_slice(layer, machine, sources.gemm, cut, list):
                yield _fetching(over_images(kernel), slices, cut)
        else:
            cut = Cut(1, channels, width, is_depthwise=True)
            for kernel in on_planes(layer, machine, sources.depthwise, width):
                (records,) = kernel.constants
                slices = [(replace(records, values=records.values[each]),) for each in cut.indices]
                yield _fetching(over_images(kernel), slices, cut)


def _side_by_side(constants: Sequence[Constant]) -> tuple[Array, dict[str, int]]:
    """Their bytes, and where each starts."""
    stored, offsets = bytearray(), {}
    for each in (each for each in constants if not each.steers):
        stored += bytes(-len(stored) % max(each.alignment, each.values.itemsize, 4))
        offsets[each.name] = len(stored)
        stored += each.values.astype(each.values.dtype.newbyteorder("<")).tobytes()
    return np.frombuffer(stored + bytes(-len(stored) % 4), np.uint8), offsets


def _fetching(kernel: Kernel, slices: Sequence[Sequence[Constant]], cut: Cut | None = None) -> Kernel:
    """`kernel` computes one slice of the cut, or else the whole layer."""
    node, storage, workload, count = kernel.node, kernel.storage, kernel.workload, len(slices)
    stored, offsets = np.stack([_side_by_side(each)[0] for each in slices]), _side_by_side(slices[0])[1]
    constants = (Constant("stream", stored, place="stream"), *(each for each in kernel.constants if each.steers))
    parameters = Parameters(
        cut=cut,
        sources=tuple(c_type(tensor.dtype) for tensor in node.inputs),
        element=c_type(node.output.dtype),
        constants=declared(constants),
        passed=tuple((each.element, each.name, offsets.get(each.name)) for each in kernel.constants),
        has_scratch=storage.has_scratch,
        band=storage.band_arguments,
    )
    function = Function(f"fetch_{kernel.function.stem}", "replaceable/fetch.c.j2", parameters, calls=(kernel.function,))
    fixed = count * (workload.fixed.from_ram + Work(_A_FETCH)) + Work(_A_BYTE * stored.nbytes)
    in_place = storage.in_place and (cut is None or cut.may_be_in_place)
    return replace(
        kernel,
        variant=kernel.variant + ", in slices" * (count > 1),
        function=function,
        workload=Workload(fixed, count * workload.per_piece.from_ram, workload.pieces_per_row),
        storage=replace(storage, in_place=in_place),
        constants=constants,
        usual_work=None,
    )
