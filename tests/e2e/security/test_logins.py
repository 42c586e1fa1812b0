"""SASL at the level of the wire, the users behind it, and `ringlane user`."""

import re
import struct
import subprocess
from contextlib import closing

import pytest

from harness import fresh_name, until
from harness.admin import Admin
from harness.broker import Broker
from harness.client import BROKER, Client
from harness.commands import Command
from harness.errors import Error
from harness.host import need_permitted
from harness.json_client import JsonClient
from harness.records import batch
from harness.security import (
    ROOT,
    SHA_256,
    SHA_512,
    listening,
    new_user,
    properties,
    sasl,
    upsertion,
    with_root,
)

SASL = listening("SASL_PLAINTEXT") | {"connection.failed.authentication.delay.ms": 0}


@pytest.fixture(scope="module")
def guarded(binary, tmp_path_factory):
    with Broker(
        binary, tmp_path_factory.mktemp("sasl"), settings=SASL | {"json.listen": "127.0.0.1:0"}
    ) as broker:
        yield with_root(broker).start()


def can_authenticate(broker, credentials):
    with Client(broker.address) as client:
        return client.try_authenticate(*credentials).error_code == Error.NONE


def salt_of(broker, user):
    with Client(broker.address) as client:
        client.call("SaslHandshake", {"mechanism": "SCRAM-SHA-256"})
        response = client.call("SaslAuthenticate", {"auth_bytes": f"n,,n={user},r=x".encode()})
        return re.search(b",s=([^,]+)", response.auth_bytes)[1]


def is_in(client):
    client.send("Metadata")
    try:
        return bool(client.receive().brokers)
    except ConnectionError:
        return False


@pytest.mark.parametrize("version", range(3))
def test_authentication_at_each_version(guarded, version):
    client = guarded.client()
    assert client.is_served()
    offer = client.call("SaslHandshake", {"mechanism": "PLAIN"})
    assert sorted(offer.mechanisms) == ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    token = "\0".join(["", *ROOT]).encode()
    assert client.call("SaslAuthenticate", {"auth_bytes": token}, version).error_code == Error.NONE
    assert is_in(client)


@pytest.mark.parametrize("password", [ROOT[1], "guess"])
def test_after_the_oldest_handshake_tokens_come_bare(guarded, password):
    client, token = guarded.client(), f"\0root\0{password}".encode()
    assert client.call("SaslHandshake", {"mechanism": "PLAIN"}, 0).error_code == Error.NONE
    client.socket.sendall(struct.pack(">i", len(token)) + token)
    if password == ROOT[1]:
        assert client.receive_frame() == b""
        assert is_in(client)
    else:
        assert client.is_closed_without_response()


def test_a_connection_has_one_try_and_learns_nothing_of_who_exists(guarded):
    responses = []
    for credentials in [("root", "guess"), ("nobody", "guess")]:
        client = guarded.client()
        responses.append(client.try_authenticate(*credentials))
        assert client.is_closed_without_response()
    assert responses[0] == responses[1]
    assert responses[0].error_code == Error.SASL_AUTHENTICATION_FAILED


def test_steps_out_of_order_let_nobody_in(guarded, client):
    early = guarded.client()
    assert early.call("SaslAuthenticate", {"auth_bytes": b"\0root\0x"}).error_code == Error.ILLEGAL_SASL_STATE
    assert early.call("SaslHandshake", {"mechanism": "SCRAM-SHA-256"}).error_code == Error.NONE
    assert early.call("SaslAuthenticate", {"auth_bytes": b"n,,n=root,r=x"}).auth_bytes.startswith(b"r=x")
    assert not is_in(early)
    foreign = guarded.client()
    assert (
        foreign.call("SaslHandshake", {"mechanism": "GSSAPI"}).error_code == Error.UNSUPPORTED_SASL_MECHANISM
    )
    assert foreign.is_closed_without_response()
    assert client.call("SaslHandshake", {"mechanism": "PLAIN"}).error_code == Error.ILLEGAL_SASL_STATE


