"""Functions, settled branches and sequences leave nothing behind but their layers."""

import numpy as np
import onnx
import onnx.parser
import pytest

from onnx2c_edge.errors import InputError, Refusal
from onnx2c_edge.importers import onnx as importer
from onnx2c_edge.importers.demands import Demand
from onnx2c_edge.importers.onnx.operators import DOMAINS
from tests.models import check, kinds, load, normal, parse, single


def with_functions(text, *functions, **constants):
    model = parse(text, **constants)
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    header = '<domain: "local", opset_import: ["": 19, "local": 1]>'
    model.functions.extend(onnx.parser.parse_function(f"{header} {function}") for function in functions)
    return model


def problems(model, **options):
    with pytest.raises(Refusal) as refusal:
        load(model, **options)
    return {problem.where: problem.reason for problem in refusal.value.problems}


def test_functions_nest_and_pass_on_attributes_defaults_and_omitted_inputs():
    text = """(float[2,3] x) => (y, z) {
        a, z = local.Block<steep=0.5>(x, w)
        y = local.Leak(a)
    }"""
    block = "Block <steep> (x, w) => (y, h) { h = Add(x, w)  y = local.Leak<slope: float=@steep>(h, limit) }"
    leak = """Leak <slope: float=0.25, axis> (x, top) => (y) {
        h = LeakyRelu<alpha: float=@slope>(x)
        c = Clip(h, "", top)
        y = Softmax<axis: int=@axis>(c)
    }"""
    check(with_functions(text, block.replace("{ h", "{ limit = Constant<value_float=0.5>()  h"), leak, w=normal(3)))


def test_a_function_is_read_in_its_own_opset():
    model = with_functions("(float[2,3,4] x) => (y) { y = local.Old(x) }", "Old (x) => (y) { y = Softmax(x) }")
    model.functions[0].opset_import[0].version = 11
    check(model, judge=single("Softmax", (2, 3, 4), opset=11))


def test_a_problem_in_a_function_is_named_by_its_path():
    model = with_functions("(float[2] x) => (y) { y = local.F(x) }", "F (x) => (r) { r = NonZero(x) }")
    assert list(problems(model)) == ['node "y/r" (NonZero)']


def test_functions_that_never_end_are_refused():
    endless = with_functions("(float[2] x) => (y) { y = local.F(x) }", "F (x) => (y) { y = local.F(x) }")
    assert "call themselves" in problems(endless)['node "y" (F)']


def test_functions_that_multiply_are_refused(monkeypatch):
    monkeypatch.setattr(importer.lowering, "NODES", Demand("they", 500, "nodes", "Use fewer"))
    doubling = [f"F{n} (x) => (y) {{ h = local.F{n + 1}(x)  y = local.F{n + 1}(h) }}" for n in range(30)]
    model = with_functions("(float[2] x) => (y) { y = local.F0(x) }", *doubling, "F30 (x) => (y) { y = Identity(x) }")
    assert "limit of 500 nodes" in problems(model)['node "y" (F0)']


@pytest.mark.parametrize(
    ("operator", "opset", "constants"),
    [("Selu", 7, []), ("HardSwish", 14, []), ("LayerNormalization", 17, [normal(3)]), ("Gelu", 20, [])],
)
def test_an_operator_with_no_row_is_expanded_under_its_own_name(monkeypatch, operator, opset, constants):
    monkeypatch.delitem(DOMAINS[""], operator)
    graph = check(single(operator, (2, 3), *constants, opset=opset), allowed={operator})
    assert {origin.operator for node in graph.nodes for origin in node.origins} == {operator}


def test_a_problem_in_an_expansion_names_the_users_node(monkeypatch):
    for operator in ("Mish", "Tanh"):
        monkeypatch.delitem(DOMAINS[""], operator)
    assert problems(single("Mish", (2,))) == {
        'node "y" (Mish)': "ONNX defines it by way of Tanh, where this operator is not supported"
    }


