"""Small files that ask for too much: huge sizes, endless work, deep nesting."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnx.parser

from fuzz.confined import Attempt
from onnx2c_edge.api import Options

_ONE = "<float[1,1,1,1] w = {1}, float[1,1,3,3] w3 = {1,2,3,4,5,6,7,8,9}>"


def model_of(text: str) -> bytes:
    header = '<ir_version: 10, opset_import: ["": 20, "local": 1]> model '
    return bytes(onnx.parser.parse_model(header + text).SerializeToString())


def _ints(**lists: list[int]) -> str:
    return " ".join(f"{name} = Constant<value_ints={values}>()" for name, values in lists.items())


def _number(name: str, value: int) -> str:
    return f"{name} = Constant<value_int={value}>()"


def _ones(name: str, *shape: int) -> str:
    return f"{_ints(**{f'{name}_shape': list(shape)})} {name} = ConstantOfShape<value=float[1] {{1}}>({name}_shape)"


def _graph(nodes: str, shape: str = "1") -> str:
    return f"(float[{shape}] x) => (y) {_ONE} {{ {nodes} }}"


def _folded(nodes: str) -> str:
    """The nodes compute a constant `c`, of which one number is kept."""
    return _graph(f"{nodes} m = ReduceMax<keepdims=0>(c) y = Add(x, m)")


def _chain(step: str, count: int, first: str = "x", last: str = "y") -> str:
    names = [first, *(f"t{n}" for n in range(1, count)), last]
    return " ".join(f"{names[n + 1]} = {step.replace('@', names[n])}" for n in range(count))


def _functions(body: Callable[[int], str], count: int, last: str = "y = Relu(x)") -> str:
    bodies = [*map(body, range(count)), last]
    header = '<domain: "local", opset_import: ["": 20, "local": 1]>'
    return _graph("y = local.F0(x)") + "".join(f"{header} F{n} (x) => (y) {{ {b} }}" for n, b in enumerate(bodies))


def _loops(depth: int, turns: int, start: str = "x", step: str = "Sin(@)") -> str:
    """Each within the next. The result is `v0`."""
    nodes = f"v{depth} = {step.replace('@', f's{depth - 1}')}"
    for n in reversed(range(depth)):
        body = f"b (i{n}, c{n}, s{n}) => (c{n}, v{n + 1}) {{ {nodes} }}"
        nodes = f'v{n} = Loop<body={body}>(turns, "", {f"s{n - 1}" if n else start})'
    return f"{_number('turns', turns)} {nodes}"


def _branches(depth: int) -> str:
    nodes = f"v{depth} = Sin(x)"
    for n in reversed(range(depth)):
        arms = f"then_branch=t () => (v{n + 1}) {{ {nodes} }}, else_branch=e () => (e{n}) {{ e{n} = Neg(x) }}"
        nodes = f"v{n} = If<{arms}>(c)"
    return _graph(f"c = Cast<to=9>(x) {nodes} y = Identity(v0)")


_IMAGE = "1,1,8,8"
_TEXTS: dict[str, Callable[[], str]] = {
    "cycle": lambda: _graph("a = Add(x, y) y = Relu(a)"),
    "cycle through a body": lambda: _graph(f"{_loops(1, 2, step='Add(@, y)')} y = Relu(v0)"),
    "huge input": lambda: _graph("y = Relu(x)", f"{2**40},{2**40}"),
    "many axes": lambda: _graph("y = Relu(x)", ",".join("1" * 100)),
    "many axes made": lambda: _graph(f"{_ints(a=list(range(60)))} u = Unsqueeze(x, a) y = Add(u, u)"),
    "huge broadcast": lambda: _graph("t = Transpose(x) y = Add(x, t)", "1,1000000"),
    "huge expand": lambda: _graph(f"{_ints(s=[2**31, 2**31, 2**31])} y = Expand(x, s)"),
    "huge repeats": lambda: _graph(f"{_ints(r=[2**62])} y = Tile(x, r)"),
    "huge pad": lambda: _graph(f"{_ints(p=[2**62, 2**62])} y = Pad(x, p)"),
    "long pad": lambda: _graph(f'{_ints(p=[10**7, 10**7])} y = Pad<mode="reflect">(x, p)', "4"),
    "huge resize": lambda: _graph(f'{_ints(s=[1, 1, 10**9, 1])} y = Resize(x, "", "", s)', _IMAGE),
    "long resize": lambda: _graph(f'{_ints(s=[1, 1, 10**7, 1])} y = Resize<mode="cubic">(x, "", "", s)', _IMAGE),
    "huge window": lambda: _graph(f"y = MaxPool<kernel_shape=[{2**40},1], pads=[{2**40},0,0,0]>(x)", _IMAGE),
    "wide window": lambda: _graph('y = MaxPool<kernel_shape=[5000,5000], auto_pad="SAME_UPPER">(x)', _IMAGE),
    "wide average": lambda: _graph('y = AveragePool<kernel_shape=[5000,5000], auto_pad="SAME_UPPER">(x)', _IMAGE),
    "global window": lambda: _graph("y = GlobalMaxPool(x)", "1,1,1000,1000"),
    "huge dilation": lambda: _graph(f'y = Conv<dilations=[{2**30},1], auto_pad="SAME_UPPER">(x, w3)', _IMAGE),
    "long dilation": lambda: _graph(f'y = Conv<dilations=[{10**5},1], auto_pad="SAME_UPPER">(x, w3)', _IMAGE),
    "long padding": lambda: _graph(f"y = Conv<pads=[{10**6},0,{10**6},0]>(x, w3)", _IMAGE),
    "long stride": lambda: _graph("y = ConvTranspose<strides=[700,700]>(x, w3)", _IMAGE),
    "tall image": lambda: _graph("c = Conv<pads=[1,1,1,1]>(x, w3) y = Conv(c, w3)", "1,1,4000000,4"),
    "large batch": lambda: _graph("c = Conv<pads=[1,1,1,1]>(x, w3) y = Conv(c, w3)", "1000000,1,4,4"),
    "huge transform": lambda: _graph(f"{_number('n', 2**40)} y = DFT(x, n)", "1,8,1"),
    "long transform": lambda: _graph(f"{_number('n', 2**23)} y = DFT(x, n)", "1,8,1"),
    "long prime transform": lambda: _graph(f"{_number('n', 8388593)} y = DFT(x, n)", "1,8,1"),
    "wide normalisation": lambda: _graph(f"y = LRN<size={10**7}>(x)", _IMAGE),
    "long recurrence": lambda: _graph(f"{_ones('r', 1, 1, 1)} y = RNN<hidden_size=1>(x, r, r)", "1000000,1,1"),
    "many operands": lambda: _graph(f"y = Sum({', '.join('x' * 5000)})"),
    "many pieces": lambda: _graph(f"y = Concat<axis=0>({', '.join('x' * 5000)})"),
    "many large tensors": lambda: _graph(_chain("Softmax(@)", 100), "1,30000000"),
    "many lesser tensors": lambda: _graph(_chain("Softmax(@)", 100), "1,10000000"),
    "many copies of weights": lambda: _graph(f"{_ones('a', 500, 500)} {_chain('MatMul(@, a)', 1000)}", "1,500"),
    "huge constant": lambda: _folded(_ones("c", 2**20, 2**20)),
    "huge range": lambda: _graph(f"{_number('a', 1)} {_number('b', 2**62)} y = Range(a, b, a)"),
    "many large constants": lambda: _folded(f"{_ones('a', 2**24)} {_chain('Sin(@)', 1000, 'a', 'c')}"),
    "many lesser constants": lambda: _folded(f"{_ones('a', 2**18)} {_chain('Erf(@)', 2000, 'a', 'c')}"),
    "many reductions": lambda: _folded(
        f"{_ones('a', 2**23)} {' '.join(f'r{n} = ReduceLogSumExp(a)' for n in range(900))}"
        f" c = Sum({', '.join(f'r{n}' for n in range(900))})"
    ),
    "doubling constants": lambda: _folded(f"{_ones('a', 2)} {_chain('Concat<axis=0>(@, @)', 64, 'a', 'c')}"),
    "made-up weights": lambda: _graph(f"{_ones('a', 5000, 5000)} y = MatMul(x, a)", "1,5000"),
    "made-up table": lambda: _graph(f"{_ones('a', 2**24)} y = Add(x, a)"),
    "folded product": lambda: _folded(f"{_ones('a', 2800, 2800)} {_chain('MatMul(@, a)', 9, 'a', 'c')}"),
    "folded convolution": lambda: _folded(
        f"{_ones('a', 1, 1, 2000, 2000)} {_ones('k', 1, 1, 999, 999)} c = Conv(a, k)"
    ),
    "folded pool": lambda: _folded(f"{_ones('a', 1, 1, 2000, 2000)} c = MaxPool<kernel_shape=[250,250]>(a)"),
    "folded recurrence": lambda: _folded(
        f"{_ones('a', 10**6, 1, 1)} {_ones('r', 1, 1, 1)} c = RNN<hidden_size=1>(a, r, r)"
    ),
    "folded loop": lambda: _folded(f"{_ones('a', 2**20)} {_loops(1, 20_000, 'a')} c = Identity(v0)"),
    "endless loop": lambda: _graph(f"{_loops(1, 2**62)} y = Identity(v0)"),
    "long loop": lambda: _graph(f"{_loops(1, 10**6)} y = Identity(v0)"),
    "long loops in loops": lambda: _graph(f"{_loops(5, 10**6)} y = Identity(v0)"),
    "deep loops": lambda: _graph(f"{_loops(28, 2)} y = Identity(v0)"),
    "deep loops that grow": lambda: _graph(f"{_loops(20, 60, step='Concat<axis=0>(@, x)')} y = Identity(v0)"),
    "deep branches": lambda: _branches(28),
    "recursive function": lambda: _functions(lambda n: "y = local.F0(x)", 1),
    "doubling functions": lambda: _functions(lambda n: f"h = local.F{n + 1}(x) y = local.F{n + 1}(h)", 30),
    "doubling functions of dead nodes": lambda: _functions(
        lambda n: f"h = local.F{n + 1}(x) y = local.F{n + 1}(h)", 20, f"y = Relu(x) {_chain('Sin(@)', 5000, last='z')}"
    ),
    "very many nodes": lambda: _graph(_chain("Sin(@)", 30_000)),
    "many refused nodes": lambda: _graph(_chain("NonZero(@)", 5000)),
    "long name": lambda: _graph(f"{'n' * 10**6} = Softmax(x) y = Neg({'n' * 10**6})", "4"),
}


def _attempt(text: Callable[[], str], calibrated: bool) -> Attempt:
    model = model_of(text())
    if not calibrated:
        return Attempt(model)
    shape = [size.dim_value for size in onnx.load_from_string(model).graph.input[0].type.tensor_type.shape.dim]
    return Attempt(model, options=Options(calibrate=np.random.default_rng(0).random((4, *shape), np.float32)))


# These do little harm until the oracle runs them.
_CALIBRATED = ("wide window", "wide average", "global window", "long dilation", "long loop", "long loops in loops")

EXTREMES: dict[str, Callable[[], Attempt]] = {
    **{name: partial(_attempt, text, False) for name, text in _TEXTS.items()},
    **{f"{name}, calibrated": partial(_attempt, _TEXTS[name], True) for name in _CALIBRATED},
}
