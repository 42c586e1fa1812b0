"""`_schemas`: its records, who else writes it, and what survives compaction, restarts and restores."""

import json
import time

import pytest

from harness import until
from harness.broker import PROMPT_MAINTENANCE
from harness.bucket import FolderBucket, backup
from harness.client import SET
from harness.errors import Error
from harness.groups import Group, Member
from harness.paths import FIXTURES
from harness.records import Record, batch
from harness.registry import (
    SCHEMAS,
    Code,
    Registry,
    avro,
    field,
    json_schema,
    protobuf,
    reference,
    stored,
    stored_version,
)

COMPACT = {"cleanup.policy": "compact"}
EVERYTHING = ["/schemas?deleted=true", "/config", "/config/orders", "/mode/money"]


def fill(registry):
    """Gives an empty registry some of everything. The highest id, 5, is deleted permanently."""
    registry.register("money", avro(name="Money"))
    registry.register("orders", avro(field("price", "Money"), references=[reference("Money", "money")]))
    registry.register("events", protobuf("message M {}"))
    registry.register("retired", json_schema({"type": "string"}))
    registry.delete("/subjects/retired")
    assert registry.register("mistake", avro()) == 5
    registry.purge("mistake")
    registry.set_level("", "FORWARD")
    registry.set_level("orders", "FULL")
    registry.set_mode("money", "READONLY")


def survey(registry):
    return [registry.get(path) for path in EVERYTHING]


def test_the_registry_writes_confluents_records_to_one_compacted_partition(own):
    schema = avro()
    own.register("s", schema)
    own.set_level("s", "FULL")
    own.set_mode("s", "READWRITE")
    own.purge("s")
    client = own.broker.client()
    assert len(client.describe(SCHEMAS).partitions) == 1
    assert client.describe_configs(SCHEMAS, ["cleanup.policy"]).configs[0].value == "compact"

    def contents(records):
        # Compaction compares the keys as bytes.
        return [(it.key, it.value and json.loads(it.value)) for it in records if b"NOOP" not in it.key]

    expected = [
        stored_version("s", 1, 1, schema),
        stored("CONFIG", {"subject": "s", "compatibilityLevel": "FULL"}, subject="s"),
        stored("MODE", {"subject": "s", "mode": "READWRITE"}, subject="s"),
        stored("DELETE_SUBJECT", {"subject": "s", "version": 1}, subject="s"),
        stored("SCHEMA", None, subject="s", version=1),
        stored("CONFIG", None, subject="s"),
        stored("MODE", None, subject="s"),
    ]
    assert contents(client.read(SCHEMAS)) == contents(expected)


def test_a_topic_that_another_registry_wrote_keeps_its_ids(own):
    client = own.broker.client()
    client.topic(name=SCHEMAS, configs=COMPACT)
    order = avro(field("price", "Money"), references=[reference("Money", "money", 4)])
    event = protobuf("\nmessage Event {\n  string kind = 1;\n}")
    records = [
        stored("NOOP", None),
        stored_version("money", 4, 17, avro(name="Money")),
        stored_version("orders", 1, 21, order),
        stored_version("events", 2, 40, event),
        stored_version("texts", 1, 41, json_schema({"type": "string"}), deleted=True),
        Record(b"not JSON", b"nor this"),
        stored("OF_A_LATER_RELEASE", {}),
        stored_version("retired", 1, 42, avro()),
        stored("DELETE_SUBJECT", {"subject": "retired", "version": 1}, subject="retired"),
        stored_version("removed", 1, 90, avro()),
        stored("SCHEMA", None, subject="removed", version=1),
        stored("CONFIG", {"compatibilityLevel": "FULL"}, subject=None),
        stored("CONFIG", {"subject": "orders", "compatibilityLevel": "NONE"}, subject="orders"),
        stored("MODE", {"subject": "money", "mode": "READONLY"}, subject="money"),
    ]
    client.append(SCHEMAS, batch(records, "gzip"))

    assert own.get("/subjects") == ["events", "money", "orders"]
    listed = [(it["subject"], it["version"], it["id"]) for it in own.get("/schemas?deleted=true")]
    assert listed == [
        ("events", 2, 40),
        ("money", 4, 17),
        ("orders", 1, 21),
        ("retired", 1, 42),
        ("texts", 1, 41),
    ]
    assert own.get("/schemas/ids/21").items() >= order.items()
    assert own.get("/schemas/ids/40").items() >= event.items()
    assert [own.get(path)["compatibilityLevel"] for path in ("/config", "/config/orders")] == ["FULL", "NONE"]
    assert own.get("/mode/money") == {"mode": "READONLY"}
    assert own.register("events", protobuf("message Event { string kind = 1; }")) == 40
    assert (own.register("orders", avro()), own.versions("orders")) == (91, [1, 2])

    # As a mirror would go on.
    client.append(SCHEMAS, batch([stored_version("late", 1, 200, avro())]))
    assert (own.version("late")["id"], own.register("new", avro())) == (200, 201)


