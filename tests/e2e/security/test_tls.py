"""TLS on every port: stock clients, certificates as names, reloading, and files that are the wrong ones."""

import re
import signal
import ssl
import subprocess
import time
from contextlib import closing, suppress

import confluent_kafka
import kafka
import pytest

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.admin import Admin
from harness.broker import Broker
from harness.client import MIB, Client
from harness.commands import Command, Commands, lines
from harness.errors import Error
from harness.groups import PROMPT_GROUPS
from harness.json_client import JsonClient
from harness.records import batch
from harness.security import (
    ACLS_ON,
    ROOT,
    Authority,
    acl,
    certificate,
    grant,
    listening,
    openssl,
    properties,
    sasl,
    with_root,
)  # fmt: skip
from harness.transactions import PROMPT_TRANSACTIONS

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture(scope="module")
def secured(binary, authority, tmp_path_factory):
    identity = authority.issue("/CN=broker", kind=["rsa:2048"])
    settings = listening("SASL_SSL") | authority.settings(identity) | ACLS_ON | PROMPT_GROUPS
    with Broker(binary, tmp_path_factory.mktemp("tls"), settings=settings) as broker:
        yield with_root(broker).start()


@pytest.fixture
def topic(secured, authority):
    return secured.client(tls=authority.context()).authenticate(*ROOT).topic()


def over_tls(authority, mechanism, credentials=ROOT):
    return sasl(credentials, mechanism, "SASL_SSL") | {"ssl.ca.location": str(authority.pem)}


def is_served(address, tls):
    with suppress(ssl.SSLError, ConnectionError), Client(address, tls) as client:
        return client.is_served()
    return False


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_kcat(secured, authority, topic, mechanism):
    def kcat(*arguments, credentials=ROOT, **options):
        settings = [f"-X{key}={value}" for key, value in over_tls(authority, mechanism, credentials).items()]
        command = ["kcat", "-b", secured.address, "-t", topic, *settings, *arguments]
        return subprocess.run(command, capture_output=True, timeout=TIMEOUT_SECONDS, **options)

    kcat("-P", input=b"one\ntwo\n", check=True)
    assert kcat("-C", "-c2").stdout == b"one\ntwo\n"
    assert b"password is wrong" in kcat("-C", "-c1", credentials=("root", "guess")).stderr


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_confluent_kafka(secured, authority, topic, mechanism):
    settings = over_tls(authority, mechanism) | {"bootstrap.servers": secured.address}
    producer, value = (
        confluent_kafka.Producer(settings | {"enable.idempotence": True}),
        bytes(range(256)) * 3000,
    )
    producer.produce(topic, value)
    assert producer.flush(TIMEOUT_SECONDS) == 0
    with closing(
        confluent_kafka.Consumer(settings | {"group.id": topic, "auto.offset.reset": "earliest"})
    ) as consumer:
        consumer.subscribe([topic])
        assert consumer.poll(TIMEOUT_SECONDS).value() == value


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_kafka_python(secured, authority, topic, mechanism):
    settings = {
        "bootstrap_servers": secured.address,
        "security_protocol": "SASL_SSL",
        "ssl_cafile": str(authority.pem),
        "sasl_mechanism": mechanism,
        "sasl_plain_username": ROOT[0],
        "sasl_plain_password": ROOT[1],
    }
    with closing(kafka.KafkaProducer(**settings)) as producer:
        producer.send(topic, b"value").get(TIMEOUT_SECONDS)
    reading = {
        "group_id": topic,
        "auto_offset_reset": "earliest",
        "consumer_timeout_ms": TIMEOUT_SECONDS * 1000,
    }
    with closing(kafka.KafkaConsumer(topic, **reading, **settings)) as consumer:
        assert next(consumer).value == b"value"


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_commands(secured, authority, topic, mechanism, tmp_path):
    config = properties(tmp_path, over_tls(authority, mechanism))
    commands, data = Commands(secured.binary, secured.address, client_config=config), lines(range(100_000))
    commands.produce(topic, data)
    assert commands.consume(topic, "--group", topic) == data
    commands.output("bench", "e2e", "--topic", fresh_name(), "--bytes", "2MB", "--connections", 1)


