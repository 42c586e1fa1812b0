"""Writes a fixture of a bucket and its node: fixtures/NAME.tar.xz, and its manifest fixtures/NAME.json.

    target/venv/bin/python tests/e2e/make_bucket_fixture.py target/debug/ringlane bucket-2

A fixture that has been released is never written again. A release that stores anything new in a bucket, or
for the sake of one, adds that here and writes a fixture of its own.
"""

import json
import tarfile
import tempfile
from pathlib import Path

from make_format_fixture import FIRST_TIME, SMALL, anonymous, parse_arguments, succeed

from harness.broker import Broker
from harness.bucket import FolderBucket, await_eviction, backup
from harness.errors import Error
from harness.formats import BUCKET_SETTINGS, paths_in, survey_of_tiers
from harness.groups import Group
from harness.paths import FIXTURES
from harness.records import Record, batch
from harness.security import new_user
from harness.transactions import Producer

TIERED = {"segment.bytes": 400, "local.retention.bytes": 1, "retention.ms": -1}
# A page of the index takes 64 segments.
LONG_BATCHES = 140
ABOUT = [
    "bucket/ is a folder that a first cluster wrote, and that a second took over by a restore.",
    "owner/ is the second cluster's data directory after kill -9. It serves what is under 'served',",
    "and so does a restore. A restore at 'early_ms' serves what is under 'served_early'.",
    "The paths under 'planted' were put in place by make_bucket_fixture.py. ringlane wrote every other byte.",
]


def record(number, key=None):
    return Record((b"%d" % number).ljust(150, b"."), key, FIRST_TIME + 1000 * number)


def write_first_life(client):
    new_user(client)
    for name in ("long", "transactions", "deleted"):
        client.topic(name=name, configs=TIERED)
    client.topic(2, {"retention.ms": -1}, name="quiet")
    client.topic(name="compacted", configs={"cleanup.policy": "compact"})
    client.topic(name="private", configs={"remote.storage.enable": "false", "retention.ms": -1})
    for number in range(LONG_BATCHES):
        client.append("long", batch([record(number)]))
    for topic, partition in [("quiet", 0), ("quiet", 1), ("compacted", 0), ("deleted", 0)]:
        client.append(topic, batch([record(number, b"key") for number in range(2)]), partition)
    group, producer = Group(client, "readers").ready(), Producer(client, "writer").start()
    for number in range(6):
        producer.send("transactions", [record(number)]).send_offset(group, "long", number)
        producer.finish(commit=number % 2 == 0)
    await_eviction(client, "long", LONG_BATCHES - 2)
    await_eviction(client, "transactions", 8)


def write_second_life(client):
    client.await_leader("long", 0)
    assert client.delete("deleted").error_code == Error.NONE
    assert client.delete_records("long", 3).error_code == Error.NONE
    for number in range(LONG_BATCHES, LONG_BATCHES + 7):
        client.append("long", batch([record(number)]))
    assert Group(client, "readers").ready().commit("long", LONG_BATCHES) == Error.NONE
    await_eviction(client, "long", LONG_BATCHES + 4)


def write(binary, scratch, root):
    bucket, settings = FolderBucket(binary, root / "bucket"), BUCKET_SETTINGS | SMALL
    with Broker(binary, scratch, **bucket.options(settings)) as first:
        write_first_life(first.start().client())
        notes = {"early_ms": backup(first), "served_early": survey_of_tiers(first)}
    with Broker(binary, scratch, settings=settings) as owner:
        owner.data_dir = root / "owner"
        write_second_life(bucket.restore(owner).start().client())
        backup(owner)
        notes["served"] = survey_of_tiers(owner)
        owner.kill()
    planted = {
        "bucket/doctor-0123456789abcdef": "",
        "unfinished/restoring": "",
        "lost/superseded": owner.report["cluster_id"],
    }
    for path, text in planted.items():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_text(text)
    return notes | {"planted": list(planted)}


def main():
    binary, name, archive = parse_arguments(__doc__, "ringlane", "such as bucket-2")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch) / "fixture"
        root.mkdir()
        heading = {"about": ABOUT, "written_by": succeed(binary, "--version")}
        notes = heading | write(binary, Path(scratch), root) | {"files": paths_in(root)}
        with tarfile.open(archive, "w:xz") as tar:
            for directory in sorted(root.iterdir()):
                tar.add(directory, directory.name, filter=anonymous)
    (FIXTURES / f"{name}.json").write_text(json.dumps(notes, indent=1) + "\n")


if __name__ == "__main__":
    main()
