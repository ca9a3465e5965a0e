"""The campaign of random graphs: each seed is generated, judged and, if it fails, shrunk."""

import shlex
from dataclasses import dataclass

from fuzz.cases import AnyCase
from fuzz.generate import Draw
from fuzz.judge import ON_THE_HOST, UNDER_QEMU, cpu_seconds, judge
from fuzz.outcome import Outcome
from fuzz.shrink import shrink
from fuzz.workers import GENERATING, Tell, Trials


@dataclass(frozen=True)
class Campaign(Trials):
    draw: Draw = Draw()  # noqa: RUF009
    run_c: bool = True
    shrink_seconds: float = 20

    def trial(self, seed: int, tell: Tell = lambda _: None) -> Outcome:
        """It also tells of a failure, before that is shrunk."""
        tell(GENERATING)
        start = cpu_seconds()
        case = self.draw.case(seed)
        generating = round(cpu_seconds() - start, 3)
        outcome = judge(case, run_c=self.run_c, entering=tell)
        outcome.seed, outcome.seconds[GENERATING] = seed, generating
        if outcome.stage:
            self.save(case.save, outcome)
            tell(outcome)
            tell("shrinking")
            self.save(self._shrunk(case, outcome).save, outcome)
        return outcome

    def command(self, seed: int) -> str:
        draw, words = self.draw, ["python", "-m", "fuzz", "graphs", f"--seed={seed}", "--count=1"]
        words += [f"--emulated={draw.emulated}", *([f"--board={draw.board}"] if draw.board else [])]
        words += [*(f"--recipes={each}" for each in draw.recipes), *(f"--source={each}" for each in draw.sources)]
        return shlex.join(words)

    def _shrunk(self, case: AnyCase, outcome: Outcome) -> AnyCase:
        """The outcome gets the smaller case's details."""
        run_c = self.run_c and bool(outcome.seconds.keys() & {ON_THE_HOST, UNDER_QEMU})

        def fails(smaller: AnyCase) -> bool:
            found = judge(smaller, run_c=run_c)
            outcome.detail = found.detail if found.stage == outcome.stage else outcome.detail
            return found.stage == outcome.stage

        return shrink(case, fails, self.shrink_seconds) if self.shrink_seconds else case
