"""Committed offsets and rebalances at the level of the wire, on one node."""

import pytest

from harness import now_ms, until
from harness.broker import PROMPT_MAINTENANCE, Broker
from harness.client import MIB
from harness.errors import Error
from harness.groups import MOVING, OFFSETS, PROMPT_GROUPS, Group, Member, parse, partition_for, subscription
from harness.records import Record, batch
from harness.small_disk import small_disk


@pytest.fixture
def group(client):
    return Group(client).ready()


@pytest.fixture
def broker(brokers):
    return brokers(settings=PROMPT_GROUPS | PROMPT_MAINTENANCE).start()


def test_a_client_that_is_no_member_commits_and_rewinds(client, group):
    topic = client.topic()
    assert group.offsets() == {}
    for offset in (12, 1):
        assert group.commit(topic, offset) == Error.NONE
    assert group.commit("no-such-topic", 2) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert group.commit(topic, 2, metadata="m" * 4097) == Error.OFFSET_METADATA_TOO_LARGE
    assert group.offsets() == {(topic, 0): 1}


def test_a_bad_join_names_its_fault(client, group):
    Member(group).join_and_sync()
    for fields, code in [
        ({"session_timeout_ms": 1}, Error.INVALID_SESSION_TIMEOUT),
        ({"group_id": ""}, Error.INVALID_GROUP_ID),
        ({"member_id": "stranger"}, Error.UNKNOWN_MEMBER_ID),
        ({"protocol_type": "connect"}, Error.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocols": [{"name": "other"}]}, Error.INCONSISTENT_GROUP_PROTOCOL),
    ]:
        Group(client, fields.get("group_id")).ready()
        assert Member(group).join(**fields).error_code == code
    assert group.describe().group_state == "Stable"


@pytest.mark.ringlane_only
def test_the_longest_names_are_stored_and_longer_ones_close_the_connection(client, other):
    group = Group(client, "g" * 32_767).ready()
    assert Member(group, instance="i" * 32_767, topic=client.topic()).join_and_sync().commit(1) == Error.NONE
    other.send("OffsetCommit", {"group_id": "g" * 32_768})
    assert other.is_closed_without_response()


def test_a_second_member_starts_a_generation_that_fences_the_first(client, other, group):
    first, second = Member(group, topic=client.topic()).join_and_sync(), Member(group, other).get_id()
    old = first.generation
    second.send_join()
    first.await_rebalance()
    assert first.commit(1) == Error.NONE
    assert (len(first.join().members), second.joined().members) == (2, [])
    assert first.generation == second.generation == old + 1
    second.send_sync()
    assert first.sync({first: b"A", second: b"B"}).assignment == b"A"
    assert other.receive().assignment == b"B"
    assert first.commit(2, generation_id_or_member_epoch=old) == Error.ILLEGAL_GENERATION
    assert first.commit(2, member_id="stranger") == Error.UNKNOWN_MEMBER_ID
    assert group.commit(first.topic, 2) == Error.UNKNOWN_MEMBER_ID
    assert group.offsets() == {(first.topic, 0): 1}


def test_a_leader_that_dies_before_its_sync_does_not_hang_the_group(broker):
    group = Group(broker.client()).ready()
    leader, follower = Member(group).join_and_sync(), Member(group, broker.client()).get_id()
    follower.send_join()
    leader.await_rebalance()
    assert leader.join(session_timeout_ms=200).leader == follower.joined().leader == leader.id
    assert follower.sync().error_code == Error.REBALANCE_IN_PROGRESS
    assert follower.join().leader == follower.id


def test_a_restarted_static_member_keeps_the_generation_and_fences_its_old_self(client, group):
    old, new = (Member(group, instance="i", topic=topic).join_and_sync() for topic in 2 * [client.topic()])
    assert new.generation == old.generation
    assert old.heartbeat() == old.commit(1) == Error.FENCED_INSTANCE_ID
    assert new.heartbeat() == Error.NONE
    assert Member(group, instance="i").leave() == Error.NONE
    assert group.describe().group_state == "Empty"


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_offsets_and_members_outlive_a_restart_with_other_shards(broker, how):
    client = broker.client()
    topic, groups = client.topic(), [Group(client, f"group-{n}").ready() for n in range(8)]
    # More than a client may put in one batch.
    assignments = [bytes(2 * MIB), *[group.name.encode() for group in groups[1:]]]
    members = [
        Member(it, topic=topic).join_and_sync(data) for it, data in zip(groups, assignments, strict=True)
    ]
    assert [member.commit(n) for n, member in enumerate(members)] == [Error.NONE] * 8
    broker.settings["offsets.topic.num.partitions"] = 7
    client = broker.restart(how, shards=3)
    for n, member in enumerate(members):
        member.client = member.group.client = client
        assert member.group.offsets() == {(topic, 0): n}
        assert member.sync().assignment == assignments[n]
        assert member.commit(100) == Error.NONE


def test_deleted_topics_and_groups_stay_deleted(broker):
    client = broker.client()
    kept, doomed = client.topic(), client.topic()
    group, deleted = Group(client).ready(), Group(client).ready()
    assert {each.commit(topic, 4) for each in (group, deleted) for topic in (kept, doomed)} == {Error.NONE}
    assert client.delete(doomed).error_code == deleted.delete() == Error.NONE
    client.topic(name=doomed)
    assert group.offsets() == {(kept, 0): 4}
    group.client = deleted.client = broker.restart("kill")
    assert (group.offsets(), deleted.offsets()) == ({(kept, 0): 4}, {})


def test_the_records_are_in_kafkas_format_and_partition(client, group):
    start, topic = now_ms(), client.topic()
    member = Member(group, instance="i", topic=topic).join_and_sync()
    assert member.commit(7, metadata="é") == member.leave() == group.delete() == Error.NONE
    described = client.describe(OFFSETS)
    assert described.is_internal
    records = client.read_remaining(OFFSETS, partition_for(group.name, len(described.partitions)))
    own = [parse(record) for record in records if group.name.encode() in record.key]
    (_, stable), (key, commit), (_, empty), *tombstones = own
    assert (stable.kind, stable.generation, stable.protocol) == ("consumer", 1, "range")
    (stored,) = stable.members
    assert (stable.leader, stored.id, stored.instance) == (member.id, member.id, "i")
    assert (stored.client_id, stored.client_host) == ("e2e", "/127.0.0.1")
    assert (stored.subscription, stored.assignment) == (subscription(topic), b"all")
    assert (key.group, key.topic, key.partition) == (group.name, topic, 0)
    assert (commit.offset, commit.leader_epoch, commit.metadata) == (7, 4, "é")
    assert start <= stable.time <= commit.time <= empty.time <= now_ms()
    assert (empty.generation, empty.protocol, empty.leader, empty.members) == (2, None, None, [])
    assert [value for _, value in tombstones] == [None, None]


@pytest.mark.ringlane_only
@pytest.mark.usefixtures("group")
def test_clients_cannot_write_to_the_offsets_topic_or_add_partitions(client):
    assert client.produce(OFFSETS, batch([Record(b"v", b"k")])).error_code == Error.INVALID_TOPIC_EXCEPTION
    assert client.grow(OFFSETS, 60).error_code == Error.INVALID_REQUEST


def test_the_log_shrinks_to_the_live_offsets(broker):
    client = broker.client()
    topic, group = client.topic(), Group(client).ready()
    assert group.commit(early := client.topic(), 1) == Error.NONE
    for offset in range(300):
        assert group.commit(topic, offset, metadata="m" * 4000) == Error.NONE
    until(lambda: len(client.read_remaining(OFFSETS, partition_for(group.name, 4))) < 100, "compaction")
    group.client = broker.restart("kill")
    assert group.offsets() == {(early, 0): 1, (topic, 0): 299}


def test_an_expired_offset_goes(brokers):
    client = brokers(settings=PROMPT_GROUPS | {"offsets.retention.check.interval.ms": 20}).start().client()
    topic, group = client.topic(2), Group(client).ready()
    assert group.commit(topic, 1) == Error.NONE
    assert group.commit(topic, 2, partition=1, version=4, retention_time_ms=50) == Error.NONE
    until(lambda: group.offsets() == {(topic, 0): 1}, "the offset to expire")


def test_a_stop_does_not_wait_for_a_rebalance(broker):
    group = Group(broker.client()).ready()
    absent, waiting = Member(group).join_and_sync(), Member(group, broker.client()).get_id()
    waiting.send_join()
    absent.await_rebalance()
    broker.stop()
    assert waiting.joined().error_code == Error.NOT_COORDINATOR


def test_on_a_full_disk_a_commit_is_refused_and_never_shows(binary, tmp_path):
    (tmp_path / "disk").mkdir()
    with (
        small_disk(tmp_path / "disk", 48 * MIB) as disk,
        Broker(binary, tmp_path, settings=PROMPT_GROUPS | PROMPT_MAINTENANCE, wrapper=disk.wrapper) as broker,
    ):
        broker.data_dir = tmp_path / "disk/data"
        client = broker.start().client()
        topic, group, offset = client.topic(), Group(client).ready(), 0
        assert group.commit(topic, offset) == Error.NONE
        disk.fill()
        while (code := group.commit(topic, offset + 1, metadata="m" * 4000)) == Error.NONE:
            offset += 1
            disk.fill()
            assert offset < 20_000, "the disk never filled"
        assert code in MOVING
        assert group.offsets() == {(topic, 0): offset}
        disk.free_space()
        until(lambda: group.commit(topic, offset + 2) == Error.NONE, "commits to resume")
        group.client = broker.restart("kill")
        assert group.offsets() == {(topic, 0): offset + 2}
