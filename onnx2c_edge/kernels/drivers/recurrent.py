"""A recurrent layer: a loop over time around the core's own fully connected kernels.

The input's product does not depend on the state, so it is taken for a few steps at once, which lets a tile use each
weight for several of them. Taking it for the whole sequence would be no faster, and would fill the RAM with sums.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from onnx2c_edge.graph import FLOAT32, INT16, INT32, Conv, DType, Node, Tensor
from onnx2c_edge.graph.recurrent import GATE_BITS, GATES, Recurrent, Role, advance
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.drivers.recurrent_passes import Passes, passes_of
from onnx2c_edge.kernels.drivers.recurrent_step import FixedStep, RealStep, Term
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage, aligned
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine, Variants
from onnx2c_edge.kernels.portable.building import Parameters
from onnx2c_edge.kernels.stalls import Footprint, weight_misses
from onnx2c_edge.kernels.work import Work, Workload, turn_of

_PIXELS_AT_ONCE = (1, 2, 4)
_PREFERENCES: tuple[Callable[[Kernel], tuple[float, ...]], ...] = (
    lambda kernel: (kernel.cost,),
    lambda kernel: (kernel.weight_bytes // kernel.node.products[0].weights.size, kernel.cost),
    lambda kernel: (kernel.storage.scratch_bytes(kernel.rows), kernel.cost),
)
_PARAMETERS: dict[Role, str] = {"sequence": "in", "hidden": "first_hidden", "cell": "first_cell"}


def recurrences(node: Node, op: Recurrent, machine: Machine, variants: Variants) -> Iterator[Kernel]:
    ways = [None, passes] if (passes := passes_of(node, op, machine)) else [None]
    if op.entry is None:
        yield from (_kernel(node, op, machine, [], 1, way) for way in ways)
        return
    source, (steps, batch, _) = node.inputs[0], node.inputs[0].shape
    fed = op.fixed.fed if op.fixed else node.output

    def kernels(conv: Conv, source: Tensor, pixels: int) -> Sequence[Kernel]:
        image = replace(source, shape=(1, pixels, 1, conv.weights.shape[3]), value=None)
        sums = Tensor(source.name, (1, pixels, 1, len(conv.weights)), INT16 if op.fixed else FLOAT32)
        return [machine.priced(each) for each in variants(Node(conv, (image,), sums), machine) if each.storage.bands]

    feedback = [kernels(conv, fed, batch) for conv in op.feedback]
    for chunk in sorted({min(-(-pixels // batch), steps) for pixels in _PIXELS_AT_ONCE}):
        candidates = [kernels(op.entry, source, chunk * batch), *feedback]
        for products in dict.fromkeys(tuple(min(each, key=key) for each in candidates) for key in _PREFERENCES):
            yield from (_kernel(node, op, machine, products, chunk, way) for way in ways)


def _kernel(
    node: Node, op: Recurrent, machine: Machine, products: Sequence[Kernel], chunk: int, passes: Passes | None
) -> Kernel:
    (steps, batch, features), units = node.inputs[0].shape, node.output.shape[2]
    sums, count = GATES[op.cell.kind] * units, batch * units
    do = FixedStep(op.cell, units, machine, op.fixed) if op.fixed else RealStep(op.cell, units, machine)
    start, end = _statements(node, op, do)
    gates = passes.functions if passes else tuple(do.activations)

    sum_type = INT16 if op.fixed else FLOAT32
    widths = [2 * units, units] if op.cell.resets_first else [sums]
    outputs = dict(zip(("recalled", "late"), widths, strict=False))  # of the products with the hidden state
    wanted = [(name, INT32 if op.fixed else FLOAT32, count) for name in map(str, _states(op))]
    wanted.append(("fed", op.fixed.fed.dtype if op.fixed else FLOAT32, count))
    wanted += [(name, sum_type, batch * width) for name, width in outputs.items()]
    if products:
        wanted.append(("entries", sum_type, chunk * batch * sums))
    arrays, offset = _in_scratch(wanted)
    constants, calls = _calls_of(products, len(gates), offset)
    inputs = zip(op.roles, node.inputs, strict=True)
    parameters = [f"const {c_type(tensor.dtype)} *{_PARAMETERS.get(role, role)}" for role, tensor in inputs]
    parameters += [f"{c_type(node.output.dtype)} *out"]
    parameters += [*(f"const {c_type(each.values.dtype)} *{each.name}" for each in constants), "void *scratch"]
    loop = Parameters(
        parameters=tuple(parameters),
        arrays=arrays,
        sum_type=c_type(sum_type),
        steps=steps,
        batch=batch,
        features=features,
        units=units,
        sums=sums,
        chunk=chunk,  # steps whose input is multiplied at once
        reverse=op.reverse,
        has_lengths="lengths" in op.roles,
        entry=calls[0] if calls else None,
        feedback=tuple(  # a call, its output, its first gate's row, and its width
            (calls[1 + index] if calls else None, name, 2 * units * index, width)
            for index, (name, width) in enumerate(outputs.items())
        ),
        start=start,
        loops=passes.loops if passes else tuple(map(tuple, do.loops)),
        in_passes=passes is not None,
        skipped=f"out[step * {count} + at] = {node.output.zero_point};" if "sequence" in op.parts else None,
        end=end,
    )
    callees = *gates, *(product.function for product in products)
    function = Function(f"{op.cell.kind.lower()}_{features}to{units}", "recurrent/loop.c.j2", loop, calls=callees)
    multiplying = sum((product.work for product in products[1:]), Work()) if products else Work(c=8 * count * sums)
    gating = batch * passes.work if passes else count * (do.work + Work(c=8))
    work = steps * (multiplying + Work(c=40) + gating)
    work += (steps - 1) * turn_of(machine.loop_bytes(function))
    if products:
        work += -(-steps // chunk) * products[0].work
        work = replace(work, weight_bytes=-(-steps // chunk) * _bytes_a_chunk(products, chunk, machine))
    scratch = offset + max((product.storage.scratch_bytes(product.rows) for product in products), default=0)
    variant = f"{products[1].variant} by {chunk}" if products else "c"
    if passes:
        variant += " in passes"
    return Kernel(node, variant, function, Workload(work), Storage(scratch=scratch), tuple(constants))


def _in_scratch(wanted: Sequence[tuple[str, DType, int]]) -> tuple[tuple[tuple[str, str, int], ...], int]:
    """From each array's name, type and length to its C type, name and offset; and where they end."""
    arrays, offset = [], 0
    for name, dtype, length in wanted:
        arrays.append((c_type(dtype), name, offset))
        offset += aligned(length * dtype.itemsize)
    return tuple(arrays), offset


