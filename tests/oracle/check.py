"""Checks the case of one seed, and cuts a failing one down."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import compare
import model
from compare import Mismatch
from flows import Case
from generator import generate, kind_of
from generator.records import spread
from kafka_streams import KafkaStreams
from model.outcome import Outcome, Unspecified


@dataclass
class Verdict:
    kind: str
    failure: str = ""
    differences: set[str] = field(default_factory=set)
    rows: int = 0
    """Those of the last step."""
    late: bool = False
    portable: bool = False
    """Whether its answer had to be the same over several partitions."""


@dataclass(frozen=True)
class Checker:
    binary: Path
    kafka: KafkaStreams

    def check(self, seed: int) -> Verdict:
        verdict, case = Verdict(kind_of(seed)), generate(seed)
        scattered = spread(case, seed)

        def in_kafka_streams(case: Case) -> None:
            verdict.differences = compare.with_kafka_streams(self.kafka, case, model.run(case))

        def in_tidemark(case: Case) -> None:
            compare.with_tidemark(self.binary, case, model.run(case))

        def alike_when_spread(case: Case) -> None:
            verdict.portable = expect_portable(model.run(case), spread(case, seed))

        for test, given in (
            (in_kafka_streams, case),
            (in_tidemark, case),
            (in_tidemark, scattered),
            (alike_when_spread, case),
        ):
            if mismatch := attempt(test, given):
                verdict.failure = describe(seed, *shrink(test, given, mismatch))
                return verdict
        outcome = model.run(case)
        verdict.rows = len(outcome.flows[list(case.steps)[-1]].result())
        verdict.late = outcome.dead_letters["late"] > 0
        return verdict


def expect_portable(outcome: Outcome, scattered: Case) -> bool:
    """tidemark has matched the model in both layouts, so its two answers are the same if the model's are."""
    if outcome.placed:
        return False
    for name, flow in model.run(scattered).flows.items():
        ours, theirs = (each.rows(times=not flow.table, windows=flow.windowed) for each in (outcome.flows[name], flow))
        compare.expect_same(f"{name} differs over several partitions", ours, theirs)
    return True


def attempt(test: Callable[[Case], None], case: Case) -> Mismatch | None:
    try:
        test(case)
    except Mismatch as mismatch:
        return mismatch
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        return Mismatch("a program failed", f"  {error}")
    except Unspecified:
        pass
    return None


def shrink(test: Callable[[Case], None], case: Case, mismatch: Mismatch) -> tuple[Case, Mismatch]:
    """Leaves out each record without which the case still fails in the same place."""
    for index in reversed(range(len(case.records))):
        smaller = replace(case, records=case.records[:index] + case.records[index + 1 :])
        if (found := attempt(test, smaller)) and found.args[0] == mismatch.args[0]:
            case, mismatch = smaller, found
    return case, mismatch


def describe(seed: int, case: Case, mismatch: Mismatch) -> str:
    where, how = mismatch.args
    return "\n".join(
        [
            f"\nFAILED ({kind_of(seed)}): {where}. A row is [key, value, window, time].",
            how,
            "case.yaml:",
            json.dumps(case.topology),
            "The records that it takes:",
            *map(json.dumps, case.records),
            f'Repeat it with: make test-oracle ARGS="--seed {seed} --count 1"',
        ]
    )
