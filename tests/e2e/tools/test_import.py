"""`ringlane import`, of directories that are built here in the shape that Kafka gives them."""

import base64
import fcntl
import json
import shutil
import struct
import subprocess
import uuid
import zlib
from contextlib import closing
from types import SimpleNamespace

import confluent_kafka
import pytest

from harness import TIMEOUT_SECONDS
from harness.client import EARLIEST, LATEST, fetch_request, fetched
from harness.errors import Error
from harness.records import CODECS, CONTROL, Record, batch, batches, flip_a_bit
from harness.schema import encode_unsigned

CLUSTER_ID = "Af0owGJ9UPzYagkJqjtROQ"
NODE_ID = 7
TRANSACTIONAL = 16
BEGIN, END, ABORT = (bytes([1, kind, 0, 0]) for kind in (23, 24, 25))


def id_of(topic):
    return uuid.uuid5(uuid.NAMESPACE_OID, topic).bytes


def text(value):
    return b"\0" if value is None else encode_unsigned(len(value) + 1) + value.encode()


def topic_records(name, partitions=1, epoch=0):
    nodes = b"\2" + struct.pack(">i", NODE_ID)
    state = id_of(name) + nodes + nodes + b"\1\1" + struct.pack(">iii", NODE_ID, epoch, 0) + b"\0"
    each = [b"\1\3\0" + struct.pack(">i", index) + state for index in range(partitions)]
    return [b"\1\2\0" + text(name) + id_of(name) + b"\0", *each]


def setting(resource, key, value, kind=2):
    return b"\1\4\0" + bytes([kind]) + text(resource) + text(key) + text(value) + b"\0"


def election(name):
    return b"\1\5\0" + struct.pack(">i", 0) + id_of(name) + b"\1\1\4" + struct.pack(">i", NODE_ID)


def stored(base, records, epoch=0, **options):
    raw = batch(records, base=base, **options)
    return raw[:12] + struct.pack(">i", epoch) + raw[16:]


class Kafka:
    """A log directory after a clean stop."""

    def __init__(self, path):
        self.path, self.next = path, 0
        self.metadata = path / "__cluster_metadata-0"
        self.metadata.mkdir(parents=True)
        (path / "meta.properties").write_text(f"#\nnode.id={NODE_ID}\nversion=1\ncluster.id={CLUSTER_ID}\n")
        (path / ".kafka_cleanshutdown").touch()
        self.commit([Record(b"\0", b"\0\0\0\2")], flags=CONTROL)

    def commit(self, records, **options):
        with (self.metadata / f"{0:020}.log").open("ab") as log:
            log.write(stored(self.next, records, **options))
        self.next += len(records)

    def topic(self, name, *segments, partitions=1, settings=None):
        """Each partition gets the same segments, which are (base offset, bytes)."""
        self.commit(topic_records(name, partitions) + [setting(name, *each) for each in settings or []])
        for index in range(partitions):
            self.directory(name, index, segments or [(0, stored(0, [name.encode()]))])

    def directory(self, name, index, segments):
        directory = self.path / f"{name}-{index}"
        directory.mkdir()
        written_id = base64.urlsafe_b64encode(id_of(name)).decode().rstrip("=")
        (directory / "partition.metadata").write_text(f"version: 0\ntopic_id: {written_id}")
        for base, data in segments:
            (directory / f"{base:020}.log").write_bytes(data)

    def checkpoint(self, kind, topic, offset):
        (self.path / f"{kind}-offset-checkpoint").write_text(f"0\n1\n{topic} 0 {offset}\n")

    def contents(self):
        return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in self.path.rglob("*")}


@pytest.fixture
def kafka(tmp_path):
    return Kafka(tmp_path / "kafka")


@pytest.fixture
def target(brokers):
    return brokers()


def command(kafka, target):
    return [target.binary, "import", kafka.path, "--data-dir", target.data_dir, "--json"]


