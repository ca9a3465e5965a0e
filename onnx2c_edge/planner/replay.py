"""Proves a plan sound by acting it out, with a label for each byte in place of its value.

It shares no logic with the planner. What a band reads comes from the graph's own windows, and what a view holds from
the oracle. If a live byte were overwritten, a later read would find the wrong label. Calls that run at once
are acted out in turn, which stands for every order as long as none writes a byte that another touches.
"""

from itertools import permutations

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import Array, Concat, Interpolate, Remap, Reshape, Result, Slice, Tensor, Transpose
from onnx2c_edge.planner.program import Plan
from onnx2c_edge.planner.steps import BORROWED, CURSOR_BYTES, SLOW, STATE, Fork, Layer, Move, Push, Step

_NOTHING = -1


class UnsoundPlan(AssertionError):
    """A fault in the compiler, never in its input."""


def replay(plan: Plan) -> None:
    memory = _Memory(plan)
    for port in plan.graph.inputs:
        if port.tensor in plan.ports:
            memory.write(plan.ports[port.tensor], memory.labels(port.tensor))
    for action in plan.actions():
        match action:
            case Move():
                memory.write(action.target, memory.bytes(action.source, action.size).copy())
            case Push():
                memory.push(action)
            case Step():
                memory.step(action)
            case Fork():
                memory.fork(action)
    for port in plan.graph.outputs:
        if port.tensor.count:
            memory.expect(plan.ports[port.tensor], memory.labels(port.tensor), f'the output "{port.name}"')
    for port in plan.graph.borrowed:
        memory.expect(plan.ports[port.tensor], memory.labels(port.tensor), "the graph around a body")
    for before, after in plan.graph.states:
        memory.expect(plan.ports[before.tensor], memory.labels(after.tensor), f'the next run\'s "{before.name}"')


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise UnsoundPlan(f"internal error, please report it: {fault}")


