"""Writes a fixture of the registry's records: fixtures/NAME.json.

    target/venv/bin/python tests/e2e/make_schemas_fixture.py target/debug/ringlane schemas-2

A fixture that has been released is never written again.
"""

import json
import tempfile
from pathlib import Path

from make_format_fixture import parse_arguments

from harness.broker import Broker
from harness.registry import SCHEMAS, Registry, avro, field, json_schema, protobuf, reference
from registry.test_topic import EVERYTHING, fill

EXTRAS = {"metadata": {"properties": {"owner": "billing"}}, "ruleSet": {"domainRules": [{"name": "r"}]}}
SCHEMAS_BY_SUBJECT = {
    "priced": avro(field("at", "Money", doc="é"), name="P", references=[reference("Money", "money")]),
    "nested": protobuf(
        "package p; message M { map<string, N> m = 1; message N { oneof o { int32 a = 2; } } }"
    ),
    "ordered": json_schema({"properties": {"z": {"maximum": 1e2}, "a": {}}}),
    ":.context:annotated": avro(name="A", **EXTRAS),
}


def main():
    binary, _, path = parse_arguments(__doc__, "ringlane", "such as schemas-2", ".json")
    with tempfile.TemporaryDirectory() as scratch, Broker(binary, Path(scratch)) as broker:
        registry = Registry(broker)
        broker.start()
        fill(registry)
        registered = [[*each, registry.register(*each)] for each in SCHEMAS_BY_SUBJECT.items()]
        highest_id = registry.register("last", avro())
        registry.purge("last")
        records = [[it.key.decode(), it.value and it.value.decode()] for it in broker.client().read(SCHEMAS)]
        served = {path: registry.get(path) for path in EVERYTHING}
    fixture = {"records": records, "served": served, "registered": registered, "next_id": highest_id + 1}
    path.write_text(json.dumps(fixture, indent=1) + "\n")


if __name__ == "__main__":
    main()