def test_an_unauthenticated_client_may_send_little(guarded):
    unauthenticated = guarded.client()
    unauthenticated.socket.sendall(struct.pack(">i", 20_000))
    assert unauthenticated.is_closed_without_response()
    until(lambda: "before authentication the limit is 16384" in guarded.log, "the log")
    known = guarded.client().authenticate(*ROOT)
    known.append(known.topic(), batch([bytes(500_000)]))
    with closing(JsonClient(guarded)) as json_client:
        assert json_client.call("metadata", topic="x" * 20_000)["error"] == "MESSAGE_TOO_LARGE"
        json_client.ok("authenticate", username=ROOT[0], password=ROOT[1])
        assert json_client.call("metadata", topic="x" * 20_000)["error"] == "INVALID_TOPIC_EXCEPTION"
    with closing(JsonClient(guarded)) as json_client:
        assert (
            json_client.call("authenticate", username="root", password="guess")["error"]
            == "SASL_AUTHENTICATION_FAILED"
        )
        assert json_client.lines.readline() == b""


def test_an_unauthenticated_client_may_not_stay_though_it_keeps_asking(brokers):
    broker = brokers(settings=SASL | {"connections.max.login.ms": 300, "json.listen": "127.0.0.1:0"}).start()
    unauthenticated = broker.client()

    def is_thrown_out():
        try:
            return not unauthenticated.is_served()
        except ConnectionError:
            return True

    until(is_thrown_out, "the connection to be closed")
    with closing(JsonClient(broker)) as json_client:
        assert json_client.lines.readline() == b""


def test_a_sasl_session_expires_unless_the_same_user_renews_it(brokers):
    broker = with_root(brokers(settings=SASL | {"connections.max.reauth.ms": 2000})).start()
    lapsing, turncoat = broker.client(), broker.client().authenticate(*ROOT)
    assert lapsing.try_authenticate(*ROOT).session_lifetime_ms == 2000
    assert turncoat.try_authenticate(*new_user(turncoat)).error_code == Error.SASL_AUTHENTICATION_FAILED
    idlers = {api: broker.client().authenticate(*ROOT) for api in ("ApiVersions", "SaslAuthenticate")}
    renewing = broker.client().authenticate(*ROOT)
    later = broker.client().authenticate(*ROOT)
    until(lambda: not is_in(later), "the SASL session to expire")
    assert not is_in(lapsing)
    for api, idler in idlers.items():
        idler.send(api)
        assert idler.is_closed_without_response()
    assert is_in(renewing.authenticate(*ROOT))


def test_the_requests_about_users(guarded):
    admin, user = guarded.client().authenticate(*ROOT), fresh_name()

    def alter(**changes):
        return [it.error_code for it in admin.call("AlterUserScramCredentials", changes).results]

    def describe(*names):
        results = admin.call(
            "DescribeUserScramCredentials", {"users": [{"name": it} for it in names] or None}
        ).results
        return {
            it.user: it.error_code or [(c.mechanism, c.iterations) for c in it.credential_infos]
            for it in results
        }

    assert alter(upsertions=[upsertion(user, "p", SHA_512, 8192)]) == [Error.NONE]
    assert describe()[user] == [(SHA_512, 8192)]
    assert describe(user, user, "nobody") == {
        user: Error.DUPLICATE_RESOURCE,
        "nobody": Error.RESOURCE_NOT_FOUND,
    }
    assert can_authenticate(guarded, (user, "p"))
    assert alter(upsertions=[upsertion(user, "q", iterations=100)]) == [Error.UNACCEPTABLE_CREDENTIAL]
    assert alter(upsertions=[upsertion("", "q")]) == [Error.UNACCEPTABLE_CREDENTIAL]
    assert alter(upsertions=[upsertion(user, "q", 9)]) == [Error.UNSUPPORTED_SASL_MECHANISM]
    assert alter(upsertions=[upsertion(user, "q")] * 2) == [Error.DUPLICATE_RESOURCE]
    assert alter(deletions=[{"name": user, "mechanism": SHA_256}]) == [Error.RESOURCE_NOT_FOUND]
    assert alter(deletions=[{"name": user, "mechanism": SHA_512}]) == [Error.NONE]
    assert not can_authenticate(guarded, (user, "p"))