def test_only_the_branch_that_is_taken_must_compile():
    text = """(float[1,2] x) => (y) {
        size = Size(x)
        small = Less(size, three)
        y = If(small) <
            then_branch = yes () => (float[1,2] r) { r = Relu(x) },
            else_branch = no () => (float[1,2] s) { s = RandomNormalLike(x) }
        >
    }"""
    assert kinds(check(parse(text, three=3))) == "Clip"


LOOP = """(float[2] x) => (y, steps) {
    y, steps = Loop(turns, go, x) <body = turn (int64 i, bool was, float[2] a) => (bool more, float[2] b, float[2] c) {
        more = Less(i, last)
        b = Mul(a, x)
        c = Neg(b)
    }>
}"""


@pytest.mark.parametrize(("turns", "last"), [(3, 9), (10**15, 1)])
def test_a_loop_ends_at_its_count_or_its_condition(turns, last):
    check(parse(LOOP, turns=turns, go=True, last=last))


def test_a_long_loop_is_refused():
    assert "limit of 1,048,576 turns" in problems(parse(LOOP, turns=10**15, go=True, last=10**15))['node "y" (Loop)']


def test_scan_follows_its_axes_and_directions():
    text = """(float[2,3] x) => (y, sums) {
        y, sums = Scan(start, x) <
            num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1], scan_output_axes=[1],
            body = turn (float[2] a, float[2] item) => (float[2] b, float[2] c) { b = Add(a, item)  c = Relu(b) }
        >
    }"""
    check(parse(text, start=normal(2)))


def test_sequences_and_optionals_within_a_graph():
    text = """(float16[5,2] x) => (y, picked, count, has) {
        rows = SplitToSequence<keepdims=0>(x)
        fewer = SequenceErase(rows, one)
        picked = SequenceAt(fewer, back)
        more = SequenceInsert(fewer, picked, back)
        maybe = Optional(more)
        has = OptionalHasElement(maybe)
        there = OptionalGetElement(maybe)
        mapped = SequenceMap(there) <body = each (float16[2] a) => (float16[2] b) { b = Transpose(a) }>
        y = ConcatFromSequence<axis=-1, new_axis=1>(mapped)
        pairs = SplitToSequence(x, two)
        count = SequenceLength(pairs)
    }"""
    assert [port.dtype for port in load(parse(text, one=1, two=2, back=-2)).outputs] == ["f2", "f2", "i8", "?"]
    check(parse(text.replace("float16", "float"), one=1, two=2, back=-2))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initialisers_and_constants(indices):
    text = "(float[2,3] x) => (y) { h = Add(x, w)  y = Mul(h, k) }"
    values, dense = np.float32([3, 4]), np.float32([[0, 3, 0], [0, 0, 4]])
    sparse = onnx.helper.make_sparse_tensor(
        onnx.numpy_helper.from_array(values, "w"), onnx.numpy_helper.from_array(np.array(indices)), [2, 3]
    )
    model = parse(text)
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["k"], sparse_value=sparse))
    check(model, judge=parse(text, w=dense, k=dense))

    model.graph.sparse_initializer[0].dims[:] = [1, 2]
    with pytest.raises(InputError, match="do not fit its values and shape"):
        load(model)
    model.graph.sparse_initializer[0].dims[:] = [10**6, 10**6]
    assert "the limit is" in problems(model)['initialiser "w"']


@pytest.mark.parametrize("last", ["y = Div(powers, total)", "log = Log(total)  y = Sub(shifted, log)"])
@pytest.mark.parametrize(("axis", "is_softmax"), [(1, True), (0, False)])
def test_an_expanded_softmax_is_one_layer_again(last, axis, is_softmax):
    text = f"""(float[3,3,2] x) => (y) {{
        largest = ReduceMax<axes=[1]>(x)
        shifted = Sub(x, largest)
        powers = Exp(shifted)
        total = ReduceSum<axes=[{axis}]>(powers)
        {last}
    }}"""
    assert ("Softmax" in kinds(check(parse(text, 11)))) == is_softmax
