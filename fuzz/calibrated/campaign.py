"""The campaign of calibrated builds: each seed is generated, judged and, if it needs a look, saved."""

import shlex
import time
from dataclasses import dataclass

from fuzz.calibrated.generate import generate
from fuzz.calibrated.judge import Judged, judge
from fuzz.workers import GENERATING, Tell, Trials


@dataclass(frozen=True)
class CalibratedCampaign(Trials):
    families: tuple[str, ...] = ()
    distributions: tuple[str, ...] = ()

    def trial(self, seed: int, tell: Tell = lambda _: None) -> Judged:
        tell(GENERATING)
        start = time.process_time()
        case = generate(seed, self.families, self.distributions)
        generating = round(time.process_time() - start, 3)
        outcome = judge(case, tell)
        outcome.seed, outcome.cpu_seconds[GENERATING] = seed, generating
        if outcome.stage or outcome.refused_by_default:
            self.save(case.save, outcome)
        return outcome

    def command(self, seed: int) -> str:
        words = [f"--family={each}" for each in self.families]
        words += [f"--distribution={each}" for each in self.distributions]
        return shlex.join(["python", "-m", "fuzz", "calibrated", "--seed", str(seed), "--count", "1", *words])
