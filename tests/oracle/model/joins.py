"""The join step."""

from dataclasses import replace

from expressions import evaluate, millis, via
from flows import Flow, Json, Record, Step

from model.outcome import Outcome
from model.tables import follow, until


def join(step: Step, left: Flow, right: Flow, outcome: Outcome) -> Flow:
    if left.table:
        return Flow(follow(lambda *sides: tables(step, *sides), left, right), table=True, windowed=left.windowed)
    if right.table:
        return Flow(look_up(step, left, right, outcome))
    grace = millis(step["grace"])
    return Flow(streams(step, outcome.timely(left.records, grace), outcome.timely(right.records, grace)))


def how(step: Step) -> str:
    return step.get("how", "inner")


def history(step: Step) -> int:
    return millis(step.get("history", "1h"))


def value(step: Step, key: str | None, left: Json, right: Json) -> Json:
    return evaluate(step.get("value", {"left": "left", "right": "right"}), {"key": key, "left": left, "right": right})


def is_pair(step: Step, left: Record, right: Record) -> bool:
    before, after = millis(step["within"]["before"]), millis(step["within"]["after"])
    return (
        left.time - before <= right.time <= left.time + after and right.key is not None and via(step, left) == right.key
    )


def streams(step: Step, lefts: list[Record], rights: list[Record]) -> list[Record]:
    results = []
    for left in lefts:
        matches = [right for right in rights if is_pair(step, left, right)]
        for right in matches:
            results.append(Record(left.key, value(step, left.key, left.value, right.value), max(left.time, right.time)))
        if not matches and how(step) != "inner":
            results.append(Record(left.key, value(step, left.key, left.value, None), left.time))
    for right in rights:
        if how(step) == "outer" and not any(is_pair(step, left, right) for left in lefts):
            results.append(Record(right.key, value(step, right.key, None, right.value), right.time))
    return results


def version(step: Step, left: Record, table: Flow) -> Record | None:
    """The change of a table that a stream's record meets."""
    key = via(step, left)
    if step["as_of"] == "latest":
        changes = [each for each in until(table, left.line).records if each.key == key]
    else:
        changes = [each for each in table.records if each.key == key and each.time <= left.time]
        changes.sort(key=lambda each: each.time)
    return changes[-1] if changes else None


def look_up(step: Step, stream: Flow, table: Flow, outcome: Outcome) -> list[Record]:
    results = []
    for left in outcome.timely(stream.records, history(step)) if step["as_of"] == "event" else stream.records:
        met = version(step, left, table)
        right = met.value if met else None
        if right is not None or how(step) == "left":
            results.append(replace(left, value=value(step, left.key, left.value, right), window=None, origin=None))
    return results


def tables(step: Step, left: Flow, right: Flow) -> list[Record]:
    rights = {(row.key, row.window): row.value for row in right.result()}
    alone = dict(rights)
    results = []
    for row in left.result():
        name = (via(step, row), row.window if right.windowed else None)
        alone.pop(name, None)
        if name in rights or how(step) != "inner":
            results.append(Record(row.key, value(step, row.key, row.value, rights.get(name)), window=row.window))
    if how(step) == "outer":
        results += [Record(key, value(step, key, None, row), window=window) for (key, window), row in alone.items()]
    return results
