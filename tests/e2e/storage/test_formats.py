"""Data stored by each release still opens. Data of a newer release is refused and left unchanged."""

import re
import shutil
import struct
from types import SimpleNamespace

import crc32c
import pytest

from harness import until
from harness.client import GROUP
from harness.cluster import QUORUM
from harness.commands import Commands
from harness.errors import Error
from harness.formats import BUCKET_ARCHIVES, METADATA, SETTINGS, extract, manifest, paths_in, run, survey
from harness.groups import OFFSETS, ConsumerMember, Group, Member, partition_for
from harness.manual import rows, spans
from harness.paths import FIXTURES, REPOSITORY
from harness.records import CONTROL, batch, batches, varint
from harness.security import ROOT, properties, sasl
from harness.share import TAKES_DEAD_LETTERS, ShareGroup, Worker, tries
from harness.transactions import TRANSACTION_STATE, Producer, ProducerV2, stable_offset
from tools.test_import import Kafka, take
from transactions.test_transactions_v2 import levels

PAGE = REPOSITORY / "docs/reference/formats.md"
ARCHIVES = {int(re.search(r"\d+", path.name)[0]): path for path in FIXTURES.glob("format-*.tar.xz")}
NEWEST = max(ARCHIVES)
DERIVED = re.compile(r".*\.(index|timeindex|txnindex|summary|snapshot)|leader-epoch-checkpoint|opened")


@pytest.fixture
def unpack(brokers):
    """Gives a broker that is not started, with one data directory of a fixture."""

    def broker_on(which, number=NEWEST):
        broker = brokers(settings=dict(SETTINGS))
        broker.root = broker.directory / "fixture"
        broker.notes = extract(f"format-{number}", broker.root, (which, "offsets"))
        broker.data_dir = broker.root / which
        return broker

    return broker_on


def state_of(directory):
    """The modification time and content of each file.

    Unpacked files have the time 0, so even a rewrite of the same bytes shows.
    """
    return {it: it.is_file() and (it.stat().st_mtime_ns, it.read_bytes()) for it in directory.rglob("*")}


def changed(before, after):
    return sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))


def assert_intact(broker):
    verified = run(broker.binary, "log", "verify", broker.data_dir)
    assert verified.returncode == 0, verified.stdout + verified.stderr


def rebuilt_by_reading(broker):
    """Reads everything, and gives the derived files that were passed over or written anew for that."""
    before = state_of(broker.data_dir)
    assert survey(broker.start(), ROOT) == broker.notes["served"]
    broker.stop()
    after = state_of(broker.data_dir)

    def was_used(path):
        if path not in after:
            # Later ones take its place.
            return path.suffix == ".snapshot" and str(path) not in broker.log
        old, new = before[path], after[path]
        is_final = path.name == "opened" or path.with_suffix(".summary") in before
        return str(path) not in broker.log and (new == old if is_final else new[1].startswith(old[1]))

    derived = [path for path in before if DERIVED.fullmatch(path.name)]
    return {str(path.relative_to(broker.data_dir)) for path in derived if not was_used(path)}


