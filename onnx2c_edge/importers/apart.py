"""Calls native code in a process of its own, so that a crash or a hang there becomes a message."""

import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from onnx2c_edge.errors import ToolError
from onnx2c_edge.watch import LOOK_SECONDS, Watch

_T = TypeVar("_T")

CAN_FORK = sys.platform == "linux"  # safely
_SECONDS_FOR_A_RESULT = 300  # as a Watch counts them. Enough to load a model, and run it on one sample


class NoJudge(ToolError):
    """The runtime is optional and missing, it lacks what a valid model uses, or it crashed."""


class Crash(NoJudge):
    """The runtime's process died, or hung and was stopped."""


def crashed(tool: str, status: int) -> Crash:
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return Crash(f"{tool} crashed on this model ({cause}). Try another release of it.")


def apart(work: Callable[[], Iterable[_T]], tool: str) -> Iterator[_T]:
    """Its results as they come, and any exception. Without fork this is a plain call."""
    if not CAN_FORK:
        yield from work()
        return
    source, sink = Pipe(duplex=False)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of numpy's idle threads
        child = os.fork()
    if not child:
        try:
            source.close()
            for outcome in _outcomes(work):
                sink.send(outcome)
        finally:
            os._exit(0)
    sink.close()
    try:
        for outcome in _received(source, child, tool):
            if isinstance(outcome, StopIteration):
                return
            if isinstance(outcome, Exception):
                raise outcome
            yield outcome
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        source.close()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    raise crashed(tool, status)


def _received(source: Connection, child: int, tool: str) -> Iterator[Any]:
    """Until the child ends, which may be in the middle of a message."""
    with suppress(EOFError, OSError):
        while True:
            watch = Watch(child, _SECONDS_FOR_A_RESULT)
            while not source.poll(LOOK_SECONDS):
                if watch.has_run_out():
                    raise Crash(f"{tool} was stopped after {_SECONDS_FOR_A_RESULT} s: it seems to hang on this model.")
            yield source.recv()


def _outcomes(work: Callable[[], Iterable[_T]]) -> Iterator[_T | Exception]:
    """The last is an exception, so that a process which ends early is never taken to have finished."""
    try:
        yield from work()
        yield StopIteration()
    except Exception as error:  # the parent raises it
        yield error
