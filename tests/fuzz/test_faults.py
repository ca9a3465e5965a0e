"""The planted faults, and the hunt for them."""

import ast

import pytest

from fuzz.faults import catch
from fuzz.planted import FAULTS, PACKAGE, Fault


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_still_fits_the_source(fault):
    text = fault.faulty_text()
    assert text != (PACKAGE / fault.file).read_text(encoding="utf-8")
    if fault.file.endswith(".py"):
        ast.parse(text)


def test_what_a_fault_needs_can_occur():
    """A template that is renamed would have every graph passed over."""
    folders = PACKAGE / "templates", PACKAGE / "targets"
    for word in {word for fault in FAULTS for word in fault.needs.split() if "/" in word}:
        assert any((folder / f"{word}.c.j2").exists() for folder in folders), word


def test_the_campaign_runs_the_faulty_copy_and_the_source_stays_sound():
    fault = Fault("glaring", "planner/replay.py", "if not condition:", "if condition:", run_c=False)
    assert catch(fault, range(3)).stage == "UnsoundPlan in _require"
    assert fault.right in (PACKAGE / fault.file).read_text(encoding="utf-8")
