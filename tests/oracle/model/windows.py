"""Which windows there are, and which records each holds."""

from expressions import millis
from flows import Record, Span, Step

from model.outcome import is_late


def kind(step: Step) -> str | None:
    return next((name for name in step.get("window", {}) if name != "every"), None)


def is_fixed(step: Step) -> bool:
    return kind(step) in ("tumbling", "hopping")


def size(step: Step) -> int:
    return millis(step["window"][kind(step)])


def last_millisecond(step: Step, span: Span) -> int:
    return span[1] - 1 if is_fixed(step) else span[1]


def fixed(step: Step, time: int) -> list[Span]:
    """The tumbling or hopping windows around a time."""
    every = millis(step["window"]["every"]) if kind(step) == "hopping" else size(step)
    return [(start, start + size(step)) for start in range(time - time % every, time - size(step), -every)]


def closed(step: Step, time: int, stream_time: int | None) -> list[Span]:
    """Those of them that take no record at this stream time."""
    if stream_time is None:
        return []
    return [span for span in fixed(step, time) if span[1] <= stream_time - millis(step["grace"])]


def is_too_late(step: Step, record: Record) -> bool:
    """Whether no window takes it."""
    if is_fixed(step):
        return closed(step, record.time, record.stream_time) == fixed(step, record.time)
    return is_late(record, millis(step["grace"]))


def members(step: Step, records: list[Record]) -> dict[Span, list[Record]]:
    """The windows of one group's records, none of which is a dead letter."""
    if is_fixed(step):
        found: dict[Span, list[Record]] = {}
        for each in records:
            for span in set(fixed(step, each.time)) - set(closed(step, each.time, each.stream_time)):
                found.setdefault(span, []).append(each)
        return found
    times = sorted(each.time for each in records)
    spans = sliding(times, size(step)) if kind(step) == "sliding" else sessions(times, size(step))
    found = {span: [each for each in records if span[0] <= each.time <= span[1]] for span in spans}
    return {span: held for span, held in found.items() if held}


def sliding(times: list[int], length: int) -> list[Span]:
    return [(start, start + length) for time in times for start in (time - length, time + 1)]


def sessions(times: list[int], gap: int) -> list[Span]:
    starts = [time for time in times if not any(time - gap <= other < time for other in times)]
    ends = [time for time in times if not any(time < other <= time + gap for other in times)]
    return list(zip(sorted(set(starts)), sorted(set(ends)), strict=True))