def test_a_command_says_what_its_configuration_lacks(secured, authority, tmp_path):
    good = over_tls(authority, "PLAIN")
    for settings, cause in [
        ({}, "security.protocol"),
        ({"security.protocol": "SSL", "ssl.ca.location": authority.pem}, "needs a login"),
        (good | {"sasl.password": "guess"}, "password is wrong"),
        (good | {"ssl.ca.location": Authority(tmp_path).pem}, "UnknownIssuer"),
        (good | {"ssl.ca.location": tmp_path / "none.pem"}, "none.pem"),
    ]:
        command = Command(
            secured.binary, "topic", secured.address, client_config=properties(tmp_path, settings)
        )
        assert cause in command.refusal("list")


def test_a_hosts_name_is_checked_unless_that_is_turned_off(brokers, tmp_path):
    own = certificate(tmp_path, "/CN=far", "-addext", "subjectAltName=DNS:far.invalid")
    files = {"ssl.certificate.location": own.pem, "ssl.key.location": own.key}
    broker = brokers(settings=listening("SSL") | files).start()

    def run(**more):
        config = properties(tmp_path, {"security.protocol": "SSL", "ssl.ca.location": own.pem, **more})
        return Command(broker.binary, "topic", broker.address, client_config=config).run("list")

    assert "not valid for name" in run().stderr
    assert run(**{"ssl.endpoint.identification.algorithm": ""}).returncode == 0


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_pipelined_and_large_frames_come_through_whole(secured, authority, topic, version):
    context = authority.context()
    context.minimum_version = context.maximum_version = version
    client = secured.client(tls=context).authenticate(*ROOT)
    client.socket.sendall(b"".join(client.frame("ApiVersions") for _ in range(500)))
    assert all(client.receive().error_code == Error.NONE for _ in range(500))
    values = [bytes([size % 251]) * size for size in (1, 16_300, 16_384, 70_000, MIB - 100, 3)]
    for value in values:
        client.append(topic, batch([value]))
    assert client.read_values(topic) == values


def test_a_certificate_is_the_name_on_every_port_that_demands_one(brokers, authority, tmp_path):
    settings = listening("SSL") | authority.settings(authority.issue("/CN=broker")) | ACLS_ON
    settings |= {"ssl.client.auth": "required", "super.users": "User:CN=boss,O=Example"}
    broker = brokers(settings=settings | {"admin.security.protocol": "SSL", "json.listen": "127.0.0.1:0"})
    boss, ada = (authority.context(authority.issue(f"/O=Example/CN={name}")) for name in ("boss", "ada"))
    admin = Admin(broker, boss)
    topic = broker.start().client(tls=boss).topic()

    forged = Authority(tmp_path).issue("/O=Example/CN=boss")
    for untrusted in (authority.context(), authority.context(forged)):
        assert not is_served(broker.address, untrusted)
        with pytest.raises((ssl.SSLError, ConnectionError)):
            JsonClient(broker, untrusted).call("metadata")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        admin.get("/", tls=authority.context(forged))
    assert [admin.get(path, tls=authority.context()).status for path in ("/", "/healthz")] == [403, 200]
    assert not is_served(broker.address, None)
    until(lambda: "TLS handshake failed" in broker.log, "the log")

    def outcomes():
        with closing(JsonClient(broker, ada)) as json_client:
            written = json_client.call("produce", topic=topic, partition=0, records=[{}])["ok"]
        return (
            broker.client(tls=ada).produce(topic, batch([b"v"])).error_code,
            written,
            admin.get("/status.json", tls=ada).status,
        )

    assert outcomes() == (Error.TOPIC_AUTHORIZATION_FAILED, False, 403)
    name = "CN=ada,O=Example"
    grant(broker.client(tls=boss), acl(name, "Write", "topic", topic), acl(name, "Describe", "cluster"))
    assert outcomes() == (Error.NONE, True, 200)
    assert admin.total("failed_logins_total") >= 6
    assert admin.total("certificate_expiry_timestamp_seconds") > time.time()


def test_sighup_takes_new_certificates_and_keeps_the_old_if_they_are_bad(brokers, authority, tmp_path):
    newer, store = Authority(tmp_path), tmp_path / "store.pem"

    def install(certificate, key):
        # As an editor on Windows leaves it.
        store.write_bytes(
            b"\xef\xbb\xbf" + (key.key.read_bytes() + certificate.pem.read_bytes()).replace(b"\n", b" \r\n")
        )

    first, second = authority.issue("/CN=broker"), newer.issue("/CN=broker")
    install(first, first)
    broker = brokers(settings=listening("SSL") | {"ssl.keystore.location": store}).start()
    established = broker.client(tls=authority.context())

    install(second, first)
    broker.process.send_signal(signal.SIGHUP)
    until(lambda: "is not the key of" in broker.log, "the refusal")
    assert is_served(broker.address, authority.context())

    install(second, second)
    broker.process.send_signal(signal.SIGHUP)
    until(lambda: "reloaded 1 certificate" in broker.log, "the reload")
    assert all(is_served(broker.address, newer.context()) for _ in range(4))
    assert not is_served(broker.address, authority.context())
    assert established.is_served()


