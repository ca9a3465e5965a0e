"""What the planner saves, and what it gives up for that."""

from dataclasses import replace
from functools import reduce

import msgspec
import pytest

from onnx2c_edge import planner
from onnx2c_edge.graph import Window
from onnx2c_edge.profile import load_board
from tests.emit.programs import assert_matches_oracle
from tests.planner.graphs import Network, random_graph, residual_network

M4 = load_board("cortex-m4")


def within(graph, ram=None, flash=None, goal="balanced"):
    return planner.plan(graph, M4.with_budgets(ram, flash), goal, spends_ram=ram is not None)


def test_branches_run_one_after_another_however_the_model_orders_them():
    net = Network((1, 1, 1, 16))
    wide = [net.dense(net.inputs[0], 1000) for _ in range(4)]
    graph = net.graph(*(net.dense(each, 4) for each in wide))
    assert 1000 < planner.plan(graph, load_board("host")).arena_bytes < 1100


def test_many_branches_that_are_listed_level_by_level_are_summed_one_by_one():
    net = Network((1, 1, 1, 16))
    wide = [net.dense(net.inputs[0], 400) for _ in range(30)]
    graph = net.graph(reduce(net.sum, [net.dense(each, 100) for each in wide]))
    assert planner.plan(graph, load_board("host")).arena_bytes < 1000


def test_pieces_that_lie_together_are_views():
    net = Network((1, 8, 4, 4))
    x = net.conv(net.inputs[0], 4)
    top, bottom = net.slice(x, 1, 0, 3), net.slice(x, 1, 3, 5)
    plan = within(net.graph(net.concat(1, net.conv(bottom, 4), net.conv(top, 4))))
    assert len(plan.layers) == 3
    assert_matches_oracle(plan)


def test_pieces_that_are_scattered_or_misaligned_are_copied():
    net = Network((1, 8, 3, 3))
    x = net.inputs[0]
    plan = within(net.graph(net.slice(x, 1, 1, 3), net.slice(x, 3, 0, 2), net.concat(1, x, x)))
    assert len(plan.layers) == 3
    assert_matches_oracle(plan)


def test_a_long_chain_of_outputs_overwrites_its_inputs_without_sinking():
    net = Network((1, 24, 24, 8))
    x = net.inputs[0]
    for _ in range(12):
        x = net.conv(x, 8, 5)
    plan = within(net.graph(x), ram=1)
    assert plan.arena_bytes < 1.3 * x.nbytes
    assert_matches_oracle(plan)


def test_fused_layers_never_hold_a_whole_image_nor_compute_a_row_twice():
    plan = within(residual_network(48, 16), goal="ram")
    assert plan.arena_bytes < 0.6 * 48 * 48 * 16
    for layer in plan.layers:
        rows = [row for a in plan.actions() if isinstance(a, planner.Step) and a.layer is layer for row in a.rows]
        assert rows == list(range(layer.kernel.rows))


