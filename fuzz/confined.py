"""Builds models in a worker that has limited memory and CPU time, and tells how each build ended."""

import gc
import os
import resource
import shutil
import signal
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Literal, NoReturn

from fuzz import programs
from fuzz.cases import Failure
from fuzz.refusals import is_sound
from onnx2c_edge import api
from onnx2c_edge.graph.check import check_graph
from onnx2c_edge.importers import Request, read_source
from onnx2c_edge.passes.watch import watching

MOST_BYTES = 2 * 10**9
MOST_SECONDS = 10  # within which docs/limits.md promises a refusal
_GRACE_SECONDS = 3  # for native code to return, so that the place where the time ran out is known


@dataclass(frozen=True)
class Attempt:
    model: bytes
    board: str = "cortex-m4"
    options: api.Options = field(default_factory=api.Options)
    suffix: str = ".onnx"
    most_seconds: int = MOST_SECONDS

    def make(self, folder: Path) -> None:
        (model := folder / f"model{self.suffix}").write_bytes(self.model)
        api.build(model, board=self.board, output=folder / "out", options=self.options)

    def save(self, stem: Path) -> None:
        stem.with_name(stem.name + self.suffix).write_bytes(self.model)


class Checked(Attempt):
    """The C must pass gcc too, whatever names and numbers the model has put into it."""

    def make(self, folder: Path) -> None:
        super().make(folder)
        programs.check_syntax(folder / "out")


class Lowering(Attempt):
    """Goes only as far as the importer, which is many times quicker."""

    def make(self, folder: Path) -> None:
        (model := folder / f"model{self.suffix}").write_bytes(self.model)
        check_graph(read_source(model).lower(Request()).graph, "import")


@dataclass(frozen=True)
class BlobAttempt:
    """As `run --for DIR --blob FILE`."""

    blob: bytes
    release: Path  # a replaceable build's folder, with samples.npz in it
    is_damaged: bool  # so that it must be refused
    most_seconds: int = MOST_SECONDS

    def make(self, folder: Path) -> None:
        (blob := folder / "blob.bin").write_bytes(self.blob)
        api.run(folder=self.release, blob=blob, data=self.release / "samples.npz")
        if self.is_damaged:
            raise Failure("blob", "it is damaged, and was run")

    def save(self, stem: Path) -> None:
        shutil.copytree(self.release, stem, dirs_exist_ok=True)
        (stem / "mutant.bin").write_bytes(self.blob)


@dataclass(frozen=True)
class Ending:
    kind: Literal["compiled", "refused", "failed"]
    message: str = ""
    seconds: float = 0.0


class _OutOfTime(BaseException):
    pass


def ending_of(attempt: Attempt | BlobAttempt) -> Ending:
    """In this process. A warning or a broken graph is a failure too, as is a refusal that is not sound."""
    started = time.process_time()
    kind: Literal["compiled", "refused", "failed"] = "failed"
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="error"), watching(check_graph):
        try:
            attempt.make(Path(folder))
            kind, message = "compiled", ""
        except (api.ToolError, Failure) as error:  # such as C that crashed, or didn't build
            message = str(error)
        except api.Error as error:
            kind, message = "refused" if is_sound(error) else "failed", str(error)
        except (Exception, _OutOfTime) as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "onnx2c_edge" in frame.filename]
            places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-7:-1])
            message = f"{type(error).__name__.lstrip('_')} in {places}: {error}"
    return Ending(kind, message, time.process_time() - started)


class Worker:
    """One process for many builds, since loading the compiler takes longer than a small build."""

    def __init__(self, builds_a_process: int) -> None:
        self._builds = builds_a_process
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command line has it
        self._start()

    def _start(self) -> None:
        self._pool = ProcessPoolExecutor(1, get_context("spawn"), _confine, max_tasks_per_child=self._builds)

    def build(self, attempt: Attempt | BlobAttempt) -> Ending:
        try:
            return self._pool.submit(_timed, attempt).result()
        except BrokenProcessPool:
            self._start()
            return Ending("failed", "native code crashed, or ran out of time")

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _confine() -> None:
    def give_up(*_: object) -> NoReturn:
        raise _OutOfTime

    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, give_up)
    gc.set_threshold(50_000)  # the planner makes many small objects


def _timed(attempt: Attempt | BlobAttempt) -> Ending:
    killed_at = int(time.process_time()) + attempt.most_seconds + _GRACE_SECONDS
    resource.setrlimit(resource.RLIMIT_CPU, (killed_at, resource.getrlimit(resource.RLIMIT_CPU)[1]))
    signal.setitimer(signal.ITIMER_PROF, attempt.most_seconds)
    try:
        return ending_of(attempt)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
