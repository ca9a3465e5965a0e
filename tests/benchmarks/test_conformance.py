"""A fixed sample of ONNX's node tests, and the manual that is made from them."""

import zlib

from click.testing import CliRunner

from benchmarks.conformance import manual
from benchmarks.conformance.__main__ import main
from benchmarks.conformance.cases import load_cases
from benchmarks.conformance.judge import Verdict, judge
from benchmarks.conformance.scope import Scope, scope_of


def sample(scope, count):
    """The first case of each of some operators, in an order that depends only on names."""
    chosen = {}
    for case in sorted(load_cases(), key=lambda case: zlib.crc32(case.name.encode())):
        if case.operator not in chosen and len(chosen) < count and scope_of(case) is scope:
            chosen[case.operator] = case
    assert len(chosen) == count
    return chosen.values()


def test_a_sample_passes_through_c():
    results = {case.name: judge(case) for case in sample(Scope.IN, 80)}
    assert {name: result for name, result in results.items() if result.verdict is not Verdict.PASSED} == {}


def test_what_is_out_of_scope_is_refused():
    assert {judge(case).verdict for case in sample(Scope.OUT, 20)} == {Verdict.REFUSED}


def test_the_command_counts_each_kind():
    result = CliRunner().invoke(main, ["--oracle", "test_abs", "test_nonzero", "test_stft_with"])
    assert result.exit_code == 0
    assert "In scope: 2 of 2 passed" in result.output


def test_the_manual_is_current():
    assert manual.PAGE.read_text(encoding="utf-8") == manual.current_page(), (
        "Run python -m benchmarks.conformance.manual"
    )
