"""`ringlane restore`, and who may write to a bucket."""

import shutil
from datetime import datetime, timezone

from bucket.records import fill, values
from harness import until
from harness.broker import PROMPT_MAINTENANCE
from harness.bucket import (
    EVICTING,
    PROMPT_POINTS,
    S3Bucket,
    await_eviction,
    await_problem,
    backup,
    cluster_command,
    local_start,
)
from harness.client import BROKER, GROUP, SET
from harness.errors import Error
from harness.formats import SETTINGS, paths_in, survey
from harness.groups import Group, Member
from harness.records import Record, batch
from harness.security import ROOT, acl, grant, new_user, properties, sasl, with_root
from harness.share import ACCEPT, PROMPT_SHARES, Queue, ShareGroup, Worker, tries
from harness.transactions import PROMPT_TRANSACTIONS, Producer, committed_values
from security.test_quotas import PRODUCE, alter


def test_a_restore_brings_back_users_acls_quotas_settings_and_positions(brokers, bucket, tmp_path):
    settings = SETTINGS | PROMPT_TRANSACTIONS | PROMPT_SHARES
    owner = with_root(brokers(**bucket.options(settings))).start()
    queue = Queue(lambda: owner.client().authenticate(*ROOT)).put(3)
    client = queue.client
    worker = queue.worker()
    worker.take(3)
    worker.settle({0: ACCEPT, 2: ACCEPT})
    worker.close()
    user = new_user(client)
    open_topic, closed_topic = client.topic(2, {"max.message.bytes": 77_777}), client.topic()
    fill(client, open_topic, 10, partition=1)
    grant(client, acl(user[0], "Read", "topic", open_topic))
    assert alter(client, {"user": user[0]}, PRODUCE, 1_000_000) == Error.NONE
    for name, kind, edit in [
        ("", BROKER, (SET, "num.partitions", "7")),
        ("1", BROKER, (SET, "message.max.bytes", "500000")),
        ("readers", GROUP, (SET, "consumer.session.timeout.ms", "60000")),
    ]:
        assert client.edit_configs(name, [edit], kind).error_code == Error.NONE
    assert Group(client, "readers").ready().commit(open_topic, 4, 1, metadata="a note") == Error.NONE
    Member(Group(client, "members").ready(), instance="static", topic=open_topic).join_and_sync()
    before = survey(owner, ROOT)
    backup(owner, client_config=properties(tmp_path, sasl()))
    refused = cluster_command(owner, client_config=properties(tmp_path, sasl(user))).run("backup")
    assert (refused.returncode, refused.stdout) == (2, "")
    owner.kill()

    heir = bucket.restore(brokers(settings=settings)).start()
    after = survey(heir, ROOT)
    assert after.pop("cluster") == f"{heir.report['cluster_id']}, node 1" != before.pop("cluster")
    assert after == before
    reader = heir.client().authenticate(*user)
    codes = [reader.fetch(topic, 0).error_code for topic in (open_topic, closed_topic)]
    assert codes == [Error.NONE, Error.TOPIC_AUTHORIZATION_FAILED]
    client = heir.client().authenticate(*ROOT)
    assert (
        client.describe_configs("readers", ["consumer.session.timeout.ms"], GROUP).configs[0].value == "60000"
    )
    assert tries(Worker(ShareGroup(client, queue.name).ready(), queue.topic).join().take(1)) == [(1, 2)]


def test_a_compacted_topic_is_restored_as_compacted_and_a_topic_that_opted_out_is_restored_empty(
    brokers, bucket
):
    owner = brokers(**bucket.options(PROMPT_MAINTENANCE)).start()
    client = owner.client()
    compaction = {"cleanup.policy": "compact", "segment.bytes": 2000, "min.cleanable.dirty.ratio": 0.01}
    table, private = (
        client.topic(configs=compaction),
        client.topic(configs={"remote.storage.enable": "false"}),
    )
    client.append(private, batch([b"not for the bucket"] * 3))
    latest = {}
    for first in (0, 100):
        for number in range(first, first + 100):
            key = b"once" if number == 3 else b"key %d" % (number % 7)
            latest[key] = b"%0100d" % number
            client.append(table, batch([Record(latest[key], key)]))
        backup(owner)
        until(lambda: len(client.read_remaining(table)) < 40, "the compaction")
    backup(owner)
    owner.kill()
    assert not any(b"not for the bucket" in data for data in bucket.contents().values())

    client = bucket.restore(brokers()).start().client()
    for topic in (table, private):
        client.await_leader(topic, 0)
    assert {record.key: record.value for record in client.read_remaining(table)} == latest
    assert (local_start(client, table), client.end_offset(table)) == (0, 200)
    assert (client.start_offset(private), client.end_offset(private)) == (3, 3)


