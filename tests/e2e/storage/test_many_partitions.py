"""Partitions and segments far outnumber the files that the broker may open."""

from harness import until
from harness.broker import PROMPT_MAINTENANCE
from harness.client import fetch_request, fetched, produce_request, produced
from harness.errors import Error
from harness.records import batch, values

PARTITIONS = 400
OPEN_FILES = 128


def test_every_partition_is_written_read_and_recovered_under_a_small_file_limit(brokers):
    broker = brokers(settings=PROMPT_MAINTENANCE, wrapper=["prlimit", f"--nofile={OPEN_FILES}"]).start()
    client = broker.client()
    # Each batch fills a segment.
    topic, expected = client.topic(PARTITIONS, {"segment.bytes": 100}), [[] for _ in range(PARTITIONS)]
    for offset, how in enumerate(["kill", "stop", "kill"]):
        for index, log in enumerate(expected):
            log.append(b"%d of %d" % (offset, index))
        request = produce_request(topic, {index: batch(log[-1:]) for index, log in enumerate(expected)})
        results = produced(client.call("Produce", request))
        assert [(each.error_code, each.base_offset) for each in results] == [
            (Error.NONE, offset)
        ] * PARTITIONS
        assert "Too many open files" not in broker.log
        client = broker.restart(how)
    for offset in range(3):
        response = client.call(
            "Fetch", fetch_request(topic, [(index, offset) for index in range(PARTITIONS)])
        )
        assert {each.error_code for each in fetched(response)} == {Error.NONE}
        found = {each.partition_index: values(each.records)[:1] for each in fetched(response)}
        assert found == {index: [log[offset]] for index, log in enumerate(expected)}
    assert len(broker.segments(topic, PARTITIONS - 1)) == 3
    assert "Too many open files" not in broker.log
    assert client.delete(topic).error_code == Error.NONE
    until(lambda: not list(broker.data_dir.glob(f"{topic}*")), "the directories to go")


def test_a_stop_in_the_middle_of_a_deletion_is_clean_and_the_next_start_finishes_it(brokers):
    broker = brokers().start()
    client = broker.client()
    topic = client.topic(PARTITIONS)
    assert client.delete(topic).error_code == Error.NONE
    broker.restart("stop")
    until(lambda: not list(broker.data_dir.glob(f"{topic}*")), "the directories to go")


def test_a_new_partition_takes_records_as_soon_as_metadata_names_its_leader(brokers):
    broker = brokers().start()
    creator, client, last = broker.client(), broker.client(), PARTITIONS - 1
    wanted = {"name": "large", "num_partitions": PARTITIONS, "replication_factor": 1}
    creator.send("CreateTopics", {"topics": [wanted]})

    def has_leader():
        partitions = client.describe("large").partitions
        return any(each.partition_index == last and each.leader_id >= 0 for each in partitions)

    until(has_leader, "a leader")
    results = produced(client.call("Produce", produce_request("large", {last: batch([b"first"])})))
    assert [(each.error_code, each.base_offset) for each in results] == [(Error.NONE, 0)]
    assert creator.receive().topics[0].error_code == Error.NONE
