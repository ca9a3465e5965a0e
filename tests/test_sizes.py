"""The tables of sizes, and the routines that fit them."""

import random

import pytest

from benchmarks.sizes.__main__ import as_text, path_of
from benchmarks.sizes.cores import MEASURED
from benchmarks.sizes.fitting import Sample, fit_calls, fit_functions
from benchmarks.sizes.hashes import hashes
from onnx2c_edge import targets
from onnx2c_edge.kernels.footprint.table import Fit, read, weighed


@pytest.mark.parametrize("target", MEASURED)
def test_no_table_is_stale(target):
    table = read(path_of(target))
    now = hashes(table.templates)
    changed = sorted({name for name, _ in now.items() ^ table.hashes.items()})
    assert not changed, f"{', '.join(changed)} changed. Refit: python -m benchmarks.sizes --target {target}"


def test_a_hash_follows_the_code_and_what_it_includes_but_no_comment(tmp_path, monkeypatch):
    monkeypatch.setattr(targets, "__path__", [*targets.__path__, str(tmp_path)])
    (tmp_path / "outer.c.j2").write_text('{% include "inner.c.j2" %}')

    def of(text):
        (tmp_path / "inner.c.j2").write_text(text)
        return hashes(["outer.c.j2"])

    assert of("x = 1;") == of("{# why #}\nx = 1; /* how */") != of("x = 2;")


@pytest.mark.parametrize("target", MEASURED)
def test_a_table_is_as_the_command_writes_it(target):
    assert as_text(read(path_of(target))) == path_of(target).read_text()


def samples(template, scale):
    noise = random.Random(0)
    for loops, stores in [(loops, stores) for loops in range(10) for stores in range(6)]:
        code = round(scale * (20 * loops + 4 * stores)) + 30 + noise.randint(-5, 5)
        yield Sample(template, {"run": 1, "loops": loops, "stores": stores, "parameters": 3}, code, 8 * loops)


def test_a_fit_finds_the_weights_and_bounds_every_sample():
    given = [*samples("plain", 1), *samples("large", 1.5)]
    weights, fits = fit_functions(given)
    assert weights["loops"] / weights["stores"] == pytest.approx(5, rel=0.1)
    assert fits["large"].scale / fits["plain"].scale == pytest.approx(1.5, rel=0.05)
    for sample in given:
        fit = fits[sample.template]
        code = fit.code_bytes(weighed(sample.traits, weights))
        assert abs(code - sample.code_bytes) <= fit.doubt * (code + Fit.SLACK_BYTES) < 40
        assert 0 < fit.frame + fit.frame_share * code - sample.frame_bytes < 40


def test_the_callers_frame_is_bounded_by_the_traits_that_it_may_grow_with():
    weights, _, frame = fit_calls(list(samples("", 1)), ["run", "loops"])
    assert weights["loops"] == pytest.approx(20, abs=1)
    assert frame == pytest.approx({"run": 16, "loops": 8}, abs=0.2)