def test_a_restore_aborts_what_was_open_and_its_producers_start_again(brokers, bucket):
    owner = brokers(**bucket.options(PROMPT_TRANSACTIONS)).start()
    client = owner.client()
    topic, group = client.topic(), Group(client).ready()
    producer = Producer(client).start()
    producer.send(topic, [b"committed"]).send_offset(group, topic, 1).finish(commit=True)
    producer.send(topic, [b"open"]).send_offset(group, topic, 2)
    client.append(topic, batch([b"behind the open one"]))
    backup(owner)
    owner.kill()

    heir = bucket.restore(brokers(settings=PROMPT_TRANSACTIONS)).start()
    client = producer.client = group.client = heir.client()
    client.await_leader(topic, 0)
    assert committed_values(heir.address, topic) == [b"committed", b"behind the open one"]
    assert group.ready().offsets() == {(topic, 0): 1}
    assert producer.ready().end(commit=True) == Error.INVALID_PRODUCER_ID_MAPPING
    successor = Producer(client, producer.name).start()
    assert successor.producer_id > producer.producer_id
    successor.send(topic, [b"again"]).send_offset(group, topic, 3).finish(commit=True)
    assert committed_values(heir.address, topic)[2:] == [b"again"]
    assert group.offsets() == {(topic, 0): 3}


def test_a_drill_gets_back_a_deleted_topic_and_leaves_the_bucket_and_its_owner_untouched(
    gateway, brokers, bucket
):
    bucket.reach_by(bucket.server.address)
    owner = brokers(**bucket.options()).start()
    client = owner.client()
    topic = client.topic(configs=EVICTING)
    fill(client, topic, 100)
    point_ms = backup(owner)
    assert client.delete(topic).error_code == Error.NONE
    client.await_deletion(topic)
    # Another topic of the same name.
    client.append(client.topic(name=topic), batch([b"a namesake"]))
    backup(owner)

    bucket.reach_by(gateway.address)
    at = datetime.fromtimestamp(point_ms / 1000, timezone.utc).isoformat(timespec="microseconds")
    drill = bucket.restore(brokers(settings=PROMPT_POINTS), "--drill", "--at", at).start()
    assert (drill.report["restore_point_ms"], drill.report["is_drill"]) == (point_ms, True)
    tester = drill.client()
    tester.await_leader(topic, 0)
    fill(tester, topic, 100)
    drill.restart("stop").await_leader(topic, 0)
    assert drill.client().read_values(topic) == values(200)
    assert "drill" in cluster_command(drill).refusal("backup")
    assert "for a drill" in cluster_command(drill).text("status")
    assert drill.client().delete(topic).error_code == Error.NONE
    drill.stop()
    assert {method for method, _ in gateway.requests} == {"GET"}
    assert backup(owner) > point_ms
    assert client.read_values(topic) == [b"a namesake"]


def test_a_restore_fences_the_old_cluster_which_keeps_serving_its_own_disk(brokers, bucket):
    old = brokers(**bucket.options(PROMPT_POINTS)).start()
    client = old.client()
    topic = client.topic(configs=EVICTING)
    fill(client, topic, 100)
    await_eviction(client, topic, 80)
    backup(old)
    heir = bucket.restore(brokers(settings=PROMPT_POINTS)).start()
    assert heir.report["former_cluster_id"] == client.call("Metadata").cluster_id
    for _ in range(20):
        client.append(topic, batch([b"only the old cluster has this".ljust(5000)]))
    await_problem(old, f'belongs to cluster "{heir.report["cluster_id"]}"')

    successor = heir.client()
    successor.await_leader(topic, 0)
    fill(successor, topic, 100)
    await_eviction(successor, topic, 180)
    assert successor.read_values(topic) == values(200)
    assert local_start(client, topic) <= 100
    assert client.fetch(topic, 100).records.count(b"only the old cluster") > 0
    old.restart("stop")
    await_problem(old, "belongs to cluster")

    # A restored cluster is restored in its turn.
    backup(heir)
    heir.kill()
    third = bucket.restore(brokers()).start().client()
    third.await_leader(topic, 0)
    assert third.read_values(topic) == values(200)


