"""A table's changes, found by computing it anew after each line."""

from collections.abc import Callable
from dataclasses import replace

from flows import Flow, Record


def until(flow: Flow, line: int) -> Flow:
    return replace(flow, records=[each for each in flow.records if each.line <= line])


def follow(compute: Callable[..., list[Record]], *inputs: Flow) -> list[Record]:
    changes = []
    before = {}
    for line in sorted({each.line for flow in inputs for each in flow.records}):
        now = {(row.key, row.window): row for row in compute(*(until(flow, line) for flow in inputs))}
        changes += [replace(row, value=None, line=line) for name, row in before.items() if name not in now]
        changes += [replace(row, line=line) for name, row in now.items() if row != before.get(name)]
        before = now
    return changes
