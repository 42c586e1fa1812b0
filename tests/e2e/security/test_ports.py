"""No port bypasses the listeners' security, and each listener's own limits hold."""

import socket
import subprocess
import time

import pytest

from harness import TIMEOUT_SECONDS, until
from harness.admin import Admin
from harness.client import Client
from harness.errors import Error
from harness.host import need_permitted
from harness.security import ACLS_ON, ROOT, acl, grant, listening, properties, with_root

OLD_SECRET, NEW_SECRET = "the-first-secret", "the-second-secret"


@pytest.mark.parametrize("guard", [{"listeners": "SASL_PLAINTEXT://:9092"}, ACLS_ON])
def test_an_open_peer_port_beside_a_guarded_listener_stops_the_start(binary, tmp_path, guard):
    need_permitted("unshare", "-rn", "true")
    config = properties(tmp_path, {"log.dirs": tmp_path / "data", "peer-listen": ":9093"} | guard)
    command = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", binary, "serve"]
    done = subprocess.run(
        [*command, "--config", config], capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert (done.returncode, "Give every node the same peer.secret" in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "data").exists()


def test_a_peer_secret_is_introduced_and_changed_one_node_at_a_time(trio):
    topic, written = trio.topic([1, 2, 3]), []
    for secrets in ([OLD_SECRET, "none"], [OLD_SECRET], [NEW_SECRET, OLD_SECRET], [NEW_SECRET]):
        for node in trio.nodes.values():
            node.stop()
            node.settings = dict(zip(["peer.secret", "peer.secret.previous"], secrets, strict=False))
            node.start()
            trio.await_in_sync(topic)
            written.append(b"%d" % len(written))
            trio.append(topic, written[-1:])
    assert trio.read_values(topic) == written
    stale = trio.add(4, trio[1].voters, settings={"peer.secret": OLD_SECRET, "peer.secret.previous": "none"})
    stale._spawn()
    until(lambda: "same peer.secret" in stale.log, "the refusal")


def test_the_admin_port_is_guarded_like_the_listener_and_its_probes_are_not(brokers, authority):
    broker = brokers(settings=listening("SASL_SSL") | authority.settings(authority.issue("/CN=broker")))
    admin, tls = Admin(broker), authority.context()
    with_root(broker).start()
    for path in ("/healthz", "/readyz"):
        assert [admin.get(path).status, admin.get(path, tls=tls).status] == [200, 200]
    for path in ("/", "/metrics", "/status.json"):
        tries = [{"credentials": ROOT}, {"tls": tls}, {"tls": tls, "credentials": ROOT}]
        assert [admin.get(path, **each).status for each in tries] == [403, 401, 200]


def test_the_admin_port_asks_for_no_clear_password_that_the_listener_would_not(brokers):
    broker = brokers(settings=listening("SASL_PLAINTEXT") | {"sasl.enabled.mechanisms": "SCRAM-SHA-256"})
    admin = Admin(broker)
    with_root(broker).start()
    assert [admin.get("/metrics", **each).status for each in ({}, {"credentials": ROOT})] == [403, 403]
    broker.settings |= {"admin.security.protocol": "SASL_PLAINTEXT"}
    broker.restart("stop")
    assert [admin.get("/metrics", **each).status for each in ({}, {"credentials": ROOT})] == [401, 200]


def test_acls_bind_the_admin_port_unless_it_is_opened_on_purpose(brokers):
    broker = brokers(settings=ACLS_ON | {"allow.everyone.if.no.acl.found": "true"})
    admin = Admin(broker)
    client = broker.start().client()
    assert admin.status_of("/metrics") == 200
    grant(client, acl("someone", "All", "cluster"))
    assert [admin.status_of(path) for path in ("/metrics", "/healthz")] == [403, 200]
    broker.settings |= {"admin.security.protocol": "PLAINTEXT"}
    broker.restart("stop")
    assert admin.status_of("/metrics") == 200


def test_a_listener_has_its_own_limits_on_connections_and_authentication(brokers):
    own = {
        "max.connections": 2,
        "scram-sha-512.connections.max.reauth.ms": 1,
        "plain.connections.max.reauth.ms": 50_000,
    }
    settings = listening("SASL_PLAINTEXT") | {
        f"listener.name.sasl_plaintext.{key}": it for key, it in own.items()
    }
    broker = with_root(brokers(settings=settings)).start()
    first, second, third = (broker.client() for _ in range(3))
    assert (first.try_authenticate(*ROOT).session_lifetime_ms, second.is_served()) == (50_000, True)
    assert third.is_closed_without_response()
    assert "ignoring" not in broker.log


@pytest.mark.parametrize("prefix", ["", "listener.name.plaintext."])
def test_connections_beyond_the_rate_wait(brokers, prefix):
    broker, began = brokers(settings={f"{prefix}max.connection.creation.rate": 2}).start(), time.monotonic()
    assert all(broker.client().is_served() for _ in range(7))
    assert time.monotonic() - began >= 2


def test_the_ipv6_wildcard_takes_ipv4_clients_by_their_own_addresses(brokers):
    broker = brokers(settings={"max.connections.per.ip.overrides": "127.0.0.2:0"})
    broker.host, broker.port = "[::]", 0
    broker.start()
    response = broker.client().call("Metadata")
    assert (response.brokers[0].host, broker.client().create("t").error_code) == ("127.0.0.1", Error.NONE)
    assert "at 127.0.0.1 created topic t" in until(lambda: "created" in broker.log and broker.log, "the log")
    with Client(broker.address, source="127.0.0.2") as refused:
        assert refused.is_closed_without_response()
    socket.create_connection(("::1", broker.port)).close()