def test_a_wrong_file_stops_the_start_and_says_how_to_fix_it(brokers, authority, tmp_path):
    own, (jks, pkcs12, locked) = authority.issue("/CN=broker"), (tmp_path / name for name in "abc")
    jks.write_bytes(bytes.fromhex("feedfeed00000002") + bytes(100))
    openssl("pkcs12", "-export", "-in", own.pem, "-inkey", own.key, "-passout", "pass:x", "-out", pkcs12)
    openssl("pkey", "-in", own.key, "-aes128", "-passout", "pass:x", "-out", locked)
    for key, path, cause in [
        ("ssl.certificate.location", jks, "keytool -importkeystore"),
        ("ssl.key.location", pkcs12, "ssl.keystore.password"),
        ("ssl.key.location", locked, "encrypted"),
        ("ssl.key.location", own.pem, "no private key"),
        ("ssl.ca.location", own.key, "no certificate"),
        ("ssl.ca.location", tmp_path / "none", "No such file"),
    ]:
        broker = brokers(settings=listening("SSL") | authority.settings(own) | {key: path})
        assert broker.start_and_fail() == 2
        assert cause in broker.log
        assert own.key.read_text().splitlines()[1] not in broker.log


def test_a_stalled_handshake_is_closed_and_holds_up_no_stop(brokers, authority):
    settings = listening("SSL") | authority.settings(authority.issue("/CN=broker"))
    short_timeout = brokers(settings=settings | {"connections.max.login.ms": 100}).start()
    assert short_timeout.client().is_closed_without_response()
    long_timeout = brokers(settings=settings | {"connections.max.login.ms": 600_000}).start()
    long_timeout.client().socket.sendall(b"\x16\x03\x01")
    assert is_served(long_timeout.address, authority.context())
    long_timeout.stop()


def test_the_clients_of_each_listener_are_told_its_own_addresses(cluster, authority):
    identity, voters, outside = authority.issue("/CN=broker"), [], {}
    for node_id in (1, 2):
        node = cluster.add(node_id, voters)
        voters.append(node)
        outside[node_id] = node.reserve_port()
        node.settings = authority.settings(identity) | {
            "listeners": f"IN://:0,OUT://127.0.0.1:{outside[node_id]}",
            "advertised.listeners": f"OUT://node-{node_id}.invalid:7",
            "listener.security.protocol.map": "IN:PLAINTEXT,OUT:SSL",
        }
    cluster.start(*voters)
    cluster.await_nodes(live=[1, 2], voters=[1, 2])
    with Client(f"127.0.0.1:{outside[1]}", authority.context()) as far:
        assert [(it.host, it.port) for it in far.call("Metadata").brokers] == [
            ("node-1.invalid", 7),
            ("node-2.invalid", 7),
        ]
    assert [f"{it.host}:{it.port}" for it in cluster[1].call("Metadata").brokers] == [
        it.address for it in voters
    ]


@pytest.mark.parametrize("proof", ["certificate", "secret", "secret in tls"])
def test_peers_replicate_with_those_who_prove_themselves_and_with_no_others(cluster, authority, proof):
    def peer_tls(name):
        tls = authority.settings(authority.issue(f"/CN={name}")) | {"security.inter.broker.protocol": "SSL"}
        secret = {"peer.secret": f"the-secret-of-the-{name}"}
        return {"certificate": tls, "secret": secret, "secret in tls": tls | secret}[proof]

    cluster.form(settings=peer_tls("nodes") | PROMPT_TRANSACTIONS)
    topic, values = cluster.topic([1, 2, 3], [2, 3, 1]), [bytes(900_000), b"small"]
    for partition in (0, 1):
        cluster.append(topic, values, partition)
    cluster.await_same_bytes(topic)
    cluster[1].kill()
    assert cluster.read_values(topic) == values

    intruder = cluster.add(4, cluster[2].voters, settings=peer_tls("client"))
    intruder._spawn()
    until(lambda: re.search("same peer.secret|nor in super.users", intruder.log), "the refusal")
    assert 4 not in [it.node_id for it in cluster[2].call("Metadata").brokers]
    assert "the-secret" not in intruder.log + cluster[2].log
