"""Adds a join to a job."""

from flows import Json

from generator.aggregates import aggregate
from generator.jobs import Job, Node


def join(job: Job, left: Node, right: Node, how: str, **keys: Json) -> Node:
    if job.chance(0.3):
        value = None
        texts, refs, numbers = (
            tuple(f"{side}.{path}" for side, node in (("left", left), ("right", right)) for path in getattr(node, kind))
            for kind in ("texts", "refs", "numbers")
        )
    else:
        value = {"key": "key"}
        for side, node in (("left", left), ("right", right)):
            for name, paths in (("id", node.texts), ("ref", node.refs), ("n", node.numbers)):
                value[f"{side}_{name}"] = job.path(paths, side)
        texts, refs, numbers = ((f"left_{name}", f"right_{name}") for name in ("id", "ref", "n"))
    name = job.add("join", [left, right], how=how, value=value, **keys)
    return Node(name, left.table, texts, refs, numbers, items=False, exact=False, timed=not left.table)


def some_via(job: Job, left: Node) -> str | None:
    return job.path(left.refs, "left") if job.chance(0.4) else None


def within(job: Job, left: Node, right: Node, how: str = "") -> Node:
    reach = {side: job.duration(job.random.choice([0, 1, 2, 3, 5, 8])) for side in ("before", "after")}
    how = how or job.random.choice(["inner", "left", "outer"])
    return join(job, left, right, how, within=reach, grace=job.some_grace(), via=some_via(job, left))


def as_of_event(job: Job, left: Node) -> Node:
    """Its table is out of order by no more than the grace, since beyond that the answer is not repeatable."""
    grace = job.random.choice([0, 0, 2, 5])
    table = job.to_table(job.source(disorder=0)) if job.chance(0.15) else job.source(table=True, disorder=grace)
    keys = {"grace": job.duration(grace)} if grace or job.chance(0.5) else {}
    if job.chance(0.4):
        keys["history"] = job.duration(grace + job.random.randint(1, 8))
    how = job.random.choice(["inner", "left"])
    return join(job, left, job.vary(table), how, as_of="event", via=some_via(job, left), **keys)


def as_of_latest(job: Job, left: Node, *, static: bool = False) -> Node:
    """The table must be static if the stream's records may wait on their way here."""
    form = job.random.choice(["source", "source", "table", "aggregate"])
    table = job.source(table=form == "source", static=static)
    if form != "source":
        table = job.to_table(table) if form == "table" else aggregate(job, table)
    return join(
        job, left, job.vary(table), job.random.choice(["inner", "left"]), as_of="latest", via=some_via(job, left)
    )


def by_key(job: Job, left: Node, right: Node, how: str = "") -> Node:
    return join(job, left, right, how or job.random.choice(["inner", "left", "outer"]))


def by_foreign_key(job: Job, left: Node, right: Node) -> Node:
    return join(job, left, right, job.random.choice(["inner", "left"]), via=job.path(left.refs, "left"))
