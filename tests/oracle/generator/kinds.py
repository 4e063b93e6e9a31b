"""The kinds of job. Seeds take them in turn."""

from collections.abc import Callable

from generator.aggregates import FIXED, WINDOWS, aggregate, spans, window
from generator.jobs import Job, Node
from generator.joins import as_of_event, as_of_latest, by_foreign_key, by_key, within

Kind = Callable[[Job], Node]


def stream(job: Job) -> Node:
    return job.vary(job.source())


def table(job: Job) -> Node:
    return job.vary(job.to_table(stream(job)) if job.chance(0.2) else job.source(table=True))


def final(job: Job, node: Node) -> Node:
    return job.vary(window(job, node, emit="final"))


def updates(job: Job, node: Node) -> Node:
    return job.vary(window(job, node, emit="updates"))


def pairs(job: Job) -> Node:
    return job.vary(within(job, stream(job), stream(job)))


def joined_tables(job: Job) -> Node:
    return job.vary(job.random.choice([by_key, by_foreign_key])(job, table(job), table(job)))


def self_join(job: Job) -> Node:
    source = job.source()
    return within(job, job.vary(source), job.vary(job.to_stream(source)))


def windowed_tables(job: Job) -> Node:
    of, source = spans(job), job.source()
    other = job.source() if job.chance(0.7) else source
    left, right = (job.vary(window(job, job.vary(each), of=of, emit="updates")) for each in (source, other))
    return job.vary(by_key(job, left, right))


def table_join_twice(job: Job) -> Node:
    return job.random.choice([by_key, by_foreign_key])(job, *either_way(job, joined_tables(job), table(job)))


def windowed_with_table(job: Job) -> Node:
    left, right = updates(job, stream(job)), table(job)
    return by_key(job, left, right, job.random.choice(["inner", "left"]))


def either_way(job: Job, one: Node, other: Node) -> list[Node]:
    return job.random.sample([one, other], 2)


def one_window(kind: str, emit: str) -> Kind:
    return lambda job: job.vary(window(job, stream(job), of=spans(job, kind), emit=emit))


def two_sides(add: Callable[..., Node], side: Kind, how: str) -> Kind:
    return lambda job: add(job, side(job), side(job), how)


HOWS = ("inner", "left", "outer")

KINDS: dict[str, Kind] = {
    "filter, map, flat_map": lambda job: job.vary(job.stateless(job.source(table=job.chance(0.3)))),
    "table": lambda job: job.vary(job.to_table(stream(job))),
    "stream": lambda job: job.vary(job.to_stream(job.source(table=True))),
    "aggregate of a stream": lambda job: job.vary(aggregate(job, stream(job))),
    "aggregate of a table": lambda job: job.vary(aggregate(job, table(job))),
    **{f"{kind}, {emit}": one_window(kind, emit) for kind in WINDOWS for emit in ("updates", "final")},
    "window of two streams": lambda job: window(job, job.source(), job.source()),
    "window of a table": lambda job: window(job, job.vary(job.source(table=True)), of=spans(job, *FIXED), grace="1h"),
    **{f"stream-stream, {how}": two_sides(within, stream, how) for how in HOWS},
    "stream-stream, with itself": self_join,
    "stream-table, event": lambda job: as_of_event(job, stream(job)),
    "stream-table, latest": lambda job: as_of_latest(job, stream(job)),
    **{f"table-table, {how}": two_sides(by_key, table, how) for how in HOWS},
    "foreign key": lambda job: by_foreign_key(job, table(job), table(job)),
    "stream -> window": lambda job: window(job, job.vary(job.to_stream(job.source(table=True)))),
    "aggregate -> aggregate": lambda job: aggregate(job, job.vary(aggregate(job, stream(job)))),
    "final window -> window": lambda job: window(job, final(job, stream(job))),
    "final window -> table": lambda job: job.to_table(final(job, stream(job))),
    "final window -> stream-stream": lambda job: within(job, *either_way(job, final(job, stream(job)), stream(job))),
    "final windows -> stream-stream": lambda job: within(job, final(job, stream(job)), final(job, stream(job))),
    "final window -> stream-table": lambda job: as_of_event(job, final(job, stream(job))),
    "windowed table -> aggregate": lambda job: aggregate(job, updates(job, stream(job))),
    "windowed table -> window": lambda job: window(job, updates(job, stream(job)), of=spans(job, *FIXED)),
    "windowed table -> table-table": windowed_with_table,
    "windowed tables -> table-table": windowed_tables,
    "stream-stream -> window": lambda job: window(job, pairs(job)),
    "stream-stream -> stream-stream": lambda job: within(job, *either_way(job, pairs(job), stream(job))),
    "stream-stream -> event": lambda job: as_of_event(job, pairs(job)),
    "stream-stream -> latest": lambda job: as_of_latest(job, pairs(job), static=True),
    "event -> window": lambda job: window(job, job.vary(as_of_event(job, stream(job)))),
    "event -> stream-stream": lambda job: within(job, as_of_event(job, stream(job)), stream(job)),
    "latest -> window": lambda job: window(job, job.vary(as_of_latest(job, stream(job)))),
    "latest -> event": lambda job: as_of_event(job, as_of_latest(job, stream(job))),
    "table join -> aggregate": lambda job: aggregate(job, joined_tables(job)),
    "table join -> table join": table_join_twice,
    "stream-stream -> final window -> window": lambda job: window(job, final(job, pairs(job))),
}