def assert_work_goes_on(broker):
    notes, client = broker.notes, broker.client().authenticate(*ROOT)
    for user, password in notes["passwords"].items():
        assert broker.client().try_authenticate(user, password).error_code == Error.NONE
    ada = broker.client().authenticate("ada", notes["passwords"]["ada"])
    codes = [ada.fetch(topic, 2).error_code for topic in ("records", "moved")]
    assert codes == [Error.NONE, Error.TOPIC_AUTHORIZATION_FAILED]
    quorum = client.call("DescribeQuorum", QUORUM).topics[0].partitions[0]
    assert (len(quorum.current_voters), quorum.observers) == (1, [])

    client.await_leaders("records", 2)
    end = client.end_offset("records")
    for retry in (SimpleNamespace(**each) for each in notes["retries"]):
        assert (
            client.append("records", batch([b"again"], producer=retry, sequence=retry.sequence))
            == retry.offset
        )
    assert client.append("records", batch([b"next"], producer=retry, sequence=retry.sequence + 1)) == end
    assert client.producer().producer_id > notes["greatest_producer_id"]

    member = Member(Group(client, "readers").ready(), instance="static", topic="records")
    vars(member).update(notes["member"])
    assert member.heartbeat() == member.commit(end) == Error.NONE
    if "consumer" in notes:
        consumer = ConsumerMember(Group(client, "assigned").ready(), "records", instance="static")
        vars(consumer).update(notes["consumer"])
        assert consumer.heartbeat().error_code == consumer.commit(end) == Error.NONE
        for name in ("of-ada", "of-bob"):
            assert (
                client.describe_configs(name, ["consumer.session.timeout.ms"], GROUP).configs[0].value
                == "60000"
            )
    if "worker" in notes:
        worker = Worker(ShareGroup(client, "sharers").ready(), "jobs")
        vars(worker).update(notes["worker"], partitions=[0])
        assert worker.heartbeat().error_code == Error.NONE
        assert tries(worker.take(2)) == [(2, 2), (4, 2)]
        client.topic(name="failed-jobs", configs=TAKES_DEAD_LETTERS)
        until(lambda: client.read_values("failed-jobs") == [b"rejected"], "the dead letter")
    if "ended_transaction" in notes:
        unaware = ProducerV2(client, "bumped").ready()
        vars(unaware).update(notes["ended_transaction"])
        assert (unaware.end(commit=True), unaware.producer_epoch) == (Error.NONE, 1)
        assert "transaction.version" not in levels(client)
    producer = Producer(client, "open").ready()
    vars(producer).update(notes["open_transaction"])
    producer.finish(commit=True)
    assert stable_offset(client, "transactions") == client.end_offset("transactions")
    assert Group(client, "billing").offsets()["transactions", 0] == 7

    commands = Commands(broker.binary, broker.address, client_config=properties(broker.directory, sasl()))
    place = ["--offset-dir", broker.root / "offsets", "--partition", 0, "--count", 1]
    assert commands.records("records", *place)[0]["offset"] == 6


@pytest.mark.parametrize("number", sorted(ARCHIVES))
@pytest.mark.parametrize("which", ["killed", "stopped"])
def test_what_a_release_stored_opens_whole(unpack, number, which):
    broker = unpack(which, number)
    flushed = b"".join(path.read_bytes() for path in broker.data_dir.glob("*/*.log"))
    for value in broker.notes["only_in_the_wal"]:
        assert value in str(broker.notes["served"])
        assert (value.encode() in flushed) == (which == "stopped")
    assert_intact(broker)

    # Only the segments that a waiting `.swap` replaces get new derived files.
    planted = [path.split("/", 1)[1] for path in broker.notes["planted"] if path.startswith(which)]
    assert rebuilt_by_reading(broker) == {path for path in planted if DERIVED.fullmatch(path)}
    swapped = [path.split(".")[0] for path in planted if path.endswith(".swap")]
    complaints = [line for line in broker.log.splitlines() if re.search(" (WARN|ERROR) ", line)]
    expected = [*swapped, "the topic failed-jobs does not exist"]
    assert [line for line in complaints if not any(part in line for part in expected)] == []

    assert_work_goes_on(broker.start())
    until(lambda: not list(broker.data_dir.glob("*delete*")), "the directories of deleted topics to go")
    broker.stop()
    assert [
        it
        for it in paths_in(broker.data_dir)
        if it.endswith((".cleaned", ".swap", ".spare", ".reused", "new-users"))
    ] == []
    assert_intact(broker)


@pytest.mark.parametrize("number", [number for number in sorted(ARCHIVES) if number > 1])
def test_a_metadata_log_that_still_has_its_first_entries_opens(unpack, number):
    broker = unpack("young", number)
    assert_intact(broker)
    cluster = broker.start().client().authenticate(*ROOT).call("Metadata")
    assert broker.notes["served"]["cluster"].startswith(cluster.cluster_id)


def pattern_of(name):
    """For a name of the manual's, in which `<offset>` and the like stand for a part."""
    parts = {"offset": r"\d{20}", "hex": "[0-9a-f]+", "number": r"\d+"}
    pieces = re.split(r"<(\w+)>", name)
    return "".join(parts.get(it, "[^/]+") if at % 2 else re.escape(it) for at, it in enumerate(pieces))


