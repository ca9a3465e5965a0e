"""The quick fixed set of random graphs, and the campaign around it."""

import os
import signal
import time

import pytest
from click.testing import CliRunner

from fuzz.__main__ import main
from fuzz.campaign import Campaign
from fuzz.generate import Draw, generate
from fuzz.judge import REFERENCE
from fuzz.outcome import Outcome
from fuzz.recipes import all_recipes
from fuzz.summary import SUPPORTED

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


@pytest.mark.parametrize("first", [0, 20])
def test_the_quick_set_passes(first, tmp_path):
    outcomes = [Campaign(tmp_path, shrink_seconds=0).trial(seed) for seed in range(first, first + 20)]
    assert not [f"seed {each.seed}, {each.stage}: {each.detail}" for each in outcomes if each.stage]
    assert sum(bool(each.arithmetic) for each in outcomes) >= 17
    assert any(each.emulated for each in outcomes)


def test_the_command_writes_its_results(tmp_path):
    words = ["graphs", "--count", "2", "--jobs", "1", "--recipes", "basic.dense", "--oracle-only", "-o", str(tmp_path)]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0
    assert "2 graphs: 2 compiled, 0 emulated, 0 refused, 0 failed" in result.output
    assert len((tmp_path / "results.jsonl").read_text().splitlines()) == 2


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
