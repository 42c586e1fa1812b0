"""Every advertised version of every API gets a well-formed and right response."""

from uuid import uuid4

import pytest

from harness import fresh_name, now_ms, until
from harness.client import (
    BROKER,
    EARLIEST,
    GROUP,
    LATEST,
    SET,
    TOPIC,
    fetch_request,
    fetched,
    produce_request,
    produced,
)
from harness.cluster import QUORUM
from harness.errors import Error
from harness.groups import OFFSETS, ConsumerMember, Group, Member, partition_for, subscription
from harness.records import Record, batch, values
from harness.schema import NO_ID, message
from harness.share import ACCEPT, RELEASE, RENEW, ShareGroup, Worker, tries
from harness.transactions import Producer

# What ringlane advertises. Produce 0 to 2 are advertised and refused; test_negotiation.py has them.
# test_logins.py, test_acls.py, test_quotas.py and test_transactions_v2.py have the versions of their own
# requests.
ADVERTISED = {
    "AddOffsetsToTxn": (0, 4),
    "AddPartitionsToTxn": (0, 3),
    "AlterClientQuotas": (0, 1),
    "AlterConfigs": (0, 2),
    "AlterPartitionReassignments": (0, 1),
    "AlterReplicaLogDirs": (1, 2),
    "AlterShareGroupOffsets": (0, 0),
    "AlterUserScramCredentials": (0, 0),
    "ApiVersions": (0, 4),
    "ConsumerGroupDescribe": (0, 1),
    "ConsumerGroupHeartbeat": (0, 1),
    "CreateAcls": (1, 3),
    "CreatePartitions": (0, 3),
    "CreateTopics": (2, 7),
    "DeleteAcls": (1, 3),
    "DeleteGroups": (0, 2),
    "DeleteRecords": (0, 2),
    "DeleteShareGroupOffsets": (0, 0),
    "DeleteTopics": (1, 6),
    "DescribeAcls": (1, 3),
    "DescribeClientQuotas": (0, 1),
    "DescribeCluster": (0, 2),
    "DescribeConfigs": (1, 4),
    "DescribeGroups": (0, 6),
    "DescribeLogDirs": (1, 4),
    "DescribeProducers": (0, 0),
    "DescribeQuorum": (0, 2),
    "DescribeShareGroupOffsets": (0, 1),
    "DescribeTopicPartitions": (0, 0),
    "DescribeTransactions": (0, 0),
    "DescribeUserScramCredentials": (0, 0),
    "ElectLeaders": (0, 2),
    "EndTxn": (0, 5),
    "Fetch": (4, 18),
    "FindCoordinator": (0, 6),
    "Heartbeat": (0, 4),
    "IncrementalAlterConfigs": (0, 1),
    "InitProducerId": (0, 5),
    "JoinGroup": (0, 9),
    "LeaveGroup": (0, 5),
    "ListConfigResources": (0, 1),
    "ListGroups": (0, 5),
    "ListOffsets": (1, 11),
    "ListPartitionReassignments": (0, 0),
    "ListTransactions": (0, 2),
    "Metadata": (0, 13),
    "OffsetCommit": (2, 9),
    "OffsetDelete": (0, 0),
    "OffsetFetch": (1, 9),
    "OffsetForLeaderEpoch": (2, 4),
    "Produce": (0, 13),
    "SaslAuthenticate": (0, 2),
    "SaslHandshake": (0, 1),
    "ShareAcknowledge": (1, 2),
    "ShareFetch": (1, 2),
    "ShareGroupDescribe": (1, 1),
    "ShareGroupHeartbeat": (1, 1),
    "SyncGroup": (0, 5),
    "TxnOffsetCommit": (0, 5),
    "UpdateFeatures": (0, 2),
    "WriteTxnMarkers": (1, 1),
}
# AddRaftVoter and RemoveRaftVoter, by key. test_cluster_membership.py has them.
VOTER_CHANGES = {80: (0, 0), 81: (0, 0)}


def key_of(api):
    return message(api + "Request", 0).key


def ranges(response):
    return {api.api_key: (api.min_version, api.max_version) for api in response.api_keys}


def every_version(api, start=0):
    lowest, highest = ADVERTISED[api]
    cases = [pytest.param((api, n), id=f"v{n}") for n in range(max(lowest, start), highest + 1)]
    return pytest.mark.parametrize("version", cases, indirect=True)


@pytest.fixture
def version(request, client):
    api, number = request.param
    if (
        request.config.getoption("--bootstrap")
        and number > ranges(client.call("ApiVersions"))[key_of(api)][1]
    ):
        pytest.skip("newer than this broker")
    return number


@pytest.mark.ringlane_only
def test_exactly_the_tested_versions_are_advertised(client):
    tested = {key_of(api): span for api, span in ADVERTISED.items()}
    assert ranges(client.call("ApiVersions")) == tested | VOTER_CHANGES


@every_version("ApiVersions")
def test_api_versions(client, version):
    response = client.call(
        "ApiVersions", {"client_software_name": "e2e", "client_software_version": "1"}, version
    )
    assert response.error_code == Error.NONE
    assert ranges(response) == ranges(client.call("ApiVersions"))