def test_the_fixtures_hold_every_kind_of_file_that_the_manual_lists_and_no_other():
    data = "(killed|stopped|young|owner|unfinished|lost)/"
    places = {
        "In a data directory": data,
        "In a partition's directory": data + "[^/]+/",
        "In an offset directory": "offsets/",
    }
    kinds = [
        re.compile(place + pattern_of(name))
        for title, place in places.items()
        for row in rows(PAGE, title)
        for name in spans(row[title])
    ]
    names = [*(f"format-{number}" for number in ARCHIVES), *BUCKET_ARCHIVES]
    paths = [path for name in names for path in manifest(name)["files"] if not path.startswith("bucket/")]
    assert [kind.pattern for kind in kinds if not any(map(kind.fullmatch, paths))] == []
    listed = [path for path in paths if path.strip("/").count("/") and "ringlane-import/" not in path]
    assert [path for path in listed if not any(kind.fullmatch(path) for kind in kinds)] == []


def records_in(broker, directories):
    stored = [
        each for path in broker.data_dir.glob(f"{directories}/*.log") for each in batches(path.read_bytes())
    ]
    return [record for each in stored if not each.raw[22] & CONTROL for record in each.records]


def variants(path, enum):
    body = re.search(
        rf"^pub enum {enum} {{(.*?)^}}", (REPOSITORY / path).read_text(), re.DOTALL | re.MULTILINE
    )[1]
    return {
        re.sub(r"\B([A-Z])", r"_\1", it).lower() for it in re.findall(r"^    ([A-Z]\w+)", body, re.MULTILINE)
    }


def test_the_newest_fixture_holds_every_kind_of_record_that_the_manual_lists(unpack, tmp_path):
    def listed(title):
        return {name for row in rows(PAGE, title) for name in spans(row[title])}

    broker = unpack("stopped")
    records = records_in(broker, METADATA) + records_in(unpack("young"), METADATA)
    extract(max(BUCKET_ARCHIVES), tmp_path, "owner")
    records += records_in(SimpleNamespace(data_dir=tmp_path / "owner"), METADATA)
    assert {record.key.decode() for record in records} == listed("Key")
    entries = b"".join(record.value for record in records if record.key == b"entry").decode("latin-1")
    commands = set(re.findall(r'"command":{"(\w+)"', entries))
    assert (
        commands
        == listed("Command")
        == variants("src/cluster/metadata/command.rs", "MetadataCommand") - {"format"}
    )
    changes = set(re.findall(r'(?:"change_policy":\[|}},){"(\w+)"', entries))
    assert changes == listed("Change") == variants("src/cluster/metadata/policy.rs", "PolicyChange")

    written = {
        (topic, struct.unpack_from(">h", record.key)[0], struct.unpack_from(">h", record.value)[0])
        for topic in (OFFSETS, TRANSACTION_STATE)
        for record in records_in(broker, f"{topic}-*")
        if record.value
    }
    assert written == {
        (spans(row["State topic"])[0], int(row["Key version"]), int(version))
        for row in rows(PAGE, "State topic")
        for version in re.findall(r"\d+", row["Writes"])
    }


def next_version(name):
    """One above the newest version that the manual lists, so these tests also check the manual."""
    (known,) = [row["Version"] for row in rows(PAGE, "Format") if name in spans(row["Format"])]
    return int(known) + 1


def rewrite_batch(directory, old, new):
    """Changes the last batch that holds `old`, as if it had been written so. Gives its segment."""
    assert len(old) == len(new)
    stored = [(path, each) for path in sorted(directory.glob("*.log")) for each in batches(path.read_bytes())]
    path, found = [(path, each) for path, each in stored if old in each.raw][-1]
    checked = found.raw[21:].replace(old, new)
    with path.open("r+b") as file:
        file.seek(found.position + 17)
        file.write(struct.pack(">I", crc32c.crc32c(checked)) + checked)
    return path


def json_start(version, field):
    return f'{{"version":{version},"{field}"'.encode()


