"""Small graphs of primitives, a line a node."""

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    FLOAT32,
    INT8,
    AveragePool,
    Clamp,
    Concat,
    Conv,
    Convert,
    Elementwise,
    Graph,
    MaxPool,
    Node,
    Origin,
    Pad,
    Port,
    Quantization,
    Reshape,
    Slice,
    Softmax,
    Tensor,
    Transpose,
    Window,
)
from onnx2c_edge.quantize import Calibrated, Demands, Examples, quantize, with_joined_nodes

RELU = Clamp(0)
SAME_3X3 = Window((3, 3), padding=(1, 1))


def constant(value, quantization=None):
    value = np.asarray(value, FLOAT32)
    return Tensor("constant", value.shape, FLOAT32, quantization, value)


def ports(tensors):
    return tuple(Port(tensor.name, tensor.shape, tensor.dtype, tensor) for tensor in tensors)


class Builder:
    """Nodes are named n0, n1 and so on."""

    def __init__(self, seed=0):
        self.random, self.inputs, self.nodes = np.random.default_rng(seed), [], []

    def input(self, *shape, dtype=FLOAT32, quantization=None):
        self.inputs.append(Tensor(f"x{len(self.inputs)}", shape, dtype, quantization))
        return self.inputs[-1]

    def add(self, op, *inputs, shape=None, dtype=FLOAT32, quantization=None):
        name = f"n{len(self.nodes)}"
        output = Tensor(name, shape or inputs[0].shape, dtype, quantization)
        self.nodes.append(Node(op, inputs, output, (Origin(name, type(op).__name__),)))
        return output

    def quantize(self, x, scale, zero_point=0, dtype=INT8):
        return self.add(Convert(), x, dtype=dtype, quantization=Quantization(scale, zero_point))

    def dequantize(self, x):
        return self.add(Convert(), x)

    def qdq(self, x, scale, zero_point=0, dtype=INT8):
        return self.dequantize(self.quantize(x, scale, zero_point, dtype))

    def weights(self, outputs, inputs, size=1):
        return self.random.normal(0, (inputs * size * size) ** -0.5, (outputs, size, size, inputs))

    def conv(self, x, weights, bias=0, window=Window(), **fields):
        weights = np.asarray(weights, FLOAT32)
        op = Conv(weights, np.full(len(weights), bias, FLOAT32), window, x.shape[3] // weights.shape[3], **fields)
        sides = [(x.shape[1 + a] + 2 * window.padding[a] - window.span(a)) // window.stride[a] + 1 for a in (0, 1)]
        return self.add(op, x, shape=(x.shape[0], *sides, len(weights)))

    def elementwise(self, function, a, b, clamp=Clamp()):
        return self.add(Elementwise(function, clamp), a, b, shape=np.broadcast_shapes(a.shape, b.shape))

    def graph(self, *outputs):
        return Graph(ports(self.inputs), ports(outputs), tuple(self.nodes))


def samples_for(graph, count=16, seed=1):
    """Floats within ±1; integers over their whole type."""
    random = np.random.default_rng(seed)

    def draw(tensor):
        if tensor.is_float:
            return random.uniform(-1, 1, tensor.shape).astype(FLOAT32)
        limits = np.iinfo(tensor.dtype)
        return random.integers(limits.min, limits.max, tensor.shape, tensor.dtype, endpoint=True)

    return [[draw(port.tensor) for port in graph.inputs] for _ in range(count)]


def calibrated_on(graph, samples, **options):
    """With none of the samples held back."""
    return Calibrated(with_joined_nodes(graph), Examples(graph, list(samples), held_back=()), **options)


def plainest(graph, samples, *, int16=False, weights=None):
    """The plainest integer form, however well it holds the result."""
    if samples is None:
        return quantize(graph, None)
    calibrated = calibrated_on(graph, samples, equalize=not int16)
    recipe = calibrated.plainest(int16=int16)
    return calibrated.apply(
        calibrated.narrowed(recipe, weights) if weights else recipe, asked_for_int16=True, refine=not int16
    )


def faithful(graph, samples, **demands):
    """As a build quantises it."""
    return quantize(graph, Examples(graph, list(samples)), Demands(**demands))


def run_as_onnx(graph, samples):
    """The first output for each sample, with both in the types that the ports declare."""
    results = []
    for sample in samples:
        stored = [
            x if port.dtype == port.tensor.dtype else oracle.quantize(x, port.tensor.quantization, port.tensor.dtype)
            for port, x in zip(graph.inputs, sample, strict=True)
        ]
        port, y = graph.outputs[0], oracle.run(graph, stored)[0]
        results.append(y if port.dtype == y.dtype else oracle.dequantize(y, port.tensor.quantization))
    return np.stack(results).astype(np.float64)


def decibels(graph, reference, samples):
    ours, wanted = run_as_onnx(graph, samples), run_as_onnx(reference, samples)
    return 10 * np.log10(np.sum(wanted**2) / (np.sum((ours - wanted) ** 2) + 1e-30))


def kinds(graph):
    return [type(node.op).__name__ for node in graph.nodes]


def random_layer(b, x, earlier):
    random, (_, rows, columns, channels) = b.random, x.shape
    clamp = [Clamp(), RELU, Clamp(0, 1)][random.integers(3)]
    match random.integers(17):
        case 0:
            return b.add(MaxPool(SAME_3X3, clamp), x)
        case 1:
            return b.add(AveragePool(SAME_3X3, np.full((rows, columns, 1), 9), clamp), x)
        case 2:
            fitting = [t for t in earlier if t.shape[1:3] == x.shape[1:3] and t.shape[3] in (1, channels)]
            return b.elementwise(str(random.choice(["add", "sub", "mul"])), x, random.choice(fitting), clamp)
        case 3:
            shape = [(1, 1, 1, 1), (1, rows, 1, 1), x.shape][random.integers(3)]
            return b.elementwise(str(random.choice(["add", "mul"])), constant(random.integers(0, 2, shape)), x)
        case 4:
            return b.add(Reshape(), x, shape=(1, rows, *random.permutation([1, columns * channels]).tolist()))
        case 5:
            order = (0, *random.permutation([1, 2, 3]).tolist())
            return b.add(Transpose(order), x, shape=tuple(x.shape[axis] for axis in order))
        case 6:
            more = int(random.integers(2))
            pad = Pad((0, 1, 0, more), value=float(random.integers(2)))
            return b.add(pad, x, shape=(1, rows + 1, columns, channels + more))
        case 7:
            return b.add(Softmax(), x)
        case 8:
            axis = int(random.integers(1, 4))
            others = [constant(random.integers(0, 2, x.shape)), *(t for t in earlier if t.shape == x.shape)]
            shape = tuple(size * (1 + (index == axis)) for index, size in enumerate(x.shape))
            return b.add(Concat(axis), *random.permutation([x, random.choice(others)]), shape=shape)
        case 9:
            cuts = [slice(None), slice(None), slice(None, None, -1), slice(None, None, 2), slice(-1, None)]
            taken = [range(size)[random.choice(cuts)] for size in x.shape]
            op = Slice(tuple(each.start for each in taken), tuple(each.step for each in taken))
            return b.add(op, x, shape=tuple(map(len, taken)))
    groups = int(random.choice([1, 1, channels, 2 - channels % 2]))
    outputs = groups * int(random.integers(1, 7) if groups == 1 else random.choice([1, 1, 2]))
    window = SAME_3X3 if random.random() < 0.4 else Window()
    weights = b.weights(outputs, channels // groups, window.size[0])
    weights *= random.choice([0, 1e-6, 1, 1], (outputs, 1, 1, 1)) * random.choice([0, 1, 1, 1], channels // groups)
    return b.conv(x, weights, random.choice([0, 0.5, -0.5, -50 if clamp.low == 0 else 0], outputs), window, clamp=clamp)


def random_graph(seed, after_each=lambda b, x: x):
    """Rich in zero and tiny weights, so that many channels are dead."""
    b = Builder(seed)
    tensors = [after_each(b, b.input(1, 3, 2, 2))]
    for _ in range(7):
        tensors.append(after_each(b, random_layer(b, tensors[-1], tensors)))
    return b.graph(tensors[-1], *b.random.choice(tensors, b.random.integers(2)))