@every_version("Metadata")
def test_metadata(client, address, version):
    name = client.topic(2)
    response = client.call("Metadata", {"topics": [{"name": name}, {"name": "not legal"}]}, version)
    (node,) = response.brokers
    assert f"{node.host}:{node.port}" == address
    topics = {topic.name: topic for topic in response.topics}
    assert topics["not legal"].error_code == Error.INVALID_TOPIC_EXCEPTION
    assert topics[name].error_code == Error.NONE
    assert sorted(partition.partition_index for partition in topics[name].partitions) == [0, 1]
    for partition in topics[name].partitions:
        assert (partition.error_code, partition.leader_id) == (Error.NONE, node.node_id)
        assert partition.replica_nodes == partition.isr_nodes == [node.node_id]
        assert version < 7 or partition.leader_epoch >= 0
    assert version < 1 or (response.controller_id, topics[name].is_internal) == (node.node_id, False)
    assert version < 2 or response.cluster_id
    assert version < 10 or topics[name].topic_id != NO_ID
    assert version < 13 or response.error_code == Error.NONE


@every_version("Metadata")
def test_metadata_lists_all_topics_or_none(client, version):
    name = client.topic()
    everything = client.call("Metadata", {"topics": [] if version == 0 else None}, version)
    assert name in [topic.name for topic in everything.topics]
    assert version == 0 or client.call("Metadata", {"topics": []}, version).topics == []


@every_version("Produce", start=3)
def test_produce(client, version):
    topic = client.topic()
    topic_id = client.describe(topic).topic_id
    client.append(topic, batch([b"first"]))
    records = {0: batch([b"second"]), 7: batch([b"nowhere"])}
    response = client.call("Produce", produce_request(topic, records, topic_id=topic_id), version)
    (entry,) = response.responses
    assert entry.name == topic if version < 13 else entry.topic_id == topic_id
    good, bad = sorted(produced(response), key=lambda partition: partition.index)
    assert (good.index, good.error_code, good.base_offset, good.log_append_time_ms) == (0, Error.NONE, 1, -1)
    assert version < 5 or good.log_start_offset == 0
    assert (bad.index, bad.error_code, bad.base_offset) == (7, Error.UNKNOWN_TOPIC_OR_PARTITION, -1)
    assert client.read_values(topic) == [b"first", b"second"]


@every_version("Produce", start=3)
def test_produce_of_a_refused_batch(client, version):
    topic = client.topic()
    request = produce_request(topic, {0: batch([b"a"], count=2)}, topic_id=client.describe(topic).topic_id)
    assert produced(client.call("Produce", request, version))[0].error_code == Error.INVALID_RECORD


@every_version("Produce", start=13)
def test_produce_to_an_unknown_topic_id(client, version):
    response = client.call("Produce", produce_request("", {0: batch([b"a"])}, topic_id=uuid4()), version)
    assert produced(response)[0].error_code == Error.UNKNOWN_TOPIC_ID


@every_version("Fetch")
@pytest.mark.parametrize("isolation_level", [0, 1])
def test_fetch(client, version, isolation_level):
    topic = client.topic(3)
    topic_id = client.describe(topic).topic_id if version >= 13 else None
    client.append(topic, batch([b"a"]))
    client.append(topic, batch([b"b", b"c"]))
    positions = [(0, 1), (1, 0), (2, 5), (7, 0)]
    request = fetch_request(topic, positions, topic_id=topic_id, isolation_level=isolation_level)
    response = client.call("Fetch", request, version)
    assert version < 7 or (response.error_code, response.session_id) == (Error.NONE, 0)
    assert all(each.topic_id == topic_id if topic_id else each.topic == topic for each in response.responses)
    full, empty, beyond, unknown = sorted(fetched(response), key=lambda partition: partition.partition_index)
    assert (full.error_code, full.high_watermark, full.last_stable_offset) == (Error.NONE, 3, 3)
    assert values(full.records) == [b"b", b"c"]
    assert not full.aborted_transactions
    assert version < 5 or full.log_start_offset == 0
    assert version < 11 or full.preferred_read_replica == -1
    assert (empty.error_code, empty.high_watermark, empty.records) == (Error.NONE, 0, b"")
    assert (beyond.error_code, beyond.records) == (Error.OFFSET_OUT_OF_RANGE, b"")
    assert (unknown.error_code, unknown.records) == (Error.UNKNOWN_TOPIC_OR_PARTITION, b"")


@every_version("Fetch", start=13)
def test_fetch_from_an_unknown_topic_id(client, version):
    response = client.call("Fetch", fetch_request(None, [(0, 0)], topic_id=uuid4()), version)
    assert [partition.error_code for partition in fetched(response)] == [Error.UNKNOWN_TOPIC_ID]


@every_version("ListOffsets")
def test_list_offsets(client, version):
    topic, start = client.topic(), now_ms()
    client.append(topic, batch([Record(b"v", time=start + step) for step in (0, 10, 20)]))
    epoch = client.describe(topic).partitions[0].leader_epoch
    for time, expected in [(EARLIEST, (0, -1)), (LATEST, (3, -1)), (start + 5, (1, start + 10))]:
        found = client.offset_at(topic, time, version=version)
        assert (found.error_code, found.offset, found.timestamp) == (Error.NONE, *expected)
        assert version < 4 or found.leader_epoch == epoch
    unknown = client.offset_at(topic, LATEST, 7, version)
    assert (unknown.error_code, unknown.offset) == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1)


@every_version("CreateTopics")
def test_create_topics(client, version):
    name = fresh_name()
    response = client.create(name, 3, configs={"max.message.bytes": 5000}, version=version)
    assert (response.name, response.error_code) == (name, Error.NONE)
    client.await_leaders(name, 3)
    if version >= 5:
        assert (response.num_partitions, response.replication_factor) == (3, 1)
        assert {config.name: config.value for config in response.configs}["max.message.bytes"] == "5000"
    assert version < 7 or response.topic_id == client.describe(name).topic_id
    again = client.create(name, version=version)
    assert again.error_code == Error.TOPIC_ALREADY_EXISTS
    assert name in again.error_message


