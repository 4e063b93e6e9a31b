"""Runs a case in tidemark."""

import json
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from flows import Case, Record


@dataclass(frozen=True)
class Written:
    topics: dict[str, list[Record]]
    dead_letters: Counter[str]
    """By reason."""


def replay(binary: Path, case: Case) -> Written:
    with tempfile.TemporaryDirectory(prefix="tidemark-oracle-") as folder:
        topology = Path(folder, "case.yaml")
        topology.write_text(json.dumps(case.topology))
        command = [str(binary), "replay", "-t", str(topology), "--format", "json"]
        lines = "".join(json.dumps(line) + "\n" for line in case.records)
        done = subprocess.run(command, input=lines, capture_output=True, text=True, timeout=120, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"tidemark ended with {done.returncode}: {done.stderr.strip()}")
    written = Written({}, Counter())
    for line in map(json.loads, done.stdout.splitlines()):
        headers = line["headers"]
        if line["topic"] == case.topology["dead_letter"]:
            written.dead_letters[headers["tidemark.reason"]] += 1
            continue
        window = (int(headers["window.start"]), int(headers["window.end"])) if "window.start" in headers else None
        written.topics.setdefault(line["topic"], []).append(Record(line["key"], line["payload"], line["ts"], window))
    return written
