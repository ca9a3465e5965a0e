"""The quick fixed set of random graphs, and the campaign around it."""

import dataclasses
import os
import signal
import time

import numpy as np
import pytest
from click.testing import CliRunner

from fuzz.__main__ import main
from fuzz.campaign import Campaign
from fuzz.cases import TfliteCase, load_case
from fuzz.dice import Dice
from fuzz.disguises import DISGUISES
from fuzz.generate import Draw, generate
from fuzz.judge import REFERENCE
from fuzz.outcome import Outcome
from fuzz.recipes import all_recipes
from fuzz.settings import Subject, drawn_settings
from fuzz.summary import SUPPORTED, kernel_templates, summary
from onnx2c_edge.options import Options
from onnx2c_edge.profile import board_names

# It lacks the first two, and the last gives a list of dictionaries. tests/importers/onnx has them.
NO_ARRAY_FROM_ONNXRUNTIME = {
    "DequantizePacked",
    "com.microsoft.QLinearReduceMean",
    "ai.onnx.ml.ZipMap",
}


def test_every_operator_has_a_recipe():
    assert SUPPORTED - {name for each in all_recipes() for name in each.operators} <= NO_ARRAY_FROM_ONNXRUNTIME


def test_a_seed_alone_gives_a_case():
    first, other, again = generate(7), generate(8), generate(7, Draw(emulated=1))
    assert first.model == again.model != other.model
    assert first.settings.options == again.settings.options
    assert all(values.tobytes() == again.samples[name].tobytes() for name, values in first.samples.items())


def test_every_board_and_option_is_in_the_draw():
    dice, samples = Dice(np.random.default_rng(0)), {"x": np.arange(48, dtype=np.float32).reshape(4, 1, 3, 2, 2)}
    subjects = Subject(samples, False, True, "signal"), Subject(samples, False, True, "state", {"old": "new"})
    drawn = [drawn_settings(dice, subject, 0.5, None) for subject in subjects for _ in range(1000)]
    assert {each.board for each in drawn} == set(board_names())
    options = {key for each in drawn for key in (*each.options, *each.budgets, *DISGUISES)}
    assert {field.name for field in dataclasses.fields(Options)} - options == {"name", "metric", "operators"}


def test_a_tflite_case_is_saved_whole(tmp_path):
    (case := Draw(sources=("layers",)).case(0)).save(tmp_path)
    loaded = load_case(tmp_path)
    assert isinstance(loaded, TfliteCase) and (loaded.content, loaded.settings) == (case.content, case.settings)
    assert np.array_equal(loaded.samples["input0"], case.samples["input0"])


def test_the_summary_names_what_was_never_chosen_or_emulated():
    chosen = sorted(kernel_templates() - {"slices.c.j2"})
    on_the_host = Outcome(arithmetic="integer", target="rv32", templates=chosen, assembly=["wide_tile.c.j2"])
    emulated = Outcome(arithmetic="integer", target="rv32", templates=["rv32/gemm.c.j2"], emulated=True)
    lines = list(summary([on_the_host, emulated]))
    assert "Templates never chosen: slices" in lines
    assert "Assembly and intrinsics chosen, but never emulated: rv32:wide_tile" in lines


@pytest.mark.parametrize("first", [0, 20])
def test_the_quick_set_passes(first, tmp_path):
    outcomes = [Campaign(tmp_path, shrink_seconds=0).trial(seed) for seed in range(first, first + 20)]
    assert not [f"seed {each.seed}, {each.stage}: {each.detail}" for each in outcomes if each.stage]
    assert sum(bool(each.arithmetic) for each in outcomes) >= 17
    assert not [remark for each in outcomes for remark in each.remarks if "can't run it" in remark]
    assert any(each.emulated for each in outcomes)


def test_the_command_writes_its_results_and_goes_on_from_them(tmp_path):
    words = ["graphs", "--count", "2", "--jobs", "1", "--recipes", "basic.dense", "--oracle-only", "-o", str(tmp_path)]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0
    assert "2 graphs: 2 compiled, 0 emulated, 0 refused, 0 failed" in result.output
    earlier = (tmp_path / "results.jsonl").read_text().splitlines()
    assert "3 graphs: 3 compiled" in CliRunner().invoke(main, [*words, "--count", "3", "--resume"]).output
    assert (tmp_path / "results.jsonl").read_text().splitlines()[:-1] == earlier


class Doomed(Campaign):
    def trial(self, seed, tell):
        tell(REFERENCE if seed == 0 else "compiling")
        if seed == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600 * (seed == 1))
        return Outcome(seed)


def test_a_campaign_outlives_its_workers(tmp_path):
    crashed, hung, passed = Doomed(tmp_path, patience=1).run(range(3), jobs=1)
    assert (crashed.stage, crashed.remarks) == (None, ["left out after a crash of the reference"])
    assert hung.stage == "hang while compiling"
    assert passed == Outcome(2)
