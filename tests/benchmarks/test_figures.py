"""The manual's figures are written by the code that measures them."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks import figures, pages
from benchmarks.build import Build
from benchmarks.figures import __main__ as command
from benchmarks.figures import cells, compile_time
from benchmarks.figures.bench import Bench
from benchmarks.process import Failure, Usage
from onnx2c_edge import api

EXAMPLES = pages.ROOT / "examples"
PAGE = "Before\n<!-- generated: weights -->\nold\n<!-- end -->\n<!-- generated: cores -->\nkept\n<!-- end -->\nAfter\n"


def without_parts(page):
    text = page.read_text("utf-8")
    return pages.with_parts(text, dict.fromkeys(pages.part_names(text), ""))


@pytest.fixture(scope="module")
def example():
    options = api.Options(calibrate=EXAMPLES / "calib.npz")
    return Build(EXAMPLES / "vibration.onnx", "stm32l4r5", EXAMPLES / "eval.npz", options)


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "PAGES", [tmp_path / "page.md"])
    (tmp_path / "page.md").write_text(PAGE)
    return tmp_path / "page.md"


@pytest.fixture
def every_model_is_the_example(example, monkeypatch):
    monkeypatch.setattr(Bench, "build", lambda *_, **__: example)
    monkeypatch.setattr(Bench, "path", lambda *_: example.model)
    monkeypatch.setattr(compile_time, "usage_of", lambda *_, **__: Usage(1, 1))


def test_each_marked_table_has_a_measurer_and_stands_once():
    names = [name for page in figures.PAGES for name in pages.part_names(page.read_text("utf-8"))]
    assert sorted(names) == sorted(figures.MEASURERS)


def test_no_table_of_figures_is_written_by_hand():
    """A table of figures has a row with two cells or more that hold only numbers, with or without a unit."""
    number = re.compile(r"[*+-]*\d[\d,.*x%/ +-]*(ms|s|M|KB|MB)?")
    found = []
    for page in (pages.ROOT / "README.md", EXAMPLES / "README.md", *pages.ROOT.glob("docs/*.md")):
        for row in re.findall(r"^\|.*", without_parts(page), re.MULTILINE):
            if sum(bool(number.fullmatch(cell.strip())) for cell in row.split("|")) > 1:
                found.append((page.name, row))
    assert found == []


@pytest.mark.usefixtures("every_model_is_the_example")
@pytest.mark.parametrize("name", [name for name in figures.MEASURERS if name != "headline"])
def test_each_table_in_the_manual_has_its_measurers_rows_and_columns(name):
    def outline(table):
        heading, *rows = table.splitlines()
        return heading, [(row.split("|")[1], row.count("|")) for row in rows]

    page = (pages.ROOT / "docs/performance.md").read_text("utf-8")
    written = re.search(f"generated: {name} -->\n(.*?)<!--", page, re.DOTALL)[1]
    assert outline(written) == outline(figures.MEASURERS[name](Bench(Path()))), "Run python -m benchmarks.figures"


@pytest.mark.usefixtures("every_model_is_the_example")
def test_only_the_named_table_is_rewritten(page, example):
    assert CliRunner().invoke(command.main, [str(EXAMPLES), "weights"]).exit_code == 0
    text = page.read_text()
    assert pages.with_parts(text, {"weights": "old"}) == PAGE
    _, _, cycles, ram, flash, top1 = re.search(r"^\| (kws.*) \|", text, re.MULTILINE)[1].replace(",", "").split(" | ")
    assert float(cycles) * 1e6 == pytest.approx(example.report.estimated_cost, rel=0.2)
    assert example.report.arena_bytes < int(ram) <= example.report.ram_bytes
    assert example.report.weight_bytes < int(flash) <= example.report.flash_bytes
    assert top1.endswith("/91.0")


def test_a_table_that_lacks_a_model_is_left_as_it_was(page):
    result = CliRunner().invoke(command.main, [str(page.parent), "weights"])
    assert (result.exit_code, page.read_text()) == (1, PAGE)
    assert "must hold one kws/float.onnx, and holds 0" in result.output


def test_a_model_is_found_at_any_depth_and_built_once(tmp_path):
    (tmp_path / "tiny/kws").mkdir(parents=True)
    (tmp_path / "tiny/kws/int8.onnx").touch()
    bench = Bench(tmp_path)
    assert bench.build("kws") is bench.build("kws", optimize="balanced")
    others = bench.build("kws", optimize="speed"), bench.build("kws", "rp2040"), bench.build("kws", flags=["-Os"])
    assert bench.build("kws") not in others
    with pytest.raises(Failure):
        bench.build("vww")


@pytest.mark.parametrize(
    ("count", "text"), [(80_949, "0.0809"), (3_215_000 - 1, "3.21"), (9_999_000, "10.0"), (1_234e6, "1,234")]
)
def test_millions_keep_three_figures(count, text):
    assert cells.millions(count) == text