def test_a_restore_from_an_earlier_point_goes_its_own_way_and_later_points_can_still_be_had(brokers, bucket):
    old = brokers(**bucket.options()).start()
    client = old.client()
    topic = client.topic(configs=EVICTING)
    fill(client, topic, 50)
    early_ms = backup(old)
    client.append(topic, batch([b"a mistake".ljust(5000)] * 3))
    late_ms = backup(old)
    old.kill()

    heir = bucket.restore(brokers(), "--at", early_ms).start()
    client = heir.client()
    client.await_leader(topic, 0)
    assert fill(client, topic, 50) == 100
    backup(heir)
    for flags, wanted in [
        ((), values(100)),
        (("--at", late_ms), values(50) + [b"a mistake".ljust(5000)] * 3),
    ]:
        client = bucket.restore(brokers(), "--drill", *flags).start().client()
        client.await_leader(topic, 0)
        assert client.read_values(topic) == wanted


def test_a_second_cluster_and_a_copy_of_the_first_may_not_write_to_its_prefix(brokers, bucket):
    owner, copy, stranger = (brokers(**bucket.options()) for _ in range(3))
    backup(owner.start())
    owner.stop()
    shutil.copytree(owner.data_dir, copy.data_dir)
    backup(owner.start())
    cluster_id = owner.client().call("Metadata").cluster_id
    owner.stop()
    before = bucket.contents()
    for broker, words in [(stranger, f'belongs to cluster "{cluster_id}"'), (copy, "another copy")]:
        client = broker.start().client()
        topic = client.topic(configs=EVICTING)
        fill(client, topic, 50)
        await_problem(broker, words)
        assert client.read_values(topic) == values(50)
    assert bucket.contents() == before
    backup(owner.start())


def test_a_mistyped_url_does_not_split_the_history(binary, s3, brokers, bucket):
    broker, other = brokers(**bucket.options(PROMPT_POINTS)).start(), S3Bucket(binary, s3)
    client = broker.client()
    topic = client.topic(configs=EVICTING)
    fill(client, topic, 100)
    await_eviction(client, topic, 80)
    broker.settings["remote.storage.url"] = other.url
    client = broker.restart("stop")
    await_problem(broker, "the bucket is empty, but records have left")
    client.await_leader(topic, 0)
    # OFFSET_OUT_OF_RANGE would make a consumer skip the history.
    lacking = client.fetch(topic, 0)
    assert (lacking.error_code in {Error.NONE, Error.KAFKA_STORAGE_ERROR}, lacking.records) == (True, b"")
    fill(client, topic, 50)
    assert other.names() == []

    # As the message advises.
    for name, data in bucket.contents().items():
        other.write(name, data)
    backup(broker)
    assert client.read_values(topic) == values(150)


def test_a_restore_that_cannot_succeed_says_why_and_fences_nobody(brokers, bucket):
    def refusal(broker, *flags):
        done = bucket.try_restore(broker, *flags)
        assert (done.returncode, done.stdout) == (2, "")
        return done.stderr

    heir = brokers()
    assert "has no restore point" in refusal(heir)
    owner = brokers(**bucket.options()).start()
    client = owner.client()
    topic = client.topic()
    fill(client, topic, 5)
    backup(owner)
    assert "the oldest is from" in refusal(heir, "--at", "2020-01-01T00:00:00Z")
    assert "in use" in refusal(owner)
    owner.stop()
    before = paths_in(owner.data_dir)
    assert "is not empty" in refusal(owner)
    assert paths_in(owner.data_dir) == before

    (name,) = [name for name in bucket.names() if name.endswith(".log")]
    intact = bucket.read(name)
    bucket.write(name, intact[:-1] + b"!")
    assert name in refusal(heir)
    assert heir.start_and_fail() == 1
    assert "restore" in heir.log
    bucket.write(name, intact)
    backup(owner.start())
    done = bucket.try_restore(heir)
    assert f"ringlane serve --data-dir {heir.data_dir}" in done.stdout
    client = heir.start().client()
    client.await_leader(topic, 0)
    assert client.read_values(topic) == values(5)


def test_without_a_bucket_a_backup_and_a_tiered_topic_are_refused(broker):
    assert "remote.storage.url" in cluster_command(broker).refusal("backup")
    refused = broker.client().create("tiered", configs={"remote.storage.enable": "true"})
    assert (refused.error_code, "remote.storage.url" in refused.error_message) == (Error.INVALID_CONFIG, True)
