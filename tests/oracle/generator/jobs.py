"""Builds a topology with random options, step by step."""

from dataclasses import dataclass, replace
from random import Random

from expressions import guarded
from flows import Json, Step


@dataclass(frozen=True)
class Node:
    """A source or step, and the paths in its values that an expression may read."""

    name: str
    table: bool
    texts: tuple[str, ...] = ("id",)
    refs: tuple[str, ...] = ("ref",)
    """Texts that are drawn from the keys."""
    numbers: tuple[str, ...] = ("n",)
    items: bool = True
    """Whether it still has the source's list."""
    exact: bool = True
    """Whether the rules fix each change of a table, and not only the last."""
    timed: bool = True
    """Whether they fix its times."""


@dataclass(frozen=True)
class Topic:
    """What a source's records must keep to."""

    disorder: int | None = None
    """The most that a record is behind its topic's T, in the job's units."""
    static: bool = False
    """Whether all its lines come first."""


class Job:
    def __init__(self, random: Random) -> None:
        self.random = random
        # With milliseconds, records often fall on the very edge of a window.
        self.unit = random.choice(["ms", "s"])
        self.grace = random.choice([0, 0, 1, 2, 3, 5, 8])
        self.sources: dict[str, Json] = {}
        self.topics: dict[str, Topic] = {}
        self.steps: dict[str, Step] = {}

    def topology(self, last: Node) -> Json:
        written = [name for name in self.steps if name == last.name or self.chance(0.3)]
        return {
            "application": "case",
            "partitions": self.random.randint(1, 4),
            "dead_letter": "dead-letters",
            "sources": self.sources,
            "processors": self.steps,
            "sinks": {f"{name}-out": {"topic": f"{name}-out", "inputs": [name], "format": "json"} for name in written},
        }

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def duration(self, units: int) -> str:
        return f"{units}{self.unit}"

    def some_grace(self) -> str:
        return self.duration(self.grace if self.chance(0.75) else self.random.randint(0, 6))

    def source(self, *, table: bool = False, disorder: int | None = None, static: bool = False) -> Node:
        name = "abcdef"[len(self.sources)]
        self.sources[name] = {"topic": name, "format": "json", "table": table}
        if self.chance(0.2):
            self.sources[name]["time"] = "value.at"
        self.topics[name] = Topic(disorder, static)
        return Node(name, table)

    def add(self, kind: str, inputs: list[Node], **keys: Json) -> str:
        name = f"{kind.replace('_', '')}{len(self.steps) + 1}"
        given = {key: value for key, value in keys.items() if value is not None}
        self.steps[name] = {"type": kind, "inputs": [each.name for each in inputs], **given}
        return name

    def path(self, paths: tuple[str, ...], root: str = "value", otherwise: str = "null", then: str = "") -> str:
        return guarded(f"{root}.{self.random.choice(paths)}", otherwise, then) if paths else "key"

    def condition(self, node: Node) -> str:
        return self.path(node.numbers, otherwise="false", then=f" > {self.random.choice([0, 1, 10, 30])}")

    def filter(self, node: Node) -> Node:
        return replace(node, name=self.add("filter", [node], where=self.condition(node)))

    def map(self, node: Node) -> Node:
        key = self.path(node.refs) if node.refs and not node.table and self.chance(0.4) else None
        if key and self.chance(0.5):
            return replace(node, name=self.add("map", [node], key=key))
        value = {"id": self.path(node.texts), "of": {"ref": self.path(node.refs), "n": self.path(node.numbers)}}
        name = self.add("map", [node], key=key, value=value)
        return replace(node, name=name, texts=("id",), refs=("of.ref",), numbers=("of.n",), items=False)

    def flat_map(self, node: Node) -> Node:
        return replace(node, name=self.add("flat_map", [node], each=guarded("value.items")), items=False)

    def stateless(self, node: Node) -> Node:
        steps = [self.filter, self.map, self.flat_map] if node.items and not node.table else [self.filter, self.map]
        return self.random.choice(steps)(node)

    def vary(self, node: Node) -> Node:
        """The node, at times with steps that keep no state after it."""
        while self.chance(0.25):
            node = self.stateless(node)
        return node

    def to_stream(self, node: Node) -> Node:
        return replace(node, name=self.add("stream", [node]), table=False)

    def to_table(self, node: Node) -> Node:
        return replace(node, name=self.add("table", [node]), table=True, exact=False)