@every_version("CreatePartitions")
def test_create_partitions(client, version):
    topic = client.topic()
    response = client.grow(topic, 3, version=version)
    assert (response.name, response.error_code) == (topic, Error.NONE)
    until(lambda: len(client.describe(topic).partitions) == 3, "the new partitions")
    fewer = client.grow(topic, 2, version=version)
    assert fewer.error_code == Error.INVALID_PARTITIONS
    assert fewer.error_message


@every_version("DeleteTopics")
def test_delete_topics(client, version):
    topic = client.topic()
    response = client.delete(topic, version)
    assert (response.name, response.error_code) == (topic, Error.NONE)
    client.await_deletion(topic)
    assert client.delete(topic, version).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


@every_version("DeleteRecords")
def test_delete_records(client, version):
    topic = client.topic()
    client.append(topic, batch([b"a", b"b", b"c"]))
    done = client.delete_records(topic, 2, version=version)
    assert (done.partition_index, done.error_code, done.low_watermark) == (0, Error.NONE, 2)
    assert client.start_offset(topic) == 2
    unknown = client.delete_records(topic, 2, 7, version)
    assert (unknown.error_code, unknown.low_watermark) == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1)


@every_version("DescribeConfigs")
def test_describe_configs(client, version):
    topic = client.topic(configs={"segment.bytes": 2_000_000})
    flags = {"include_synonyms": True, "include_documentation": True}
    response = client.describe_configs(topic, ["segment.bytes"], version=version, **flags)
    assert (response.resource_name, response.error_code) == (topic, Error.NONE)
    (entry,) = response.configs
    assert (entry.name, entry.value, entry.config_source) == ("segment.bytes", "2000000", 1)
    assert (entry.read_only, entry.is_sensitive) == (False, False)
    assert [(each.name, each.value, each.source) for each in entry.synonyms] == [
        ("segment.bytes", "2000000", 1),
        ("log.segment.bytes", "1073741824", 5),
    ]
    assert version < 3 or (entry.config_type == 3 and "segment" in entry.documentation)
    unknown = client.describe_configs(fresh_name(), version=version)
    assert (unknown.error_code, unknown.configs) == (Error.UNKNOWN_TOPIC_OR_PARTITION, [])


@every_version("AlterConfigs")
def test_alter_configs(client, version):
    topic = client.topic(configs={"segment.ms": 70_000})
    response = client.replace_configs(topic, [("retention.ms", "80000")], version=version)
    assert (response.resource_name, response.error_code) == (topic, Error.NONE)
    until(lambda: client.own_configs(topic) == {"retention.ms": "80000"}, "the settings to be replaced")
    refused = client.replace_configs(topic, [("retention.ms", "soon")], version=version)
    assert refused.error_code == Error.INVALID_CONFIG
    assert "retention.ms" in refused.error_message


@every_version("IncrementalAlterConfigs")
def test_incremental_alter_configs(client, version):
    topic = client.topic(configs={"segment.ms": 70_000})
    response = client.edit_configs(topic, [(SET, "retention.ms", "80000")], version=version)
    assert (response.resource_name, response.error_code) == (topic, Error.NONE)
    until(lambda: client.own_configs(topic) == {"segment.ms": "70000", "retention.ms": "80000"}, "both")
    refused = client.edit_configs(topic, [(SET, "retention.ms", "soon")], version=version)
    assert refused.error_code == Error.INVALID_CONFIG
    assert "retention.ms" in refused.error_message


@every_version("InitProducerId")
def test_init_producer_id(client, version):
    first, second = client.producer(version), client.producer(version)
    assert min(first.producer_id, second.producer_id) >= 0
    assert first.producer_id != second.producer_id
    assert first.producer_epoch == second.producer_epoch == 0


@every_version("OffsetForLeaderEpoch")
def test_offset_for_leader_epoch(client, version):
    topic = client.topic()
    client.append(topic, batch([b"a", b"b"]))
    epoch = client.describe(topic).partitions[0].leader_epoch
    found = client.end_of_epoch(topic, epoch, version=version)
    assert (found.error_code, found.leader_epoch, found.end_offset) == (Error.NONE, epoch, 2)
    future = client.end_of_epoch(topic, epoch + 1, version=version)
    assert (future.error_code, future.leader_epoch, future.end_offset) == (Error.NONE, -1, -1)
    early = client.end_of_epoch(topic, epoch, current=epoch + 1, version=version)
    assert early.error_code == Error.UNKNOWN_LEADER_EPOCH
    assert (
        client.end_of_epoch(topic, epoch, 7, version=version).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    )


