import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx2c_edge import passes, planner
from onnx2c_edge.planner.arena import Block, extent, place
from onnx2c_edge.profile import load_board
from tests.emit.programs import assert_matches_oracle
from tests.models import load, normal, parse


def planned(model, board="host"):
    return planner.plan(passes.simplify(load(model)), load_board(board))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 50), st.integers(0, 12), st.integers(0, 5)), max_size=25))
def test_live_blocks_never_share_a_byte(specifications):
    blocks = [Block(4 * words, first, first + life) for words, first, life in specifications]
    offsets = place(blocks)
    for a, b in itertools.combinations(blocks, 2):
        if a.first <= b.last and b.first <= a.last:
            assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]
    assert all(offset % 4 == 0 for offset in offsets.values())
    assert extent(offsets) <= sum(block.size for block in blocks)


def test_a_chain_reuses_two_buffers():
    nodes = " ".join(f"t{n + 1} = MatMul(t{n}, w)" for n in range(6))
    assert planned(parse(f"(float[1,50] t0) => (t6) {{ {nodes} }}", w=normal(50, 50))).arena_bytes == 2 * 200


def test_elementwise_work_and_reshapes_take_no_memory():
    model = parse("(float[4,25] x) => (y) { a = Mul(x, x) b = Reshape(a, s) y = Softmax(b) }", s=[10, 10])
    plan = planned(model)
    assert (plan.arena_bytes, len(plan.layers)) == (400, 2)
    assert_matches_oracle(plan)


def test_outputs_that_are_consumed_repeated_constant_or_inputs():
    model = parse(
        """(float[2,6] x, float[3] unused, float[2,6] z) => (a, c, float[2,6] x, k, again) {
            a = Mul(x, z)  b = Add(a, z)  c = Mul(b, b)  k = Identity(w)  again = Identity(a) }""",
        w=np.array([1.5, -np.inf, 1e-42], np.float32),
    )
    plan = planned(model)
    inputs = sorted((plan.ports[port.tensor], port.tensor.nbytes) for port in plan.graph.inputs)
    assert all(start + size <= following for (start, size), (following, _) in itertools.pairwise(inputs))
    assert_matches_oracle(plan)


def test_a_view_keeps_its_source_alive():
    model = parse("(float[12] x) => (v, y) { a = Mul(x, x) v = Reshape(a, s) y = Add(a, a) }", s=[3, 4])
    assert_matches_oracle(planned(model))


def test_a_model_with_nothing_to_compute():
    assert_matches_oracle(planned(parse("(float[2,3] x) => (y) { y = Flatten(x) }")))
