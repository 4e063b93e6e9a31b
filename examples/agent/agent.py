"""A whole agent: it waits for its lane's digests, does each task, signs the result, and acks."""

import json
import sys
from base64 import urlsafe_b64encode as base64
from datetime import UTC, datetime
from hashlib import sha256
from os import environ
from urllib.request import Request, urlopen

from confluent_kafka import Producer
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

lane, token, seen = environ["LANE_URL"], {"Authorization": "Bearer " + environ["TOKEN"]}, 0
key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(environ["SEED"]))
kafka = Producer({"bootstrap.servers": environ["BROKERS"], "on_delivery": lambda error, _: error and sys.exit(error)})


def report(group: str, member: str, result: dict[str, str]) -> None:
    data = json.dumps(result, separators=(",", ":"), sort_keys=True)
    event = {"specversion": "1.0", "type": "dev.rossoctl.agent.response.v1", "time": datetime.now(UTC).isoformat()}
    event |= {"source": "agent", "id": f"{group}/{member}", "groupid": group, "correlationid": member, "final": "true"}
    fields = [*sorted(event.items()), ("datadigest", "sha256:" + sha256(data.encode()).hexdigest())]
    header = base64(json.dumps({"alg": "EdDSA", "kid": environ["KID"]}).encode()).rstrip(b"=")
    body = base64("\n".join(f"{len(name)}:{name}={len(it)}:{it}" for name, it in fields).encode()).rstrip(b"=")
    event["signature"] = (header + b".." + base64(key.sign(header + b"." + body)).rstrip(b"=")).decode()
    kafka.produce(environ["RESPONSES"], data, member, headers=[("ce_" + name, it) for name, it in event.items()])


while True:
    if digest := json.loads(urlopen(Request(f"{lane}/digest?after={seen}&wait=30s", headers=token)).read() or "null"):
        seen, upto = digest["revision"], digest["ack"]["upto"]
        for task in [entry for entry in digest["entries"] if entry["seq"] <= upto]:
            print(json.dumps(task), flush=True)
            group = task["locator"].get("group") if isinstance(task["locator"], dict) else None
            if task["kind"] == "task" and task["trust"] == "verified" and isinstance(group, str):
                report(group, task["id"], {"text": task["summary"].upper()})  # The work goes here.
        if kafka.flush(30) == 0 and upto > digest["consumed_seq"]:
            urlopen(Request(f"{lane}/acks", json.dumps({"upto": upto, "digest": seen}).encode(), token)).close()
