"""The native client, through its commands, while brokers die, and in a group with confluent-kafka."""

import json
import subprocess
import sys
from contextlib import contextmanager
from subprocess import PIPE
from threading import Event, Thread

import pytest

from harness import TIMEOUT_SECONDS, until
from harness.commands import Commands, lines
from harness.groups import PROMPT_GROUPS, Group, coordinator
from harness.paths import E2E

GROUP_CONSUMER = E2E / "harness/group_consumer.py"


class Stream:
    """Numbers that flow from `produce` to `consume`, each keyed by its remainder."""

    KEYS = 16
    # The feeder stays within this of the consumer, however slow the machine.
    LEAD_BYTES = 10_000

    def __init__(self, path):
        self.path, self.sent = path, 0

    def feed(self, pipe, stop):
        due_bytes = 0
        while not stop.wait(0.002):
            if due_bytes - self.path.stat().st_size > self.LEAD_BYTES:
                continue
            numbers = range(self.sent, self.sent + 40)
            pipe.write(b"".join(b"%d:%d\n" % (n % self.KEYS, n) for n in numbers))
            self.sent, due_bytes = numbers.stop, due_bytes + len(lines(numbers))
        pipe.close()

    def printed(self):
        return [int(line) for line in self.path.read_bytes().split(b"\n")[:-1]]

    def await_progress(self):
        """Until the newest number of every key has come through."""
        wanted = set(range(self.sent, self.sent + self.KEYS))
        until(lambda: wanted <= set(self.printed()), "records to flow")

    def assert_exact(self, numbers):
        for key in range(self.KEYS):
            assert [n for n in numbers if n % self.KEYS == key] == list(range(key, self.sent, self.KEYS))


@contextmanager
def streaming(commands, topic, path, *options):
    stream, stop = Stream(path), Event()
    small = ["--key-separator", ":", "--batch-size", 300, "--linger", 0]
    with (
        path.open("wb") as out,
        commands.running("produce", topic, *small, stdin=PIPE, bufsize=0) as producer,
        commands.running("consume", topic, *options, stdout=out) as consumer,
    ):
        feeder = Thread(target=stream.feed, args=(producer.stdin, stop))
        feeder.start()
        try:
            stream.await_progress()
            yield stream
            stream.await_progress()
        finally:
            stop.set()
        assert producer.wait(TIMEOUT_SECONDS) == 0
        feeder.join()
        until(lambda: len(set(stream.printed())) == stream.sent, "the last records")
        assert consumer.poll() is None
    stream.assert_exact([int(line) for line in commands.consume(topic).split()])


def test_each_record_is_stored_and_read_once_and_in_order_while_leaders_are_killed(trio, binary, tmp_path):
    topic = trio.topic([1, 2, 3], [2, 3, 1], configs={"min.insync.replicas": 2})
    with streaming(Commands(binary, trio[1].address), topic, tmp_path / "out") as stream:
        for _ in range(2):
            leader = trio.leader(topic)
            leader.kill()
            stream.await_progress()
            trio.start(leader)
            trio.await_in_sync(topic)
    stream.assert_exact(stream.printed())


def test_a_leader_that_falls_silent_is_left(trio, binary, tmp_path):
    topic = trio.topic([1, 2, 3], configs={"min.insync.replicas": 2})
    with (
        streaming(Commands(binary, trio.bootstrap), topic, tmp_path / "out") as stream,
        trio.pausing(trio.leader(topic)),
    ):
        stream.await_progress()
    stream.assert_exact(stream.printed())


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_both_outlast_a_restart_of_the_only_broker(broker, binary, tmp_path, how):
    topic = broker.client().topic(partitions=2)
    with streaming(Commands(binary, broker.address), topic, tmp_path / "out") as stream:
        broker.restart(how)
    stream.assert_exact(stream.printed())


def test_a_member_follows_its_coordinator(cluster, binary, tmp_path):
    trio = cluster.form(settings=PROMPT_GROUPS)
    topic, commands = trio.topic([1, 2, 3], [2, 3, 1]), Commands(binary, trio.bootstrap)
    with streaming(commands, topic, tmp_path / "out", "--group", "g") as stream:
        coordinator(trio, "g").kill()
    stream.assert_exact(list(dict.fromkeys(stream.printed())))


@pytest.mark.parametrize("leader", ["ringlane", "confluent-kafka"])
def test_a_group_is_shared_with_confluent_kafka(client, address, binary, tmp_path, leader):
    topic, group, commands = client.topic(partitions=4), Group(client).ready(), Commands(binary, address)
    printed, diary = tmp_path / "printed", tmp_path / "diary"
    diary.touch()
    # librdkafka can apply a search for the earliest offset to a later assignment, so spare it that.
    commands.output("group", "reset", group.name, "--topic", topic, "--to-earliest", "--execute")

    def entries(path):
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]]

    def ours():
        return [(each["partition"], each["offset"]) for each in entries(printed)]

    def theirs():
        return [tuple(detail[0]) for _, kind, detail in entries(diary) if kind == "handled"]

    def fill(total):
        for partition in range(4):
            commands.produce(topic, lines(range(50)), "--partition", partition)
        until(lambda: sum(group.offsets().values()) == total, "all to be committed")

    @contextmanager
    def confluent():
        with subprocess.Popen([sys.executable, GROUP_CONSUMER, address, group.name, topic, diary]) as process:
            try:
                yield process
            finally:
                process.terminate()

    with printed.open("wb") as out:
        native = commands.running("consume", topic, "--group", group.name, "--json", stdout=out)
        first, second = (native, confluent()) if leader == "ringlane" else (confluent(), native)
        with first as stayer:
            group.await_stable(1)
            with second as leaver:
                group.await_stable(2)
                fill(200)
                assert (len(ours()), len(theirs())) == (100, 100)
                leaver.terminate()
                assert leaver.wait(TIMEOUT_SECONDS) == 0
            fill(400)
            assert stayer.poll() is None
    assert sorted(ours() + theirs()) == [(partition, n) for partition in range(4) for n in range(100)]


def test_records_without_acknowledgements_are_not_written_to_a_connection_that_was_closed(brokers, binary):
    broker = brokers(settings={"connections.max.idle.ms": 300}).start()
    topic, commands = broker.client().topic(), Commands(binary, broker.address)
    with commands.running("produce", topic, "--acks", "0", stdin=PIPE) as producer:
        for count in (1, 2):
            producer.stdin.write(b"line\n")
            producer.stdin.flush()
            until(lambda count=count: broker.client().end_offset(topic) == count, "the record")
            assert broker.client().is_closed_without_response()
