"""Runs jobs in Kafka Streams, through the Java program beside this file."""

import json
import os
import subprocess
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from flows import Case, Flow, Json, Record

TARGET = Path(__file__).parent / "target"


@dataclass(frozen=True)
class Trace:
    """What every source and step gave. A record's `line` is its place among them all."""

    records: dict[str, list[Record]]
    closing: set[str]
    """The steps that gave something only when their time was moved on after the input."""

    def flow(self, node: str, like: Flow) -> Flow:
        return Flow(self.records.get(node, []), like.table, like.windowed)

    def arriving(self, join: str, side: int, flow: Flow) -> Flow:
        """One input of a stream-stream join, with the places at which its records reached the join."""
        arrivals = zip(flow.records, self.records.get(f"{join}/{side}", []), strict=True)
        return replace(flow, records=[replace(each, line=arrival.line) for each, arrival in arrivals])


class KafkaStreams:
    def __init__(self, state: Path) -> None:
        classpath = f"{TARGET / 'classes'}{os.pathsep}{(TARGET / 'classpath').read_text()}"
        options = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=off"]
        command = ["java", *options, "-cp", classpath, "oracle.Main", str(state)]
        self.lock = threading.Lock()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def close(self) -> None:
        self.process.communicate()

    def run(self, case: Case) -> Trace:
        records = [message(line["topic"], line["key"], line["payload"], case.time_of(line)) for line in case.records]
        return self.send(case.topology, records)

    def send(self, topology: Json, records: list[Json]) -> Trace:
        with self.lock:
            print(json.dumps({"topology": topology, "records": records}), file=self.process.stdin, flush=True)
            answer = json.loads(self.process.stdout.readline() or '{"error": "the program has ended"}')
        if "error" in answer:
            raise RuntimeError(f"Kafka Streams failed: {answer['error']}")
        trace = Trace({}, set())
        for place, entry in enumerate(answer["trace"]):
            key, *window = entry["key"] if isinstance(entry["key"], list) else [entry["key"]]
            record = Record(key, entry["value"], entry["time"], tuple(window) or None, line=place)
            trace.records.setdefault(entry["node"], []).append(record)
            if entry["closing"]:
                trace.closing.add(entry["node"])
        return trace


def message(topic: str, key: Json, value: Json, time: int) -> Json:
    return {"topic": topic, "key": key, "ts": time} | ({} if value is None else {"payload": value})
