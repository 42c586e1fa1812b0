"""The log level, listeners' limits, certificates and housekeeping, changed while the broker runs."""

import os

from harness import until
from harness.client import BROKER, BROKER_LOGGER, DELETE, SET
from harness.errors import Error
from harness.records import Record, batch
from harness.security import Authority, listening
from security.test_quotas import is_taken
from security.test_tls import is_served


def change(client, key, value, name="1", kind=BROKER):
    def attempt():
        response = client.edit_configs(name, [(DELETE if value is None else SET, key, value)], kind)
        # A new cluster is at the first feature level for a moment.
        return response.error_code != Error.UNSUPPORTED_VERSION and response

    return until(attempt, "the feature level")


def test_the_log_level_changes_until_the_restart(brokers):
    def level():
        return [(it.name, it.value) for it in client.describe_configs("1", kind=BROKER_LOGGER).configs]

    broker = brokers().start()
    client = broker.client()
    assert level() == [("root", "INFO")]
    for key, value, code in [
        ("kafka.server", "WARN", Error.INVALID_CONFIG),
        ("root", "LOUD", Error.INVALID_CONFIG),
        ("root", None, Error.INVALID_REQUEST),
        ("root", "WARN", Error.NONE),
    ]:
        assert change(client, key, value, kind=BROKER_LOGGER).error_code == code
    unlogged = client.topic()
    assert change(client, "root", "debug", kind=BROKER_LOGGER).error_code == Error.NONE
    logged = client.topic()
    until(lambda: logged in broker.log, "the log")
    assert (unlogged in broker.log, "changed the log level to WARN" in broker.log) == (False, True)
    assert level() == [("root", "DEBUG")]
    client = broker.restart("stop")
    assert level() == [("root", "INFO")]


def test_a_listeners_limit_is_changed_described_and_removed(broker):
    client, key = broker.client(), "listener.name.plaintext.max.connections"
    assert change(client, key, "0").error_code == Error.INVALID_REQUEST
    assert "one of plaintext" in change(client, key.replace("plaintext", "plain_text"), "1").error_message
    assert change(client, key, "1").error_code == Error.NONE
    assert not is_taken(broker, None)
    described = client.describe_configs("1", [key, "max.connections"], BROKER).configs
    assert [it.value for it in described] == ["1", str(2**31 - 1)]
    assert change(client, key, None).error_code == Error.NONE
    assert is_taken(broker, None)


def test_a_shorter_backoff_and_expiration_apply_at_once(brokers):
    client = brokers(settings={"log.cleaner.backoff.ms": 3_600_000}).start().client()
    topic = client.topic(configs={"cleanup.policy": "compact", "segment.bytes": 100})
    for value in (b"old", b"new", b"last"):
        client.append(topic, batch([Record(value, b"key")]))
    assert change(client, "log.cleaner.backoff.ms", "10", name="").error_code == Error.NONE
    until(lambda: client.read_remaining(topic)[0].value != b"old", "compaction")

    topic = client.topic()
    client.append(topic, batch([b"a"], producer=client.producer(), sequence=0))
    assert change(client, "producer.id.expiration.ms", "1").error_code == Error.NONE
    request = {"topics": [{"name": topic, "partition_indexes": [0]}]}
    until(
        lambda: not client.call("DescribeProducers", request).topics[0].partitions[0].active_producers,
        "expiry",
    )


def test_naming_a_listeners_own_keystore_reads_it_again(brokers, authority, tmp_path):
    def write(subject):
        identity = authority.issue(f"/CN={subject}")
        store.write_bytes(identity.pem.read_bytes() + identity.key.read_bytes())

    def connect():
        client = broker.client(tls=authority.context())
        return client, client.socket.getpeercert()["subject"][0][0][1]

    store, key = tmp_path / "store.pem", "listener.name.ssl.ssl.keystore.location"
    write("old")
    broker = brokers(settings=listening("SSL") | {"ssl.keystore.location": store}).start()
    client, _ = connect()
    store.write_text("half written")
    assert "cannot use" in change(client, key, str(store)).error_message
    write("new")
    assert connect()[1] == "old"
    assert change(client, key, str(store)).error_code == Error.NONE
    assert connect()[1] == "new"


def test_a_listeners_files_move_and_stay_moved_through_a_restart(brokers, authority, tmp_path):
    def keystore(name):
        identity, path = authority.issue(f"/CN={name}"), tmp_path / f"{name}.pem"
        path.write_bytes(identity.pem.read_bytes() + identity.key.read_bytes())
        return str(path)

    def subject():
        return broker.client(tls=newer_client).socket.getpeercert()["subject"][0][0][1]

    os.mkfifo(tmp_path / "pipe")
    newer = Authority(tmp_path)
    older_client, newer_client = (authority.context(it.issue("/CN=client")) for it in (authority, newer))
    own = {"ssl.keystore.location": keystore("old"), "ssl.truststore.location": authority.pem}
    broker = brokers(settings=listening("SSL") | own | {"ssl.client.auth": "required"}).start()
    client, prefix = broker.client(tls=older_client), "listener.name.ssl.ssl"
    for key, value, cause in [
        (f"{prefix}.keystore.location", str(tmp_path / "missing.pem"), "No such file"),
        (f"{prefix}.keystore.location", str(tmp_path / "pipe"), "not a regular file"),
        (f"{prefix}.keystore.location", "new.pem", "absolute"),
        (f"{prefix}.key.location", keystore("other"), "is not the key of"),
        ("listener.name.other.ssl.keystore.location", keystore("other"), "no listener"),
        ("ssl.keystore.location", keystore("other"), "listener.name.NAME"),
    ]:
        assert cause in change(client, key, value).error_message
    assert "one broker" in change(client, f"{prefix}.ca.location", str(newer.pem), name="").error_message
    assert not is_served(broker.address, newer_client)

    assert change(client, f"{prefix}.keystore.location", keystore("new")).error_code == Error.NONE
    assert change(client, f"{prefix}.truststore.location", str(newer.pem)).error_code == Error.NONE
    assert (subject(), is_served(broker.address, older_client), client.is_served()) == ("new", False, True)
    for path in [authority.pem, tmp_path / "missing.pem"]:
        assert "delete one of the two" in change(client, f"{prefix}.ca.location", str(path)).error_message

    broker.stop()
    (tmp_path / "new.pem").rename(tmp_path / "away.pem")
    broker.start()
    until(lambda: "new.pem" in broker.log, "the cause")
    assert [is_served(broker.address, it) for it in (older_client, newer_client)] == [False, False]
    (tmp_path / "away.pem").rename(tmp_path / "new.pem")
    assert (subject(), is_served(broker.address, older_client)) == ("new", False)

    client = broker.client(tls=newer_client)
    assert change(client, f"{prefix}.keystore.location", None).error_code == Error.NONE
    assert subject() == "old"
