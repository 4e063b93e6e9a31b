"""tidemark's rules by brute force: each step is a function of its whole input, with no state and no timers."""

from collections import Counter
from dataclasses import replace

from expressions import of_record
from flows import Case, Flow, Record, Step

from model.aggregates import aggregate
from model.joins import join
from model.outcome import Outcome


def run(case: Case) -> Outcome:
    outcome = Outcome()
    for name, source in case.topology["sources"].items():
        outcome.flows[name] = read(case, name, source.get("table", False), outcome)
    for name, step in case.steps.items():
        inputs = [outcome.flows[each] for each in step["inputs"]]
        if step["type"] == "join":
            outcome.flows[name] = join(step, inputs[0], inputs[1], outcome)
        else:
            outcome.flows[name] = STEPS[step["type"]](step, merged(inputs), outcome)
    return outcome


def read(case: Case, topic: str, table: bool, outcome: Outcome) -> Flow:
    records = []
    offsets: Counter[int] = Counter()
    stream_times: dict[int, int] = {}
    for number, line in enumerate(case.records):
        if line["topic"] != topic:
            continue
        partition, time = line.get("partition", 0), case.time_of(line)
        origin = (topic, partition, offsets[partition])
        offsets[partition] += 1
        if table and line["key"] is None:
            outcome.dead_letters["malformed"] += 1
        else:
            stream_times[partition] = max(time, stream_times.get(partition, time))
            records.append(Record(line["key"], line["payload"], time, None, stream_times[partition], origin, number))
    return Flow(records, table)


def merged(inputs: list[Flow]) -> Flow:
    records = sorted((each for flow in inputs for each in flow.records), key=lambda each: each.line)
    return Flow(records, inputs[0].table, all(flow.windowed for flow in inputs))


def filter_step(step: Step, flow: Flow, _: Outcome) -> Flow:
    records = []
    for each in flow.records:
        if not (flow.table and each.value is None) and of_record(step["where"], each):
            records.append(each)
        elif flow.table:
            records.append(replace(each, value=None))
    return replace(flow, records=records)


def map_step(step: Step, flow: Flow, _: Outcome) -> Flow:
    def mapped(each: Record) -> Record:
        if flow.table and each.value is None:
            return each
        key, value = of_record(step.get("key", "key"), each), of_record(step.get("value", "value"), each)
        return replace(each, key=key, value=value)

    return replace(flow, records=[mapped(each) for each in flow.records])


def flat_map_step(step: Step, flow: Flow, _: Outcome) -> Flow:
    return Flow([replace(each, value=item) for each in flow.records for item in of_record(step["each"], each) or []])


def stream_step(_step: Step, flow: Flow, _: Outcome) -> Flow:
    return replace(flow, table=False)


def table_step(_: Step, flow: Flow, outcome: Outcome) -> Flow:
    changes = []
    seen: dict[str, list[Record]] = {}
    for each in outcome.admit(flow.records, lambda each: "expression" if each.key is None else None):
        seen.setdefault(each.key, []).append(each)
        if outcome.pick(max, seen[each.key]) is each:
            changes.append(replace(each, window=None, origin=None))
    return Flow(changes, table=True)


STEPS = {
    "filter": filter_step,
    "map": map_step,
    "flat_map": flat_map_step,
    "stream": stream_step,
    "table": table_step,
    "aggregate": aggregate,
}