def take(kafka, target, status=0, properties=None):
    """The report, or the error if the import could not run. `properties` is the text of Kafka's settings."""
    words, file = command(kafka, target), kafka.path.with_name("server.properties")
    if properties is not None:
        file.write_text(properties)
        words += ["--config", file]
    done = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status == 2 else SimpleNamespace(**json.loads(done.stdout))


def offsets_and_values(client, topic, at=0):
    found = []
    while at < client.end_offset(topic):
        got = batches(client.fetch(topic, at).records)
        found += [(record.offset, record.value) for each in got for record in each.records]
        at = got[-1].last + 1
    return found


def test_topics_come_with_their_ids_settings_and_bytes(kafka, target):
    coded = [stored(2 * n, [b"a", codec.encode()], codec=codec) for n, codec in enumerate(CODECS)]
    segments = [(0, b"".join(coded[:3])), (6, b"".join(coded[3:]))]
    kafka.topic("t", *segments, partitions=2, settings=[("max.message.bytes", "500")])
    kafka.topic("__consumer_offsets", settings=[("cleanup.policy", "compact")])
    before = kafka.contents()
    report = take(kafka, target, properties="node.id=1")
    assert (len(report.imported), report.warnings) == (3, [])
    assert kafka.contents() == before
    assert subprocess.run([target.binary, "log", "verify", target.data_dir]).returncode == 0

    client = target.start().client()
    cluster = client.call("Metadata", {"topics": []})
    assert (cluster.cluster_id, cluster.brokers[0].node_id) == (CLUSTER_ID, NODE_ID)
    assert client.describe("t").topic_id.bytes == id_of("t")
    assert [each.raw for each in client.read_batches("t", 1)] == coded
    assert client.read_values("__consumer_offsets") == [b"__consumer_offsets"]
    assert client.produce("t", batch([bytes(600)])).error_code == Error.MESSAGE_TOO_LARGE
    assert "WARN" not in target.log


def test_metadata_is_the_newest_snapshot_and_the_committed_records_after_it(kafka, target):
    kafka.commit(topic_records("only-in-the-old-log"))
    snapshot = [*topic_records("t"), setting("t", "max.message.bytes", "100"), *topic_records("gone")]
    (kafka.metadata / f"{kafka.next:020}-0000000001.checkpoint").write_bytes(stored(0, snapshot))
    (kafka.metadata / f"{1:020}-0000000001.checkpoint").write_bytes(stored(0, topic_records("older")))
    kafka.directory("t", 0, [(0, b"")])
    kafka.commit([BEGIN, setting("t", "max.message.bytes", None), b"\1\x09\0" + id_of("gone") + b"\0", END])
    kafka.commit([BEGIN, *topic_records("aborted"), ABORT, BEGIN, *topic_records("unfinished")])
    take(kafka, target)
    client = target.start().client()
    assert [topic.name for topic in client.call("Metadata", {"topics": None}).topics] == ["t"]
    assert client.append("t", batch([bytes(600)])) == 0


@pytest.mark.parametrize(("in_batch", "elections", "block_end"), [(9, 2, 1000), (1, 5, 9000)])
def test_epochs_and_producer_ids_start_above_kafkas(kafka, target, in_batch, elections, block_end):
    old = SimpleNamespace(producer_id=4000, producer_epoch=0)
    kafka.topic("t", (0, stored(0, [b"old"], in_batch, producer=old, sequence=0)))
    kafka.commit([election("t")] * elections + [b"\1\x0f\0" + struct.pack(">iqq", 7, 0, block_end) + b"\0"])
    take(kafka, target)
    client = target.start().client()
    assert client.describe("t").partitions[0].leader_epoch == max(in_batch, elections) + 1
    producer = client.producer()
    assert producer.producer_id >= max(4001, block_end)
    assert client.append("t", batch([b"new"], producer=producer, sequence=0)) == 1
    assert client.append("t", batch([b"old"], producer=old, sequence=0)) == 0


