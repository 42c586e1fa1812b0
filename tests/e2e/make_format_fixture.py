"""Writes a stored-format fixture: fixtures/NAME.tar.xz, and its manifest fixtures/NAME.json.

    cargo build --bins --examples
    target/venv/bin/python tests/e2e/make_format_fixture.py target/debug/ringlane format-7

A fixture that has been released is never written again. A release that stores anything new adds that here,
and writes a fixture of its own. It takes about a minute, most of it waiting for a node to be forgotten.
"""

import argparse
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from harness import until
from harness.client import BROKER, DELETE, GROUP, SET
from harness.cluster import QUORUM, Cluster
from harness.commands import Commands
from harness.errors import Error
from harness.formats import METADATA, SETTINGS, TIMELESS, paths_in, run, survey
from harness.groups import ConsumerMember, Group, Member
from harness.paths import FIXTURES
from harness.records import CODECS, Record, batch, flip_a_bit
from harness.security import (
    ACLS_ON,
    DENY,
    PREFIXED,
    ROOT,
    SHA_256,
    SHA_512,
    acl,
    grant,
    properties,
    revoke_all,
    sasl,
    upsertion,
    with_root,
)
from harness.share import (
    ACCEPT,
    COPIES_RECORDS,
    DEAD_LETTER_TOPIC,
    REJECT,
    RELEASE,
    SCHEDULED,
    ShareGroup,
    Worker,
)
from harness.transactions import Producer, ProducerV2
from security.test_quotas import FETCH, PRODUCE, alter
from tools.test_import import NODE_ID, Kafka, stored, take
from transactions.test_transactions_v2 import DOWNGRADE, levels, update

SMALL = {
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "log.wal.bytes": 1 << 20,
    "broker.rack": "north",
}
ANONYMOUS_SUPERUSER = TIMELESS | SMALL | ACLS_ON | {"super.users": "User:ANONYMOUS"}
SHORT_SEGMENTS = {"segment.bytes": 400, "index.interval.bytes": 50}
REASSIGNMENT_RATE = "follower.replication.throttled.rate"
FIRST_TIME = 1_700_000_000_000
# In the year 2286.
NEVER_DUE = 10_000_000_000_000
ABOUT = [
    "killed/ is a data directory after kill -9. stopped/ is the same after a start and a clean stop.",
    "Both serve what is under 'served'. offsets/ is a consumer's offset directory.",
    "young/ is the same directory after its first start, with the entries that a snapshot later replaced.",
    "The paths under 'planted' are what a crash leaves in the midst of a step, and were put in place by",
    "make_format_fixture.py. Every other byte was written by ringlane, but for the damage that it cut out.",
]


