"""What a run that returns early asks of the graph: an input that can arrive in rows, and work in small pieces."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

from onnx2c_edge.errors import OverBudget, Problem, Refusal
from onnx2c_edge.graph import Concat, Conv, Graph, Node, Reshape, Transpose
from onnx2c_edge.kernels import ALIGNMENT, Bands, Kernel, Machine, Storage, Work, Workload, mover, variants
from onnx2c_edge.planner.bands import bands_of, fewest_rows
from onnx2c_edge.planner.buffers import Buffers
from onnx2c_edge.planner.dense import is_dense, outputs_of, some_outputs
from onnx2c_edge.planner.steps import STEP_SHARE, step_load

_PUSH_COST = 40


def arrival(graph: Graph, buffers: Buffers, candidates: dict[Node, list[Kernel]], machine: Machine) -> Kernel:
    """Stands for the caller, who pushes the first input's rows."""
    if not graph.given:
        raise refuse_pushing(Problem("the model", "it has no input", "Drop --push-rows"))
    port = graph.given[0]
    buffer, where = buffers.of(port.tensor), f'input "{port.name}"'
    reading = [node for node in buffers.working if buffer in buffers.read_by(node)]
    if not reading or not buffer.whole or any(buffers.of(output.tensor) is buffer for output in graph.outputs):
        raise refuse_pushing(Problem(where, "it is unused, sliced or also an output", "Drop --push-rows"))

    def rows_read(kernel: Kernel) -> int:
        """Into how many it divides the input; 0 if it works in one piece."""
        if kernel.rows == 1:
            return 0
        inputs = enumerate(kernel.node.inputs)
        position = next(at for at, each in inputs if each.value is None and buffers.of(each) is buffer)
        return bands_of(kernel).of_input(position).input_rows

    counts = [max(map(rows_read, candidates[node])) for node in reading]
    for node, rows in zip(reading, counts, strict=True):
        if rows < 2 or rows != counts[0]:
            planar = isinstance(node.op, Transpose) and not port.channels_last
            remedy = "Add --io-layout nhwc, so that a row holds all its channels" if planar else "Drop --push-rows"
            raise refuse_pushing(Problem(node.where, f"it needs all of {where} at once", remedy))
    copier, rows = mover(machine, words=False), counts[0]
    workload = Workload(Work(), Work(_PUSH_COST + mover(machine, words=True).cost(port.tensor.nbytes // rows)))
    node = Node(Reshape(), (), port.tensor)
    return machine.priced(Kernel(node, "push", copier.function, workload, Storage(Bands(rows, rows))))


def refuse_pushing(problem: Problem) -> Refusal:
    return Refusal("the input can't be pushed in rows", [problem])


def check_steps(candidates: Sequence[Sequence[Kernel]], budget: int, unit: str) -> None:
    """Refuses a budget that some layer's least piece of work exceeds."""
    least: dict[str, float] = {}  # the parts of a split layer count as one
    for kernels in candidates:
        load = min(step_load(kernel, fewest_rows(kernel)) for kernel in kernels) / STEP_SHARE
        least[kernels[0].node.where] = max(load, least.get(kernels[0].node.where, 0))
    remedy = f"Give --step-budget {int(max(least.values(), default=0)) + 1} or more"
    problems = [
        Problem(where, f"its least piece of work takes up to {int(cost) + 1:,} {unit}", remedy)
        for where, cost in sorted(least.items(), key=lambda item: -item[1])
        if cost > budget
    ]
    if problems:
        raise OverBudget(f"the model can't run in steps of {budget:,} {unit}", problems)


def with_dense_layers_split(graph: Graph, machine: Machine, step_cost: float) -> Graph:
    """Those that are too long for a step."""
    nodes = (part for node in graph.nodes for part in _split(node, machine, step_cost))
    return Graph(graph.inputs, graph.outputs, tuple(nodes))


def _split(node: Node, machine: Machine, step_cost: float) -> Iterator[Node]:
    op, output = node.op, node.output
    if not (isinstance(op, Conv) and is_dense(node)):
        yield node
        return
    channels, part = outputs_of(node), partial(some_outputs, node)

    def cut(width: int) -> list[tuple[int, int]]:
        return list(pairwise([*range(0, channels, width), channels]))

    def least_load(width: int) -> float:
        """Of the longest part. The time to decode compressed weights depends on their values."""
        unlike = cut(width)[:1] if op.storage == "bytes" else cut(width)
        return max(min(step_load(k, k.rows) for k in variants(part(*ends), machine)) for ends in unlike)

    width = channels
    while width > ALIGNMENT and (cost := least_load(width)) > step_cost:
        width = max(int(width * step_cost / cost) // ALIGNMENT * ALIGNMENT, ALIGNMENT)
    if width == channels:
        yield node
        return
    parts = [part(*ends) for ends in cut(width)]
    yield from parts
    yield Node(Concat(len(output.shape) - 1), tuple(each.output for each in parts), output, node.origins)