def test_a_start_inside_a_batch_and_the_gaps_of_compaction_are_kept(kafka, target):
    kafka.topic("trimmed", (0, stored(0, [b"a"])), (1, stored(1, [b"b", b"c"])))
    kafka.checkpoint("log-start", "trimmed", 2)
    a, b, c = ([Record(value, key=value)] for value in (b"a", b"b", b"c"))
    segments = [(0, stored(3, a)), (10, stored(12, b) + stored(20, c))]
    kafka.topic("compacted", *segments, settings=[("cleanup.policy", "compact")])
    take(kafka, target)
    client = target.start().client()
    assert client.offset_at("trimmed", EARLIEST).offset == 2
    assert client.fetch("trimmed", 1).error_code == Error.OFFSET_OUT_OF_RANGE
    assert offsets_and_values(client, "compacted") == [(3, b"a"), (12, b"b"), (20, b"c")]


def in_transaction(offset, producer, value):
    identity = SimpleNamespace(producer_id=producer, producer_epoch=0)
    return stored(offset, [value], producer=identity, sequence=offset, flags=TRANSACTIONAL)


def marker(offset, producer, commit):
    identity = SimpleNamespace(producer_id=producer, producer_epoch=0)
    record = Record(struct.pack(">hi", 0, 3), key=struct.pack(">hh", 0, commit))
    return stored(offset, [record], producer=identity, flags=TRANSACTIONAL | CONTROL)


@pytest.fixture
def with_transactions(kafka, target):
    """An abort and a commit that cross segments, and a transaction that is open since offset 6."""
    first = in_transaction(0, 1, b"aborted") + in_transaction(1, 2, b"committed")
    second = marker(2, 1, False) + in_transaction(3, 1, b"again") + marker(4, 2, True) + marker(5, 1, True)
    kafka.topic("t", (0, first), (2, second + in_transaction(6, 2, b"open") + stored(7, [b"plain"])))
    [warning] = take(kafka, target, properties="node.id=1").warnings
    assert warning.startswith("t-0 has a transaction open since offset 6")
    return target


def consume_to_the_end(address, isolation):
    settings = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    settings |= {"bootstrap.servers": address, "isolation.level": isolation}
    with closing(confluent_kafka.Consumer(settings)) as consumer:
        consumer.assign([confluent_kafka.TopicPartition("t", 0, confluent_kafka.OFFSET_BEGINNING)])
        while not (message := consumer.poll(TIMEOUT_SECONDS)).error():
            yield message.value().decode()


def test_transactions_read_back_at_both_isolation_levels(with_transactions):
    broker = with_transactions.start()
    assert list(consume_to_the_end(broker.address, "read_committed")) == ["committed", "again"]
    everything = ["aborted", "committed", "again", "open", "plain"]
    assert list(consume_to_the_end(broker.address, "read_uncommitted")) == everything

    client = broker.client()
    for level, end, aborted in [(0, 8, []), (1, 6, [(1, 0)])]:
        response = client.fetch("t", 1, isolation_level=level)
        assert (response.last_stable_offset, response.high_watermark) == (6, 8)
        assert [(each.producer_id, each.first_offset) for each in response.aborted_transactions] == aborted
        assert batches(client.fetch("t", 2, isolation_level=level).records)[-1].last == end - 1
        topics = [{"name": "t", "partitions": [{"partition_index": 0, "timestamp": LATEST}]}]
        found = client.call("ListOffsets", {"replica_id": -1, "isolation_level": level, "topics": topics})
        assert found.topics[0].partitions[0].offset == end
    described = client.call("DescribeProducers", {"topics": [{"name": "t", "partition_indexes": [0]}]}, 0)
    producers = described.topics[0].partitions[0].active_producers
    assert [(each.coordinator_epoch, each.current_txn_start_offset) for each in producers] == [
        (3, -1),
        (3, 6),
    ]
    outside = batch([b"x"], producer=SimpleNamespace(producer_id=2, producer_epoch=0), sequence=7)
    assert client.produce("t", outside).error_code == Error.INVALID_TXN_STATE