def newer_record(name, field):
    """Returns a change that gives a metadata record a newer version, and removes a field that this release
    needs.
    """

    def change(data, _):
        version, stored = (
            next_version(name),
            b"".join(it.read_bytes() for it in data.glob(f"{METADATA}/*.log")),
        )
        *_, old = re.findall(rb'{"version":\d+,"%s"' % field.encode(), stored)
        new = json_start(version, field.upper())
        return rewrite_batch(data / METADATA, old, new), version

    return change


def newer_wal(data, _):
    version = next_version(".wal")
    path = data / f"0123456789abcdef.v{version}.wal"
    path.write_bytes(b"a later layout")
    return path, version


def newer_first_users(data, _):
    path, version = data / "new-users", next_version("new-users")
    path.write_bytes(json_start(version, "users") + b":[]}")
    return path, version


def framed(version, body):
    checked = struct.pack(">HH", version, len(body)) + body
    return struct.pack(">I", crc32c.crc32c(checked)) + checked


def newer_checkpoint(_, directory):
    """Gives one copy of a checkpoint a newer version, as a power cut during an upgrade could."""
    path, version = directory / "checkpoint", next_version("checkpoint")
    path.write_bytes(path.read_bytes()[:2048] + framed(version, b"a later layout").ljust(2048, b"\0"))
    return path, version


def newer_partition_metadata(_, directory):
    path, version = directory / "partition.metadata", next_version("partition.metadata")
    path.write_text(re.sub(r"\d+", str(version), path.read_text(), count=1))
    return path, version


OF_A_DIRECTORY = {"checkpoint": newer_checkpoint, "partition.metadata": newer_partition_metadata}
OF_THE_NODE = OF_A_DIRECTORY | {
    "identity": newer_record("identity", "disk"),
    "snapshot": newer_record("snapshot", "commands_applied"),
    "entry": newer_record("entry", "command"),
    ".wal": newer_wal,
    "new-users": newer_first_users,
}


def refusal(path, version):
    return f"{path} has format version {version}, which only a newer ringlane can read"


def repair(broker):
    return run(broker.binary, "log", "repair", broker.data_dir, "--yes")


@pytest.fixture
def repairable(unpack):
    """Like `unpack`, but without the fixture's unfinished import, which `log repair` would refuse."""

    def broker_on(which):
        broker = unpack(which)
        shutil.rmtree(broker.data_dir / "ringlane-import", ignore_errors=True)
        return broker

    return broker_on


@pytest.mark.parametrize(("which", "what"), [*(("killed", it) for it in OF_THE_NODE), ("stopped", ".wal")])
def test_a_newer_file_of_the_node_stops_the_start_and_the_repair_with_nothing_touched(
    repairable, which, what
):
    broker = repairable(which)
    message = refusal(*OF_THE_NODE[what](broker.data_dir, broker.data_dir / METADATA))
    before = state_of(broker.data_dir)
    assert broker.start_and_fail() == 1
    assert f"{message}. Run the newer ringlane" in broker.log
    repaired = repair(broker)
    assert (repaired.returncode, message in repaired.stderr) == (2, True), repaired.stderr
    assert changed(before, state_of(broker.data_dir)) == []


def test_nothing_is_imported_into_a_newer_metadata_log(unpack, tmp_path):
    broker = unpack("killed")
    message = refusal(*OF_THE_NODE["entry"](broker.data_dir, None))
    before = state_of(broker.data_dir)
    assert message in take(Kafka(tmp_path / "kafka"), broker, status=2)
    assert changed(before, state_of(broker.data_dir)) == []


def test_no_user_is_added_to_a_newer_file_of_first_users(unpack):
    broker = unpack("killed")
    _, version = newer_first_users(broker.data_dir, None)
    before = state_of(broker.data_dir)
    done = run(broker.binary, "user", "add", "eve", "--password", "p", "--data-dir", broker.data_dir)
    assert done.returncode == 2
    assert re.search(f"new-users.* has format {version}.*run a newer ringlane", done.stderr)
    assert changed(before, state_of(broker.data_dir)) == []


