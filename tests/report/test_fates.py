import numpy as np
import onnx

from onnx2c_edge.importers import Request
from onnx2c_edge.report.fates import outcomes
from onnx2c_edge.report.rows import rows_of
from tests.models import normal, parse
from tests.report.pages import compiled, controlled, section


def fates(model, folder):
    """By node: its fate, and its layers or else the one that it feeds."""
    pages = compiled(model, folder)
    plan = pages.compiled.plan
    return {
        each.node.origin.name: (each.fate.name, *(row.number for row in each.rows or filter(None, [each.before])))
        for each in outcomes(pages.compiled.source.inventory(Request()), plan.graph, rows_of(plan))
    }


def test_every_node_is_accounted_for(tmp_path):
    text = """(int8[1,4] x) => (y) {
        real = DequantizeLinear(x, step)  weights = DequantizeLinear(stored, step)
        same = Identity(real)  product = MatMul(same, weights)  positive = Relu(product)  spare = Exp(real)
        rounded = QuantizeLinear(positive, step, zero)
        shape = Shape(x)  turned = Gather(shape, order)  column = Reshape(rounded, turned)
        y = Slice(column, first, last)
    }"""
    model = parse(text, step=0.1, zero=np.int8(0), stored=np.eye(4, dtype=np.int8), order=[1, 0], first=[0], last=[2])
    assert fates(model, tmp_path) == {
        "real": ("ABSORBED", "1"),
        "weights": ("FOLDED", "1"),
        "same": ("REMOVED", "1"),
        "product": ("COMPILED", "1"),
        "positive": ("FUSED", "1"),
        "spare": ("UNUSED",),
        "rounded": ("ABSORBED",),
        "shape": ("FOLDED",),
        "turned": ("FOLDED",),
        "column": ("VIEW",),
        "y": ("VIEW",),
    }


def test_the_nodes_of_bodies_have_the_numbers_of_the_c(tmp_path):
    found = fates(controlled(), tmp_path)
    assert list(found) == ["after", "mixed", "next", "row", "y", "up", "down"]
    assert [found[name][1] for name in ("after", "mixed", "y", "up", "down")] == ["1", "1.1", "2", "2.1", "2.2"]


def test_a_call_of_a_function_has_the_layers_of_its_body(tmp_path):
    model = parse("(float[1,4] x) => (y) { y = local.block(x, w) }", w=normal(4, 4))
    text = '<domain: "local", opset_import: ["": 19]> block (a, k) => (c) { b = MatMul(a, k)  c = Softmax(b) }'
    model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    assert fates(model, tmp_path) == {"y": ("COMPILED", "1", "2")}


def test_outputs_and_constants_from_the_options_count(tmp_path):
    model = parse("(float[4] x, float[4] k) => (y) { e = Exp(k)  m = Mul(x, e)  y = Tanh(m) }")
    nodes = section(compiled(model, tmp_path, outputs=["m"], constants={"k": 1.0}).planned(), "nodes")
    assert "e Exp folded" in nodes and "m Mul compiled 1" in nodes and "y Tanh unused" in nodes