def test_the_user_command(guarded, tmp_path):
    command = Command(guarded.binary, "user", guarded.address, client_config=properties(tmp_path, sasl()))
    assert command.run("add", "ada", data="\ufefffirst \n").returncode == 0
    assert ["ada", "SCRAM-SHA-256,SCRAM-SHA-512"] in command.rows("list")
    assert can_authenticate(guarded, ("ada", "first "))
    command.text("add", "ada", "--password", "second", "--mechanism", "scram-sha-512")
    assert {"user": "ada", "mechanisms": ["SCRAM-SHA-512"]} in command.json("list")["users"]
    assert [can_authenticate(guarded, ("ada", it)) for it in ("first ", "second")] == [False, True]
    assert command.json("delete", "ada") == {"user": "ada", "deleted": True}
    assert "there is no user" in command.refusal("delete", "ada")
    assert "a password must have" in command.refusal("add", "ada")
    assert "stop the broker" in command.refusal(
        "add", "ada", "--password", "p", "--data-dir", guarded.data_dir
    )


def test_a_first_user_made_on_one_node_is_the_whole_clusters_and_outlives_a_kill(cluster):
    voters = []
    voters += [cluster.add(node_id, voters, settings=SASL) for node_id in (1, 2, 3)]
    with_root(voters[1])
    cluster.start(*voters)
    until(lambda: all(can_authenticate(node, ROOT) for node in voters), "the user on every node")
    assert not (voters[1].data_dir / "new-users").exists()
    decoys = {salt_of(node, "nobody") for node in voters}
    for node in voters:
        node.kill()
    cluster.start(*voters)
    assert all(can_authenticate(node, ROOT) for node in voters)
    # Like a real user's, the salt of one that does not exist is the same everywhere and always.
    assert len(decoys | {salt_of(node, "nobody") for node in voters}) == 1


def test_no_secret_is_logged_stored_or_reported(brokers, authority):
    hidden = {
        "peer.secret": "hunter2-hunter2-hunter2",
        "ssl.key.password": "hunter2",
        "logging.level": "debug",
    }
    hidden["listener.name.sasl_plaintext.plain.sasl.jaas.config"] = 'M required user_a="hunter2";'
    broker = brokers(settings=SASL | hidden | {"json.listen": "127.0.0.1:0"})
    admin = Admin(broker)
    client = with_root(broker).start().client().authenticate(*ROOT)
    for credentials in [("root", "hunter2"), ("hunter2", "typed in the wrong place")]:
        assert not can_authenticate(broker, credentials)
    with closing(JsonClient(broker)) as json_client:
        json_client.call("authenticate", username="root", password="hunter2")
    configs = client.describe_configs("1", kind=BROKER, include_synonyms=True).configs
    assert [(it.value, it.is_sensitive) for it in configs if it.name == "peer.secret"] == [(None, True)]
    said = [repr(configs), admin.get("/metrics").text, admin.get("/status.json").text]
    broker.stop()
    stored = [
        path.read_bytes().decode(errors="replace") for path in broker.data_dir.rglob("*") if path.is_file()
    ]
    assert not any(secret in text for text in [broker.log, *said, *stored] for secret in ("hunter2", ROOT[1]))


@pytest.mark.parametrize(
    ("settings", "warnings"),
    [
        ({}, ["PLAINTEXT on 0.0.0.0:9092 has no authentication"]),
        (
            {"listeners": "SASL_PLAINTEXT://:9092"},
            ["SASL_PLAINTEXT on 0.0.0.0:9092 takes passwords in clear"],
        ),
        ({"listeners": "SASL_PLAINTEXT://:9092", "sasl.enabled.mechanisms": "SCRAM-SHA-256"}, []),
        (
            {"listeners": "PLAINTEXT://127.0.0.1:9092", "admin.listen": ":1", "peer-listen": ":2"},
            ["ADMIN on 0.0.0.0:1 has no authentication", "PEER on 0.0.0.0:2 has no authentication"],
        ),
    ],
)
def test_a_port_that_is_open_to_other_hosts_gets_a_warning(binary, tmp_path, settings, warnings):
    need_permitted("unshare", "-rn", "true")
    config = properties(
        tmp_path, {"listeners": "PLAINTEXT://:9092", "log.dirs": tmp_path / "data", "cpus": "none"} | settings
    )
    command = [
        "unshare",
        "-rn",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
        binary,
        "serve",
        "--config",
        config,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        log = ""
        while "ready on" not in log and (line := process.stderr.readline()):
            log += line
        process.terminate()
    assert "ready on" in log
    assert re.findall(r"INSECURE: the port (.*), and other hosts", log) == warnings
