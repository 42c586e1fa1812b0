"""A real file system with no free space."""

import pytest

from harness import fresh_name, until
from harness.broker import PROMPT_MAINTENANCE, Broker
from harness.client import MIB
from harness.errors import Error
from harness.records import batch, batches
from harness.small_disk import small_disk

DISK_BYTES = 48 * MIB
VALUE_BYTES = 90_000


class Writer:
    """An idempotent producer with a topic of its own. It retries what was refused."""

    def __init__(self, client, configs=None):
        self.topic = client.topic(configs={"segment.bytes": MIB, **(configs or {})})
        self.producer, self.values = client.producer(), []

    def write(self, client):
        """Whether the next record was taken."""
        count = len(self.values)
        value = b"%06d" % count * (VALUE_BYTES // 6)
        response = client.produce(self.topic, batch([value], producer=self.producer, sequence=count))
        if response.error_code == Error.KAFKA_STORAGE_ERROR:
            return False
        assert (response.error_code, response.base_offset) == (Error.NONE, count)
        self.values.append(value)
        return True

    def write_until_refused(self, client):
        while self.write(client):
            assert len(self.values) * VALUE_BYTES < 2 * DISK_BYTES, "the disk never filled"

    def resume(self, client):
        """Writes more than a segment."""
        for _ in range(15):
            until(lambda: self.write(client), "writes to resume")

    def verify(self, client, start=0):
        assert client.end_offset(self.topic) == len(self.values)
        assert [record.value for record in client.read_remaining(self.topic)] == self.values[start:]


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    with small_disk(tmp_path / "disk", DISK_BYTES) as mounted:
        yield mounted


@pytest.fixture
def broker(binary, tmp_path, disk):
    with Broker(binary, tmp_path, settings=PROMPT_MAINTENANCE, wrapper=disk.wrapper) as broker:
        broker.data_dir = tmp_path / "disk/data"
        yield broker.start()


@pytest.mark.parametrize("durability", ["fsync", "write"])
def test_refused_writes_leave_nothing_and_writes_resume_once_space_is_free(broker, disk, durability):
    client = broker.client()
    writer, unused = Writer(client, {"durability": durability}), Writer(client)
    writer.resume(client)
    disk.fill()
    writer.write_until_refused(client)
    assert not any(each.write(client) for each in (writer, unused, writer))
    writer.verify(client)
    unused.verify(client)

    disk.free_space()
    writer.resume(client)
    unused.resume(client)
    writer.verify(client)
    assert "offline" not in broker.log
    broker.stop()
    files = [path.read_bytes() for path in sorted((disk.path / f"data/{writer.topic}-0").glob("*.log"))]
    stored = [each for data in files for each in batches(data)]
    assert [each.records[0].value for each in stored] == writer.values
    assert sum(len(each.raw) for each in stored) == sum(map(len, files))


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_the_broker_restarts_while_the_disk_is_full(broker, disk, how):
    client = broker.client()
    writer, small, unused = Writer(client), Writer(client), Writer(client)
    assert small.write(client)
    writer.resume(client)
    disk.fill()
    writer.write_until_refused(client)
    for _ in range(2):
        getattr(broker, how)()
        # Stopping may give preallocated space back.
        disk.fill()
        client = broker.start().client()
        for each in (writer, small, unused):
            each.verify(client)
        writer.write_until_refused(client)
    disk.free_space()
    for each in (writer, small, unused):
        each.resume(client)
        each.verify(client)


def delete_records(client, topic):
    assert client.delete_records(topic, -1).error_code == Error.NONE


def shorten_retention(client, topic):
    client.configure(topic, {"retention.ms": 1})


def delete_topic(client, topic):
    assert client.delete(topic).error_code == Error.NONE


@pytest.mark.parametrize("free", [delete_records, shorten_retention, delete_topic])
@pytest.mark.parametrize("restart", [None, "stop", "kill"])
def test_deleting_on_a_full_disk_frees_space(broker, disk, free, restart):
    client = broker.client()
    # In one segment, so that freeing it needs a new one first.
    hog, writer = Writer(client, {"segment.bytes": 2 * DISK_BYTES}), Writer(client)
    hog.write_until_refused(client)
    disk.fill()
    if restart:
        getattr(broker, restart)()
        disk.fill()
        client = broker.start().client()
        disk.fill()
    assert not writer.write(client)
    free(client, hog.topic)
    writer.resume(client)
    writer.verify(broker.restart("kill"))


def test_a_topic_that_cannot_be_created_can_be_created_later(broker, disk):
    client, name = broker.client(), fresh_name()
    disk.fill()
    assert client.create(name, 4).error_code == Error.KAFKA_STORAGE_ERROR
    assert client.describe(name).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    disk.free_space()
    client.topic(4, name=name)
    assert client.append(name, batch([b"v"]), 3) == 0


def test_a_topic_that_cannot_be_created_leaves_no_directory(broker, disk):
    disk.fill()
    assert broker.client().create("refused", 4).error_code == Error.KAFKA_STORAGE_ERROR
    assert list(disk.path.glob("data/refused-?")) == []