@pytest.mark.parametrize("what", OF_A_DIRECTORY)
def test_a_newer_file_of_a_partition_keeps_it_offline_and_untouched_with_its_wal(unpack, what):
    broker = unpack("killed")
    directory = broker.partition_dir("records")
    message = refusal(*OF_A_DIRECTORY[what](broker.data_dir, directory))
    before, ahead = state_of(directory), {path: path.read_bytes() for path in broker.wal_files()}
    repaired = repair(broker)
    assert (repaired.returncode, message in repaired.stderr) == (2, True), repaired.stderr

    client = broker.start().client().authenticate(*ROOT)
    assert client.fetch("records", 2).error_code == Error.KAFKA_STORAGE_ERROR
    assert client.produce("records", batch([b"v"])).error_code == Error.KAFKA_STORAGE_ERROR
    assert client.read_values("records", 1) == [broker.notes["only_in_the_wal"][1].encode()]
    broker.stop()
    assert f"records-0 is offline: {message}. Run the newer ringlane" in broker.log
    assert changed(before, state_of(directory)) == []
    assert ahead
    assert {path: path.read_bytes() for path in ahead} == ahead


@pytest.mark.parametrize("row", rows(PAGE, "State topic"), ids=lambda row: row["Record"])
def test_a_newer_record_keeps_its_coordinator_from_loading_and_its_state_topic_untouched(repairable, row):
    broker, (topic,) = repairable("stopped"), spans(row["State topic"])
    version, kind = int(row["Reads"].split()[-1]) + 1, struct.pack(">h", int(row["Key version"]))
    index = partition_for("readers", 2) if topic == OFFSETS else 0
    directory = broker.partition_dir(topic, index)
    *_, record = [it for it in records_in(broker, directory.name) if it.key.startswith(kind) and it.value]
    front = record.key + varint(len(record.value))
    rewrite_batch(directory, front + record.value, front + struct.pack(">h", version) + record.value[2:])
    before = state_of(directory)
    assert "nothing was changed" in repair(broker).stdout

    client = broker.start().client().authenticate(*ROOT)
    message = (
        rf"cannot load {directory.name}: at offset \d+, a record has version {version}, which only a newer"
    )
    until(lambda: re.search(message, broker.log), "the refusal")
    asked = Group(client, "readers") if topic == OFFSETS else Producer(client, "open")
    assert asked.describe().error_code == Error.COORDINATOR_NOT_AVAILABLE
    broker.stop()
    assert changed(before, state_of(directory)) == []


def test_a_batch_of_another_format_is_damage_and_only_a_repair_that_is_agreed_to_moves_it(repairable):
    broker = repairable("stopped")
    directory, (segment,) = broker.partition_dir("moved"), broker.segments("moved")
    with segment.open("r+b") as file:
        file.seek(16)
        file.write(bytes([next_version(".log")]))
    before, message = state_of(directory), f"message format v{next_version('.log')} is not supported"
    assert (
        broker.start().client().authenticate(*ROOT).fetch("moved", 0).error_code == Error.KAFKA_STORAGE_ERROR
    )
    broker.stop()
    assert message in broker.log
    assert message in run(broker.binary, "log", "repair", broker.data_dir).stdout
    assert changed(before, state_of(directory)) == []


def test_newer_derived_files_are_made_anew_and_change_no_response(unpack):
    broker = unpack("stopped")

    def raise_version(pattern, name, edit):
        path = max(broker.data_dir.glob(pattern))
        path.write_bytes(edit(next_version(name), path.read_bytes()))
        return str(path.relative_to(broker.data_dir))

    def in_front(version, old):
        return struct.pack(">h", version) + old[2:]

    newer = {
        raise_version("records-0/*.summary", ".summary", lambda version, old: framed(version, old[8:])),
        raise_version("transactions-0/*.txnindex", ".txnindex", in_front),
        raise_version("imported-0/*.snapshot", ".snapshot", in_front),
        raise_version(
            "moved-0/leader-epoch-*", "leader-epoch-checkpoint", lambda version, _: b"%d\nlater\n" % version
        ),
    }
    assert newer <= rebuilt_by_reading(broker)
    assert_intact(broker)
