"""The campaign of random graphs: each seed is generated, judged and, if it fails, shrunk."""

import shlex
import time
from dataclasses import dataclass

from fuzz.cases import Case
from fuzz.generate import generate
from fuzz.judge import Outcome, judge
from fuzz.shrink import shrink
from fuzz.workers import GENERATING, Tell, Trials


@dataclass(frozen=True)
class Campaign(Trials):
    emulated: float = 0.2
    only: tuple[str, ...] = ()
    run_c: bool = True
    shrink_seconds: float = 20
    core: str | None = None  # in place of each seed's own

    def trial(self, seed: int, tell: Tell = lambda _: None) -> Outcome:
        """It also tells of a failure, before that is shrunk."""
        tell(GENERATING)
        start = time.monotonic()
        case = generate(seed, self.emulated, self.only, self.core)
        generating = round(time.monotonic() - start, 3)
        outcome = judge(case, run_c=self.run_c, entering=tell)
        outcome.seed, outcome.seconds[GENERATING] = seed, generating
        if outcome.stage:
            self.save(case.save, outcome)
            tell(outcome)
            tell("shrinking")
            self.save(self._shrunk(case, outcome).save, outcome)
        return outcome

    def command(self, seed: int) -> str:
        words = ["--seed", str(seed), "--count", "1", "--emulated", str(self.emulated)]
        words += ["--core", self.core] if self.core else []
        return shlex.join(["python", "-m", "fuzz", "graphs", *words, *(f"--recipes={each}" for each in self.only)])

    def _shrunk(self, case: Case, outcome: Outcome) -> Case:
        """The outcome gets the smaller case's details."""
        run_c = self.run_c and "on the host" in outcome.seconds

        def fails(smaller: Case) -> bool:
            found = judge(smaller, run_c=run_c)
            outcome.detail = found.detail if found.stage == outcome.stage else outcome.detail
            return found.stage == outcome.stage

        return shrink(case, fails, self.shrink_seconds) if self.shrink_seconds else case
