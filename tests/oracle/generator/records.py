"""A job's record lines: out of order, late, and with null keys, values and fields."""

from dataclasses import replace
from random import Random

from expressions import UNITS
from flows import Case, Json

from generator.jobs import Job

START = 1_700_000_000_000


def lines(job: Job) -> list[Json]:
    random = job.random
    # Few keys make records meet in windows, and more give a table some rows.
    most_keys = 5 if any("grace" in step for step in job.steps.values()) else 10
    keys = [f"k{number}" for number in range(random.randint(1, most_keys))]
    nulls = random.choice([0, 0, 0.05, 0.15])
    disorder = random.choice([0, job.grace, job.grace, job.grace + 1, job.grace + 12])
    unit, start = UNITS[job.unit], START + random.randrange(1000) * UNITS[job.unit]
    # How far each topic is read behind the others.
    lags = {topic: random.choice([0, 0, 0, 0, 4, 15]) for topic in job.topics}
    made = []
    for number in range(random.randint(4, 14 + 10 * len(job.topics))):
        topic = random.choice(list(job.topics))
        start += random.choice([0, 0, 1, 1, 1, 2, 3] if job.chance(0.95) else [12, 25]) * unit
        limit = job.topics[topic].disorder
        behind = random.randint(0, disorder if limit is None else min(disorder, limit)) if job.chance(0.5) else 0
        time = start - (behind + lags[topic]) * unit
        line = {"topic": topic, "key": None if job.chance(nulls) else random.choice(keys), "ts": time, "payload": None}
        if not job.chance(0.15 if job.sources[topic]["table"] else nulls):
            line["payload"] = payload(job, f"{topic}{number}", keys, nulls)
            if "time" in job.sources[topic]:
                line["payload"]["at"] = time
                line["ts"] += random.randint(0, 60_000)
        made.append(line)
    return sorted(made, key=lambda line: not job.topics[line["topic"]].static)


def payload(job: Job, name: str, keys: list[str], nulls: float) -> Json:
    def item(name: str) -> Json:
        number = job.random.randint(-10, 90) + (0.5 if job.chance(0.05) else 0)
        ref = job.random.choice(keys) if job.chance(0.9) else "unknown"
        return {"id": name, "ref": None if job.chance(nulls) else ref, "n": None if job.chance(nulls) else number}

    if not any(step["type"] == "flat_map" for step in job.steps.values()):
        return item(name)
    items = [None if job.chance(nulls) else item(f"{name}.{index}") for index in range(job.random.randint(0, 3))]
    return item(name) | {"items": None if job.chance(nulls) else items}


def spread(case: Case, seed: int) -> Case:
    """The same records over several partitions by key, interleaved anew unless a join reads the latest row."""
    random = Random(seed)
    counts = {topic: random.randint(2, 4) for topic in case.topology["sources"]}
    homes: dict[tuple[str, str | None], int] = {}
    placed = []
    for line in case.records:
        drawn = random.randrange(counts[line["topic"]])
        home = drawn if line["key"] is None else homes.setdefault((line["topic"], line["key"]), drawn)
        placed.append(line | {"partition": home})
    if any(step.get("as_of") == "latest" for step in case.steps.values()):
        return replace(case, records=placed)
    turns = [(line["topic"], line["partition"]) for line in placed]
    queues = {turn: iter([line for line in placed if (line["topic"], line["partition"]) == turn]) for turn in turns}
    random.shuffle(turns)
    if random.random() < 0.3:
        # Each partition is read to its end before the next begins.
        turns.sort(key=list(dict.fromkeys(turns)).index)
    return replace(case, records=[next(queues[turn]) for turn in turns])
