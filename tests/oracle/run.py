#!/usr/bin/env python3
"""Runs seeded cases in tidemark, in Kafka Streams and in a model of the rules. See docs/kafka-streams.md."""

import argparse
import os
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import differences
from check import Checker, Verdict
from generator.kinds import KINDS
from kafka_streams import KafkaStreams

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/kafka-streams.md"
MOST_FAILURES = 5


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first case's (default: random)")
    parser.add_argument("--count", type=int, default=3000, help="cases, whose seeds count up (default: %(default)s)")
    built = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "debug/tidemark")
    parser.add_argument("--binary", type=Path, default=built, help="tidemark (default: the debug build)")
    return parser.parse_args()


def report(verdicts: list[Verdict]) -> None:
    passed = [each for each in verdicts if not each.failure]
    print(f"\n{'kind':<42}{'cases':>6}{'same':>6}{'rows':>8}")
    for kind in KINDS:
        if own := [each for each in passed if each.kind == kind]:
            same = sum(not each.differences & differences.CONDITIONS.keys() for each in own)
            print(f"{kind:<42}{len(own):>6}{same:>6}{sum(each.rows for each in own):>8}")
    print(f"\n{'difference':<42}{'cases':>6}")
    counts = Counter(name for each in passed for name in each.differences)
    for name in differences.NAMES:
        print(f"{name:<42}{counts[name]:>6}")
    aligned = sum(bool(each.differences & differences.CONDITIONS.keys()) for each in passed)
    print(
        f"\n{len(passed) - aligned} cases were the same in Kafka Streams, and {aligned} once their input was aligned."
    )
    print(f"{sum(each.late for each in passed)} had late records.")
    print(f"{sum(each.portable for each in passed)} had to give the same answer over several partitions, and did.")


def main() -> int:
    given = options()
    page = PAGE.read_text()
    if unexplained := [name for name in differences.NAMES if f"`{name}`" not in page]:
        sys.exit(f"{PAGE} does not explain {', '.join(unexplained)}")
    if not given.binary.is_file():
        sys.exit(f"there is no binary at {given.binary}")
    print(f"{given.count} cases from seed {given.seed}", flush=True)
    began, verdicts, failures = time.monotonic(), [], 0
    with (
        tempfile.TemporaryDirectory(prefix="tidemark-oracle-") as state,
        closing(KafkaStreams(Path(state))) as kafka,
    ):
        checker = Checker(given.binary.resolve(), kafka)
        pool = ThreadPoolExecutor((os.cpu_count() or 1) + 1)
        try:
            for verdict in pool.map(checker.check, range(given.seed, given.seed + given.count)):
                verdicts.append(verdict)
                if verdict.failure:
                    print(verdict.failure, flush=True)
                    failures += 1
                    if failures == MOST_FAILURES:
                        break
                if len(verdicts) % 500 == 0:
                    print(f"{len(verdicts)} done", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    report(verdicts)
    print(f"{len(verdicts) - failures} passed and {failures} failed, in {time.monotonic() - began:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