@every_version("DescribeTopicPartitions")
@pytest.mark.parametrize("limit", [0, 2, 3, 2000])
@pytest.mark.parametrize("is_named", [True, False])
def test_describe_topic_partitions(client, version, limit, is_named):
    stem = fresh_name()
    names = [client.topic(count, name=stem + end) for end, count in [("a", 3), ("b", 2)]]
    request = {
        "topics": [{"name": name} for name in names[::-1] if is_named],
        "response_partition_limit": limit,
    }
    cursor, found = {"topic_name": names[0], "partition_index": 0}, []
    while cursor and cursor["topic_name"] in names:
        response = client.call("DescribeTopicPartitions", request | {"cursor": cursor}, version)
        page = [(topic.name, it) for topic in response.topics for it in topic.partitions]
        assert 0 < len(page) <= max(limit, 1)
        found += [(name, it) for name, it in page if name in names]
        cursor = response.next_cursor and vars(response.next_cursor)
    expected = [(name, index) for name, count in zip(names, [3, 2], strict=True) for index in range(count)]
    assert [(name, it.partition_index) for name, it in found] == expected
    for _, it in found:
        assert (it.replica_nodes, it.isr_nodes, it.eligible_leader_replicas) == ([it.leader_id],) * 2 + ([],)


@every_version("DescribeTopicPartitions")
def test_describe_topic_partitions_of_what_is_missing(client, version):
    def codes(names, cursor=None):
        request = {"topics": [{"name": name} for name in names], "cursor": cursor}
        return [it.error_code for it in client.call("DescribeTopicPartitions", request, version).topics]

    assert codes(["absent", "not legal"]) == [Error.UNKNOWN_TOPIC_OR_PARTITION, Error.INVALID_TOPIC_EXCEPTION]
    for name, index in [("other", 0), ("absent", -1)]:
        assert codes(["absent"], {"topic_name": name, "partition_index": index}) == [Error.INVALID_REQUEST]


@every_version("ListConfigResources")
def test_list_config_resources(client, version):
    def listed(*types):
        response = client.call("ListConfigResources", {"resource_types": types}, version)
        return response.error_code or {
            (it.resource_type, it.resource_name) for it in response.config_resources
        }

    topic, node = client.topic(), str(client.call("Metadata", {"topics": []}).controller_id)
    assert client.edit_configs(topic, [(SET, "consumer.session.timeout.ms", "50000")], GROUP).error_code == 0
    if version == 0:
        assert listed() == set()
        return
    until(lambda: listed() >= {(TOPIC, topic), (GROUP, topic), (BROKER, node)}, "the group's settings")
    assert (listed(BROKER), listed(3)) == ({(BROKER, node)}, Error.UNSUPPORTED_VERSION)


@every_version("DescribeCluster")
def test_describe_cluster(client, address, version):
    response = client.call("DescribeCluster", {"include_cluster_authorized_operations": True}, version)
    (node,) = response.brokers
    assert (response.error_code, f"{node.host}:{node.port}") == (Error.NONE, address)
    assert response.controller_id == node.broker_id
    assert response.cluster_id == client.call("Metadata", {"topics": []}).cluster_id
    assert response.cluster_authorized_operations > 0
    assert version < 2 or not node.is_fenced
    if version >= 1:
        controllers = client.call("DescribeCluster", {"endpoint_type": 2}, version)
        assert controllers.error_code == Error.MISMATCHED_ENDPOINT_TYPE


@every_version("ElectLeaders")
def test_elect_leaders(client, version):
    topic = client.topic()
    assert client.elect(topic, version=version).error_code == Error.ELECTION_NOT_NEEDED
    assert client.elect(topic, 7, version=version).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    everything = client.call("ElectLeaders", {"topic_partitions": None}, version).replica_election_results
    assert [each for result in everything for each in result.partition_result] == []


@every_version("AlterPartitionReassignments")
def test_alter_partition_reassignments(client, version):
    topic = client.topic()
    (node,) = client.describe(topic).partitions[0].replica_nodes
    for replicas, partition, expected in [
        ([node], 0, Error.NONE),
        (None, 0, Error.NO_REASSIGNMENT_IN_PROGRESS),
        ([node], 7, Error.UNKNOWN_TOPIC_OR_PARTITION),
        *[(bad, 0, Error.INVALID_REPLICA_ASSIGNMENT) for bad in ([], [node, node], [node + 1])],
    ]:
        assert client.reassign(topic, replicas, partition, version).error_code == expected
    if version >= 1:
        grown = client.reassign(
            topic, [node, node + 1], version=version, allow_replication_factor_change=False
        )
        assert grown.error_code == Error.INVALID_REPLICATION_FACTOR


@every_version("ListPartitionReassignments")
def test_list_partition_reassignments(client, version):
    for topics in [None, [{"name": name, "partition_indexes": [0, 7]} for name in (client.topic(), "none")]]:
        response = client.call("ListPartitionReassignments", {"topics": topics}, version)
        assert (response.error_code, response.topics) == (Error.NONE, [])


@every_version("DescribeProducers")
def test_describe_producers(client, version):
    topic, producer = client.topic(), client.producer()
    client.append(topic, batch([Record(b"a", time=5), Record(b"b", time=7)], producer=producer, sequence=0))

    def describe(*indexes):
        request = {"topics": [{"name": topic, "partition_indexes": list(indexes)}]}
        return client.call("DescribeProducers", request, version).topics[0].partitions

    known, unknown = describe(0, 7)
    [state] = known.active_producers
    assert (state.producer_id, state.last_sequence, state.last_timestamp) == (producer.producer_id, 1, 7)
    assert (state.producer_epoch, state.coordinator_epoch, state.current_txn_start_offset) == (0, -1, -1)
    assert unknown.error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert [each.error_code for each in describe(0, 0)] == [Error.INVALID_REQUEST] * 2