def test_a_fetch_session_hears_of_a_stable_offset_that_moves(with_transactions):
    client = with_transactions.start().client()
    opened = client.call("Fetch", fetch_request("t", [(0, 8)], isolation_level=1, session_epoch=0))
    again = fetch_request("t", [], isolation_level=1, session_id=opened.session_id)
    assert fetched(client.call("Fetch", again | {"session_epoch": 1})) == []
    topics = [{"name": "t", "partitions": [{"partition_index": 0, "offset": 7}]}]
    client.call("DeleteRecords", {"topics": topics, "timeout_ms": 30_000})
    [update] = fetched(client.call("Fetch", again | {"session_epoch": 2}))
    assert update.last_stable_offset == 7


def test_the_log_tools_know_transactions(with_transactions):
    def run(*arguments):
        command = [with_transactions.binary, "log", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)

    directory = with_transactions.data_dir / "t-0"
    [index] = directory.glob("*.txnindex")
    intact = index.read_bytes()
    assert "producer_id=1 first_offset=0 last_offset=2 last_stable_offset=1" in run("dump", index).stdout
    assert "\nabort coordinator_epoch=3\n" in run("dump", directory).stdout
    verified = run("verify", directory)
    assert (verified.returncode, "producer 2 began at offset 6 is still open" in verified.stdout) == (0, True)
    index.write_bytes(flip_a_bit(intact))
    verified = run("verify", directory)
    assert (verified.returncode, index.name in verified.stdout) == (1, True)
    assert (run("repair", with_transactions.data_dir, "--yes").returncode, index.read_bytes()) == (0, intact)

    segment = index.with_suffix(".log")
    cut = len(marker(2, 1, False))
    segment.write_bytes(flip_a_bit(segment.read_bytes()[:cut]) + segment.read_bytes()[cut:])
    assert "offset 2 held a transaction's marker" in run("verify", directory).stdout
    index.unlink()
    assert (
        "producer 1 began at offset 0 may have lost records or its marker" in run("verify", directory).stdout
    )


def old_format():
    message = struct.pack(">bbqii", 1, 0, 0, -1, 3) + b"old"
    return struct.pack(">qiI", 0, len(message) + 4, zlib.crc32(message)) + message


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (old_format(), "message format v1"),
        (flip_a_bit(stored(0, [b"abc"])) + stored(1, [b"d"]), "is damaged at byte 0"),
    ],
    ids=["v1", "damaged"],
)
def test_a_partition_that_cannot_be_taken_is_named_and_the_rest_come(kafka, target, data, cause):
    kafka.topic("bad", (0, data))
    kafka.topic("good")
    (kafka.path / ".kafka_cleanshutdown").unlink()
    [problem] = take(kafka, target, status=1).not_taken
    assert f"bad-0/{0:020}.log" in problem
    assert cause in problem
    client = target.start().client()
    assert client.read_values("good") == [b"good"]
    assert client.describe("bad").error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_a_torn_tail_is_left_out_only_after_an_unclean_stop(kafka, target):
    kafka.topic("t", (0, stored(0, [b"whole"]) + stored(1, [b"torn"])[:-4]))
    assert "is damaged" in take(kafka, target, status=1).not_taken[0]
    (kafka.path / ".kafka_cleanshutdown").unlink()
    assert "torn tail" in take(kafka, target).warnings[-1]
    assert target.start().client().read_values("t") == [b"whole"]


def test_offsets_that_kafkas_files_lack_are_named_and_not_used_again(kafka, target):
    kafka.topic("t", (0, stored(0, [b"a"])), (5, stored(5, [b"b"])))
    kafka.checkpoint("recovery-point", "t", 9)
    gap, tail = take(kafka, target, status=1).not_taken
    assert ("offsets 1 to 4 of t-0" in gap, "offsets 6 to 8 of t-0" in tail) == (True, True)
    client = target.start().client()
    assert offsets_and_values(client, "t") == [(0, b"a"), (5, b"b")]
    assert client.append("t", batch([b"c"])) == 9


