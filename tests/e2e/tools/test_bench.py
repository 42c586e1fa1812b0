"""`ringlane bench` reports what really reached the log. Nothing here depends on speed."""

import json
import subprocess
from xml.etree import ElementTree

import pytest

from harness import TIMEOUT_SECONDS, fresh_name
from harness.records import batch

PARTITIONS = 3
SHAPE = ["--partitions", PARTITIONS, "--record-size", 200, "--batch-size", 20]


@pytest.fixture
def topic():
    return fresh_name()


@pytest.fixture
def bench(pytestconfig, address, topic):
    def run(mode, *options, status=0):
        command = [pytestconfig.getoption("--binary"), "bench", mode, "--bootstrap", address]
        command += ["--topic", topic, "--connections", 2, "--json", *options]
        result = subprocess.run(map(str, command), capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout) if status == 0 else result.stderr

    return run


def stored_batches(client, topic):
    return [each for partition in range(PARTITIONS) for each in client.read_batches(topic, partition)]


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_produce_and_consume_count_what_the_log_holds(bench, client, topic, codec):
    written = bench("produce", *SHAPE, "--bytes", "1MB", "--compression", codec)["produce"]
    stored = stored_batches(client, topic)
    records = [record for each in stored for record in each.records]
    size = sum(len(record.key or b"") + len(record.value) for record in records)
    assert size == 200 * len(records) >= 1_000_000
    assert {each.codec for each in stored} == {codec}
    assert (written["records"], written["bytes"]) == (len(records), size)
    assert 0 < written["latency_ms"]["p50"] <= written["latency_ms"]["p99"] <= written["latency_ms"]["max"]
    read = bench("consume")["consume"]
    assert (read["records"], read["bytes"]) == (len(records), size)


def test_e2e_at_a_fixed_rate_reads_all_that_it_wrote_and_plots(bench, client, topic, tmp_path):
    plot = tmp_path / "run.svg"
    report = bench("e2e", *SHAPE, "--rate", 4000, "--bytes", "400KB", "--plot", plot)
    count = sum(len(each.records) for each in stored_batches(client, topic))
    assert report["produce"]["records"] == report["consume"]["records"] == count >= 2000
    assert report["consume"]["latency_ms"]["p50"] > 0
    assert ElementTree.parse(plot).getroot().tag.endswith("svg")


def test_consume_fails_on_a_record_that_bench_did_not_write(bench, client, topic):
    client.append(client.topic(name=topic), batch([b"foreign" * 30]))
    assert "--any-records" in bench("consume", status=1)
    assert bench("consume", "--any-records")["consume"]["records"] == 1


def test_every_reader_gets_every_record_of_every_producer_id(bench, client, topic):
    report = bench("e2e", *SHAPE, "--bytes", "400KB", "--readers", 3, "--producer-ids", 4)
    stored = stored_batches(client, topic)
    assert report["consume"]["records"] == 3 * sum(len(each.records) for each in stored)
    assert len({each.producer_id for each in stored}) == 2 * 4
