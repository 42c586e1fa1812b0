"""A bucket that is slow, failing or misconfigured never stops local writes or reads."""

import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from bucket.records import fill, remaining, value, values
from harness import until
from harness.admin import Admin
from harness.broker import PROMPT_MAINTENANCE
from harness.bucket import (
    EVICTING,
    PROMPT_POINTS,
    SECRET_KEY,
    SEGMENT_BYTES,
    FolderBucket,
    S3Bucket,
    await_eviction,
    backup,
    bucket_status,
    cluster_command,
    local_start,
)
from harness.client import FOR_EVER_MS, fetch_request, fetched
from harness.errors import Error
from harness.gateway import DROP, LOSE_RESPONSE, REFUSE, STALL
from harness.groups import Group
from harness.records import Record, batch, batches
from harness.share import ACCEPT, PROMPT_SHARES, RELEASE, Queue, tries
from harness.transactions import PROMPT_TRANSACTIONS, Producer, committed_values

WRONG_KEY = "a-wrong-secret-key"


@pytest.mark.parametrize("fault", [STALL, REFUSE, DROP])
def test_local_work_goes_on_during_an_outage_whose_lag_shows_and_is_made_up(gateway, brokers, bucket, fault):
    broker = brokers(**bucket.options(PROMPT_POINTS | PROMPT_TRANSACTIONS))
    admin = Admin(broker)
    client = broker.start().client()
    topic, other = client.topic(configs=EVICTING), client.topic()
    fill(client, topic, 50)
    await_eviction(client, topic, 30)
    backup(broker)

    gateway.fail(fault)
    fill(client, topic, 100)
    until(lambda: gateway.failed, "a request to the bucket")
    group = Group(client).ready()
    Producer(client).start().send(other, [b"local"]).send_offset(group, topic, 50).finish(commit=True)
    assert committed_values(broker.address, other) == [b"local"]
    assert [it.value for it in batches(client.fetch(topic, 50).records)[0].records] == values(50, 55)
    request = fetch_request(topic, [(0, 0)], max_wait_ms=FOR_EVER_MS)
    request["topics"] += fetch_request(other, [(0, 0)])["topics"]
    remote, local = fetched(client.call("Fetch", request))
    assert (bool(remote.records), bool(local.records)) == (False, True)
    assert remote.error_code in {Error.NONE, Error.KAFKA_STORAGE_ERROR}
    until(lambda: bucket_status(broker)["upload_lag_bytes"] >= 100_000, "the lag in the status")
    until(lambda: admin.total("bucket_upload_lag_bytes") >= 100_000, "the lag in the metrics")
    until(lambda: admin.total("restore_point_age_seconds") > 0.5, "the restore point to age")
    if fault != STALL:
        until(lambda: bucket_status(broker)["problem"], "the problem in the status")
        assert fault != REFUSE or "SlowDown" in cluster_command(broker).run("status").stdout
        assert admin.total("bucket_errors_total") > 0
    assert local_start(client, topic) <= 50
    assert admin.status_of("/readyz") == 200

    gateway.mend()
    backup(broker)
    await_eviction(client, topic, 130)
    until(lambda: admin.total("bucket_upload_lag_bytes") == 0, "the lag to go")
    until(lambda: not bucket_status(broker)["problem"], "the problem to go")
    until(lambda: client.fetch(topic, 0).records, "the history")
    assert committed_values(broker.address, topic) == values(150)
    assert len(broker.log.splitlines()) < 20, "an outage must not flood the log"


def test_a_broker_starts_and_stops_while_its_bucket_stalls(gateway, brokers, bucket):
    broker = brokers(**bucket.options(PROMPT_POINTS | PROMPT_MAINTENANCE)).start()
    client = broker.client()
    topic, bounded = (client.topic(configs=EVICTING | {"retention.bytes": it}) for it in (-1, 60_000))
    for each in (topic, bounded):
        fill(client, each, 50)
    for each in (topic, bounded):
        await_eviction(client, each, 30)
    gateway.fail(STALL)
    fill(client, topic, 50)
    until(lambda: gateway.failed, "a request to the bucket")
    client = broker.restart("stop")
    client.await_leader(topic, 0)
    fill(client, topic, 50)
    assert client.start_offset(topic) == 0
    assert batches(client.fetch(topic, 50).records)[0].base == 50
    client.await_leader(bounded, 0)
    fill(client, bounded, 100)
    until(lambda: client.start_offset(bounded) >= 70, "retention")
    waiting = broker.client()
    waiting.send("Fetch", fetch_request(topic, [(0, 0)], max_wait_ms=FOR_EVER_MS))
    # The first run's writes now arrive late.
    gateway.mend()
    assert batches(fetched(waiting.receive())[0].records)[0].base == 0
    backup(broker)
    assert client.read_values(topic) == values(150)
    assert remaining(client, bounded)[-50:] == values(100, 150)


def test_a_share_group_gets_local_records_while_a_released_one_waits_for_the_bucket(gateway, brokers, bucket):
    broker = brokers(**bucket.options(PROMPT_POINTS | PROMPT_SHARES)).start()
    queue = Queue(broker.client, topic_configs={"segment.bytes": SEGMENT_BYTES})
    fill(queue.client, queue.topic, 40)
    worker = queue.worker()
    worker.take(40)
    worker.settle(dict.fromkeys(range(1, 40), ACCEPT))
    queue.client.configure(queue.topic, EVICTING)
    await_eviction(queue.client, queue.topic, 20)
    gateway.fail(STALL)
    worker.settle({0: RELEASE})
    queue.put(1)
    assert tries(worker.take(1)) == [(40, 1)]
    gateway.mend()
    assert [(job.offset, job.value) for job in worker.take(1)] == [(0, value(0))]


