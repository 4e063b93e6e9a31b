"""Cases, and the streams and tables that go between their steps."""

import json
import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any

Json = Any
Step = dict[str, Json]
Span = tuple[int, int]

END = sys.maxsize
"""The line of a result that may wait for the end of the input."""


@dataclass(frozen=True)
class Case:
    """A topology whose steps come after their inputs, and record lines."""

    topology: Json
    records: list[Json]

    @property
    def steps(self) -> dict[str, Step]:
        return self.topology["processors"]

    def time_of(self, line: Json) -> int:
        if "time" in self.topology["sources"][line["topic"]] and line["payload"] is not None:
            return line["payload"]["at"]
        return line["ts"]


@dataclass(frozen=True)
class Record:
    """A record of a stream, or a change of a table."""

    key: str | None
    value: Json
    time: int | None = None
    """None where the rules leave it open."""
    window: Span | None = None
    stream_time: int | None = None
    """Its source partition's T, or None if it cannot be late."""
    origin: tuple[str, int, int] | None = None
    """Its topic, partition and offset, if it has them."""
    line: int = END


@dataclass(frozen=True)
class Flow:
    """All that a source or step gives."""

    records: list[Record]
    table: bool = False
    windowed: bool = False

    def result(self) -> list[Record]:
        """A stream's records, or a table's rows in the order of their last change."""
        if not self.table:
            return self.records
        rows: dict[tuple[str | None, Span | None], Record] = {}
        for change in self.records:
            name = (change.key, change.window if self.windowed else None)
            rows.pop(name, None)
            if change.value is not None:
                rows[name] = change
        return list(rows.values())

    def rows(self, *, times: bool, windows: bool) -> Counter[str]:
        """The result in a form to compare."""
        return Counter(
            canonical([each.key, each.value, each.window if windows else None, each.time if times else None])
            for each in self.result()
        )


def canonical(value: Json) -> str:
    """JSON that is the same for equal values, such as 2 and 2.0."""
    return json.dumps(json.loads(json.dumps(value), parse_float=_number), sort_keys=True)


def _number(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)
