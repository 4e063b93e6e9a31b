"""Gives Kafka Streams each step alone, with the model's input in a form on which no named difference has a say."""

from dataclasses import replace

from expressions import millis
from flows import Flow, Json, Record, Step
from kafka_streams import KafkaStreams, Trace, message
from model import joins, merged, windows
from model.aggregates import with_a_group
from model.outcome import is_late

Feed = list[tuple[int, Record]]
"""Records in the order to send them, each with the index of its input."""


def run(kafka: KafkaStreams, steps: dict[str, Step], flows: dict[str, Flow]) -> Trace:
    topology: Json = {"sources": {}, "processors": {}}
    messages = []
    for name, step in steps.items():
        inputs = [flows[each] for each in step["inputs"]]
        if step["type"] != "join":
            inputs = [merged(inputs)]
        if "window" in step:
            inputs = [Flow(with_a_group(step, inputs[0]).result())]
        topics = [f"{name}-in{side}" for side in range(len(inputs))]
        for topic, flow in zip(topics, inputs, strict=True):
            topology["sources"][topic] = {"topic": topic, "table": flow.table, "windowed": flow.windowed}
        topology["processors"][name] = step | {"inputs": topics} | longer_retention(step)
        sent = [(each, encode(step, topics[side], inputs[side], each)) for side, each in feed(step, inputs)]
        messages += at_stream_times(name, sent) if windows.is_fixed(step) else [line for _, line in sent]
    return kafka.send(topology, messages)


def longer_retention(step: Step) -> Step:
    if "within" in step:
        return {"grace": f"{millis(step['grace']) + 1}ms"}
    return {"history": "1h"} if "history" in step else {}


def feed(step: Step, inputs: list[Flow]) -> Feed:
    if step["type"] == "aggregate" and "window" not in step:
        inputs = [replace(inputs[0], records=with_a_group(step, inputs[0]).result())]
    sided = [(side, each) for side, flow in enumerate(inputs) for each in flow.records]
    if step.get("as_of") == "event":
        timely = [(0, each) for each in inputs[0].records if not is_late(each, joins.history(step))]
        return [(1, each) for each in inputs[1].records] + timely
    if "grace" in step and not windows.is_fixed(step):
        sided = [(side, each) for side, each in sided if not is_late(each, millis(step["grace"]))]
    if step["type"] in ("aggregate", "table") or "within" in step:
        return sorted(sided, key=lambda pair: (pair[1].time or 0, pair[1].origin or ()))
    return sorted(sided, key=lambda pair: (pair[1].line, -pair[0]))


def encode(step: Step, topic: str, flow: Flow, record: Record) -> Json:
    key = [record.key, *record.window] if flow.table and flow.windowed else record.key
    line = message(topic, key, record.value, record.time or 0)
    # JSON's null is a value to Kafka Streams, so it keeps the record.
    return line if flow.table or step["type"] == "table" else line | {"payload": record.value}


def at_stream_times(step: str, sent: list[tuple[Record, Json]]) -> list[Json]:
    """Sets the operator's stream time to each record's own T, and lets Kafka Streams judge which windows take it."""
    timed = [(each.stream_time or each.time, line | {"rank": rank}) for rank, (each, line) in enumerate(sent)]
    timed.sort(key=lambda pair: pair[0])
    return [each for time, line in timed for each in (message(f"{step}-clock", "clock", {}, time), line)]