@every_version("DescribeQuorum")
def test_describe_quorum(client, version):
    node = client.call("DescribeCluster").controller_id
    (quorum,) = client.call("DescribeQuorum", QUORUM, version).topics[0].partitions
    assert (quorum.error_code, quorum.leader_id) == (Error.NONE, node)
    assert [voter.replica_id for voter in quorum.current_voters] == [node]
    other = {"topics": [{"topic_name": "other", "partitions": [{"partition_index": 0}]}]}
    (unknown,) = client.call("DescribeQuorum", other, version).topics[0].partitions
    assert unknown.error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


@pytest.fixture
def group(client):
    return Group(client).ready()


@every_version("FindCoordinator")
@pytest.mark.usefixtures("group")
def test_find_coordinator(client, address, version):
    response = client.call("FindCoordinator", {"key": "a", "coordinator_keys": ["a", "b"]}, version)
    assert version < 4 or [entry.key for entry in response.coordinators] == ["a", "b"]
    for entry in [response] if version < 4 else response.coordinators:
        assert (entry.error_code, f"{entry.host}:{entry.port}") == (Error.NONE, address)


@every_version("JoinGroup")
def test_join_group(other, group, version):
    leader, static = Member(group), Member(group, other, instance="i")
    if version >= 4:
        assert leader.join(version).error_code == Error.MEMBER_ID_REQUIRED
    assert leader.join(version).generation_id == 1
    static.send_join()
    leader.await_rebalance()
    response = leader.join(version)
    assert static.joined().leader == response.leader == leader.id
    assert (response.error_code, response.generation_id, response.protocol_name) == (Error.NONE, 2, "range")
    members = {member.member_id: member for member in response.members}
    assert members.keys() == {leader.id, static.id}
    assert members[static.id].metadata == subscription("t")
    assert version < 5 or members[static.id].group_instance_id == "i"
    assert version < 7 or response.protocol_type == "consumer"
    refused = Member(group).join(version, member_id="stranger")
    assert (refused.error_code, refused.generation_id) == (Error.UNKNOWN_MEMBER_ID, -1)


@every_version("SyncGroup")
def test_sync_group(group, version):
    member = Member(group).get_id()
    member.join()
    names = {"protocol_type": "consumer", "protocol_name": "range"}
    assert member.sync(None, version, generation_id=7, **names).error_code == Error.ILLEGAL_GENERATION
    response = member.sync({member: b"share"}, version, **names)
    assert (response.error_code, response.assignment) == (Error.NONE, b"share")
    if version >= 5:
        assert (response.protocol_type, response.protocol_name) == ("consumer", "range")
        wrong = member.sync(None, version, **names | {"protocol_name": "other"})
        assert wrong.error_code == Error.INCONSISTENT_GROUP_PROTOCOL


@every_version("Heartbeat")
def test_heartbeat(group, version):
    assert Member(group).join_and_sync().heartbeat(version) == Error.NONE
    assert Member(group).heartbeat(version) == Error.UNKNOWN_MEMBER_ID


@every_version("LeaveGroup")
def test_leave_group(group, version):
    member = Member(group).join_and_sync()
    assert [member.leave(version), member.leave(version)] == [Error.NONE, Error.UNKNOWN_MEMBER_ID]
    assert group.describe().group_state == "Empty"


@every_version("OffsetCommit")
def test_offset_commit(client, group, version):
    member = Member(group, topic=client.topic()).join_and_sync()
    assert member.commit(5, version, metadata="note") == Error.NONE
    assert member.commit(6, version, partition=7) == Error.UNKNOWN_TOPIC_OR_PARTITION
    (entry,) = group.entries().values()
    assert (entry.committed_offset, entry.metadata) == (5, "note")
    assert entry.committed_leader_epoch == (4 if version >= 6 else -1)


@every_version("OffsetFetch")
def test_offset_fetch(client, group, version):
    def fetch(topics):
        asked = {"group_id": group.name, "topics": topics}
        response = client.call("OffsetFetch", {**asked, "groups": [asked]}, version)
        response = response if version < 8 else response.groups[0]
        assert version < 2 or response.error_code == Error.NONE
        assert [each.name for each in response.topics] == [topic]
        return sorted(response.topics[0].partitions, key=lambda each: each.partition_index)

    topic = client.topic(2)
    group.commit(topic, 5, metadata="note")
    stored, absent = fetch([{"name": topic, "partition_indexes": [0, 1]}])
    assert (stored.error_code, stored.committed_offset, stored.metadata) == (Error.NONE, 5, "note")
    assert (absent.error_code, absent.committed_offset, absent.metadata) == (Error.NONE, -1, "")
    assert version < 5 or (stored.committed_leader_epoch, absent.committed_leader_epoch) == (4, -1)
    assert version < 2 or fetch(None) == [stored]


