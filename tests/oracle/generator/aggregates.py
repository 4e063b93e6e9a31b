"""Adds an aggregate to a job."""

from flows import Json

from generator.jobs import Job, Node

FIXED = ("tumbling", "hopping")
WINDOWS = (*FIXED, "sliding", "session")


def spans(job: Job, *kinds: str) -> Json:
    kind, size = job.random.choice(kinds or WINDOWS), job.random.randint(1, 10)
    every = {"every": job.duration(job.random.randint(max(1, size // 4), size))} if kind == "hopping" else {}
    return {kind: job.duration(size), **every}


def aggregate(job: Job, *inputs: Node, **windowing: Json) -> Node:
    node = inputs[0]
    # A null group leaves a table's row as it was, so the answer would rest on changes that the rules leave open.
    otherwise = "'none'" if node.table and not node.exact else "null"
    by = job.path(node.refs, otherwise=otherwise) if job.chance(0.8 if node.table else 0.4) else None
    if by == "key" or (by is None and job.chance(0.1)):
        by = "'all'"
    optional = {
        "hits": {"count": job.condition(node)},
        "mean": {"avg": job.path(node.numbers)},
        "least": {"min": job.path(job.random.choice([node.numbers, node.texts]))},
        "most": {"max": job.path(job.random.choice([node.numbers, node.texts]))},
    }
    if node.timed and job.chance(0.5):
        optional |= {"earliest": {"first": job.path(node.texts)}, "latest": {"last": job.path(node.numbers)}}
    fields = {"count": "count", "total": {"sum": job.path(node.numbers)}}
    fields |= {name: field for name, field in optional.items() if job.chance(0.6)}
    name = job.add("aggregate", list(inputs), by=by, fields=fields, **windowing)
    table, timed = windowing.get("emit") != "final", bool(windowing)
    return Node(name, table, texts=(), refs=(), numbers=("count", "total"), items=False, exact=False, timed=timed)


def window(job: Job, *inputs: Node, of: Json = None, emit: str = "", grace: str = "") -> Node:
    emit = emit or job.random.choice(["updates", "final"])
    return aggregate(job, *inputs, window=of or spans(job), grace=grace or job.some_grace(), emit=emit)
