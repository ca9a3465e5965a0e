import sys

import pytest

from onnx2c_edge import progress


@pytest.mark.parametrize(("asked", "terminal"), [(True, True), (True, False), (False, True)])
def test_one_bar_shows_where_it_is_asked_for_on_a_terminal(asked, terminal, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress.showing(asked):
        found = [(a, b) for a in progress.tracked(range(4), "Outer") for b in progress.tracked("xy", "Inner")]
    out, err = capsys.readouterr()
    assert found == [(a, b) for a in range(4) for b in "xy"] and not out and "Inner" not in err
    assert ("Outer" in err and "100%" in err) if asked and terminal else not err
