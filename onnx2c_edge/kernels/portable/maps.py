"""Functions of one element: tables, clamps and conversions."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import BOOL, INT8, INT16, UINT8, Clamp, Clip, Convert, Lookup, Node
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function, c_kernel
from onnx2c_edge.kernels.portable.lines import copying
from onnx2c_edge.kernels.shapes import element_bands
from onnx2c_edge.kernels.work import Work


def flips_sign(node: Node) -> bool:
    """Whether it is a table that only turns uint8 into int8, or back."""
    if not isinstance(node.op, Lookup) or {node.inputs[0].dtype, node.output.dtype} != {INT8, UINT8}:
        return False
    return np.array_equal(node.op.table, np.arange(256) + np.iinfo(node.output.dtype).min)


def mappings(node: Node, op: Lookup | Clip | Convert, machine: Machine) -> list[Kernel]:
    source, output = node.inputs[0], node.output

    def only(kind: str, cost: int, template: str = "map", **values: Hashable) -> list[Kernel]:
        function = c_function(node, kind, template, (), kind=kind, **values)
        return [c_kernel(node, function, 10, Work(c=cost * output.count), _storage(node))]

    if isinstance(op, Clip):
        return only("clip", 6, epilogue=Epilogue.of(output, op.clamp))
    if isinstance(op, Convert) and output.is_float:
        return only("dequantize", 6, quantization=source.quantization)
    if isinstance(op, Convert):
        return only("quantize", 40, epilogue=Epilogue.of(output, Clamp()), quantization=output.quantization)
    if source.dtype == INT16:
        return list(_curves(node, op, machine))
    if flips_sign(node):
        return only("flip", 1, "flip")
    lowest = int(np.iinfo(source.dtype).min)
    differences = np.unique(op.table - np.arange(lowest, lowest + 256))
    if len(differences) == 1 and output.dtype.itemsize == 1:
        return only("offset", 6, offset=int(differences[0]))
    return list(lookups(node, op, machine))


def _storage(node: Node) -> Storage:
    return Storage(element_bands(node.output), in_place=node.output.nbytes == node.inputs[0].nbytes)


def _curves(node: Node, op: Lookup, machine: Machine) -> Iterator[Kernel]:
    """A few elements a turn, where they go evenly into a row."""
    storage, costs = _storage(node), machine.costs
    assert storage.bands and storage.bands.run
    for lanes in (1, 4) if storage.bands.run % 4 == 0 and not machine.target.has_few_registers else (1,):
        function = c_function(node, "curve", "map", (), kind="curve", lanes=lanes)
        work = node.output.count * Work(costs.steps.turn / lanes, c=costs.curve)
        yield c_kernel(node, function, 10, work, storage, (Constant("table", op.table),), f"c {lanes}")


def lookups(node: Node, op: Lookup, machine: Machine) -> Iterator[Kernel]:
    """Loads that follow one another overlap, so a turn stores nothing until it has loaded all."""
    source, output = node.inputs[0], node.output
    entry = UINT8 if output.dtype == BOOL and machine.is_replaceable else output.dtype  # not every byte is a bool
    table = Constant("table", np.roll(op.table, int(np.iinfo(source.dtype).min)).astype(entry))
    storage, lanes = _storage(node), 4 if machine.target.has_few_registers else 8
    looking_up = Work(output.count * machine.costs.steps.looked_up)
    function = c_function(node, "lookup", "lookup", entry=table.element, lanes=lanes, in_ram=False)
    yield c_kernel(node, function, 20, looking_up + Work(lookups=output.count), storage, (table,))
    if machine.memory.wait_states and not machine.memory.unified_cache:
        function = c_function(node, "lookup_in_ram", "lookup", entry=table.element, lanes=lanes, in_ram=True)
        size = table.values.nbytes
        kernel = c_kernel(node, function, 20, looking_up, replace(storage, scratch=size), (table,), "c, in RAM")
        yield replace(kernel, workload=replace(kernel.workload, fixed=kernel.workload.fixed + copying(size)))