def test_code_does_not_grow_with_the_height_of_the_image():
    def flash(height):
        net = Network((1, height, 16, 3))
        x = net.conv(net.conv(net.conv(net.inputs[0], 16), 16, stride=2), 16)
        return within(net.graph(net.pool(x, "max", Window((height // 2, 8)))), ram=1).flash_bytes

    assert flash(512) <= 1.05 * flash(64)


def test_each_goal_gives_up_only_its_share_of_speed():
    graph = residual_network(32, 24)
    fastest, default, lean = within(graph, ram=1 << 20), within(graph), within(graph, goal="ram")
    assert lean.ram_bytes < default.ram_bytes < 0.5 * fastest.ram_bytes
    assert default.cost <= 1.02 * fastest.cost
    assert lean.cost <= 1.35 * default.cost


def test_a_boards_ram_is_a_limit_and_not_a_budget():
    graph = residual_network(32, 16)
    assert planner.plan(graph, M4.with_budgets(1 << 20, None)).ram_bytes == within(graph).ram_bytes


def test_code_in_ram_shrinks_before_it_crowds_out_the_scratch_of_tuned_kernels():
    board = load_board("stm32l4r5")
    board = msgspec.structs.replace(board, memory=msgspec.structs.replace(board.memory, code_in_ram=True))
    net = Network((1, 10, 8, 13))
    graph = net.graph(net.conv(net.conv(net.conv(net.inputs[0], 37, 1), 37, depthwise=True), 13, 1))
    roomy, small = (planner.plan(graph, board, goal) for goal in ("balanced", "size"))
    for ram in range(small.ram_bytes, roomy.ram_bytes, (roomy.ram_bytes - small.ram_bytes) // 4 + 1):
        plan = planner.plan(graph, board.with_budgets(ram, None), spends_ram=True)
        assert plan.ram_bytes <= ram and plan.cost < 1.1 * small.cost


def test_more_ram_is_never_slower_and_the_smallest_figure_is_enough():
    graph = residual_network(32, 16)
    smallest = within(graph, ram=1).ram_bytes
    budgets = [smallest, smallest + 500, 2 * smallest, 4 * smallest, 1 << 20]
    plans = [within(graph, ram=budget) for budget in budgets]
    assert all(plan.ram_bytes <= budget for plan, budget in zip(plans, budgets, strict=True))
    assert plans[0].cost > plans[2].cost >= 0.995 * plans[-1].cost


def test_no_goal_refuses_a_budget_that_another_meets():
    graph = residual_network(16, 16, 1)
    smallest = {goal: within(graph, ram=1, goal=goal).ram_bytes for goal in ("balanced", "speed", "size")}
    assert within(graph, ram=min(smallest.values()), goal="speed").ram_bytes <= min(smallest.values())
    assert within(graph, goal="speed").weight_bytes > 2 * within(graph).weight_bytes, "Winograd is its first choice"


@pytest.mark.parametrize("seed", range(3))
def test_the_figures_of_one_refusal_work_together(seed):
    closest = within(random_graph(seed, 5), ram=1, flash=1)
    plan = within(closest.graph, closest.ram_bytes, closest.flash_bytes)
    assert plan.ram_bytes <= closest.ram_bytes and plan.flash_bytes <= closest.flash_bytes


def test_a_gate_on_the_channels_takes_turns_with_its_neighbours():
    net = Network((1, 40, 8, 2), (1, 1, 1, 32))
    wide = net.conv(net.inputs[0], 32, 1)
    plan = within(net.graph(net.conv(net.sum(wide, net.inputs[1]), 2, 1)), goal="ram")
    assert plan.arena_bytes < wide.nbytes / 4
    assert_matches_oracle(plan)


@pytest.mark.parametrize("goal", ["balanced", "speed"])
def test_a_flash_budget_picks_smaller_kernels(goal):
    graph = residual_network(16, 16)
    free, smallest = within(graph, goal=goal), within(graph, flash=1, goal=goal)
    budget = (free.flash_bytes + smallest.flash_bytes) // 2
    between = within(graph, flash=budget, goal=goal)
    assert smallest.flash_bytes < between.flash_bytes <= budget
    assert free.cost < between.cost < smallest.cost
    assert within(graph, flash=smallest.flash_bytes, goal=goal).flash_bytes <= smallest.flash_bytes


def test_a_large_graph_far_over_its_ram_is_searched_once_and_its_figure_is_enough(monkeypatch):
    searches, for_goal, graph = [], planner.budget.Search.for_goal, residual_network(24, 16, 4)
    monkeypatch.setattr(planner.budget, "LARGE_GRAPH", 5)
    monkeypatch.setattr(planner.budget.Search, "for_goal", lambda *given: searches.append(given) or for_goal(*given))
    needed = within(graph, ram=1024).ram_bytes
    assert len(searches) == 1
    assert 1024 < within(graph, ram=needed).ram_bytes <= needed


def test_packed_weights_take_about_the_ram_of_bytes_unless_it_is_there_to_be_spent():
    net = Network((1, 24, 8, 64))
    graph = net.graph(net.conv(net.conv(net.inputs[0], 64, 1), 64, 1))
    narrow = [replace(node, op=replace(node.op, weights=node.op.weights >> 4)) for node in graph.nodes]
    packed = replace(graph, nodes=tuple(replace(node, op=replace(node.op, storage="packed")) for node in narrow))
    in_bytes, lean, fast = within(replace(graph, nodes=tuple(narrow))), within(packed), within(packed, ram=100_000)
    assert all(layer.kernel.decodes for layer in lean.layers)
    assert lean.ram_bytes <= 1.15 * in_bytes.ram_bytes < fast.ram_bytes
    assert fast.cost < lean.cost < 1.5 * fast.cost


def test_a_layer_takes_thin_bands_without_forcing_slow_kernels_on_its_neighbours():
    net = Network((1, 24, 6, 1))
    x = net.conv(net.inputs[0], 64)
    for _ in range(3):
        x = net.conv(net.conv(x, 64, depthwise=True), 64, 1)
    graph = net.graph(net.pool(x, "average", Window((24, 6))))
    usual, lean = (planner.plan(graph, M4, goal) for goal in ("balanced", "ram"))
    assert lean.arena_bytes < 0.6 * usual.arena_bytes and lean.cost < 1.2 * usual.cost
