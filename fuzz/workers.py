"""Many seeds, in worker processes that may crash or hang without ending the campaign."""

import faulthandler
import gc
import multiprocessing
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from unittest import mock

from fuzz.judge import REFERENCE
from fuzz.outcome import Outcome
from onnx2c_edge.watch import LOOK_SECONDS, Watch

GENERATING = "generating"
_STARTING = "starting"

Tell = Callable[[str | Outcome], None]


@dataclass(frozen=True)
class Trials(ABC):
    """What every campaign of seeds has in common."""

    folder: Path  # for results and failures
    patience: float = field(default=300, kw_only=True)  # for one step of a case, in a Watch's seconds

    @abstractmethod
    def trial(self, seed: int, tell: Tell = lambda _: None) -> Outcome:
        """One seed, in this process. It tells of each step, so that a crash can be blamed on it."""

    @abstractmethod
    def command(self, seed: int) -> str:
        """That runs this seed alone."""

    def run(self, seeds: Iterable[int], jobs: int) -> Iterator[Outcome]:
        """In the order in which they finish."""
        pending, workers = iter(seeds), [_Worker(self) for _ in range(jobs)]
        try:
            busy = [worker for worker in workers if worker.take(pending)]
            while busy:
                wait([worker.pipe for worker in busy], timeout=LOOK_SECONDS)
                for worker in list(busy):
                    if outcome := worker.finished():
                        if not worker.take(pending):
                            busy.remove(worker)
                        yield outcome
        finally:
            for worker in workers:
                worker.stop()

    def save(self, write_case: Callable[[Path], None], outcome: Outcome) -> None:
        folder = self.folder / str(outcome.seed)
        write_case(folder)
        outcome.saved = str(folder)
        commands = f"python -m fuzz replay {shlex.quote(str(folder))}\n{self.command(outcome.seed)}"
        text = f"{outcome.stage or 'refused'}: {outcome.detail}\n\n{commands}\n"
        (folder / "failure.txt").write_text(text, encoding="utf-8")


class _Worker:
    def __init__(self, campaign: Trials) -> None:
        self._campaign = campaign
        self._start()

    def take(self, seeds: Iterator[int]) -> bool:
        if (seed := next(seeds, None)) is None:
            return False
        self._outcome, self._step, self._watch = Outcome(seed), _STARTING, self._new_watch()
        self.pipe.send(seed)
        return True

    def finished(self) -> Outcome | None:
        ending = "hang"
        try:
            while self.pipe.poll():
                message, self._watch = self.pipe.recv(), self._new_watch()
                if message is None:
                    return self._outcome
                if isinstance(message, Outcome):
                    self._outcome = message
                else:
                    self._step = message
            if self._step == _STARTING or not self._watch.has_run_out():
                return None
        except (EOFError, OSError):
            self._process.join()
            ending = "crash" if (self._process.exitcode or 0) < 0 else "exception"
        self._process.kill()
        self._start()
        if self._step in (GENERATING, REFERENCE) and ending != "exception":
            return Outcome(self._outcome.seed, remarks=[f"left out after a {ending} of the reference"])
        if self._outcome.stage:
            return self._outcome
        command = self._campaign.command(self._outcome.seed)
        return Outcome(self._outcome.seed, stage=f"{ending} while {self._step}", detail=command)

    def stop(self) -> None:
        self.pipe.close()
        self._process.join(2)
        self._process.kill()

    def _new_watch(self) -> Watch:
        assert self._process.pid
        return Watch(self._process.pid, self._campaign.patience)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._campaign, theirs), daemon=True)
        with mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):  # its idle threads spin
            self._process.start()
        theirs.close()


def _serve(campaign: Trials, pipe: Connection) -> None:
    faulthandler.enable()
    gc.set_threshold(50_000)  # the planner makes many small objects
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            pipe.send(campaign.trial(pipe.recv(), pipe.send))
            pipe.send(None)