def test_a_missing_partition_is_offline_until_a_rerun_finds_it(kafka, target, tmp_path):
    kafka.topic("t", partitions=2)
    (kafka.path / "t-1").rename(tmp_path / "away")
    assert "t-1" in take(kafka, target, status=1).not_taken[0]
    client = target.start().client()
    assert client.produce("t", batch([b"new"]), 1).error_code == Error.KAFKA_STORAGE_ERROR
    client.append("t", batch([b"new"]))
    assert "stop the broker" in take(kafka, target, status=2)
    target.stop()
    (tmp_path / "away").rename(kafka.path / "t-1")
    assert take(kafka, target).already_imported == 1
    client = target.start().client()
    assert (client.read_values("t", 0), client.read_values("t", 1)) == ([b"t", b"new"], [b"t"])


def test_settings_that_have_no_place_are_named_without_their_secrets(kafka, target):
    kafka.topic("t", settings=[("vendor.feature", "on")])
    kafka.commit([setting("", "ssl.key.password", "hunter2", kind=4)])
    named = "\n".join(take(kafka, target, status=1).not_taken)
    assert ("vendor.feature" in named, "ssl.key.password" in named, "hunter2" in named) == (True, True, False)
    assert target.start().client().read_values("t") == [b"t"]


def test_records_that_retention_would_delete_at_once_get_a_warning(kafka, target):
    segments = [(0, stored(0, [Record(b"old", time=1000)])), (1, stored(1, [b"new"]))]
    kafka.topic("expiring", *segments)
    kafka.topic("lasting", *segments, settings=[("retention.ms", "-1")])
    [warning] = take(kafka, target, properties="node.id=1").warnings
    assert warning.startswith("expiring-0: retention will delete its records before offset 1")


def test_without_kraft_metadata_topics_come_from_the_directories(kafka, target):
    kafka.topic("t", partitions=2)
    shutil.rmtree(kafka.metadata)
    (kafka.path / "t-0/partition.metadata").unlink()
    (kafka.path / "meta.properties").write_text(f"version=0\r\nbroker.id=3\r\ncluster.id={CLUSTER_ID}\r\n")
    [problem] = take(kafka, target, status=1).not_taken
    assert "ZooKeeper" in problem
    client = target.start().client()
    assert client.describe("t").topic_id.bytes == id_of("t")
    assert [client.read_values("t", index) for index in (0, 1)] == [[b"t"]] * 2


@pytest.mark.parametrize("lines_before_kill", [1, 3, 8])
def test_a_killed_import_serves_nothing_half_made_and_can_be_run_again(kafka, target, lines_before_kill):
    names = [f"t{number:02}" for number in range(20)]
    for name in names:
        kafka.topic(name, (0, stored(0, [name.encode()], epoch=4)), partitions=2)
    with subprocess.Popen(command(kafka, target), stderr=subprocess.PIPE) as process:
        for _ in range(lines_before_kill):
            assert b"copying" in process.stderr.readline()
        process.kill()
    client = target.start().client()
    for topic in client.call("Metadata", {"topics": None}).topics:
        if client.fetch(topic.name, 0).error_code == Error.NONE:
            assert topic.partitions[0].leader_epoch == 5
    target.stop()
    report = take(kafka, target)
    assert len(report.imported) + report.already_imported == 40
    client = target.start().client()
    assert [client.read_values(name, 1) for name in names] == [[name.encode()] for name in names]


def test_a_running_kafka_is_refused(kafka, target):
    with (kafka.path / ".lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert "Kafka is running" in take(kafka, target, status=2)
    take(kafka, target)


def test_wrong_directories_are_refused(kafka, target):
    target.start().stop()
    assert "another cluster" in take(kafka, target, status=2)
    before = kafka.contents()
    for target.data_dir in (kafka.path, kafka.path / "new/deeper"):
        assert "choose another --data-dir" in take(kafka, target, status=2)
    assert kafka.contents() == before
    (kafka.path / "meta.properties").unlink()
    assert "has no meta.properties" in take(kafka, target, status=2)
