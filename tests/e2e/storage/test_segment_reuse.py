"""A busy partition writes its new segments over the files of expired ones."""

import os
import subprocess

import pytest

from harness import until
from harness.broker import PROMPT_MAINTENANCE
from harness.client import MIB
from harness.records import batch

SEGMENT_BYTES = 5 * MIB
CONFIGS = {"segment.bytes": SEGMENT_BYTES, "retention.bytes": SEGMENT_BYTES}


class Writer:
    def __init__(self, broker):
        self.broker, self.client, self.values = broker, broker.client(), []
        self.topic = self.client.topic(1, CONFIGS)

    def files(self, pattern):
        return sorted(self.broker.partition_dir(self.topic).glob(pattern))

    def write(self, size):
        self.values.append(b"%08d" % len(self.values) * (size // 8))
        self.client.append(self.topic, batch(self.values[-1:]))

    def write_until(self, pattern):
        until(lambda: self.files(pattern) or self.write(500_000), f"a {pattern} file")

    def assert_intact(self):
        client = self.broker.client()
        assert client.end_offset(self.topic) == len(self.values)
        records = client.read_remaining(self.topic)
        assert [it.value for it in records] == self.values[records[0].offset :]


@pytest.fixture
def writer(brokers):
    return Writer(brokers(shards=1, settings=PROMPT_MAINTENANCE).start())


def test_a_killed_broker_serves_its_own_records_from_a_reused_file_and_no_others(writer):
    writer.write_until("*.reused")
    for size in [100, 300_000, 100]:
        writer.write(size)
    writer.broker.kill()
    (marker,) = writer.files("*.reused")
    assert marker.with_suffix(".log").stat().st_size > 4 * MIB
    for command in (["verify", writer.broker.data_dir], ["dump", marker.with_suffix(".log")]):
        done = subprocess.run([writer.broker.binary, "log", *command], capture_output=True, text=True)
        assert "torn" not in done.stdout
        assert not [line for line in done.stdout.splitlines() if line.lstrip().startswith("damage")]
    writer.broker.settings = {}
    writer.broker.start()
    writer.assert_intact()
    assert writer.files("*.reused") == writer.files("*.spare") == writer.files("*.torn") == []


def test_a_repair_keeps_the_stale_contents_out(writer):
    writer.write_until("*.reused")
    for _ in range(3):
        writer.write(300_000)
    writer.broker.kill()
    segment = writer.files("*.reused")[0].with_suffix(".log")
    with segment.open("r+b") as file:
        file.seek(1000)
        file.write(b"rot")
    subprocess.run([writer.broker.binary, "log", "repair", writer.broker.data_dir, "--yes"], check=True)
    writer.broker.settings = {}
    first = int(segment.stem)
    found = [
        it.value for it in writer.broker.start().client().read_remaining(writer.topic) if it.offset >= first
    ]
    assert found == writer.values[first + 1 :]


def test_a_clean_stop_leaves_only_whole_segments(writer):
    writer.write_until("*.reused")
    writer.write_until("*.spare")
    writer.broker.stop()
    assert writer.files("*.reused") == writer.files("*.spare") == []
    command = [writer.broker.binary, "log", "verify", writer.broker.data_dir]
    assert "note" not in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_segment_with_a_hard_link_is_not_overwritten(writer, tmp_path):
    writer.write_until("*.reused")
    sealed, backup = writer.files("*.log")[-2], tmp_path / "backup"
    os.link(sealed, backup)
    contents = backup.read_bytes()
    until(lambda: not sealed.exists() or writer.write(500_000), "the segment to expire")
    for _ in range(60):
        writer.write(500_000)
    assert backup.read_bytes() == contents


def test_expired_records_leave_the_disk_in_time(brokers):
    writer = Writer(brokers(settings=PROMPT_MAINTENANCE | {"log.segment.reuse.ms": 3000}).start())
    writer.write_until("*.reused")
    until(lambda: not writer.files("*.reused") and not writer.files("*.spare"), "the stale files to go")
    writer.assert_intact()
