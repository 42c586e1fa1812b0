"""`ringlane log dump`, `verify` and `repair`, on files that a broker wrote."""

import base64
import json
import random
import shutil
import subprocess

import confluent_kafka
import pytest

from harness import TIMEOUT_SECONDS, until
from harness.errors import Error
from harness.records import CODECS, Record, batch, batches

BATCHES, BATCH_RECORDS = 30, 2
END = BATCHES * BATCH_RECORDS


def value_at(offset):
    return b"%04d" % offset * 250


def log(broker, *arguments, answer=""):
    command = [broker.binary, "log", *arguments]
    return subprocess.run(command, input=answer, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def flip(path, position, bit=0):
    data = bytearray(path.read_bytes())
    data[position] ^= 1 << bit
    path.write_bytes(data)


def fill(broker):
    client = broker.client()
    client.topic(name="t", configs={"segment.bytes": 16384})
    for base in range(0, END, BATCH_RECORDS):
        client.append("t", batch([value_at(base), value_at(base + 1)]))
    return broker


@pytest.fixture
def stopped(broker):
    """A stopped broker whose topic `t` has five segments."""
    fill(broker).stop()
    assert len(broker.segments("t")) == 5
    return broker


def repair_and_check(broker, lost, end=END):
    """The repair names `lost`, and afterwards the broker serves all else and takes new records."""
    assert log(broker, "verify", broker.data_dir).returncode == 1
    repaired = log(broker, "repair", broker.data_dir, "--yes", "--json")
    assert repaired.returncode == 0, repaired.stderr
    ranges = [each for directory in json.loads(repaired.stdout)["folders"] for each in directory["lost"]]
    assert [n for each in ranges for n in range(each["first_offset"], each["last_offset"] + 1)] == list(lost)
    verified = log(broker, "verify", broker.data_dir)
    assert verified.returncode == 0, verified.stdout
    client = broker.start().client()
    expected = [(offset, value_at(offset)) for offset in range(end) if offset not in lost]
    assert [(record.offset, record.value) for record in client.read("t")] == expected
    assert client.append("t", batch([value_at(end)])) == end
    assert "WARN" not in broker.log
    broker.stop()
    assert log(broker, "verify", broker.data_dir).returncode == 0


def test_dump_shows_every_codec_and_escapes_record_text(broker):
    client, awkward = broker.client(), Record(b"a\n\x1b[2J", b"\xff", headers=[(b"h", None)])
    client.topic(name="t")
    for codec in CODECS:
        client.append("t", batch([awkward], codec))
    broker.stop()
    text = log(broker, "dump", broker.partition_dir("t")).stdout
    assert text.count(r'key="\xff" value="a\n\u{1b}[2J" header "h"=null') == len(CODECS)
    lines = log(broker, "dump", "--json", broker.segments("t")[0]).stdout.splitlines()
    records = [item for item in map(json.loads, lines) if item["type"] == "record"]
    assert [base64.b64decode(item["value"]) for item in records] == [awkward.value] * len(CODECS)


def test_dump_reads_each_file_of_a_partition_and_changes_none(stopped):
    before, segment = contents(stopped.data_dir), stopped.segments("t")[1]
    for path in stopped.partition_dir("t").iterdir():
        assert log(stopped, "dump", path).returncode == 0, path
    lines = log(stopped, "dump", "--json", segment.with_suffix(".index")).stdout.splitlines()
    entries = {(item["offset"], item["position"]) for item in map(json.loads, lines[1:])}
    assert entries
    assert entries <= {(each.last, each.position) for each in batches(segment.read_bytes())}
    assert f"durable_end={END}" in log(stopped, "dump", segment.with_name("checkpoint")).stdout
    assert contents(stopped.data_dir) == before


def test_dump_carries_on_after_damage(stopped):
    flip(stopped.segments("t")[0], 100)
    dumped = log(stopped, "dump", stopped.partition_dir("t"))
    assert dumped.returncode == 1
    assert "damage at byte 0" in dumped.stdout
    assert dumped.stdout.count("  record ") == END - BATCH_RECORDS


def test_dump_into_a_closed_pipe_ends_quietly(stopped):
    command = [stopped.binary, "log", "dump", "--json", stopped.partition_dir("t")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(TIMEOUT_SECONDS)) == (b"", 0)


@pytest.mark.parametrize("command", ["dump", "verify", "repair"])
def test_a_path_that_holds_no_log_is_refused_untouched(brokers, tmp_path, command):
    for path in (tmp_path, tmp_path / "absent"):
        refused = log(brokers(), command, path)
        assert refused.returncode == 2
        assert str(path) in refused.stderr
    assert not list(tmp_path.iterdir())


def test_what_kill_leaves_is_intact(broker):
    fill(broker).kill()
    before = contents(broker.data_dir)
    for directory in (broker.data_dir, broker.partition_dir("t")):
        verified = log(broker, "verify", directory)
        assert verified.returncode == 0, verified.stdout
        assert "preallocation" in verified.stdout
        assert "may be in the .wal files only" in verified.stderr
    assert contents(broker.data_dir) == before
    repaired = log(broker, "repair", broker.data_dir)
    assert (repaired.returncode, broker.wal_files()) == (0, [])
    assert "replayed the write-ahead log" in repaired.stderr
    assert value_at(END - 1) in broker.segments("t")[-1].read_bytes()


def test_repair_says_when_it_gives_up_what_the_write_ahead_log_holds(broker):
    fill(broker).kill()
    (broker.partition_dir("t") / "checkpoint").unlink()
    repaired = log(broker, "repair", broker.data_dir, "--yes")
    assert repaired.returncode == 0
    assert "also lose the records that only the .wal files hold" in repaired.stdout
    assert broker.start().client().read_remaining("t")[0].value == value_at(0)
    assert broker.wal_files() == []


def test_verify_names_file_and_position_and_repair_asks_first(stopped):
    segment = stopped.segments("t")[1]
    victim = batches(segment.read_bytes())[2]
    flip(segment, victim.position + 100)
    before = contents(stopped.data_dir)
    assert f'damage: "{segment}" at byte {victim.position}' in log(stopped, "verify", segment.parent).stdout
    for answer in ("", "n\n", "yesterday\n"):
        declined = log(stopped, "repair", segment.parent, answer=answer)
        assert declined.returncode == 1
        assert f"will lose offsets {victim.base} to {victim.last};" in declined.stdout
    assert contents(stopped.data_dir) == before
    assert stopped.start().client().fetch("t", victim.base).error_code == Error.KAFKA_STORAGE_ERROR
    assert "stop the broker" in log(stopped, "repair", segment.parent, "--yes").stderr
    stopped.stop()

    assert log(stopped, "repair", segment.parent, answer="y\n").returncode == 0
    [kept] = segment.parent.glob("*.removed")
    assert kept.read_bytes() == before[segment][victim.position :][: len(victim.raw)]
    assert len(stopped.start().client().read("t")) == END - BATCH_RECORDS


@pytest.mark.parametrize("field", [0, 7, 8, 11, 16, 18, 26, 500])
@pytest.mark.parametrize("place", [(0, 0), (1, 3), (2, -1), (-1, -1)], ids=str)
def test_a_flipped_bit_costs_one_batch(stopped, place, field):
    segment = stopped.segments("t")[place[0]]
    victim = batches(segment.read_bytes())[place[1]]
    flip(segment, victim.position + field)
    repair_and_check(stopped, range(victim.base, victim.last + 1))


def test_a_flipped_leader_epoch_costs_nothing(stopped):
    flip(stopped.segments("t")[-1], 13)
    repair_and_check(stopped, [])


def test_scattered_damage_costs_only_the_batches_that_it_touches(stopped):
    source, lost = random.Random(1), []
    for segment in stopped.segments("t"):
        data = bytearray(segment.read_bytes())
        start = source.randrange(len(data) - 4096)
        touched = [b for b in batches(data) if start - len(b.raw) < b.position < start + 4096]
        lost += range(touched[0].base, touched[-1].last + 1)
        data[start : start + 4096] = source.choice([bytes(4096), source.randbytes(4096)])
        segment.write_bytes(data)
    repair_and_check(stopped, lost)


def test_a_batch_inside_a_damaged_record_is_not_taken_for_the_next(broker):
    client = broker.client()
    client.topic(name="t")
    for value in (value_at(0), batch([b"inner"], base=1), value_at(2)):
        client.append("t", batch([value]))
    broker.stop()
    [segment] = broker.segments("t")
    flip(segment, batches(segment.read_bytes())[1].position + 30)
    repair_and_check(broker, [1], end=3)


@pytest.mark.parametrize("how", ["remove", "cut"])
@pytest.mark.parametrize("place", [0, 2, -1])
def test_missing_records_keep_their_offsets(stopped, place, how):
    segment = stopped.segments("t")[place]
    gone = batches(segment.read_bytes())
    if how == "remove":
        segment.unlink()
    else:
        gone = gone[1:]
        segment.write_bytes(segment.read_bytes()[: gone[0].position])
    repair_and_check(stopped, range(gone[0].base, gone[-1].last + 1))


def test_a_partition_without_segments_keeps_its_offsets(stopped):
    for segment in stopped.segments("t"):
        segment.unlink()
    repair_and_check(stopped, range(END))


@pytest.mark.parametrize("how", ["missing", "another topic's"])
def test_a_lost_directory_starts_again(stopped, how):
    directory = stopped.partition_dir("t")
    if how == "missing":
        shutil.rmtree(directory)
    else:
        (directory / "partition.metadata").write_text("version: 0\ntopic_id: " + "A" * 21 + "Q")
    assert "All its records are lost" in log(stopped, "repair", stopped.data_dir).stdout
    assert log(stopped, "repair", stopped.data_dir, "--yes").returncode == 0
    client = stopped.start().client()
    assert client.append("t", batch([b"new"])) > END
    assert [record.value for record in client.read_remaining("t")] == [b"new"]
    assert len(list(stopped.data_dir.glob("t-0.*-stray/*.log"))) == (0 if how == "missing" else 5)


@pytest.mark.parametrize("name", ["*0.index", "*.timeindex", "*.summary", "*.snapshot", "leader-epoch-*"])
def test_a_damaged_derived_file_is_mendable(stopped, name):
    flip(min(stopped.partition_dir("t").glob(name)), 6)
    assert "repairs all of them by itself" in log(stopped, "verify", stopped.data_dir).stdout
    repair_and_check(stopped, [])


@pytest.mark.parametrize("name", ["checkpoint", "partition.metadata"])
def test_a_missing_small_file_costs_nothing(stopped, name):
    (stopped.partition_dir("t") / name).unlink()
    repair_and_check(stopped, [])


def test_a_torn_tail_is_mendable(stopped):
    with stopped.segments("t")[-1].open("ab") as segment:
        segment.write(batch([value_at(END)], base=END)[:500])
    assert "a torn tail" in log(stopped, "verify", stopped.data_dir).stdout
    repair_and_check(stopped, [])


def test_a_compacted_file_that_waits_for_its_swap_is_read_in_place_of_its_segments(stopped):
    first, second, third = stopped.segments("t")[:3]
    first.with_suffix(f".{int(third.stem)}.swap").write_bytes(first.read_bytes() + second.read_bytes())
    first.unlink()
    assert log(stopped, "verify", stopped.data_dir).returncode == 0
    flip(third, 100)
    repair_and_check(stopped, range(int(third.stem), int(third.stem) + BATCH_RECORDS))


def test_the_gaps_of_compaction_are_valid_but_a_missing_segment_among_them_is_not(brokers):
    broker = brokers(settings={"log.cleaner.backoff.ms": 50}).start()
    client = broker.client()
    client.topic(name="t", configs={"segment.bytes": 16384, "cleanup.policy": "compact"})
    for offset in range(100):
        client.append("t", batch([Record(value_at(offset), b"%d" % offset if offset % 5 else b"same")]))
    until(lambda: batches(client.fetch("t", 0).records)[0].base > 0, "compaction")
    broker.stop()
    assert log(broker, "verify", broker.data_dir).returncode == 0
    gone, following = broker.segments("t")[1:3]
    gone.unlink()
    repaired = log(broker, "repair", broker.data_dir, "--yes")
    assert f"will lose offsets {int(gone.stem)} to {int(following.stem) - 1};" in repaired.stdout
    assert log(broker, "verify", broker.data_dir).returncode == 0


def test_a_real_consumer_steps_over_lost_offsets_at_the_end(stopped):
    stopped.segments("t")[-1].unlink()
    assert log(stopped, "repair", stopped.data_dir, "--yes").returncode == 0
    settings = {"bootstrap.servers": stopped.start().address, "group.id": "g", "enable.auto.commit": False}
    consumer = confluent_kafka.Consumer(settings | {"enable.partition.eof": True})
    try:
        consumer.assign([confluent_kafka.TopicPartition("t", 0, 0)])
        end = until(lambda: (got := consumer.poll(0.1)) is not None and got.error() and [got], "the end")[0]
        assert (end.error().code(), end.offset()) == (confluent_kafka.KafkaError._PARTITION_EOF, END)
    finally:
        consumer.close()


def test_a_repair_that_stopped_half_way_can_be_run_again(stopped):
    segments = stopped.segments("t")
    for segment in (segments[0], segments[3]):
        flip(segment, 100)
    # A draft that cannot be written stops it before the missing segment is made.
    obstacle = segments[4].with_suffix(".repairing")
    obstacle.mkdir()
    segments[4].unlink()
    stopped_short = log(stopped, "repair", stopped.data_dir, "--yes")
    assert stopped_short.returncode == 2
    assert stopped.start().client().fetch("t", 0).error_code == Error.KAFKA_STORAGE_ERROR
    stopped.stop()
    obstacle.rmdir()
    assert log(stopped, "repair", stopped.data_dir, "--yes").returncode == 0
    client, third, last = stopped.start().client(), int(segments[3].stem), int(segments[4].stem)
    assert [r.offset for r in client.read("t")] == [n for n in range(2, last) if n - third not in (0, 1)]
    assert client.end_offset("t") == END
    assert len(list(stopped.partition_dir("t").glob("*.removed"))) == 2


def test_a_damaged_metadata_log_is_found_and_not_cut(stopped):
    [segment] = (stopped.data_dir / "ringlane-metadata").glob("*.log")
    flip(segment, 70)
    before = contents(stopped.data_dir)
    assert f'damage: "{segment}" at byte 0' in log(stopped, "verify", stopped.data_dir).stdout
    refused = log(stopped, "repair", stopped.data_dir, "--yes")
    assert (refused.returncode, "backup" in refused.stderr) == (2, True)
    assert contents(stopped.data_dir) == before