def test_delete_records_right_after_a_cut_takes_nothing_from_its_restore_point(gateway, brokers, bucket):
    broker = brokers(**bucket.options()).start()
    client = broker.client()
    backup(broker)
    # A compacted log is uploaded only after a cut. This one takes more objects than are sent at once.
    topic = client.topic(configs={"segment.bytes": SEGMENT_BYTES, "cleanup.policy": "compact,delete"})
    for number in range(20):
        client.append(topic, batch([Record(value(number, 15_000), b"%d" % number)]))
    gateway.fail(STALL, only=lambda method, path: method == "PUT")
    with ThreadPoolExecutor() as pool:
        point = pool.submit(backup, broker)
        until(lambda: gateway.failed, "the uploads to begin")
        deletion = pool.submit(client.delete_records, topic, 20)
        wait([deletion], timeout=0.3)
        gateway.mend()
    assert deletion.result().low_watermark == 20
    client = bucket.restore(brokers(), "--drill", "--at", point.result()).start().client()
    client.await_leader(topic, 0)
    assert client.read_values(topic) == [value(number, 15_000) for number in range(20)]


def test_writes_whose_responses_are_lost_are_neither_repeated_nor_taken_for_another_clusters(
    gateway, brokers, bucket
):
    seen = set()

    def is_first_write(method, path):
        is_first = method == "PUT" and path not in seen
        seen.update([path] * is_first)
        return is_first

    gateway.fail(LOSE_RESPONSE, only=is_first_write)
    broker = brokers(**bucket.options(PROMPT_POINTS)).start()
    client = broker.client()
    topic = client.topic(configs=EVICTING)
    fill(client, topic, 50)
    backup(broker)
    assert any("/manifests/" in path for _, path in gateway.failed)
    broker.kill()
    client = bucket.restore(brokers()).start().client()
    client.await_leader(topic, 0)
    assert client.read_values(topic) == values(50)


def doctor(bucket, directory, **options):
    url = f"--set=remote.storage.url={bucket.url}"
    done = bucket.run("doctor", "--json", "--data-dir", directory, url, **options)
    (check,) = [each for each in json.loads(done.stdout)["checks"] if each["check"] == "bucket"]
    assert WRONG_KEY not in done.stdout + done.stderr
    return done.returncode, check["found"]


def test_a_missing_bucket_and_wrong_credentials_are_named_without_the_secret(binary, s3, brokers, bucket):
    missing, wrong = S3Bucket(binary, s3, exists=False), {"AWS_SECRET_ACCESS_KEY": WRONG_KEY}
    early, denied = brokers(**missing.options(PROMPT_POINTS)), brokers(**bucket.options())
    denied.environment |= wrong
    for broker in (early, denied):
        broker.start()
    for broker, its_bucket, cause in [
        (early, missing, "NoSuchBucket"),
        (denied, bucket, "SignatureDoesNotMatch"),
    ]:
        client = broker.client()
        fill(client, client.topic(configs=EVICTING), 50)
        status, found = doctor(its_bucket, broker.data_dir, environment=broker.environment)
        assert (status, cause in found) == (1, True), found
        until(lambda broker=broker, cause=cause: cause in broker.log, "the cause in the log")
        assert cause in bucket_status(broker)["problem"]
        assert SECRET_KEY not in broker.log
        assert WRONG_KEY not in broker.log
    assert doctor(bucket, early.data_dir) == (0, f"{bucket.url} works, and is empty")
    assert bucket.names() == []

    missing.create()
    backup(early)
    assert early.client().call("Metadata").cluster_id in doctor(missing, early.data_dir)[1]


def test_the_doctor_names_an_endpoint_where_nothing_listens(brokers, bucket):
    idle = brokers()
    bucket.reach_by(idle.address)
    status, found = doctor(bucket, idle.data_dir)
    assert (status, "Connection refused" in found) == (1, True), found


def test_a_leader_whose_share_is_unmounted_uploads_nothing_into_the_empty_mount_point(
    binary, cluster, tmp_path
):
    """Each node reaches the share through a link of its own, which stands in for its mount."""
    (share, empty), mounts = (tmp_path / name for name in ("share", "empty")), {}
    for node_id in (1, 2, 3):
        mounts[node_id] = tmp_path / f"mount-{node_id}" / "bucket"
        mounts[node_id].parent.mkdir()
        mounts[node_id].symlink_to(share)
    share.mkdir()
    empty.mkdir()

    def mount(node, target):
        draft = mounts[node.id].with_name("draft")
        draft.symlink_to(target)
        draft.replace(mounts[node.id])

    trio = cluster.form(place=lambda node_id: FolderBucket(binary, mounts[node_id]).options(PROMPT_POINTS))
    trio.await_level()
    leader = trio.pick("broker")
    topic, client = trio.topic([leader, *trio.others(leader)], configs=EVICTING), leader.client()
    backup(leader)
    mount(leader, empty)
    fill(client, topic, 100)
    until(lambda: "has disappeared" in str(bucket_status(leader)["problem"]), "the cause in the status")
    assert list(empty.iterdir()) == []
    mount(leader, share)
    await_eviction(client, topic, 80)
    assert client.read_values(topic) == values(100)


def test_a_node_that_starts_without_its_share_begins_no_new_bucket_in_the_mount_point(
    binary, brokers, tmp_path
):
    bucket = FolderBucket(binary, tmp_path / "bucket")
    broker = brokers(**bucket.options(PROMPT_POINTS)).start()
    backup(broker)
    broker.stop()
    bucket.path.rename(tmp_path / "unmounted")
    broker.start()
    until(lambda: "Mount the folder" in str(bucket_status(broker)["problem"]), "the cause in the status")
    assert not bucket.path.exists()
    (tmp_path / "unmounted").rename(bucket.path)
    backup(broker)
