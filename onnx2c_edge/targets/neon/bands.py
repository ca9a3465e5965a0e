"""The loop over a band, in blocks of rows that stay in the cache. It pads them, so that no filter meets a border."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, Storage, aligned, evenly, reading
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.portable.building import Parameters, declared
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.neon.vectors import NEON, VECTOR_BYTES, Lane, pieces

# Of inputs, and of one group's weights. A cache of 32 KB then has some room for the outputs.
BLOCK_BYTES, GROUP_BYTES = 12 * 1024, 16 * 1024
_SLACK_BYTES = 4 * VECTOR_BYTES  # after the padded rows, which vectors may read and write
_A_COPY = 4 * VECTOR_BYTES  # bytes in a turn


@dataclass(frozen=True)
class Image:
    """The rows that the filters read: the input's own, or else padded copies."""

    layer: Convolution
    is_copied: bool

    @property
    def lane(self) -> Lane:
        source = self.layer.node.inputs[0]
        return Lane("float" if source.is_float else "int", source.dtype.itemsize)

    @property
    def pitch(self) -> int:
        """Elements from row to row."""
        geometry = self.layer.geometry
        return (geometry.x.reach if self.is_copied else geometry.x.inputs) * geometry.inputs

    def staging(self) -> Callee:
        """function(in, to, first_input, top, rows)"""
        geometry, lane = self.layer.geometry, self.lane
        left, copied = min(geometry.x.padding, geometry.x.reach), max(geometry.x.read, 0) * geometry.inputs
        turns, rest = divmod(copied, _A_COPY // lane.size)
        if copied < lane.count:
            ends = tuple((offset, size * lane.size) for offset, size in pieces(copied, 4 // lane.size))
        else:  # the last vector moves back to end with the row
            firsts = range(copied - rest, copied, lane.count)
            ends = tuple((min(first, copied - lane.count), VECTOR_BYTES) for first in firsts)
        parameters = Parameters(
            lane=lane,
            padding=self.layer.node.inputs[0].zero_point,
            height=geometry.y.inputs,
            source_pitch=geometry.x.inputs * geometry.inputs,
            pitch=self.pitch,
            left=left * geometry.inputs,
            copied=copied,
            turns=turns,
            ends=ends,
        )
        function = Function(f"pad_{geometry.x.inputs}x{geometry.inputs}", "neon/pad.c.j2", parameters, calls=(NEON,))
        a_row = 10 + 5 * turns + 2 * len(ends) + 2 * lane.vectors(self.pitch - copied)
        return Callee(function, Work(10), Work(a_row))


def in_blocks(
    image: Image, variant: str, stem: str, parts: Sequence[tuple[Callee, int]], constants: tuple[Constant, ...]
) -> Kernel:
    """Each part is function(image, out, constants..., rows), and the column of outputs at which it starts."""
    layer, geometry, y = image.layer, image.layer.geometry, image.layer.geometry.y
    row_bytes = image.pitch * image.lane.size
    most = max((BLOCK_BYTES // row_bytes - y.span) // y.stride + 1, min(y.span, 4))
    block = evenly(y.outputs, most)
    staging = [image.staging()] if image.is_copied else []
    parameters = Parameters(
        geometry=geometry,
        source=image.lane.element,
        element=layer.epilogue.element,
        constants=declared(constants),
        block=block,
        is_copied=image.is_copied,
        columns=tuple(column for _, column in parts),
    )
    callees = [*(callee for callee, _ in parts), *staging]
    function = Function(stem, "neon/bands.c.j2", parameters, calls=tuple(callee.function for callee in callees))
    a_block = sum((callee.fixed for callee in callees), Work(20) + reading(constants))
    a_row = sum((callee.per_turn for callee, _ in parts), Work())
    for callee in staging:
        a_block, a_row = a_block + max(y.span - y.stride, 0) * callee.per_turn, a_row + y.stride * callee.per_turn
    if block < y.outputs:
        a_row += 1 / block * a_block
    scratch = aligned(((block - 1) * y.stride + y.span) * row_bytes + _SLACK_BYTES) if image.is_copied else 0
    workload = Workload(a_block + Work(15), a_row)
    return Kernel(layer.node, variant, function, workload, Storage(geometry.bands(), scratch), constants)
