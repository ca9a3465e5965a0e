"""The list of passes is what a build runs, and --dump-after shows any of them."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from onnx2c_edge import api
from onnx2c_edge.cli import main
from onnx2c_edge.compiler.pipeline import PASSES
from onnx2c_edge.passes.watch import watching
from tests import small_models as models

MANUAL = Path(__file__).parents[2] / "docs" / "cli.md"
MODEL = "classifier.onnx --board cortex-m4 --calibrate samples.npz"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.classifier(tmp_path)
    np.savez("samples.npz", image=models.images())


def call(command, status=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_a_build_runs_the_listed_passes_and_steps_in_order():
    seen = []
    with watching(lambda _, name: seen.append(name)):
        api.check("classifier.onnx", board="cortex-m4", options=api.Options(calibrate="samples.npz"))
    listed = [name for each in PASSES for name in (*(f"{each.name}/{step}" for step in each.steps), each.name)]
    assert list(dict.fromkeys(seen)) == listed


def test_the_manual_lists_them_too():
    section = MANUAL.read_text("utf-8").partition("## Printing the graph")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE)
    assert ", ".join(cells).replace("`", "").split(", ") == [each.name for each in PASSES]


@pytest.mark.parametrize(
    ("name", "has_clip", "is_integer"),
    [("import", True, False), ("simplify/layout", True, False), ("simplify/fuse", False, False), ("plan", False, True)],
)
def test_the_graph_is_that_of_the_pass(name, has_clip, is_integer):
    _, text = call(f"check {MODEL} --dump-after {name}").stderr.split(f"The graph after {name}:\n")
    assert ("Clip(" in text, "int8" in text) == (has_clip, is_integer)


@pytest.mark.parametrize(
    "command",
    [
        f"build {MODEL} -o out",
        f"run {MODEL} --input samples.npz -o y.npz",
        f"verify {MODEL} --on oracle",
        f"check {MODEL} --json",
        "check classifier.onnx --board all --json",
    ],
)
def test_a_dump_is_printed_once_and_changes_nothing_else(command):
    def outcome(words):
        result = call(words)
        return (
            result.stderr.count('output "scores" %'),
            result.stdout,
            {f: f.read_bytes() for f in Path().glob("out/*")},
        )

    assert outcome(f"{command} --dump-after plan") == (1, *outcome(command)[1:])


def test_a_refused_model_shows_how_far_it_got():
    refused = "check classifier.onnx --board cortex-m4 --integer-only --dump-after"
    assert 'output "scores" %' in call(f"{refused} simplify", 1).stderr
    assert "did not get through plan" in call(f"{refused} plan", 1).stderr


@pytest.mark.parametrize(
    ("name", "choices"),
    [("fuse", "import, mask-inputs, masks"), ("plan/x", "import, "), ("quantize/", "quantize/join")],
)
def test_an_unknown_name_gets_the_right_ones(name, choices):
    result = call(f"check {MODEL} --json --dump-after {name}", 2)
    assert choices in result.stderr
    assert choices in json.loads(result.stdout)["error"]
