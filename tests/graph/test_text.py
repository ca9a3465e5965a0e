from dataclasses import replace

from onnx2c_edge.graph import FLOAT32, Formula, Graph, Node, Tensor
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.graph.text import graph_text
from tests.models import load, normal, parse


def test_a_line_for_each_port_and_node():
    text = """(int8[1,5] x) => (y) <int8 zero = {-3}> {
        real = DequantizeLinear(x, step, zero)  low = Relu(real)  far = Add(low, many)  y = Mul(far, step) }"""
    assert graph_text(load(parse(text, step=0.05, many=normal(1, 5)))).splitlines() == [
        'input "x" %0: int8[1,5]<0.05, -3>',
        '%1: float32[1,5] = Convert(%0)  # DequantizeLinear "real"',
        '%2: float32[1,5] = Clip(%1, clamp=Clamp(low=0))  # Relu "low"',
        '%3: float32[1,5] = Elementwise(%2, float32[1,5], function="add")  # Add "far"',
        '%4: float32[1,5] = Elementwise(%3, float32[1,1]{0.05}, function="mul")  # Mul "y"',
        'output "y" %4: float32[1,5]',
    ]


def test_bodies_are_indented_below_their_node():
    text = """(int32[3,5] x, int32[5] first) => (y) {
        y = Scan(first, x) <num_scan_inputs=1, body = turn (s, item) => (next) { next = Mul(s, item) }> }"""
    assert graph_text(load(parse(text))).splitlines()[2:8] == [
        '%2: uint64[3] = Loop(%1, %0, turns=3)  # Scan "y"',
        "  body 0:",
        '    input "in0" %3: int32[5], state=0',
        '    input "in1" %4: int32[5]',
        '    %5: int32[5] = Formula(%3, %4, {mul(x0, x1)})  # Mul "next"',
        '    output "out0" %5: int32[5], state=0',
    ]


def test_a_name_stays_text():
    model = parse("(float[4] x) => (y) { y = Relu(x) }")
    model.graph.node[0].name = 'a"\n\x1b[2J\u202e\\é'
    assert graph_text(load(model)).splitlines()[1].endswith(r'# Relu "a\"\n\x1b[2J\u202e\\é"')


def test_a_formula_does_not_double_with_each_shared_part():
    x = operand(0, FLOAT32)
    for _ in range(60):
        x = x * x
    source = Tensor("x", (1,))
    text = graph_text(Graph((), (), (Node(Formula(x), (source,), replace(source)),)))
    assert "{t0 = mul(x0, x0); t1 = mul(t0, t0);" in text
    assert text.endswith("mul(t58, t58)})")
