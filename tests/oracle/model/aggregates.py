"""The aggregate step."""

from dataclasses import replace

from expressions import by, of_record
from flows import Flow, Json, Record, Step

from model import windows
from model.outcome import Outcome
from model.tables import follow


def aggregate(step: Step, flow: Flow, outcome: Outcome) -> Flow:
    def refusal(record: Record) -> str | None:
        if "window" in step and windows.is_too_late(step, record):
            return "late"
        return None if has_a_group(step, flow, record) else "expression"

    grouped = replace(flow, records=outcome.admit(flow.records, refusal))
    if "window" in step:
        return windowed(step, grouped, outcome)

    def rows(so_far: Flow) -> list[Record]:
        return [
            Record(key, fields(step, held, outcome), None if flow.table else max(each.time for each in held))
            for key, held in groups(step, so_far.result()).items()
        ]

    return Flow(follow(rows, grouped), table=True)


def has_a_group(step: Step, flow: Flow, record: Record) -> bool:
    return (flow.table and record.value is None) or by(step, record) is not None


def with_a_group(step: Step, flow: Flow) -> Flow:
    """Leaves out the records whose `by` is null. In a table, the row then stays as it was."""
    return replace(flow, records=[each for each in flow.records if has_a_group(step, flow, each)])


def windowed(step: Step, flow: Flow, outcome: Outcome) -> Flow:
    if windows.is_fixed(step):
        outcome.placed |= any(windows.closed(step, each.time, each.stream_time) for each in flow.records)
    rows = []
    for key, group in groups(step, flow.result()).items():
        for span, held in sorted(windows.members(step, group).items()):
            value = fields(step, held, outcome) | {"window_start": span[0], "window_end": span[1]}
            rows.append(Record(key, value, windows.last_millisecond(step, span), span))
    return Flow(rows, table=step.get("emit") != "final", windowed=True)


def groups(step: Step, records: list[Record]) -> dict[str | None, list[Record]]:
    found: dict[str | None, list[Record]] = {}
    for each in records:
        found.setdefault(by(step, each), []).append(each)
    return found


def fields(step: Step, records: list[Record], outcome: Outcome) -> dict[str, Json]:
    return {name: field(written, records, outcome) for name, written in step["fields"].items()}


def field(written: Json, records: list[Record], outcome: Outcome) -> Json:
    if written == "count":
        return len(records)
    [(function, expression)] = written.items()
    present = [replace(each, value=value) for each in records if (value := of_record(expression, each)) is not None]
    values = [each.value for each in present]
    if function in ("count", "sum"):
        return sum(values)
    if not values:
        return None
    if function == "avg":
        return sum(values) / len(values)
    if function in ("min", "max"):
        return min(values) if function == "min" else max(values)
    return outcome.pick(min if function == "first" else max, present).value
