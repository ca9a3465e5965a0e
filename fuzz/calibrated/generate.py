"""From a seed to a calibrated case."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fuzz.builder import Rejected
from fuzz.calibrated.cases import CALIBRATION, FRESH, CalibratedCase, Description
from fuzz.calibrated.distributions import DISTRIBUTIONS
from fuzz.calibrated.families import NETWORKS
from fuzz.calibrated.network import Network
from fuzz.calibrated.random_graphs import random_graph
from fuzz.calibrated.reference import Reference
from fuzz.calibrated.subject import Subject

_RECIPES = "recipes"
FAMILIES = (_RECIPES, *NETWORKS)
_MIXTURE = (*[_RECIPES] * 7, *NETWORKS)
_OPTIONS: tuple[dict[str, Any], ...] = (
    *[{}] * 8,
    {"integer_only": True},
    {"precision": "int16"},
    {"precision": "float16"},
    {"replaceable": True},
)


def generate(seed: int, families: Sequence[str] = (), distributions: Sequence[str] = ()) -> CalibratedCase:
    """By default from all families and distributions."""
    rng = np.random.default_rng(seed)
    family = str(rng.choice(families or _MIXTURE))
    distribution = str(rng.choice(distributions or DISTRIBUTIONS))
    options = _OPTIONS[rng.integers(len(_OPTIONS))]
    for attempt in range(100):
        with suppress(Rejected):
            subject = _subject(np.random.default_rng([seed, attempt, 1]), family, distribution)
            return _case(subject, Description(family, distribution, options, subject.states, subject.thresholds))
    raise ValueError(f"no model of the family {family} suits the distribution {distribution}")


def _subject(rng: np.random.Generator, family: str, distribution: str) -> Subject:
    if family == _RECIPES:
        return random_graph(rng, distribution)
    network = Network(rng, distribution)
    return network.subject(NETWORKS[family](network))


def _case(subject: Subject, description: Description) -> CalibratedCase:
    reference, sets = Reference(subject.model, subject.states, subject.finite), []
    for samples, count in ((subject.calibration, CALIBRATION), (subject.fresh, FRESH)):
        kept, outputs = reference.run(samples, count)
        if not outputs or len(next(iter(kept.values()))) < 0.9 * count:
            raise Rejected("too few samples lie within the operators' domains")
        sets.append(kept)
    return CalibratedCase(subject.model, sets[0], sets[1], description)
