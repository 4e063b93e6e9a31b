"""Makes a case from a seed."""

from random import Random

import model
from flows import Case
from model.outcome import Unspecified

from generator.jobs import Job
from generator.kinds import KINDS
from generator.records import lines


def kind_of(seed: int) -> str:
    return list(KINDS)[seed % len(KINDS)]


def generate(seed: int) -> Case:
    """Draws again if the rules allow several answers, as for `last` of two join results with one time."""
    random = Random(seed)
    while True:
        job = Job(random)
        topology = job.topology(KINDS[kind_of(seed)](job))
        case = Case(topology, lines(job))
        try:
            model.run(case)
        except Unspecified:
            continue
        return case
