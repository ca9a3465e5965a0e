import itertools
import subprocess
from types import SimpleNamespace

import pytest

from onnx2c_edge import watch


def looks_allowed(monkeypatch, used_at, seconds_apart=1):
    """Of 30 s, on a made-up clock, after the look that starts the count."""
    clock, looks = itertools.count(step=seconds_apart), itertools.count()
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(watch, "_cpu_seconds", lambda _: used_at(next(looks)))
    watched = watch.Watch(1, 30)
    return next(look for look in range(10_000) if watched.has_run_out())


@pytest.mark.parametrize(
    ("used_at", "looks"),
    [
        pytest.param(lambda look: {"run": look}, 30, id="spinning"),
        pytest.param(lambda look: {"run": look / 32}, 32 * 30, id="on a busy computer"),
        pytest.param(lambda look: {"run": 500}, 30, id="blocked after earlier work"),
        pytest.param(lambda look: {"run": look // 10 / 128}, 33, id="blocked, but for a timer"),
        pytest.param(lambda look: {"make": 1, f"compiler {look}": 0.5}, 60, id="children that come and go"),
        pytest.param(lambda look: {}, 30, id="unseen"),
    ],
)
def test_only_work_and_being_blocked_count(monkeypatch, used_at, looks):
    assert looks_allowed(monkeypatch, used_at) == looks


def test_a_computer_that_slept_is_not_charged(monkeypatch):
    assert looks_allowed(monkeypatch, lambda _: {"run": 0}, seconds_apart=3600) == 30


def test_the_work_of_a_grandchild_is_seen():
    work = "i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done; echo; read _"
    with subprocess.Popen(["sh", "-c", f"({work}); :"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        used = watch._cpu_seconds(shell.pid)
    assert [seconds > 0 for process, seconds in used.items() if process.pid != shell.pid] == [True]
