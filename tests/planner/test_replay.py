"""The replay catches faults that are planted in a sound plan."""

from dataclasses import replace

import pytest

from onnx2c_edge import passes, planner
from onnx2c_edge.planner import Move, Push, Step
from onnx2c_edge.planner.replay import UnsoundPlan, replay
from onnx2c_edge.profile import load_board
from tests.emit.programs import assert_matches_oracle
from tests.models import load, normal, single
from tests.planner.graphs import residual_network
from tests.quantize.graphs import plainest


@pytest.fixture(scope="module")
def plan():
    return planner.plan(residual_network(12, 8, 1), load_board("cortex-m4"), "ram", push_rows=True)


def positions(plan, kind):
    found = [index for index, action in enumerate(plan.actions()) if isinstance(action, kind)]
    assert len(found) > 5
    return found


def assert_caught(plan, index, *replacements):
    actions = list(plan.actions())
    actions[index : index + 1] = replacements
    with pytest.raises(UnsoundPlan):
        replay(replace(plan, program=actions))


def test_a_lost_band_or_row(plan):
    for index in positions(plan, Step | Push):
        assert_caught(plan, index)


def test_rows_kept_in_the_wrong_place(plan):
    actions = list(plan.actions())
    for index in positions(plan, Move):
        assert_caught(plan, index, replace(actions[index], source=actions[index].source + 4))


@pytest.mark.parametrize("field", ["output", "scratch"])
def test_writing_over_the_input(plan, field):
    actions = list(plan.actions())
    for index in positions(plan, Step):
        step = actions[index]
        if getattr(step, field) is not None:
            assert_caught(plan, index, replace(step, **{field: step.inputs[0] + 4}))


def test_scratch_over_the_output(plan):
    actions = list(plan.actions())
    for index in positions(plan, Step):
        step = actions[index]
        if step.scratch is not None and not step.layer.kernel.storage.accumulates:
            assert_caught(plan, index, replace(step, scratch=step.output))


def test_an_arena_too_small_for_the_data_or_the_cursor(plan):
    for wrong in (
        replace(plan, arena_bytes=plan.arena_bytes - 4),
        replace(plan, pausing=replace(plan.pausing, cursor=64)),
    ):
        with pytest.raises(UnsoundPlan, match="outside the arena"):
            replay(wrong)


def test_every_build_is_replayed(monkeypatch):
    monkeypatch.setattr("onnx2c_edge.planner.stage.Stage._lead", lambda *_: 0)
    with pytest.raises(UnsoundPlan, match="overwritten"):
        planner.plan(residual_network(), load_board("host").with_budgets(1 << 20, None))


def test_a_stride_means_nothing_between_the_one_row_images_of_a_batch():
    model = single("Conv", (16, 3, 1, 1), normal(24, 3, 1, 1), strides=[3, 3])
    graph = plainest(passes.simplify(load(model)), [[normal(16, 3, 1, 1)]]).graph
    assert_matches_oracle(planner.plan(passes.simplify(graph), load_board("cortex-m4"), "ram"))
