"""A small Singer tap with made-up members. It resumes after the last one that it has sent."""

import argparse
import json
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}, "tier": {"type": "string"}}}

parser = argparse.ArgumentParser()
parser.add_argument("--discover", action="store_true")
for name in ("config", "catalog", "state"):
    parser.add_argument(f"--{name}", type=lambda path: json.loads(Path(path).read_text()), default={})
options = parser.parse_args()


def send(**message: object) -> None:
    print(json.dumps(message))


if options.discover:
    send(streams=[{"tap_stream_id": "members", "schema": SCHEMA, "key_properties": ["id"], "replication_key": "id"}])
else:
    send(type="SCHEMA", stream="members", schema=SCHEMA, key_properties=["id"])
    last = options.state.get("bookmarks", {}).get("members", {}).get("id", 0)
    for number in range(last + 1, options.config["members"] + 1):
        send(type="RECORD", stream="members", record={"id": number, "tier": "plus" if number % 4 == 0 else "basic"})
        send(type="STATE", value={"bookmarks": {"members": {"id": number}}})
