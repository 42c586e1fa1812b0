"""Code shared by make_format_fixture.py and the tests that open its fixtures."""

import json
import re
import subprocess
import tarfile

from harness import TIMEOUT_SECONDS, until
from harness.client import BROKER
from harness.errors import Error
from harness.groups import Group
from harness.paths import FIXTURES
from harness.records import batches
from harness.security import ACLS_ON, acl_filter, listening
from harness.share import ShareGroup
from harness.transactions import Producer, read_committed, stable_offset

METADATA = "ringlane-metadata"
HOUR_MS = 3_600_000
# However old the data is, nothing in it expires, times out or is compacted during a test.
TIMELESS = {
    "log.initial.task.delay.ms": HOUR_MS,
    "log.cleaner.enable": "false",
    "offsets.retention.check.interval.ms": HOUR_MS,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": HOUR_MS,
    "transaction.remove.expired.transaction.cleanup.interval.ms": HOUR_MS,
}
SETTINGS = TIMELESS | ACLS_ON | listening("SASL_PLAINTEXT")
BUCKET_SETTINGS = TIMELESS | {"restore.point.retention.ms": 100 * 365 * 24 * HOUR_MS}
BUCKET_ARCHIVES = [path.name.removesuffix(".tar.xz") for path in FIXTURES.glob("bucket-*.tar.xz")]
DYNAMIC_SOURCES = {2, 3}


