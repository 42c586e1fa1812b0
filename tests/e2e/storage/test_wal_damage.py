"""Damage in a .wal file after `kill -9`: the start, `log verify`, `log dump` and `log repair`."""

import json

import pytest

from harness.errors import Error
from harness.records import batch
from tools.test_log_tools import flip, log

VALUES = [b"record %d " % n * 100 for n in range(5)]


def write_and_kill(broker, append):
    """Returns the file that alone holds the records."""
    for value in VALUES:
        append(value)
    broker.kill()
    [file] = [path for path in broker.wal_files() if VALUES[0] in path.read_bytes()]
    return file


@pytest.fixture
def killed(broker):
    client = broker.client()
    client.topic(name="t")
    return broker, write_and_kill(broker, lambda value: client.append("t", batch([value])))


def check_offline_and_repair(broker, file):
    verified = log(broker, "verify", broker.data_dir)
    assert (verified.returncode, f'damage: "{file}"' in verified.stdout) == (1, True), verified.stdout
    assert log(broker, "verify", broker.partition_dir("t")).returncode == 1
    assert log(broker, "dump", file).returncode == 1
    assert broker.start().client().fetch("t", 0).error_code == Error.KAFKA_STORAGE_ERROR
    broker.stop()
    assert f"{file} is damaged" in broker.log
    assert (log(broker, "repair", broker.data_dir).returncode, file.exists()) == (1, True)
    assert log(broker, "repair", broker.data_dir, "--yes").returncode == 0
    assert log(broker, "verify", broker.data_dir).returncode == 0
    return broker.start().client()


def test_dump_shows_the_records_of_a_wal_file(killed):
    broker, file = killed
    dumped = log(broker, "dump", "--json", file)
    items = [json.loads(line) for line in dumped.stdout.splitlines()]
    assert [item["offset"] for item in items if item["type"] == "record"] == list(range(len(VALUES)))
    assert (dumped.returncode, {item["folder"] for item in items if item["type"] == "entry"}) == (0, {"t-0"})


def test_dump_does_not_call_a_torn_write_damage(brokers):
    broker = brokers().start()
    client = broker.client()
    client.append(client.topic(name="t"), batch([b"x" * 2000]))
    broker.kill()
    [file] = broker.data_dir.glob("*.wal")
    contents = bytearray(file.read_bytes())
    sector = (contents.index(b"x" * 2000) // 512 + 1) * 512
    contents[sector : sector + 512] = bytes(512)
    file.write_bytes(contents)
    dumped = log(broker, "dump", file)
    assert (dumped.returncode, "torn" in dumped.stdout) == (0, True), dumped.stdout


@pytest.mark.parametrize(("record", "is_in_head"), [(1, False), (4, False), (4, True)])
def test_a_flipped_bit_is_damage_and_a_repair_loses_nothing(killed, record, is_in_head):
    broker, file = killed
    position = file.read_bytes().index(VALUES[record])
    flip(file, position - position % 4096 + 3 if is_in_head else position)
    client = check_offline_and_repair(broker, file)
    assert client.read_values("t") == VALUES
    assert client.append("t", batch([b"new"])) == len(VALUES)


@pytest.mark.parametrize("record", [1, 4])
def test_a_repair_saves_the_frames_around_a_damaged_one(killed, record):
    broker, file = killed
    file.write_bytes(file.read_bytes().replace(VALUES[record], VALUES[record].upper()))
    client = check_offline_and_repair(broker, file)
    assert client.append("t", batch([b"new"])) >= len(VALUES)
    assert [each.value for each in client.read_remaining("t")] == [
        *VALUES[:record],
        *VALUES[record + 1 :],
        b"new",
    ]
    assert VALUES[record].upper() in file.with_suffix(".wal.removed").read_bytes()


def test_a_replica_with_a_damaged_wal_file_is_rebuilt(trio):
    topic = trio.topic([1, 2, 3])
    file = write_and_kill(trio[1], lambda value: trio.append(topic, [value]))
    file.write_bytes(file.read_bytes().replace(VALUES[4], VALUES[4].upper()))
    trio.start(trio[1])
    trio.await_same_bytes(topic)
    assert "a finished write is damaged" in trio[1].log
    assert trio.read_values(topic) == VALUES