def test_an_id_is_not_given_again_once_compaction_has_dropped_its_schema(brokers):
    registry = Registry(brokers(settings=PROMPT_MAINTENANCE))
    client = registry.broker.start().client()
    fill(registry)
    before = survey(registry)
    client.configure(
        SCHEMAS, {"segment.ms": 50, "min.cleanable.dirty.ratio": 0.001, "delete.retention.ms": 0}
    )

    def is_forgotten():
        # Only a write rolls the active segment, which is not compacted.
        registry.set_level("filler", "NONE")
        keys = [json.loads(record.key) for record in client.read_remaining(SCHEMAS)]
        return not any((key["keytype"], key.get("subject")) == ("SCHEMA", "mistake") for key in keys)

    until(is_forgotten, "compaction to drop the schema and its tombstone")
    registry.broker.restart("kill", shards=3)
    assert survey(registry) == before
    assert registry.register("new", avro()) == 6


def test_schemas_and_their_ids_survive_a_restore_from_a_bucket(binary, brokers, tmp_path):
    bucket = FolderBucket(binary, tmp_path)
    lost = Registry(brokers(**bucket.options()))
    lost.broker.start()
    fill(lost)
    before = survey(lost)
    backup(lost.broker)
    unsaved = lost.register("after-the-backup", avro())
    lost.broker.kill()

    heir = Registry(bucket.restore(brokers()))
    heir.broker.start()
    assert survey(heir) == before
    assert heir.register("new", avro()) > unsaved


def test_restores_of_a_point_before_the_first_schema_give_no_id_twice(binary, brokers, tmp_path):
    bucket = FolderBucket(binary, tmp_path)
    registry = Registry(brokers(**bucket.options()))
    point, ids = backup(registry.broker.start()), []
    for _ in range(3):
        ids.append(registry.register("s", avro()))
        registry.broker.kill()
        # As many seconds must pass as schemas were registered.
        time.sleep(1.1)
        registry = Registry(bucket.restore(brokers(), "--at", point))
        registry.broker.start()
    assert ids == sorted(set(ids))


def test_a_json_schema_that_another_registry_stored_with_sorted_keys_is_found(own):
    client = own.broker.client()
    client.topic(name=SCHEMAS, configs=COMPACT)
    client.append(SCHEMAS, batch([stored_version("s", 1, 7, json_schema({"title": "T", "type": "string"}))]))
    assert own.register("s", json_schema({"type": "string", "title": "T"})) == 7


def join_as_registry(broker, group):
    member = Member(Group(broker.client(), group).ready(), instance="registry")
    assert (
        member.join(protocol_type="sr", protocols=[{"name": "v0", "metadata": b"{}"}]).error_code
        == Error.NONE
    )
    assert member.sync({member: b"{}"}).error_code == Error.NONE
    return member