def manifest(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def extract(name, root, prefixes=""):
    """Unpacks the paths of a fixture that start with one of `prefixes`, and returns its manifest."""
    notes = manifest(name)
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        assert sorted(it.name + "/" * it.isdir() for it in tar) == notes["files"]
        tar.extractall(root, [it for it in tar if it.name.startswith(prefixes)])
    return notes


def paths_in(root):
    """Lists the paths under a directory, relative to it. Those of directories end in a slash."""
    return sorted(f"{path.relative_to(root)}{'/' * path.is_dir()}" for path in root.rglob("*"))


def run(binary, *arguments):
    command = [str(part) for part in (binary, *arguments)]
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def survey(broker, credentials):
    """All that clients can learn of what is stored, as JSON with a line of text for each fact."""
    client = broker.client().authenticate(*credentials)
    cluster = client.call("Metadata", {"topics": None})
    (node,) = [each.node_id for each in cluster.brokers]
    return {
        "cluster": f"{cluster.cluster_id}, node {node}",
        "broker_settings": {name or "all": _dynamic_settings(client, name) for name in ("", str(node))},
        "users": _users(client),
        "salt_of_an_unknown_user": _salt(broker.client(), "nobody"),
        "acls": _acls(client),
        "quotas": _quotas(client),
        "topics": {topic.name: _topic(client, topic) for topic in cluster.topics},
        "groups": _groups(client),
        "transactions": _transactions(client),
    }


def survey_of_tiers(broker):
    """Like `survey`, but only what a restore keeps, and what depends on no cache of the bucket."""
    client = broker.client()
    topics = [topic for topic in client.call("Metadata", {"topics": None}).topics if not topic.is_internal]
    found = {"users": _users(client), "groups": _groups(client)}
    for topic in topics:
        name, count = topic.name, len(topic.partitions)
        client.await_leaders(name, count)
        found[name] = {"id": str(topic.topic_id), "settings": client.own_configs(name)}
        for index in range(count):
            records = client.read_remaining(name, index)
            by_time = [client.offset_at(name, it.time, index) for it in records[::10]]
            found[name][f"partition {index}"] = {
                "offsets": f"start {client.start_offset(name, index)}, end {client.end_offset(name, index)}",
                "records": [
                    f"{it.offset} at {it.time}: {it.key} = {it.value.rstrip(b'.')}" for it in records
                ],
                "offsets_by_time": " ".join(f"{it.offset} in epoch {it.leader_epoch}" for it in by_time),
            }
    committed = read_committed(broker.address, "transactions")
    return found | {"committed": " ".join(str(it.offset()) for it in committed)}


def _dynamic_settings(client, name):
    configs = client.describe_configs(name, kind=BROKER).configs
    return {each.name: each.value for each in configs if each.config_source in DYNAMIC_SOURCES}


def _users(client):
    results = client.call("DescribeUserScramCredentials", {"users": None}).results
    return sorted(
        f"{each.user}: mechanism {info.mechanism}, {info.iterations} iterations"
        for each in results
        for info in each.credential_infos
    )


def _salt(client, user):
    client.call("SaslHandshake", {"mechanism": "SCRAM-SHA-256"})
    response = client.call("SaslAuthenticate", {"auth_bytes": f"n,,n={user},r=x".encode()})
    return re.search(b",s=([^,]+)", response.auth_bytes)[1].decode()


def _acls(client):
    return sorted(
        f"{rule.principal} at {rule.host}: permission {rule.permission_type}, operation {rule.operation}, "
        f"kind {on.resource_type}, pattern {on.pattern_type}, name {on.resource_name}"
        for on in client.call("DescribeAcls", acl_filter()).resources
        for rule in on.acls
    )


def _quotas(client):
    return sorted(
        f"{sorted((it.entity_type, it.entity_name) for it in entry.entity)}: {rate.key}={rate.value}"
        for entry in client.call("DescribeClientQuotas", {"components": []}).entries
        for rate in entry.values
    )


def _topic(client, topic):
    client.await_leaders(topic.name, len(topic.partitions))
    found = {"id": str(topic.topic_id), "settings": client.own_configs(topic.name)}
    # A coordinator may write to its state topic at any time. What it loads is under groups and transactions.
    for each in [] if topic.is_internal else topic.partitions:
        found[f"partition {each.partition_index}"] = _partition(client, topic.name, each)
    return found


def _partition(client, topic, state):
    index = state.partition_index
    start, end = client.start_offset(topic, index), client.end_offset(topic, index)
    records, committed = (
        client.read_remaining(topic, index),
        client.fetch(topic, start, index, isolation_level=1),
    )
    stored = batches(client.fetch(topic, start, index).records)
    epochs = sorted({int.from_bytes(each.raw[12:16], "big") for each in stored})
    request = {"topics": [{"name": topic, "partition_indexes": [index]}]}
    producers = client.call("DescribeProducers", request).topics[0].partitions[0].active_producers
    assert committed.error_code == Error.NONE
    return {
        "replicas": f"{state.replica_nodes}, in sync {state.isr_nodes}",
        "offsets": f"start {start}, stable {stable_offset(client, topic, index)}, end {end}",
        "epochs": [f"{it} ends at {client.end_of_epoch(topic, it, index).end_offset}" for it in epochs],
        "codecs": " ".join(sorted({each.codec for each in stored})),
        "records": [f"{it.offset} at {it.time}: {it.key} = {it.value}, {it.headers}" for it in records],
        # These go through the indexes of each segment.
        "offsets_by_time": " ".join(str(client.offset_at(topic, it.time, index).offset) for it in records),
        "aborted": [
            f"{it.producer_id} from {it.first_offset}" for it in committed.aborted_transactions or []
        ],
        "producers": sorted(
            f"{it.producer_id}, epoch {it.producer_epoch}, sequence {it.last_sequence}, "
            f"open from {it.current_txn_start_offset}"
            for it in producers
        ),
    }


def _listed(client, api):
    """Calls a listing API, and retries until every coordinator has loaded its state."""
    return until(
        lambda: (response := client.call(api)).error_code == Error.NONE and response, "the coordinators"
    )


def _groups(client):
    found = {}
    for listed in _listed(client, "ListGroups").groups:
        if listed.group_type == "share":
            found[listed.group_id] = _share_group(ShareGroup(client, listed.group_id))
            continue
        group = Group(client, listed.group_id)
        state = group.describe()
        found[group.name] = {
            "state": f"{state.group_state} {state.protocol_type} {state.protocol_data}".strip(),
            "members": [
                f"{it.member_id}, instance {it.group_instance_id}, client {it.client_id}{it.client_host}: "
                f"{it.member_metadata.hex()} gets {it.member_assignment}"
                for it in state.members
            ],
            "offsets": sorted(
                f"{topic}-{index}: {it.committed_offset}, epoch {it.committed_leader_epoch}, {it.metadata!r}"
                for (topic, index), it in group.entries().items()
            ),
        }
        if listed.group_type == "consumer":
            found[group.name] |= _consumers(group)
    return found


def _consumers(group):
    state = group.describe_consumers()
    return {
        "state": f"{state.group_state}, epochs {state.group_epoch} and {state.assignment_epoch}",
        "members": sorted(map(str, state.members)),
    }


def _share_group(group):
    state = group.describe_workers()
    return {
        "state": f"{state.group_state}, epoch {state.group_epoch}",
        "members": sorted(map(str, state.members)),
        # Held records are not counted apart, since a start releases them at a time of its own.
        "offsets": sorted(
            f"{topic}-{index}: start {it.start_offset}, lag {it.lag}, waiting {it.backlog['waiting']}, "
            f"dead letters {it.backlog['dead_letters']}"
            for (topic, index), it in group.positions().items()
        ),
    }


def _transactions(client):
    listed = _listed(client, "ListTransactions").transaction_states
    return {
        it.transactional_id: f"{it.transaction_state}, producer {it.producer_id}, epoch {it.producer_epoch}, "
        f"time-out {it.transaction_timeout_ms}, {sorted((each.topic, each.partitions) for each in it.topics)}"
        for it in (Producer(client, each.transactional_id).describe() for each in listed)
    }
