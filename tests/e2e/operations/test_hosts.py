"""Hosts that are not the usual: a memory limit, copy-on-write, large sectors, a disk that is filling up."""

import fcntl
import json
import subprocess

import pytest

from harness import until
from harness.broker import PROMPT_MAINTENANCE
from harness.client import BROKER, MIB
from harness.host import need_permitted
from harness.loop_disk import loop_disk
from harness.small_disk import small_disk
from storage.test_full_disk import Writer, delete_records, delete_topic, shorten_retention
from tools.test_import import Kafka, take

BTRFS = ("mkfs.btrfs", "-q")
LIMIT = (
    'mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory && echo "$0" | tee memory.max \
>memory/memory.limit_in_bytes && exec "$@"'
)


@pytest.fixture
def btrfs(tmp_path):
    with loop_disk(tmp_path / "disk", 128 * MIB, BTRFS) as disk:
        yield disk


def on(disk, broker):
    broker.wrapper, broker.data_dir = disk.wrapper, disk.mount_point / "data"
    return broker


def test_the_default_budget_fits_the_cgroup(brokers):
    need_permitted("unshare", "-rm", "true")
    broker = brokers(shards=4, wrapper=["unshare", "-rm", "sh", "-c", LIMIT, 512 * MIB]).start()
    described = broker.client().describe_configs("1", ["memory.limit.bytes", "max.groups.bytes"], BROKER)
    assert [int(each.value) for each in described.configs] == [64 * MIB, 256 * MIB]


@pytest.mark.parametrize("free", [delete_records, shorten_retention, delete_topic])
@pytest.mark.parametrize("restart", [None, "kill"])
def test_deleting_frees_space_on_a_full_btrfs(btrfs, brokers, free, restart):
    broker = on(btrfs, brokers(settings=PROMPT_MAINTENANCE)).start()
    client = broker.client()
    hog, writer = Writer(client, {"segment.bytes": 256 * MIB}), Writer(client)
    hog.write_until_refused(client)
    with btrfs.full():
        if restart:
            client = broker.restart(restart)
            btrfs.fill()
        assert not writer.write(client)
        free(client, hog.topic)
        writer.resume(client)
        writer.verify(broker.restart("kill"))
    assert len(list((btrfs.path / "data").glob(".reserve-*"))) == 8


def test_a_running_kafka_is_refused_on_btrfs(btrfs, brokers):
    kafka = Kafka(btrfs.path / "kafka")
    with (kafka.path / ".lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert "Kafka is running" in take(kafka, brokers(), status=2)


def test_sectors_too_large_for_direct_writes_are_found_out_and_served_through_the_page_cache(
    brokers, tmp_path
):
    mkfs = ("mkfs.xfs", "-q", "-b", "size=16384", "-s", "size=16384")
    with loop_disk(tmp_path / "disk", 512 * MIB, mkfs, sector_bytes=16384) as disk:
        broker = on(disk, brokers())
        command = [*disk.wrapper, broker.binary, "doctor", "--json", "--data-dir", broker.data_dir]
        checks = json.loads(subprocess.run([str(part) for part in command], capture_output=True).stdout)[
            "checks"
        ]
        assert [each["verdict"] for each in checks if each["check"] == "O_DIRECT"] == ["warning"]
        client = broker.start().client()
        writer = Writer(client)
        writer.resume(client)
        writer.verify(broker.restart("kill"))
        broker.stop()


def test_a_disk_that_is_filling_up_is_logged_while_there_is_still_free_space(brokers, tmp_path):
    (tmp_path / "disk").mkdir()
    with small_disk(tmp_path / "disk", 100 * MIB) as disk:
        broker = brokers(wrapper=disk.wrapper)
        broker.data_dir = tmp_path / "disk/data"
        broker.start()
        assert "% full" not in broker.log
        (disk.path / "other").write_bytes(bytes(82 * MIB))
        until(lambda: "82% full, with 17 MiB left" in broker.log, "the warning")
        broker.stop()
