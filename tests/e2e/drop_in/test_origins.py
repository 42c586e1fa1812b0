"""Settings files in the style of Kafka, Bitnami, Confluent and Strimzi start, for each role, and serve."""

import subprocess

import pytest

from harness import until
from harness.client import Client
from harness.commands import Command, Commands
from harness.errors import Error
from harness.security import openssl, properties, sasl

STORE_PASSWORD = "st0re-pass"


def serves(host, port, **settings):
    """Writes a record and reads it in a group. Returns the `cluster` command."""
    options = {"client_config": properties(host.directory, settings)} if settings else {}
    commands = Commands(host.binary, host.address(port), **options)
    commands.produce("orders", b"one\n")
    assert commands.consume("orders") == b"one\n"
    Command(host.binary, "group", host.address(port), **options).text(
        "reset", "g", "--topic", "orders", "--to-latest", "--execute"
    )
    return Command(host.binary, "cluster", host.address(port), **options)


def test_kafkas_file_for_one_node(host):
    (node,) = host.start("kafka-combined")
    serves(host, 9092)
    assert node.log.count("group.streams.num.standby.replicas") == 1


@pytest.mark.parametrize(("origin", "controller", "broker"), [("kafka", 1, 2), ("confluent", 9991, 1)])
def test_a_controller_and_a_broker_form_a_cluster_in_which_only_the_broker_has_partitions(
    host, origin, controller, broker
):
    nodes = host.start(f"{origin}-broker", f"{origin}-controller")
    cluster = serves(host, 9092)
    with Client(host.address(9092)) as client:
        metadata = client.call("Metadata", {"topics": None})
        assert [it.node_id for it in metadata.brokers] == [broker]
        assert {tuple(it.replica_nodes) for topic in metadata.topics for it in topic.partitions} == {
            (broker,)
        }
        assert client.create("wide", replicas=2).error_code == Error.INVALID_REPLICATION_FACTOR
    status = cluster.json("status")
    assert (status["controller"], [it["live"] for it in status["nodes"]]) == (controller, [True, True])
    for node in nodes:
        node.end()
    host.start(f"{origin}-controller", f"{origin}-broker")
    assert Commands(host.binary, host.address(9092)).consume("orders") == b"one\n"


def test_a_bootstrap_name_that_leads_each_node_to_itself_founds_no_cluster(host):
    """As a load balancer in front of several controllers may."""
    variables = {
        "KAFKA_NODE_ID": "1",
        "KAFKA_LOG_DIRS": "/data/one",
        "KAFKA_LISTENERS": "PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9093",
        "KAFKA_CONTROLLER_LISTENER_NAMES": "CONTROLLER",
        "KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS": "127.1:9093",
    }
    node = host.spawn(environment=variables)
    until(lambda: "is the advertised address of just one" in node.log, "the warning")
    with pytest.raises(subprocess.TimeoutExpired):
        node.process.wait(2)
    assert " ready " not in node.log


def test_confluents_keys_and_retired_ones_are_reported_once_and_the_rest_apply(host):
    (node,) = host.start("confluent-combined")
    assert serves(host, 9092).json("config")["configs"]["log.retention.ms"]["value"] == str(72 * 3_600_000)
    (ignored,) = [line for line in node.log.splitlines() if "confluent.support.metrics.enable" in line]
    assert all(key in ignored for key in ("advertised.host.name", " port", "jmx.port"))
    assert "uses only" in node.log


def test_bitnamis_three_pods_find_each_other_by_address_and_take_the_users_of_their_jaas_lines(host):
    nodes = [host.spawn("bitnami-combined", {"ID": node_id}) for node_id in (2, 0, 1)]
    for node in nodes:
        node.await_ready()
    cluster = serves(host, 9090, **sasl(("user1", "fir5t"), "PLAIN"))
    until(
        lambda: [it["id"] for it in cluster.json("status")["nodes"] if it["voter"]] == [0, 1, 2], "the voters"
    )
    for user, password in [("user1", "wrong"), ("inter_broker_user", "1nterbr0ke"), ("user1", "")]:
        with Client(host.address(9091)) as client:
            assert client.try_authenticate(user, password).error_code == Error.SASL_AUTHENTICATION_FAILED
    assert not any(secret in node.log for node in nodes for secret in ("fir5t", "c0ntr0lled", "1nterbr0ke"))

    # A voter that has lost its disk joins the cluster again, and founds no other.
    nodes[1].end()
    subprocess.run(["rm", "-r", host.directory / "bitnami-0"], check=True)
    host.spawn("bitnami-combined", {"ID": 0}).await_ready()
    config = properties(host.directory, sasl(("user1", "fir5t"), "PLAIN"))
    assert Commands(host.binary, host.address(9090), client_config=config).consume("orders") == b"one\n"


@pytest.mark.parametrize("line_end", ["\\n\\\n", " \\\n  ", "\\\n"], ids=["escaped", "blank", "joined"])
def test_pem_text_in_the_file_serves_tls(host, authority, line_end):
    own = authority.issue("/CN=broker")
    files = {"KEY": own.key, "CERTIFICATE": own.pem, "CA": authority.pem}
    fills = {name: line_end.join(path.read_text().splitlines()) for name, path in files.items()}
    (node,) = host.start("bitnami-pem", fills=fills)
    cluster = serves(
        host, 9092, **authority.settings(authority.issue("/CN=app")), **{"security.protocol": "SSL"}
    )
    assert own.key.read_text().splitlines()[1] not in node.log + cluster.text("config", "--all")


def test_strimzis_pools_read_pkcs12_stores_and_config_providers(host, authority):
    own, (keys, trusted) = authority.issue("/O=io.strimzi/CN=my-cluster-kafka"), stores(host)
    export = ["pkcs12", "-export", "-in", own.pem, "-inkey", own.key, "-name", "kafka", "-out", keys]
    openssl(
        *export, "-password", f"pass:{STORE_PASSWORD}", "-certpbe", "aes-128-cbc", "-keypbe", "aes-128-cbc"
    )
    keytool = ["keytool", "-importcert", "-noprompt", "-file", authority.pem, "-keystore", trusted]
    subprocess.run([*keytool, "-storepass", STORE_PASSWORD], check=True, capture_output=True)
    (host.directory / "init").mkdir()
    (host.directory / "init/rack.id").write_text("zone-a\n")
    (host.directory / "init/address").write_text("host=localhost\n")

    assert "CERTS_STORE_PASSWORD" in host.spawn("strimzi-controller").refusal()
    wrong = host.spawn("strimzi-controller", environment={"CERTS_STORE_PASSWORD": "guess"})
    assert wrong.process.wait(30) != 0
    assert "ssl.keystore.password" in wrong.log

    host.start("strimzi-controller", "strimzi-broker", environment={"CERTS_STORE_PASSWORD": STORE_PASSWORD})
    java = {"security.protocol": "SSL", "ssl.keystore.location": keys, "ssl.truststore.location": trusted}
    java |= {"ssl.keystore.password": STORE_PASSWORD, "ssl.truststore.password": STORE_PASSWORD}
    assert serves(host, 9093, **java).json("config")["configs"]["broker.rack"]["value"] == "zone-a"


def stores(host):
    return [host.directory / f"cluster.{kind}store.p12" for kind in ("key", "trust")]