class _Memory:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        usable = plan.pausing.cursor if plan.pausing else plan.arena_bytes
        _require(usable + bool(plan.pausing) * CURSOR_BYTES <= plan.arena_bytes, "the cursor is outside the arena")
        sizes = {0: usable, SLOW: plan.slow_arena_bytes, STATE: plan.state_bytes}
        sizes |= {BORROWED + index * STATE: port.tensor.nbytes for index, port in enumerate(plan.graph.borrowed)}
        self._memories = {start: np.full(size, _NOTHING, np.int64) for start, size in sizes.items()}
        self._next_label = 0
        self._first_labels: dict[Tensor, int] = {}
        self._views: dict[Tensor, Array] = {}
        self._sums: dict[Layer, tuple[int, Array]] = {}  # the next row, and the labels in the scratch
        self._pushed = 0
        computed = {layer.node for layer in plan.layers}
        for port in plan.graph.inputs:
            self._first_labels[port.tensor] = self._reserve(port.tensor.nbytes)
        for node in plan.graph.nodes:
            if node in computed:
                self._first_labels[node.output] = self._reserve(node.output.nbytes)
                continue
            if isinstance(node.op, Result):
                self._views[node.output] = self.labels(node.inputs[0])[node.op.offset :][: node.output.nbytes]
                continue
            _require(isinstance(node.op, Reshape | Slice | Concat), f"{node.where} is never computed")
            firsts = oracle.evaluate(node, [self.labels(t)[:: t.dtype.itemsize].reshape(t.shape) for t in node.inputs])
            self._views[node.output] = (firsts.reshape(-1, 1) + np.arange(node.output.dtype.itemsize)).ravel()

    def _reserve(self, size: int) -> int:
        self._next_label += size
        return self._next_label - size

    def labels(self, tensor: Tensor, rows: range = range(1), of: int = 1) -> Array:
        """Of some rows, where the tensor has `of` in all."""
        _require(tensor.nbytes % of == 0 and rows.start >= 0 and rows.stop <= of, f'"{tensor.name}" has no such rows')
        start, end = (row * tensor.nbytes // of for row in (rows.start, rows.stop))
        if tensor in self._views:
            return self._views[tensor][start:end]
        return np.arange(self._first_labels[tensor] + start, self._first_labels[tensor] + end)

    def bytes(self, offset: int, size: int) -> Array:
        start = max(each for each in self._memories if each <= max(offset, 0))
        memory, offset = self._memories[start], offset - start
        _require(0 <= offset <= len(memory) - size, "an access is outside the arena")
        return memory[offset : offset + size]

    def write(self, offset: int, labels: Array) -> None:
        self.bytes(offset, len(labels))[:] = labels

    def expect(self, offset: int, labels: Array, reader: str) -> None:
        _require(np.array_equal(self.bytes(offset, len(labels)), labels), f"{reader} finds bytes that were overwritten")

    def push(self, push: Push) -> None:
        assert self._plan.pausing and self._plan.pausing.pushed_rows
        _require(push.rows.start == self._pushed, "rows are pushed out of order")
        self._pushed = push.rows.stop
        image = self._plan.graph.given[0].tensor
        self.write(push.target, self.labels(image, push.rows, self._plan.pausing.pushed_rows))

    def fork(self, fork: Fork) -> None:
        where = fork.layer.node.where
        _require(len(fork.shares) <= self._plan.cores, f"{where} gets more cores than there are")
        for one, other in permutations(fork.shares, 2):
            touched = [*_written(other), *(range(at, at + len(labels)) for at, labels in self._reads(other))]
            meets = any(max(a.start, b.start) < min(a.stop, b.stop) for a in _written(one) for b in touched)
            _require(not meets, f"two cores race in {where}")
        for share in fork.shares:
            self.step(share)

    def _reads(self, step: Step) -> list[tuple[int, Array]]:
        """Each place, and the labels that it should hold."""
        kernel, node, where = step.layer.kernel, step.layer.node, step.layer.node.where
        storage, reads = kernel.storage, []
        for position, (tensor, offset) in enumerate(zip(node.inputs, step.inputs, strict=True)):
            if offset is not None:
                rows, of = (step.rows, kernel.rows) if node.tail and position else _rows_read(step)
                whole = storage.bands is None or position in storage.bands.whole
                reads.append((offset, self.labels(tensor) if whole else self.labels(tensor, rows, of)))
                row_bytes = tensor.nbytes if whole else tensor.nbytes // of
                _require(offset % 4 == 0 or row_bytes % 4, f"{where} gets a misaligned input")
        return reads

    def step(self, step: Step) -> None:
        kernel, node, where = step.layer.kernel, step.layer.node, step.layer.node.where
        storage, last = kernel.storage, step.rows.stop == kernel.rows
        _require(last or (storage.bands and len(step.rows) % storage.bands.step == 0), f"{where} gets an uneven band")
        reads = self._reads(step)
        places = zip((*node.inputs, node.output), (*step.inputs, step.output), strict=True)
        _require(not any((at or 0) % t.dtype.itemsize for t, at in places), f"{where} gets a misaligned element")

        # Scratch and output are spoiled first, so that any overlap with an input shows when that is read.
        output = self.labels(node.output) if storage.accumulates else self.labels(node.output, step.rows, kernel.rows)
        _require(step.output % 4 == 0 or node.output.nbytes // kernel.rows % 4, f"{where} gets a misaligned output")
        own, later = (reads[:1], reads[1:]) if node.tail else (reads, [])  # a tail reads once the output is written
        replaced = [
            labels
            for offset, labels in own
            if storage.in_place and offset == step.output and len(labels) >= len(output)
        ]
        if not replaced:
            self.bytes(step.output, len(output))[:] = _NOTHING
        scratch = self._spoil_scratch(step)
        for offset, labels in reads:
            self.expect(offset, labels, where)
        if last or not storage.accumulates:
            self.write(step.output, output)
        for offset, labels in own:
            if replaced and offset != step.output:
                self.expect(offset, labels, where)
        for offset, labels in later:
            self.expect(offset, labels, where)
        self.expect(step.scratch or 0, scratch, f"the scratch of {where}")

    def _spoil_scratch(self, step: Step) -> Array:
        storage, where = step.layer.kernel.storage, step.layer.node.where
        size = _scratch_bytes(step)
        _require(size == 0 or (step.scratch is not None and step.scratch % 4 == 0), f"{where} gets no aligned scratch")
        labels = np.arange(size) + self._reserve(size)
        if storage.accumulates:
            row, held = self._sums.get(step.layer, (0, labels[:0]))
            _require(step.rows.start == row, f"{where} gets its rows out of order")
            self.expect(step.scratch or 0, held, where)
            self._sums[step.layer] = step.rows.stop, labels
        self.write(step.scratch or 0, labels)
        return labels


def _scratch_bytes(step: Step) -> int:
    storage = step.layer.kernel.storage
    return storage.scratch + len(step.rows) * storage.scratch_per_row


def _written(step: Step) -> list[range]:
    """The bytes of its output and of its scratch."""
    kernel, size, scratch = step.layer.kernel, step.layer.node.output.nbytes, step.scratch or 0
    size = size if kernel.storage.accumulates else size * len(step.rows) // kernel.rows
    return [range(step.output, step.output + size), range(scratch, scratch + _scratch_bytes(step))]


def _rows_read(step: Step) -> tuple[range, int]:
    """And how many rows the input has."""
    node, kernel = step.layer.node, step.layer.kernel
    window, source = getattr(node.op, "window", None), node.inputs[0]
    if isinstance(node.op, Remap | Interpolate) and kernel.storage.bands:
        # The kernel's pointer may be to an earlier row than any that its table names.
        first, named = kernel.storage.bands.needs_from(step.rows.start), node.op.source_rows[step.rows]
        _require(first <= named.min(), f"{node.where} reads before its band")
        return range(first, int(named.max()) + 1), source.shape[1]
    if isinstance(node.op, Slice | Transpose) and (bands := kernel.storage.bands) and bands.input_rows != kernel.rows:
        row_of_each = np.arange(bands.input_rows, dtype=np.int32).repeat(source.count // bands.input_rows)
        named = oracle.evaluate(node, [row_of_each.reshape(source.shape)]).reshape(kernel.rows, -1)[step.rows]
        return range(int(named.min()), int(named.max()) + 1), bands.input_rows
    if window is None or kernel.storage.bands is None:
        return step.rows, kernel.rows
    height = source.shape[0] * source.shape[1]
    if kernel.storage.accumulates:
        return step.rows, height
    stride = 1 if source.shape[1] == node.output.shape[1] == 1 else window.stride[0]  # the next row is another image's
    taps = [row * stride - window.padding[0] for row in (step.rows[0], step.rows[-1])]
    first = min(max(taps[0], 0), height)
    return range(first, max(min(taps[1] + (window.size[0] - 1) * window.dilation[0] + 1, height), first)), height