def succeed(binary, *arguments):
    done = run(binary, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def set_dynamic(client, node, key, value):
    edit = (DELETE, key, None) if value is None else (SET, key, str(value))
    assert client.edit_configs(str(node), [edit], BROKER).error_code == Error.NONE


class Life:
    """The steps that one node goes through to produce a fixture, in the order in which `main` calls them."""

    def __init__(self, cluster, root):
        self.cluster, self.root, self.binary = cluster, root, cluster.binary
        self.node = cluster.add(NODE_ID, settings=ANONYMOUS_SUPERUSER)
        self.data = self.node.data_dir = root / "killed"
        self.aside, self.time = cluster.directory / "aside", FIRST_TIME
        self.notes = {"passwords": dict([ROOT]), "retries": [], "planted": []}

    def record(self, value, key=None, headers=()):
        self.time += 1000
        return Record(value, key, self.time, list(headers))

    def restart(self, **settings):
        if self.node.process:
            self.node.stop()
        self.node.peer, self.node.settings = None, SETTINGS | SMALL | settings
        return self.node.start().client().authenticate(*ROOT)

    def write_security_and_settings(self, client, user, mechanism):
        """Writes users, ACLs, quotas and dynamic settings.

        It runs once before the metadata snapshot, and once after it.
        """
        password = self.notes["passwords"][user] = f"{user}'s password"
        changes = {"upsertions": [upsertion(user, password, mechanism, 4100)]}
        assert client.call("AlterUserScramCredentials", changes).results[0].error_code == Error.NONE
        grant(client, acl(user, "Read", "topic", "rec", PREFIXED), acl(user, "Describe", "cluster"))
        grant(client, acl(user, "All", "group", "g", permission=DENY, host="192.0.2.1"))
        assert alter(client, {"user": user}, PRODUCE, 1_000_000) == Error.NONE
        assert alter(client, {"user": user, "client-id": None}, FETCH, 2_000_000) == Error.NONE
        assert alter(client, {"user": user}, "request_percentage", 12.5) == Error.NONE
        assert alter(client, {"user": user}, "controller_mutation_rate", 0.5) == Error.NONE
        assert alter(client, {"ip": f"192.0.2.{mechanism}"}, "connection_creation_rate", 5) == Error.NONE
        lower = levels(client)["transaction.version"] - 1
        assert update(client, {"transaction.version": lower}, DOWNGRADE).error_code == Error.NONE
        setting = (SET, "consumer.session.timeout.ms", "60000")
        assert client.edit_configs(f"of-{user}", [setting], GROUP).error_code == Error.NONE
        doomed = client.topic(name=f"deleted-by-{user}")
        shutil.copytree(self.node.partition_dir(doomed), self.aside / f"{doomed}-0")
        assert client.delete(doomed).error_code == Error.NONE

    def fill_the_snapshot(self):
        with_root(self.node).start().stop()
        shutil.copytree(self.data, self.root / "young")
        client = self.node.start().client()
        set_dynamic(client, "", "log.retention.ms", -1)
        set_dynamic(client, "", "num.partitions", 3)
        set_dynamic(client, NODE_ID, "message.max.bytes", 500_000)
        self.write_security_and_settings(client, "ada", SHA_256)
        rule = acl("every-word", "Write", "txn", "t")
        grant(client, *[rule | {"operation": code} for code in range(2, 15)])
        grant(client, *[rule | {"resource_type": code} for code in (6, 7)])
        grant(client, acl("revoked", "Read", "topic", "*"))
        assert alter(client, {"client-id": "removed"}, FETCH, 5) == Error.NONE
        client.topic(name="records", configs=SHORT_SEGMENTS)
        client.topic(name="moved")
        client.append("moved", batch([self.record(b"before the move " * 4)]))
        client.producer()

        guest = self.cluster.add(NODE_ID + 1, [self.node], settings=ANONYMOUS_SUPERUSER).start()
        set_dynamic(client, "", REASSIGNMENT_RATE, 1)
        assert client.reassign("moved", [guest.id]).error_code == Error.NONE
        first, filler = min((self.data / METADATA).glob("*.log")), 0
        while first.exists():
            filler += 1
            client.configure("moved", {"retention.bytes": 10**9 + filler})
        return client, guest

    def write_each_command(self, client, guest):
        self.write_security_and_settings(client, "bob", SHA_512)
        revoke_all(client, "revoked")
        assert alter(client, {"client-id": "removed"}, FETCH, None) == Error.NONE
        set_dynamic(client, "", "num.partitions", None)
        set_dynamic(client, NODE_ID, "fetch.max.bytes", 9_000_000)
        set_dynamic(client, "", REASSIGNMENT_RATE, 50_000_000)
        assert client.grow("records", 2).error_code == Error.NONE
        client.configure("records", {"max.message.bytes": 100_000})
        self.cluster.await_state("moved", lambda it: it.replica_nodes == [guest.id], "the move")
        self.cluster.leader("moved").client().append("moved", batch([self.record(b"on the other node")]))
        assert client.reassign("records", [NODE_ID], 1).error_code == Error.NONE
        assert client.reassign("moved", [NODE_ID]).error_code == Error.NONE
        for topic in ("moved", "records"):
            self.cluster.await_state(topic, lambda it: it.replica_nodes == [NODE_ID], "the move back")
        self.lose_an_only_copy(client, guest)
        for change, voters in [("add-voter", [NODE_ID, guest.id]), ("remove-voter", [NODE_ID])]:
            self.cluster.operate(change, guest.id)
            self.cluster.await_nodes([NODE_ID, guest.id], voters)
        guest.stop()
        # This outlasts the timeout of `until`. With no other member left, a node that opens the fixture
        # calls no address that is stored in it.
        while client.call("DescribeQuorum", QUORUM).topics[0].partitions[0].observers:
            client.fetch("moved", 2, max_wait_ms=1000)
        self.cluster_id = client.call("Metadata").cluster_id

    def lose_an_only_copy(self, client, guest):
        self.cluster.append(self.cluster.topic([guest], name="lost"), [b"given up"])
        guest.kill()
        shutil.rmtree(guest.data_dir)
        guest.start()
        until(lambda: "its last complete copy was wiped" in guest.log, "the loss to be seen")
        self.cluster.operate("elect", "--unclean", "--topic", "lost")
        self.cluster.leader("lost").client().append("lost", batch([self.record(b"after the gap")]))
        assert client.reassign("lost", [NODE_ID]).error_code == Error.NONE
        self.cluster.await_state("lost", lambda it: it.replica_nodes == [NODE_ID], "the move")

    def write_records(self, client):
        client.append("moved", batch([self.record(b"back again")]))
        trimmed, lasting = client.producer(), client.producer()
        # Once its batch's segment is deleted, only a snapshot knows the first.
        self.write_retriable(client, trimmed, 0, [self.record(b"deleted " * 40)])
        client.append("records", batch([self.record(b"before the start"), self.record(b"at the start")]))
        headers = [(b"h", b"1"), (b"h", None), (b"", b"")]
        odd = [self.record(None, b"no value", headers), self.record(b"", b""), self.record(b"\0\xff\n")]
        client.append("records", batch(odd))
        for number, codec in enumerate(CODECS):
            self.write_retriable(client, lasting, number, [self.record(codec.encode(), b"codec")], codec)
        # A partition remembers five batches of a producer, and one more is to come.
        del self.notes["retries"][1 : 1 + len(CODECS) - 4]
        assert client.delete_records("records", 2).error_code == Error.NONE
        self.lasting = lasting

        # A directory in the way of a new topic is set aside.
        shutil.copytree(self.aside / "deleted-by-ada-0", self.data / "repaired-0")
        client.topic(name="repaired")
        client.topic(name="torn", configs={"message.timestamp.type": "LogAppendTime", "durability": "write"})
        client.topic(name="compacted", configs=SHORT_SEGMENTS)
        for topic in ("repaired", "torn"):
            for value in (b"first", b"second"):
                client.append(topic, batch([self.record(value)]))
        for number in range(12):
            key, value = b"key %d" % (number % 3), None if number == 8 else b"value %d" % number
            client.append("compacted", batch([self.record(value, b"once" if number == 1 else key)]))

    def write_retriable(self, client, producer, sequence, records, codec="none"):
        offset = client.append("records", batch(records, codec, producer=producer, sequence=sequence))
        retry = {"producer_id": producer.producer_id, "producer_epoch": producer.producer_epoch}
        self.notes["retries"].append(retry | {"sequence": sequence, "offset": offset})

    def work_offline(self):
        self.node.stop()
        kafka = Kafka(self.cluster.directory / "kafka")
        identity = f"node.id={NODE_ID}\nversion=1\ncluster.id={self.cluster_id}\n"
        (kafka.path / "meta.properties").write_text(identity)
        kafka.topic("imported", (0, stored(0, [self.record(b"from Kafka")], epoch=3)))
        take(kafka, self.node)
        (segment,) = self.node.segments("repaired")
        segment.write_bytes(flip_a_bit(segment.read_bytes()))
        succeed(self.binary, "log", "repair", self.data, "--yes")
        with self.node.segments("torn")[0].open("ab") as file:
            file.write(batch([b"never acknowledged"], base=2)[:70])
        for commands in (["colour=red", "size=9"], ["colour="]):
            succeed(self.binary.parent / "examples/key_value_store", self.data, *commands)

    def compact(self):
        directory = self.node.partition_dir("compacted")
        shutil.copytree(directory, self.aside / "uncompacted")
        client = self.restart(**{"log.cleaner.enable": "true", "log.cleaner.backoff.ms": 10})
        client.configure("compacted", {"segment.bytes": 10_000, "cleanup.policy": "compact"})
        until(lambda: f"compacted {directory}" in self.node.log, "the compaction")

    def coordinate(self):
        client = self.restart()
        client.append("imported", batch([self.record(b"after the import")]))
        client.topic(name="transactions", configs=SHORT_SEGMENTS)
        billing, old, gone = (Group(client, name).ready() for name in ("billing", "old-client", "deleted"))
        assert billing.commit("records", 5, metadata="a note") == gone.commit("records", 1) == Error.NONE
        assert old.commit("records", 3, version=2, retention_time_ms=60_000) == Error.NONE
        assert Member(gone).join_and_sync().leave() == gone.delete() == Error.NONE
        Producer(client, "idle").start().start()
        finished = Producer(client, "finished").start()
        for commit in (False, True):
            finished.send("transactions", [self.record(b"committed" if commit else b"aborted")])
            finished.send_offset(billing, "moved", 1 if commit else 2).finish(commit)
        finished.send("transactions", [self.record(b"aborted too")]).finish(commit=False)
        bumped = ProducerV2(client, "bumped").start()
        self.notes["ended_transaction"] = {"producer_id": bumped.producer_id, "producer_epoch": 0}
        bumped.send("transactions", [self.record(b"in version 2")]).finish(commit=True)
        opened = Producer(client, "open").start()
        opened.send("transactions", [self.record(b"open")]).send_offset(billing, "transactions", 7)
        self.notes["open_transaction"] = {
            "producer_id": opened.producer_id,
            "producer_epoch": opened.producer_epoch,
        }
        commands = Commands(self.binary, self.node.address, client_config=properties(self.aside, sasl()))
        commands.consume("records", "--offset-dir", self.root / "offsets", "--partition", 0, "--count", 4)

    def share(self, client):
        """Leaves a record in each state. The group is in the state partition of "readers"."""
        group = ShareGroup(client, "sharers").ready()
        group.configure(SCHEDULED | COPIES_RECORDS | {DEAD_LETTER_TOPIC: "failed-jobs"})
        jobs = [self.record(value) for value in (b"accepted", b"rejected", b"released", b"done", b"held")]
        client.append(client.topic(name="jobs"), batch([*jobs, Record(b"scheduled", time=NEVER_DUE)]))
        assert group.alter("jobs", {0: 0}).error_code == Error.NONE
        worker = Worker(group, "jobs").join(rack_id="north")
        worker.take(len(jobs))
        worker.settle(dict(enumerate([ACCEPT, REJECT, RELEASE, ACCEPT])))
        until(lambda: group.positions()["jobs", 0].backlog["problem"], "the dead letter to lack its topic")
        self.notes["worker"] = {"id": worker.id, "epoch": worker.epoch}

    def crash(self):
        client = self.restart()
        member = Member(Group(client, "readers").ready(), instance="static", topic="records").join_and_sync()
        self.notes["member"] = {"id": member.id, "generation": member.generation}
        # In the state partition of "readers". The first member is in the midst of giving up a partition.
        assigned = Group(client, "assigned").ready()
        first = ConsumerMember(assigned, "records", instance="static").join()
        ConsumerMember(assigned).join(subscribed_topic_regex="rec.*", rack_id="north")
        assert first.heartbeat().error_code == Error.NONE
        self.notes["consumer"] = {"id": first.id, "epoch": first.epoch}
        self.share(client)
        self.notes["greatest_producer_id"] = client.producer().producer_id
        ahead = self.notes["only_in_the_wal"] = ["written ahead", "also written ahead"]
        self.write_retriable(client, self.lasting, len(CODECS), [self.record(ahead[0].encode())])
        client.append("records", batch([self.record(ahead[1].encode())]), 1)
        assert member.commit(6) == Error.NONE
        self.node.kill()
        self.notes["passwords"]["newcomer"] = "made offline"
        succeed(self.binary, "user", "add", "newcomer", "--password", "made offline", "--data-dir", self.data)

    def stop_a_copy(self):
        self.node.data_dir = shutil.copytree(self.data, self.root / "stopped")
        self.restart()
        self.notes["served"] = survey(self.node, ROOT)
        self.node.stop()

    def plant(self, path, source):
        """`source` is bytes, or a file or directory to copy."""
        if isinstance(source, bytes):
            path.write_bytes(source)
        else:
            (shutil.copytree if source.is_dir() else shutil.copy)(source, path)
        self.notes["planted"].append(str(path.relative_to(self.root)))

    def plant_leftovers(self):
        directory, spare = self.data / "compacted-0", self.aside / "deleted-by-ada-0"
        merged, active = sorted(directory.glob("*.log"))
        self.plant(merged.with_suffix(f".{int(active.stem)}.swap"), merged)
        for old in sorted((self.aside / "uncompacted").glob("0*")):
            if old.stem < active.stem and old.suffix != ".snapshot":
                self.plant(directory / old.name, old)
        segment = min((self.data / "records-0").glob("*.log"))
        for draft in ("cleaned", "repairing"):
            self.plant(segment.with_suffix(f".{draft}"), segment.read_bytes()[:30])
        self.plant(segment.with_suffix(".spare"), segment)
        # A crash before the spare file was renamed, and before this one's block was written.
        self.plant(segment.with_name(f"{1 << 40:020}.reused"), b"")
        self.plant(segment.with_name("leader-epoch-checkpoint.new"), b"0\n")
        for draft in (
            "opened.new",
            "new-users.new",
            ".doctor-1",
            ".direct-1",
            ".reserve-0",
            ".probe",
            ".room",
        ):
            self.plant(self.data / draft, b"")
        self.plant(self.data / "0123456789abcdef.v1.wal.removed", b"a damaged frame")
        for draft in (f"{METADATA}.new", "repairing", "gone-0.0123456789abcdef-delete"):
            self.plant(self.data / draft, spare)
        for deleted in sorted(self.aside.glob("deleted-by-*")):
            self.plant(self.data / deleted.name, deleted)
        self.plant(self.root / "stopped/ringlane-import/unfinished-0", spare)
        self.plant(self.root / "offsets/~saving", b"9")


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
    return entry


def parse_arguments(description, binary_help, name_help, suffix=".tar.xz"):
    """The binary, the fixture's name, and its archive, which must not exist yet."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path, help=binary_help)
    parser.add_argument("name", help=name_help)
    arguments = parser.parse_args()
    archive = FIXTURES / f"{arguments.name}{suffix}"
    if archive.exists():
        parser.error(f"{archive} exists. Later releases are held to it, so choose a new name")
    return arguments.binary.resolve(), arguments.name, archive


def main():
    binary_help = "ringlane, with examples/key_value_store beside it"
    binary, name, archive = parse_arguments(__doc__, binary_help, "such as format-7")
    with tempfile.TemporaryDirectory() as scratch, Cluster(binary, Path(scratch)) as cluster:
        root = cluster.directory / "fixture"
        life = Life(cluster, root)
        client, guest = life.fill_the_snapshot()
        life.write_each_command(client, guest)
        life.write_records(client)
        life.work_offline()
        life.compact()
        life.coordinate()
        life.crash()
        life.stop_a_copy()
        life.plant_leftovers()
        heading = {"about": ABOUT, "written_by": succeed(binary, "--version")}
        notes = heading | life.notes | {"files": paths_in(root)}
        with tarfile.open(archive, "w:xz") as tar:
            for directory in sorted(root.iterdir()):
                tar.add(directory, directory.name, filter=anonymous)
    (FIXTURES / f"{name}.json").write_text(json.dumps(notes, indent=1) + "\n")


if __name__ == "__main__":
    main()
