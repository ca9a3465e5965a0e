"""Reductions and normalisations on their data as it is stored: the order of a line's elements is nothing to them."""

from dataclasses import replace

from onnx2c_edge.graph import Array, Node, Normalize, Reduce, Shape
from onnx2c_edge.passes.moves import ViewWriter
from onnx2c_edge.passes.views import View, regrouped


def along_stored_axes(writer: ViewWriter, node: Node, op: Reduce | Normalize, view: View) -> View | None:
    """It keeps the base's own shape if it can, since the planner fuses layers by an image's rows."""
    if (frame := view.frame()) is None:
        return None
    parts = [tuple(1 if axis in op.axes else size for axis, size in enumerate(view.shape))]
    parts += [op.scale.shape] if isinstance(op, Normalize) else []
    shape, parts = frame.stored(view.shape), [frame.stored(part) for part in parts]
    in_base = [found for part in parts if (found := regrouped(shape, part, view.base.shape)) is not None]
    if len(in_base) == len(parts):
        shape, parts = view.base.shape, in_base
    axes = tuple(axis for axis, size in enumerate(shape) if parts[0][axis] < size)

    def reordered(values: Array) -> Array:
        return values.reshape(frame.cut(values.shape)).transpose(frame.order).reshape(parts[1])

    if isinstance(op, Normalize):
        fixed = op.fixed and replace(op.fixed, gains=reordered(op.fixed.gains), offsets=reordered(op.fixed.offsets))
        op = replace(op, scale=reordered(op.scale), bias=reordered(op.bias), fixed=fixed)
    source = writer.tensor(replace(View.of(view.base), shape=shape, origins=view.origins))
    stored: Shape = shape if isinstance(op, Normalize) else parts[0]
    output = node.output if stored == node.output.shape else replace(node.output, shape=stored)
    writer.add(Node(replace(op, axes=axes), (source,), output, node.origins))
    return frame.view(output, node.output.shape, view.origins)
