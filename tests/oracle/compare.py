"""Holds tidemark to the model, and the model to Kafka Streams."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import aligned
import differences
from flows import Case, Flow
from kafka_streams import KafkaStreams, Trace
from model.outcome import Outcome
from replay import replay


class Mismatch(Exception):
    """Its first argument says where, and its second how."""


def expect_same(where: str, expected: Counter[str], got: Counter[str]) -> None:
    lines = [f"  only in the model: {row}" for row in sorted((expected - got).elements())]
    lines += [f"  not in the model:  {row}" for row in sorted((got - expected).elements())]
    if lines:
        raise Mismatch(where, "\n".join(lines))


def with_tidemark(binary: Path, case: Case, expected: Outcome) -> None:
    """No difference is allowed, in keys, values, windows, times or the count of dead letters."""
    written = replay(binary, case)
    for sink in case.topology["sinks"].values():
        ours = expected.flows[sink["inputs"][0]]
        got = replace(ours, records=written.topics.get(sink["topic"], []))
        parts = {"times": all(each.time is not None for each in ours.records), "windows": ours.windowed}
        expect_same(f"tidemark differs in {sink['topic']}", ours.rows(**parts), got.rows(**parts))
    expect_same("tidemark differs in its dead letters", expected.dead_letters, written.dead_letters)


def with_kafka_streams(kafka: KafkaStreams, case: Case, expected: Outcome) -> set[str]:
    """Gives the names of the differences that the case showed.

    A step that gives another result from the same input must meet a named condition. It and the steps after it are
    then run again without those conditions, and must agree.
    """
    flows, trace = expected.flows, kafka.run(case)
    names = made_up_for(case, flows, trace)
    again = {}
    for name, step in case.steps.items():
        if any(each in again for each in step["inputs"]):
            again[name] = step
            continue
        given = inputs(case, name, flows, trace)
        # Where a step's input has other times, as after a window, its results have too.
        times = "window" not in step and all(
            ours.table or rows(ours, times=True) == rows(theirs, times=True)
            for ours, theirs in zip(given.ours, given.theirs, strict=True)
        )
        ours, theirs = rows(flows[name], times=times), rows(trace.flow(name, flows[name]), times=times)
        if ours != theirs:
            causes = differences.found(given) or table_causes(case, name, flows, trace)
            if not causes:
                expect_same(f"Kafka Streams differs in {name}, for no known reason", ours, theirs)
            names |= causes
            again[name] = step
    if again:
        trace = aligned.run(kafka, again, flows)
        for name, step in again.items():
            times = "window" not in step
            ours, theirs = rows(flows[name], times=times), rows(trace.flow(name, flows[name]), times=times)
            expect_same(f"Kafka Streams differs in {name}, even on aligned input", ours, theirs)
    return names


def rows(flow: Flow, *, times: bool) -> Counter[str]:
    return flow.rows(times=times and not flow.table, windows=flow.table)


def inputs(case: Case, name: str, flows: dict[str, Flow], trace: Trace) -> differences.Inputs:
    step = case.steps[name]
    theirs = [trace.flow(each, flows[each]) for each in step["inputs"]]
    if "within" in step:
        theirs = [trace.arriving(name, side, flow) for side, flow in enumerate(theirs)]
    return differences.Inputs(step, [flows[each] for each in step["inputs"]], theirs)


def table_causes(case: Case, name: str, flows: dict[str, Flow], trace: Trace) -> set[str]:
    """`as_of: latest` sees a table on its way, so a difference there shows even if the table ends the same."""
    causes: set[str] = set()
    if case.steps[name].get("as_of") == "latest":
        while (name := case.steps[name]["inputs"][-1]) in case.steps:
            causes |= differences.found(inputs(case, name, flows, trace))
    return causes


def made_up_for(case: Case, flows: dict[str, Flow], trace: Trace) -> set[str]:
    names = {differences.END_OF_INPUT} if trace.closing else set()
    for name, step in case.steps.items():
        if step["type"] == "aggregate" and "window" not in step:
            table = trace.flow(name, flows[name])
            if len({each.key for each in table.records}) > len(table.result()):
                names.add(differences.EMPTY_GROUP)
    return names
