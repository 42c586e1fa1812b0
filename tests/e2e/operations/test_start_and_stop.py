"""Settings, refusals to start, signals and unfriendly hosts."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import TIMEOUT_SECONDS
from harness.client import FOR_EVER_MS, MIB, fetch_request
from harness.host import need_permitted
from harness.load import Load
from harness.paths import E2E
from harness.records import batch


def assert_round_trip(client):
    topic = client.topic(2, {"segment.bytes": MIB})
    values = [bytes([n]) * 300_001 for n in range(5)]
    for partition in range(2):
        for value in values:
            client.append(topic, batch([value]), partition)
        assert client.read_values(topic, partition) == values


@pytest.mark.parametrize("shared", ["port", "data_dir"])
def test_second_broker_on_the_same_port_or_data_directory_is_refused(broker, brokers, shared):
    second = brokers()
    setattr(second, shared, getattr(broker, shared))
    second.start_and_fail()
    assert "already in use" in second.log
    assert str(getattr(broker, shared)) in second.log
    assert_round_trip(broker.client())


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("log.retention.ms", "soon", "soon"),
        ("log.durability", "maybe", "fsync"),
        ("num.partitions", "0", "num.partitions"),
        ("log.retension.ms", "1000", "log.retention.ms"),
    ],
)
def test_bad_setting_exits_2_and_names_the_cause(brokers, key, value, advice):
    broker = brokers(settings={key: value})
    assert broker.start_and_fail() == 2
    assert key in broker.log
    assert advice in broker.log


def test_missing_settings_file_exits_2_and_is_named(brokers, tmp_path):
    broker = brokers(flags=["--config", tmp_path / "absent.properties"])
    assert broker.start_and_fail() == 2
    assert "absent.properties" in broker.log


def test_kafka_setting_without_meaning_here_is_reported_and_ignored(brokers):
    broker = brokers(settings={"num.io.threads": 8}).start()
    assert broker.log.count("num.io.threads") == 1
    assert broker.client().is_served()


@pytest.mark.parametrize("sources", [1, 2, 3, 4], ids=["file", "environment", "set", "flag"])
def test_flag_beats_set_beats_environment_beats_file(brokers, tmp_path, sources):
    file = tmp_path / "server.properties"
    file.write_bytes(b"# As an editor on Windows saves it\r\nnode.id = 11\r\n")
    broker = brokers(
        environment={"RINGLANE_NODE_ID": "12"} if sources >= 2 else {},
        settings={"node.id": 13} if sources >= 3 else {},
        flags=["--config", file, *(["--node-id", 14] if sources >= 4 else [])],
    )
    assert broker.start().client().call("Metadata").brokers[0].node_id == 10 + sources


def test_advertise_flag_sets_the_address_in_metadata(brokers):
    (node,) = brokers(flags=["--advertise", "broker.invalid:1234"]).start().client().call("Metadata").brokers
    assert (node.host, node.port) == ("broker.invalid", 1234)


def test_wildcard_address_is_never_advertised(binary, tmp_path):
    need_permitted("unshare", "-rn", "true")
    command = ["unshare", "-rn", sys.executable, "-m", "harness.advertised_host", binary, tmp_path, "0.0.0.0"]
    result = subprocess.run(command, cwd=E2E, capture_output=True, text=True, timeout=3 * TIMEOUT_SECONDS)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1] not in {"", "0.0.0.0", "::", "[::]"}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_signal_under_load_stops_cleanly_and_loses_nothing_acknowledged(broker, how):
    load = Load(broker, configs={"segment.bytes": MIB})
    for _ in range(2):
        with load.running(batches_each=30):
            broker.stop(how)
        broker.start()
    load.verify()


def test_stop_does_not_wait_for_idle_half_sent_or_polling_connections(broker):
    idle, half_sent, polling = (broker.client() for _ in range(3))
    half_sent.socket.sendall(half_sent.frame("Metadata")[:-1])
    polling.send("Fetch", fetch_request(idle.topic(), [(0, 0)], max_wait_ms=FOR_EVER_MS))
    assert all(idle.is_served() for _ in range(20))
    broker.stop()
    assert idle.is_closed_without_response()
    assert half_sent.is_closed_without_response()


WITHOUT_IO_URING = pytest.mark.parametrize(
    ("wrapper", "remedy"),
    [
        (["prlimit", "--memlock=65536"], "ulimit -l"),
        ([sys.executable, E2E / "harness/deny_io_uring.py"], "seccomp"),
    ],
    ids=["locked memory", "seccomp"],
)


@WITHOUT_IO_URING
def test_a_host_that_denies_io_uring_gets_epoll_and_one_line_with_the_remedy(brokers, wrapper, remedy):
    broker = brokers(wrapper=wrapper, settings={"io.backend": "auto"}).start()
    assert_round_trip(broker.client())
    (line,) = [line for line in broker.log.splitlines() if "epoll" in line]
    assert remedy in line


@WITHOUT_IO_URING
def test_io_uring_that_is_asked_for_by_name_is_not_replaced(brokers, wrapper, remedy):
    broker = brokers(wrapper=wrapper, settings={"io.backend": "io_uring"})
    broker.start_and_fail()
    assert "io_uring" in broker.log
    assert remedy in broker.log


def test_each_back_end_recovers_what_the_other_acknowledged(brokers):
    broker, topic, values = brokers(), "both", []
    for number, backend in enumerate(["epoll", "io_uring", "epoll", "io_uring"]):
        broker.settings = {"io.backend": backend}
        client = broker.start().client()
        descriptors = Path(f"/proc/{broker.process.pid}/fd").iterdir()
        assert any("io_uring" in os.path.realpath(it) for it in descriptors) == (backend == "io_uring")
        if not values:
            client.topic(name=topic)
        for size in [300_000, 100]:
            values.append(bytes([number]) * size)
            client.append(topic, batch(values[-1:]))
        assert client.read_values(topic) == values
        broker.kill()


def test_file_system_without_o_direct_gets_a_warning_and_works(brokers):
    broker = brokers()
    broker.data_dir.mkdir()
    broker.wrapper = ["unshare", "-rm", "sh", "-c", 'mount -t ramfs ramfs "$0" && exec "$@"', broker.data_dir]
    need_permitted(*broker.wrapper, "true")
    assert_round_trip(broker.start().client())
    assert [line for line in broker.log.splitlines() if "O_DIRECT" in line and "warn" in line.lower()]