@pytest.mark.parametrize("group", ["schema-registry", "named-otherwise"])
def test_while_another_registry_writes_the_topic_this_one_only_reads(own, group):
    client, schema = own.broker.client(), avro()
    client.topic(name=SCHEMAS, configs=COMPACT)
    other = join_as_registry(own.broker, group)
    client.append(SCHEMAS, batch([stored_version("theirs", 1, 7, schema)]))
    writes = [
        ("POST", "/subjects/ours/versions", avro()),
        ("PUT", "/config", {"compatibility": "NONE"}),
        ("PUT", "/mode", {"mode": "READONLY"}),
        ("DELETE", "/subjects/theirs"),
    ]
    for write in writes:
        refusal = own.request(*write)
        assert refusal.code == Code.NOT_PERMITTED
        assert f'Another schema registry, in the group "{group}"' in refusal.message
    until(lambda: "Another schema registry" in own.broker.log, "the warning")
    assert client.append(SCHEMAS, batch([stored_version("later", 1, 8, avro())])) == 1
    assert (own.get("/subjects"), own.register("theirs", schema)) == (["later", "theirs"], 7)

    assert other.leave() == Error.NONE
    assert own.register("ours", avro()) == 9


def test_a_registry_that_starts_later_is_noticed(own):
    own.register("s", avro())
    join_as_registry(own.broker, "schema-registry")
    until(lambda: own.code("PUT", "/config", {"compatibility": "NONE"}) == Code.NOT_PERMITTED, "a refusal")
    assert own.versions("s") == [1]


def test_a_topic_that_could_lose_schemas_takes_no_writes_until_it_is_mended(own):
    client = own.broker.client()
    client.topic(name=SCHEMAS, configs={"cleanup.policy": "delete"})
    client.append(SCHEMAS, batch([stored_version("old", 1, 3, avro())]))
    for policy in ("delete", "compact,delete"):
        client.configure(SCHEMAS, {"cleanup.policy": policy})
        refusal = own.try_register("new", avro())
        assert (refusal.code, "cleanup.policy=compact" in refusal.message) == (Code.NOT_PERMITTED, True)
    assert (own.get("/subjects"), client.end_offset(SCHEMAS)) == (["old"], 1)
    client.configure(SCHEMAS, COMPACT)
    until(lambda: own.try_register("new", avro()).code is None, "the new policy to apply")


def test_a_topic_of_several_partitions_takes_no_writes(own):
    own.broker.client().topic(2, COMPACT, SCHEMAS)
    refusal = own.try_register("s", avro())
    assert (refusal.code, "one partition" in refusal.message) == (Code.NOT_PERMITTED, True)


@pytest.mark.parametrize("setting", [("durability", "write"), ("unclean.leader.election.enable", "true")])
def test_a_topic_that_trades_safety_for_speed_takes_no_writes(own, setting):
    own.broker.client().topic(1, COMPACT | dict([setting]), SCHEMAS)
    refusal = own.try_register("s", avro())
    assert (refusal.code, setting[0] in refusal.message) == (Code.NOT_PERMITTED, True)


def test_the_topic_can_be_neither_deleted_nor_split_nor_made_to_expire(registry, client, subject):
    schema_id = registry.register(subject, avro())
    expiring = client.edit_configs(SCHEMAS, [(SET, "cleanup.policy", "delete")])
    for refusal in (client.delete(SCHEMAS), client.grow(SCHEMAS, 2), expiring):
        assert (refusal.error_code, "schema registry" in refusal.error_message) == (
            Error.INVALID_REQUEST,
            True,
        )
    assert registry.version(subject)["id"] == schema_id


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("schemas-*.json")), ids=lambda path: path.stem)
def test_the_records_of_an_earlier_release_give_the_same_schemas_and_ids(own, path):
    fixture, client = json.loads(path.read_text()), own.broker.client()
    client.topic(name=SCHEMAS, configs=COMPACT)
    records = [Record(value and value.encode(), key.encode()) for key, value in fixture["records"]]
    client.append(SCHEMAS, batch(records))
    assert {path: own.get(path) for path in fixture["served"]} == fixture["served"]
    for subject, schema, schema_id in fixture["registered"]:
        assert own.register(subject, schema) == schema_id
    assert own.register("new", avro()) == fixture["next_id"]