@every_version("OffsetDelete")
def test_offset_delete(client, group, version):
    read, unread = client.topic(), client.topic()
    topics = [{"name": name, "partitions": [{"partition_index": 0}]} for name in (read, unread, "none")]
    request = {"group_id": group.name, "topics": topics}
    assert client.call("OffsetDelete", request, version).error_code == Error.GROUP_ID_NOT_FOUND
    assert group.commit(read, 1) == group.commit(unread, 1) == Error.NONE
    Member(group, topic=read).join_and_sync()
    response = client.call("OffsetDelete", request, version)
    assert {topic.name: topic.partitions[0].error_code for topic in response.topics} == {
        read: Error.GROUP_SUBSCRIBED_TO_TOPIC,
        unread: Error.NONE,
        "none": Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert group.offsets() == {(read, 0): 1}


@every_version("ListGroups")
def test_list_groups(client, group, version):
    def listed(**filters):
        until(lambda: client.call("ListGroups").error_code == Error.NONE, "every coordinator to load")
        return [it for it in client.call("ListGroups", filters, version).groups if it.group_id == group.name]

    Member(group).join_and_sync()
    (entry,) = listed()
    assert entry.protocol_type == "consumer"
    if version >= 4:
        assert entry.group_state == "Stable"
        assert (listed(states_filter=["Stable"]), listed(states_filter=["Empty"])) == ([entry], [])
    if version >= 5:
        assert entry.group_type == "classic"
        assert (listed(types_filter=["Classic"]), listed(types_filter=["consumer"])) == ([entry], [])


@every_version("DescribeGroups")
def test_describe_groups(group, version):
    absent = group.describe(version)
    assert (absent.error_code, absent.group_state) == (Error.GROUP_ID_NOT_FOUND * (version >= 6), "Dead")
    member = Member(group, instance="i").join_and_sync()
    response = group.describe(version)
    assert (response.group_state, response.protocol_type, response.protocol_data) == (
        "Stable",
        "consumer",
        "range",
    )
    (entry,) = response.members
    assert (entry.member_id, entry.client_id, entry.client_host) == (member.id, "e2e", "/127.0.0.1")
    assert (entry.member_metadata, entry.member_assignment) == (subscription("t"), b"all")
    assert version < 4 or entry.group_instance_id == "i"


@every_version("ConsumerGroupHeartbeat")
def test_consumer_group_heartbeat(client, group, version):
    topic = client.topic(2)
    # Before version 1, the coordinator chooses the member's id.
    member = ConsumerMember(group, topic).join(version, member_id="own" * version)
    assert member.id == "own" if version else member.id
    assert member.assignment == [{"topic_id": client.describe(topic).topic_id, "partitions": [0, 1]}]
    response = member.heartbeat(version, topic_partitions=member.assignment)
    assert (response.error_code, response.assignment) == (Error.NONE, None)
    assert min(response.member_epoch, response.heartbeat_interval_ms) > 0


@every_version("ConsumerGroupDescribe")
def test_consumer_group_describe(client, group, version):
    assert group.describe_consumers(version).error_code == Error.GROUP_ID_NOT_FOUND
    member = ConsumerMember(group, client.topic(2), instance="i").join(server_assignor="range", rack_id="r")
    response = group.describe_consumers(version)
    assert (response.group_state, response.assignor_name) == ("Stable", "range")
    (entry,) = response.members
    assert response.group_epoch == response.assignment_epoch == entry.member_epoch == member.epoch
    assert (entry.member_id, entry.instance_id, entry.rack_id) == (member.id, "i", "r")
    assert (entry.client_id, entry.client_host) == ("e2e", "/127.0.0.1")
    assert (entry.subscribed_topic_names, entry.assignment) == ([member.topic], entry.target_assignment)
    assert [(it.topic_name, it.partitions) for it in entry.assignment.topic_partitions] == [
        (member.topic, [0, 1])
    ]
    assert version < 1 or entry.member_type == 1


@every_version("DeleteGroups")
def test_delete_groups(client, group, version):
    member = Member(group, topic=client.topic()).join_and_sync()
    assert (member.commit(4), group.delete(version)) == (Error.NONE, Error.NON_EMPTY_GROUP)
    member.leave()
    assert [group.delete(version), group.delete(version)] == [Error.NONE, Error.GROUP_ID_NOT_FOUND]
    assert group.offsets() == {}


@pytest.fixture
def queue(client):
    return ShareGroup(client).ready()


@pytest.fixture
def worker(client, queue):
    """The only member of a share group that has three records to do."""
    topic = client.topic()
    client.append(topic, batch([b"a", b"b", b"c"]))
    assert queue.alter(topic, {0: 0}).error_code == Error.NONE
    return Worker(queue, topic).join()


@every_version("ShareGroupHeartbeat")
def test_share_group_heartbeat(client, queue, version):
    worker = Worker(queue, client.topic(2))
    assert worker.heartbeat(version, member_epoch=1).error_code == Error.UNKNOWN_MEMBER_ID
    assert worker.join(version).partitions == [0, 1]
    response = worker.heartbeat(version)
    assert (response.error_code, response.member_id, response.assignment) == (Error.NONE, worker.id, None)
    assert min(response.member_epoch, response.heartbeat_interval_ms) > 0
    assert worker.heartbeat(version, member_epoch=worker.epoch + 1).error_code == Error.FENCED_MEMBER_EPOCH
    assert worker.heartbeat(version, member_epoch=-1).member_epoch == -1


@every_version("ShareGroupDescribe")
def test_share_group_describe(client, queue, version):
    assert queue.describe_workers(version).error_code == Error.GROUP_ID_NOT_FOUND
    worker = Worker(queue, client.topic(2)).join(rack_id="r")
    response = queue.describe_workers(version)
    assert (response.group_id, response.group_state, response.assignor_name) == (
        queue.name,
        "Stable",
        "simple",
    )
    (entry,) = response.members
    assert response.group_epoch == response.assignment_epoch == entry.member_epoch == worker.epoch
    assert (entry.member_id, entry.rack_id, entry.subscribed_topic_names) == (worker.id, "r", [worker.topic])
    assert (entry.client_id, entry.client_host) == ("e2e", "/127.0.0.1")
    assert [vars(it) for it in entry.assignment.topic_partitions] == [
        {"topic_id": worker.topic_id, "topic_name": worker.topic, "partitions": [0, 1]}
    ]


@every_version("ShareFetch")
def test_share_fetch(worker, version):
    worker.version = version
    assert [job.value for job in worker.take(3)] == [b"a", b"b", b"c"]
    response = worker.ask({0: ACCEPT, 1: RELEASE})
    assert (response.error_code, response.acquisition_lock_timeout_ms) == (Error.NONE, 30_000)
    (topic,) = response.responses
    (partition,) = topic.partitions
    assert (topic.topic_id, partition.error_code, partition.acknowledge_error_code) == (worker.topic_id, 0, 0)
    assert tries(worker.jobs_in(response) or worker.take(1)) == [(1, 2)]


@every_version("ShareAcknowledge")
def test_share_acknowledge(worker, version):
    worker.version = version
    worker.take(3)
    response = worker.tell({0: ACCEPT, 1: RELEASE})
    (topic,) = response.responses
    assert (response.error_code, topic.topic_id) == (Error.NONE, worker.topic_id)
    assert [(it.partition_index, it.error_code) for it in topic.partitions] == [(0, Error.NONE)]
    assert version < 2 or response.acquisition_lock_timeout_ms == 30_000
    assert worker.acknowledge({1: ACCEPT}) == Error.INVALID_RECORD_STATE
    assert worker.acknowledge({2: RENEW}) == (Error.NONE if version >= 2 else Error.INVALID_REQUEST)


@every_version("DescribeShareGroupOffsets")
def test_describe_share_group_offsets(client, queue, version):
    topic = client.topic(2)
    client.append(topic, batch([b"a", b"b", b"c"]))
    assert queue.alter(topic, {0: 1}).error_code == Error.NONE
    response = queue.describe_offsets([{"topic_name": topic, "partitions": [0, 1]}], version)
    assert (response.error_code, response.group_id) == (Error.NONE, queue.name)
    (entry,) = response.topics
    assert (entry.topic_name, entry.topic_id) == (topic, client.describe(topic).topic_id)
    assert [(it.error_code, it.start_offset) for it in entry.partitions] == [(0, 1), (0, -1)]
    assert version < 1 or [it.lag for it in entry.partitions] == [2, -1]
    assert [it.partitions for it in queue.describe_offsets(None, version).topics] == [entry.partitions[:1]]


@every_version("AlterShareGroupOffsets")
def test_alter_share_group_offsets(client, queue, version):
    topic = client.topic()
    client.append(topic, batch([b"a", b"b"]))
    (entry,) = queue.alter(topic, {0: 1, 7: 1}, version).responses
    assert (entry.topic_name, entry.topic_id) == (topic, client.describe(topic).topic_id)
    codes = {it.partition_index: it.error_code for it in entry.partitions}
    assert codes == {0: Error.NONE, 7: Error.UNKNOWN_TOPIC_OR_PARTITION}
    assert queue.starts() == {(topic, 0): 1}


@every_version("DeleteShareGroupOffsets")
def test_delete_share_group_offsets(client, queue, version):
    topic = client.topic()
    assert queue.delete_offsets([topic], version).error_code == Error.GROUP_ID_NOT_FOUND
    assert queue.alter(topic, {0: 0}).error_code == Error.NONE
    codes = {it.topic_name: it.error_code for it in queue.delete_offsets([topic, "none"], version).responses}
    assert codes == {topic: Error.NONE, "none": Error.UNKNOWN_TOPIC_OR_PARTITION}
    assert queue.starts() == {}


@pytest.fixture
def producer(client):
    return Producer(client).start()


def fenced(producer, version):
    """Starts a successor, and gives the code by which this version learns of it."""
    Producer(producer.client, producer.name).start()
    return Error.PRODUCER_FENCED if version >= 2 else Error.INVALID_PRODUCER_EPOCH


@every_version("InitProducerId")
def test_init_producer_id_of_a_transactional_producer(client, version):
    first = Producer(client).start(version)
    second = Producer(client, first.name).start(version)
    assert (first.producer_epoch, second.producer_epoch, second.producer_id) == (0, 1, first.producer_id)
    if version >= 3:
        assert second.start(version).producer_epoch == 2
        code = first.ask_for_epoch(version).error_code
        assert code == (Error.PRODUCER_FENCED if version >= 4 else Error.INVALID_PRODUCER_EPOCH)


@every_version("AddPartitionsToTxn")
def test_add_partitions_to_txn(client, producer, version):
    topic = client.topic(2)
    refused = producer.add_partitions(topic, [0, 7], version)
    assert refused == {0: Error.OPERATION_NOT_ATTEMPTED, 7: Error.UNKNOWN_TOPIC_OR_PARTITION}
    assert producer.describe().transaction_state == "Empty"
    assert producer.add_partitions(topic, [0, 1], version) == {0: Error.NONE, 1: Error.NONE}
    assert [(each.topic, sorted(each.partitions)) for each in producer.describe().topics] == [(topic, [0, 1])]
    assert fenced(producer, version) == producer.add(topic, version=version)


@every_version("AddOffsetsToTxn")
def test_add_offsets_to_txn(client, producer, group, version):
    assert producer.add_offsets(group, version) == Error.NONE
    index = partition_for(group.name, len(client.describe(OFFSETS).partitions))
    assert [(each.topic, each.partitions) for each in producer.describe().topics] == [(OFFSETS, [index])]
    assert fenced(producer, version) == producer.add_offsets(group, version)


@every_version("TxnOffsetCommit")
def test_txn_offset_commit(client, producer, group, version):
    topic = client.topic()
    assert producer.add_offsets(group) == producer.commit_offset(group, topic, 5, 0, version) == Error.NONE
    assert producer.commit_offset(group, topic, 6, 7, version) == Error.UNKNOWN_TOPIC_OR_PARTITION
    producer.finish(commit=True)
    (entry,) = group.entries().values()
    assert (entry.committed_offset, entry.metadata) == (5, "note")
    assert entry.committed_leader_epoch == (4 if version >= 2 else -1)
    Producer(client, producer.name).start()
    assert producer.commit_offset(group, topic, 8, 0, version) == Error.INVALID_PRODUCER_EPOCH


@every_version("EndTxn")
@pytest.mark.parametrize("commit", [True, False])
def test_end_txn(client, producer, version, commit):
    assert producer.end(commit or version >= 5, version) == Error.INVALID_TXN_STATE
    assert producer.send(client.topic(), [b"a"]).end(commit, version) == Error.NONE
    producer.await_state("CompleteCommit" if commit else "CompleteAbort")
    assert producer.end(commit, version) == Error.NONE
    assert producer.end(not commit, version) == Error.INVALID_TXN_STATE
    assert fenced(producer, version) == producer.end(commit, version)


@every_version("DescribeTransactions")
def test_describe_transactions(client, producer, version):
    topic, before = client.topic(), now_ms()
    response = producer.send(topic, [b"a"]).describe(version)
    assert (response.error_code, response.transactional_id) == (Error.NONE, producer.name)
    assert (response.transaction_state, response.transaction_timeout_ms) == ("Ongoing", producer.timeout_ms)
    assert (response.producer_id, response.producer_epoch) == (producer.producer_id, 0)
    assert before <= response.transaction_start_time_ms <= now_ms()
    assert [(each.topic, each.partitions) for each in response.topics] == [(topic, [0])]
    assert Producer(client).ready().describe(version).error_code == Error.TRANSACTIONAL_ID_NOT_FOUND


@every_version("ListTransactions")
def test_list_transactions(client, producer, version):
    def listed(**filters):
        response = client.call("ListTransactions", filters, version)
        own = [each for each in response.transaction_states if each.transactional_id == producer.name]
        return [(each.producer_id, each.transaction_state) for each in own]

    until(lambda: client.call("ListTransactions").error_code == Error.NONE, "every coordinator to load")
    producer.send(client.topic(), [b"a"])
    own = [(producer.producer_id, "Ongoing")]
    assert listed() == listed(state_filters=["Ongoing"], producer_id_filters=[producer.producer_id]) == own
    assert listed(state_filters=["Empty"]) == listed(producer_id_filters=[producer.producer_id + 1]) == []
    response = client.call("ListTransactions", {"state_filters": ["Odd"]}, version)
    assert (response.unknown_state_filters, response.transaction_states) == (["Odd"], [])
    if version >= 1:
        until(lambda: listed(duration_filter=1) == own, "the transaction to be a millisecond old")
        assert listed(duration_filter=3_600_000) == []
    if version >= 2:
        assert listed(transactional_id_pattern=producer.name[:-1] + ".") == own
        assert listed(transactional_id_pattern=producer.name[:-1]) == []
        response = client.call("ListTransactions", {"transactional_id_pattern": "("}, version)
        assert (response.error_code, response.transaction_states) == (Error.INVALID_REGULAR_EXPRESSION, [])


@every_version("DescribeProducers")
def test_describe_producers_in_a_transaction(client, producer, version):
    def describe():
        request = {"topics": [{"name": topic, "partition_indexes": [0]}]}
        (state,) = client.call("DescribeProducers", request, version).topics[0].partitions[0].active_producers
        return state.producer_id, state.current_txn_start_offset, state.coordinator_epoch >= 0

    topic = client.topic()
    client.append(topic, batch([b"before"]))
    producer.send(topic, [b"a"])
    assert describe() == (producer.producer_id, 1, False)
    producer.finish(commit=True)
    assert describe() == (producer.producer_id, -1, True)


@every_version("DescribeLogDirs")
def test_describe_log_dirs(client, version):
    topic, records = client.topic(2), batch([b"value"])
    client.append(topic, records, 1)
    named = [{"topic": topic, "partitions": [1, 9]}, {"topic": fresh_name(), "partitions": [0]}]
    for topics, sizes in [(named, {1: len(records)}), (None, {0: 0, 1: len(records)})]:
        (directory,) = client.call("DescribeLogDirs", {"topics": topics}, version).results
        found = [it for each in directory.topics if each.name == topic for it in each.partitions]
        assert {it.partition_index: it.partition_size for it in found} == sizes
        assert directory.log_dir.startswith("/")
        assert version < 4 or 0 < directory.usable_bytes <= directory.total_bytes


@every_version("AlterReplicaLogDirs")
def test_a_replica_moves_only_to_the_one_directory(client, version):
    def move(path):
        request = {"dirs": [{"path": path, "topics": [{"name": topic, "partitions": [0, 1]}]}]}
        (result,) = client.call("AlterReplicaLogDirs", request, version).results
        return result.topic_name, {it.partition_index: it.error_code for it in result.partitions}

    topic = client.topic()
    own = client.call("DescribeLogDirs", {"topics": []}).results[0].log_dir
    assert move(own) == (topic, {0: Error.NONE, 1: Error.UNKNOWN_TOPIC_OR_PARTITION})
    assert move(own + "-other") == (topic, dict.fromkeys([0, 1], Error.LOG_DIR_NOT_FOUND))
