"""Where Kafka Streams differs by design: the name of each difference, and the condition that brings it about."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from expressions import by, millis, via
from flows import END, Flow, Record, Step, canonical
from model import joins, merged, windows
from model.aggregates import groups, with_a_group
from model.outcome import is_late


@dataclass(frozen=True)
class Inputs:
    """A step, and what reached it: by tidemark's rules, and in Kafka Streams. The results of both are the same."""

    step: Step
    ours: list[Flow]
    theirs: list[Flow]

    def arrivals(self) -> Iterator[tuple[int, Record, int]]:
        """Each record in Kafka Streams' order, with its input's index and the operator's stream time."""
        stream_time = 0
        sided = [(side, each) for side, flow in enumerate(self.theirs) for each in flow.records]
        for side, each in sorted(sided, key=lambda pair: pair[1].line):
            if self.moves_time(side, each):
                stream_time = max(stream_time, each.time)
                yield side, each, stream_time

    def moves_time(self, side: int, record: Record) -> bool:
        if "window" in self.step:
            return by(self.step, record) is not None
        if "within" in self.step:
            return True
        return side == 0 and (joins.how(self.step) == "inner" or via(self.step, record) is not None)

    def goes_by_record_time(self) -> bool:
        return "within" in self.step or windows.kind(self.step) in ("sliding", "session")

    def late(self) -> list[Record]:
        return [each for each in merged(self.ours).records if is_late(each, millis(self.step["grace"]))]


def operator_time(given: Inputs) -> bool:
    step = given.step
    if windows.is_fixed(step):
        taken = with_a_group(step, merged(given.ours)).records
        ours = [(each.time, span) for each in taken for span in windows.closed(step, each.time, each.stream_time)]
        theirs = [
            (each.time, span) for _, each, now in given.arrivals() for span in windows.closed(step, each.time, now)
        ]
        return Counter(ours) != Counter(theirs)
    if not given.goes_by_record_time():
        return False
    behind = Counter(each.time for _, each, now in given.arrivals() if each.time < now - millis(step["grace"]))
    return bool(behind - Counter(each.time for each in given.late()))


def late_record(given: Inputs) -> bool:
    return given.goes_by_record_time() and bool(given.late())


def partners(step: Step, side: int, record: Record, others: list[Record]) -> list[Record]:
    return [other for other in others if joins.is_pair(step, *((other, record) if side else (record, other)))]


def early_unmatched(given: Inputs) -> bool:
    step = given.step
    if "within" not in step:
        return False
    outer_sides = {"inner": (), "left": (0,), "outer": (0, 1)}[joins.how(step)]
    for side, each, now in given.arrivals():
        if side in outer_sides and each.time + millis(step["within"][("after", "before")[side]]) < now:
            matches = partners(step, side, each, given.theirs[1 - side].records)
            if matches and matches[0].line > each.line:
                return True
    return False


def join_retention(given: Inputs) -> bool:
    step = given.step
    if "within" not in step:
        return False
    retention = sum(map(millis, [*step["within"].values(), step["grace"]]))
    for side, each, now in given.arrivals():
        stored = [other for other in given.theirs[1 - side].records if other.line < each.line]
        expired = [other for other in stored if other.time <= max(one.time for one in stored) - retention]
        if each.time >= now - millis(step["grace"]) and partners(step, side, each, expired):
            return True
    return False


def lookups(given: Inputs) -> Iterator[tuple[Record, Flow]]:
    """Each record of a stream-table join, and as much of the table as Kafka Streams had read when it joined them."""
    arrivals, table = list(given.arrivals()), given.theirs[1]
    grace = millis(given.step.get("grace", "0s"))
    for index, (_, each, _) in enumerate(arrivals):
        joined = next((later.line for _, later, now in arrivals[index:] if now - grace >= each.time), END)
        yield each, replace(table, records=[change for change in table.records if change.line < joined])


def table_behind(given: Inputs) -> bool:
    step = given.step
    return step.get("as_of") == "event" and any(
        joins.version(step, each, read) != joins.version(step, each, given.theirs[1]) for each, read in lookups(given)
    )


def history(given: Inputs) -> bool:
    if given.step.get("as_of") != "event":
        return False
    kept = joins.history(given.step)
    return any(is_late(each, kept) for each in given.ours[0].records) or any(
        each.time < change.time - kept for each, read in lookups(given) for change in read.records
    )


def result_time(given: Inputs) -> bool:
    step = given.step
    reads_time = "window" in step or "within" in step or step.get("as_of") == "event"
    return reads_time and any(
        ours.rows(times=True, windows=False) != theirs.rows(times=True, windows=False)
        for ours, theirs in zip(given.ours, given.theirs, strict=True)
    )


def arrival_order(given: Inputs) -> bool:
    step = given.step
    functions = {name for field in step.get("fields", {}).values() if field != "count" for name in field}
    if step["type"] != "table" and not functions & {"first", "last"}:
        return False

    def sequences(records: list[Record]) -> dict[str | None, str]:
        return {key: canonical([each.value for each in held]) for key, held in groups(step, records).items() if key}

    by_time = sorted(merged(given.ours).result(), key=lambda each: (each.time, each.origin or ()))
    return sequences(by_time) != sequences(merged(given.theirs).result())


def null_value(given: Inputs) -> bool:
    step = given.step
    drops = step["type"] == "join" or (step["type"] == "aggregate" and windows.kind(step) in (None, "sliding"))
    return drops and any(each.value is None for flow in given.theirs if not flow.table for each in flow.records)


def null_group(given: Inputs) -> bool:
    step, table = given.step, given.ours[0]
    if step["type"] != "aggregate" or not table.table:
        return False
    return with_a_group(step, table).result() != [row for row in table.result() if by(step, row) is not None]


def window_of_table(given: Inputs) -> bool:
    table = given.theirs[0]
    return "window" in given.step and table.table and len(table.records) > len(table.result())


CONDITIONS: dict[str, Callable[[Inputs], bool]] = {
    "operator-time": operator_time,
    "late-record": late_record,
    "early-unmatched": early_unmatched,
    "join-retention": join_retention,
    "table-behind": table_behind,
    "history": history,
    "result-time": result_time,
    "arrival-order": arrival_order,
    "null-value": null_value,
    "null-group": null_group,
    "window-of-table": window_of_table,
}

# The Java program makes up for these two in every job, as a user of Kafka Streams would.
END_OF_INPUT = "end-of-input"
EMPTY_GROUP = "empty-group"

NAMES = [*CONDITIONS, END_OF_INPUT, EMPTY_GROUP]


def found(given: Inputs) -> set[str]:
    return {name for name, holds in CONDITIONS.items() if holds(given)}