def _calls_of(
    products: Sequence[Kernel], first_callee: int, scratch_at: int
) -> tuple[list[Constant], list[Parameters]]:
    """All their constants, and for each its callee's number and the arguments between the output and the pixels."""
    constants, calls = [], []
    for index, (prefix, product) in enumerate(zip(("entry", "recurrent", "late"), products, strict=False)):
        own = [replace(constant, name=f"{prefix}_{constant.name}") for constant in product.constants]
        arguments = [constant.name for constant in own]
        if product.storage.has_scratch:
            arguments.append(f"o2c_at(scratch, {scratch_at})")
        if product.storage.bands and product.storage.bands.run is None:
            arguments.append("0")
        constants += own
        calls.append(Parameters(callee=first_callee + index, arguments=tuple(arguments)))
    return constants, calls


def _bytes_a_chunk(products: Sequence[Kernel], chunk: int, machine: Machine) -> float:
    """Of weights, without those read again so soon that a cache which is too small for all still has them."""
    total = 0.0
    for kernels, calls in ((products[:1], 1), (products[1:], chunk)):
        own = Footprint(*map(sum, zip(*(kernel.footprint for kernel in kernels), strict=True)))
        again = calls * sum(kernel.work.weight_bytes for kernel in kernels) - own.weights
        total += own.weights + again * weight_misses(own, machine.memory)
    return total


def _states(op: Recurrent) -> tuple[Role, ...]:
    return ("hidden", "cell") if op.cell.kind == "LSTM" else ("hidden",)


def _statements(node: Node, op: Recurrent, do: RealStep) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Writes a step into `do`, and returns what is done for each unit before the first and after the last."""
    inputs, output, steps = dict(zip(op.roles, node.inputs, strict=True)), node.output, node.inputs[0].shape[0]
    count = output.count // output.shape[0]
    first = {r: do.loaded(f"first_{r}[at]", inputs[r]) if r in inputs else Term("0", 0) for r in _states(op)}
    # A hidden state never grows past what a curve can give, and a cell gains at most that much a step.
    states = {
        "hidden": Term("hidden[at]", max(first["hidden"].bound, 2**GATE_BITS)),
        "cell": Term("cell[at]", first.get("cell", first["hidden"]).bound + steps * 2**GATE_BITS),
    }
    start = (
        *(f"{role}[at] = {value.text};" for role, value in first.items()),
        f"fed[at] = {do.fed(states['hidden'])};",
    )
    end, row = [], 0
    for part in op.parts:
        if part != "sequence":
            value = do.stored(states[part], output)
            if "lengths" in inputs:
                value = f"({c_type(output.dtype)})(lengths[b] > 0 ? {value} : {output.zero_point})"
            end.append(f"out[{row * count} + at] = {value};" if row else f"out[at] = {value};")
        row += steps if part == "sequence" else 1
    do.work = Work()
    hidden = do.named("next", advance(op.cell, do, states["hidden"], states["cell"])[0])
    do.loops[-1] += ["hidden[at] = next;", f"fed[at] = {do.fed(hidden)};"]
    if "sequence" in op.parts:
        do.loops[-1].append(f"out[step * {count} + at] = {do.stored(hidden, output)};")
    return start, tuple(end)
