"""Groups under the consumer protocol (KIP-848), at the level of the wire."""

import pytest

from harness import until
from harness.client import DELETE, GROUP, SET
from harness.errors import Error
from harness.groups import ConsumerMember, Group, Member
from harness.transactions import Producer

HEARTBEAT_INTERVAL, SESSION_TIMEOUT = "consumer.heartbeat.interval.ms", "consumer.session.timeout.ms"


@pytest.fixture
def group(client):
    return Group(client).ready()


def test_a_partition_is_handed_over_and_its_old_owner_is_fenced(client, group):
    topic = client.topic(2)
    first = ConsumerMember(group, topic).join().await_partitions(2)
    old_epoch, second = first.epoch, ConsumerMember(group, topic).join()
    (kept,) = until(
        lambda: first.heartbeat() and len(first.partitions) == 1 and first.partitions, "a revocation"
    )
    assert (second.heartbeat().error_code, second.partitions) == (Error.NONE, [])
    assert group.describe_consumers().group_state == "Reconciling"
    assert first.commit(3, 1 - kept) == Error.NONE

    first.await_partitions(1)
    assert second.await_partitions(1).partitions == [1 - kept]
    assert group.describe_consumers().group_state == "Stable"
    assert first.commit(9, 1 - kept, old_epoch) == Error.STALE_MEMBER_EPOCH
    assert group.commit(topic, 9) == Error.UNKNOWN_MEMBER_ID
    assert first.heartbeat(member_epoch=first.epoch + 1).error_code == Error.FENCED_MEMBER_EPOCH
    assert group.offsets() == {(topic, 1 - kept): 3}

    assert group.delete() == Error.NON_EMPTY_GROUP
    assert first.leave() == second.leave() == group.delete() == Error.NONE
    assert group.describe_consumers().error_code == Error.GROUP_ID_NOT_FOUND


def test_a_transactional_commit_is_fenced_by_the_member_epoch(client, group):
    topic = client.topic()
    member, producer = ConsumerMember(group, topic).join().await_partitions(1), Producer(client).start()
    producer.send_offset(group, topic, 1)
    for member_id, epoch, code in [
        (member.id, member.epoch + 1, Error.ILLEGAL_GENERATION),
        ("stranger", member.epoch, Error.UNKNOWN_MEMBER_ID),
        (member.id, member.epoch, Error.NONE),
    ]:
        assert producer.commit_offset(group, topic, 5, member_id=member_id, generation_id=epoch) == code
    producer.finish(commit=True)
    assert group.offsets() == {(topic, 0): 5}


def test_a_pattern_finds_new_topics_and_new_partitions(client, group):
    member = ConsumerMember(group).join(subscribed_topic_regex=f"{group.name}-[0-9]+")
    client.topic(5, name=f"{group.name}-1x")
    client.topic(2, name=f"{group.name}-1")
    member.await_partitions(2)
    assert client.grow(f"{group.name}-1", 3).error_code == Error.NONE
    member.await_partitions(3)
    assert member.heartbeat(subscribed_topic_regex="").error_code == Error.NONE
    member.await_partitions(0)


def test_named_topics_are_assigned_before_those_of_a_new_pattern(client, group):
    client.topic(2, name=f"{group.name}-1")
    member = ConsumerMember(group, client.topic(1)).join(subscribed_topic_regex=f"{group.name}-[0-9]+")
    assert member.partitions == [0]
    member.await_partitions(3)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"member_id": ""}, Error.INVALID_REQUEST),
        ({"group_id": ""}, Error.INVALID_REQUEST),
        ({"instance_id": ""}, Error.INVALID_REQUEST),
        ({"member_epoch": -3}, Error.INVALID_REQUEST),
        ({"member_epoch": -2}, Error.INVALID_REQUEST),
        ({"rebalance_timeout_ms": -1}, Error.INVALID_REQUEST),
        ({"topic_partitions": None}, Error.INVALID_REQUEST),
        ({"subscribed_topic_names": None}, Error.INVALID_REQUEST),
        ({"server_assignor": "sticky"}, Error.UNSUPPORTED_ASSIGNOR),
        ({"subscribed_topic_regex": "(a"}, Error.INVALID_REGULAR_EXPRESSION),
        pytest.param(
            {"subscribed_topic_regex": "a" * 20_000},
            Error.INVALID_REGULAR_EXPRESSION,
            marks=pytest.mark.ringlane_only,
        ),
    ],
    ids=lambda it: str(it)[:40],
)
def test_a_malformed_join_is_refused_with_a_reason_and_leaves_no_group(group, fields, code):
    response = ConsumerMember(group, "t").try_join(**fields)
    assert (response.error_code, bool(response.error_message)) == (code, True)
    assert group.describe_consumers().error_code == Error.GROUP_ID_NOT_FOUND


def test_a_group_of_another_kind_is_not_converted(group):
    other = Member(group).get_id()
    assert other.join(protocol_type="connect").error_code == Error.NONE
    assert other.sync({other: b"task"}, protocol_type="connect", protocol_name="range").assignment == b"task"
    assert ConsumerMember(group, "t").try_join().error_code == Error.GROUP_ID_NOT_FOUND
    assert other.heartbeat() == Error.NONE


def test_a_groups_own_settings_are_checked_and_used(client, group):
    def edit(how, key, value):
        return client.edit_configs(group.name, [(how, key, value)], GROUP).error_code

    def interval():
        (entry,) = client.describe_configs(group.name, [HEARTBEAT_INTERVAL], GROUP).configs
        return int(entry.value), member.heartbeat().heartbeat_interval_ms

    member = ConsumerMember(group, "t").join()
    default = interval()
    for key, value in [(HEARTBEAT_INTERVAL, "15001"), (HEARTBEAT_INTERVAL, "soon"), ("colour", "red")]:
        assert edit(SET, key, value) == Error.INVALID_CONFIG
    assert edit(SET, HEARTBEAT_INTERVAL, "7000") == Error.NONE
    until(lambda: interval() == (7000, 7000), "the new interval")
    assert edit(DELETE, HEARTBEAT_INTERVAL, None) == Error.NONE
    until(lambda: interval() == default, "the default interval")

    assert edit(SET, SESSION_TIMEOUT, "300") == member.heartbeat().error_code == Error.NONE
    until(lambda: group.describe_consumers().group_state == "Empty", "the session to end", 20)
    assert member.heartbeat().error_code == Error.UNKNOWN_MEMBER_ID


def test_members_carry_on_after_a_kill_at_default_settings(broker):
    group = Group(broker.client()).ready()
    topic = group.client.topic(2)
    member = ConsumerMember(group, topic, instance="i").join().await_partitions(2)
    before = group.describe_consumers()
    group.client = broker.restart("kill")
    assert member.group.ready().describe_consumers() == before
    assert member.heartbeat().error_code == member.commit(1) == Error.NONE
    assert group.describe_consumers() == before
