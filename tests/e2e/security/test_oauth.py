"""OAUTHBEARER against an identity provider, on every port and in the command-line tools."""

import json
import time
from contextlib import closing
from subprocess import PIPE

import confluent_kafka
import jwt
import pytest

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.admin import Admin
from harness.broker import Broker
from harness.commands import Command, Commands, lines
from harness.errors import Error
from harness.identity_provider import AUDIENCE, ISSUER, NEW_KEY, SECRET, IdentityProvider, Key
from harness.json_client import JsonClient
from harness.registry import Registry, avro
from harness.security import ACLS_ON, ROOT, properties

JWKS_URL = "sasl.oauthbearer.jwks.endpoint.url"
NO_DELAY = {"connection.failed.authentication.delay.ms": 0}


@pytest.fixture
def provider():
    with IdentityProvider() as running:
        yield running


@pytest.fixture(scope="module")
def guarded(binary, tmp_path_factory):
    """A broker with ACLs on and every port open, whose provider has a key of each kind."""
    with IdentityProvider() as provider:
        provider.keys = [Key(algorithm) for algorithm in NEW_KEY]
        settings = provider.broker_settings() | ACLS_ON | NO_DELAY | {"json.listen": "127.0.0.1:0"}
        with Broker(binary, tmp_path_factory.mktemp("oauth"), settings=settings) as broker:
            broker.provider, broker.key, broker.admin = provider, provider.keys[0], Admin(broker)
            broker.registry = Registry(broker)
            yield broker.start()


def log_in(client, token, authorization_id=""):
    """Returns the last response. A refusal is a challenge first, as in RFC 7628."""
    assert client.call("SaslHandshake", {"mechanism": "OAUTHBEARER"}).error_code == Error.NONE
    message = f"n,{authorization_id},\1auth=Bearer {token}\1trace=1\1\1"
    response = client.call("SaslAuthenticate", {"auth_bytes": message.encode()})
    if response.auth_bytes:
        assert (response.error_code, json.loads(response.auth_bytes)) == (0, {"status": "invalid_token"})
        response = client.call("SaslAuthenticate", {"auth_bytes": b"\1"})
        assert response.error_code == Error.SASL_AUTHENTICATION_FAILED
    return response


def refusal(broker, token, **options):
    client = broker.client()
    message = log_in(client, token, **options).error_message
    assert message is None or client.is_closed_without_response()
    return message


def test_a_token_of_each_algorithm_gives_its_subjects_rights(guarded):
    for key in guarded.provider.keys:
        for user, code in [("root", Error.NONE), ("ada", Error.TOPIC_AUTHORIZATION_FAILED)]:
            client = guarded.client()
            response = log_in(
                client, key.token(user, aud=["web", AUDIENCE], groups="g" * 30_000), f"a={user}"
            )
            assert 500_000 < response.session_lifetime_ms <= 600_000
            assert client.create(fresh_name()).error_code == code


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"seconds": -60}, "has expired"),
        ({"exp": None}, 'claim "exp"'),
        ({"exp": "9999999999"}, 'claim "exp"'),
        ({"nbf": 2**40}, "not valid yet"),
        ({"nbf": str(2**40)}, 'claim "nbf"'),
        ({"iss": ISSUER + "/"}, "issuer"),
        ({"iss": None}, 'claim "iss"'),
        ({"aud": "web"}, "audience"),
        ({"aud": []}, "audience"),
        ({"aud": None}, 'claim "aud"'),
        ({"aud": 5}, 'claim "aud"'),
        ({"sub": None}, 'claim "sub"'),
        ({"sub": " "}, 'claim "sub"'),
        ({"padding": "x" * 50_000}, "the limit is 65536"),
    ],
    ids=lambda it: str(it)[:24],
)
def test_a_bad_claim_is_named(guarded, claims, cause):
    token = guarded.key.token(**claims)
    assert cause in refusal(guarded, token)
    assert token not in guarded.log


def test_only_the_providers_signature_counts(guarded):
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "root", "exp": 2**32}
    forger, headers = Key(guarded.key.algorithm), {"kid": guarded.key.id}
    forger.id = guarded.key.id
    assert "signature is wrong" in refusal(guarded, forger.token("root"))
    for token in [
        jwt.encode(claims, None, "none", headers),
        jwt.encode(claims, guarded.key.public()["n"], "HS256", headers),
        "not-a-token",
    ]:
        assert "not a JSON Web Token" in refusal(guarded, token)
    assert "authorization id" in refusal(guarded, guarded.key.token("ada"), authorization_id="a=root")


def test_a_session_ends_with_its_token_unless_it_is_renewed(guarded):
    lapsing, renewing, changing = (guarded.client() for _ in range(3))
    token = guarded.key.token("root", exp=time.time() + 2)
    assert [log_in(client, token).error_code for client in (lapsing, renewing, changing)] == [Error.NONE] * 3
    assert log_in(renewing, guarded.key.token("root")).error_code == Error.NONE
    assert log_in(changing, guarded.key.token("ada")).error_code == Error.SASL_AUTHENTICATION_FAILED
    until(lambda: lapsing.send("Metadata") or lapsing.is_closed_without_response(), "the session's end")
    assert renewing.create(fresh_name()).error_code == Error.NONE


def test_the_registry_takes_tokens_and_no_password(guarded):
    def register(token):
        return guarded.registry.request(
            "POST", "/subjects/s/versions", avro(), {"Authorization": f"Bearer {token}"}
        )

    tokens = guarded.key.token("root"), guarded.key.token(), guarded.key.token("root", -60)
    assert [register(token).status for token in tokens] == [200, 403, 401]
    assert guarded.registry.using(credentials=ROOT).request("GET", "/subjects").status == 401


def test_the_json_and_admin_ports_take_tokens_and_no_password(guarded):
    def get(token):
        return guarded.admin.get("/metrics", authorization=f"Bearer {token}")

    expired = guarded.key.token("root", -60)
    assert [get(it).status for it in (guarded.key.token("root"), guarded.key.token(), expired)] == [
        200,
        403,
        401,
    ]
    refused = guarded.admin.get("/metrics", ROOT)
    assert (refused.status, refused.headers.get_all("WWW-Authenticate")) == (401, ['Bearer realm="ringlane"'])
    with closing(JsonClient(guarded)) as client:
        assert client.call("authenticate", username="root", token="t")["error"] == "INVALID_REQUEST"
        client.ok("authenticate", token=guarded.key.token("root"))
        client.topic()
    with closing(JsonClient(guarded)) as client:
        assert "has expired" in client.call("authenticate", token=expired)["message"]


def test_librdkafka_and_the_tools_get_tokens_from_the_provider(guarded, tmp_path):
    settings, topic = guarded.provider.client_settings("root"), fresh_name()
    producer = confluent_kafka.Producer(settings | {"bootstrap.servers": guarded.address})
    producer.produce(topic, b"0")
    assert producer.flush(TIMEOUT_SECONDS) == 0
    (tmp_path / "token").write_bytes(f"\ufeff{guarded.key.token('root')}\r\n".encode())
    common = {key: settings[key] for key in ("security.protocol", "sasl.mechanism")}
    package = "org.apache.kafka.common.security.oauthbearer"
    java = common | {
        "sasl.oauthbearer.token.endpoint.url": f"{guarded.provider.url}/token",
        "sasl.login.callback.handler.class": f"{package}.OAuthBearerLoginCallbackHandler",
        "sasl.jaas.config": f'{package}.OAuthBearerLoginModule required clientId="root" '
        f'clientSecret="{SECRET}" scope="a b";',
    }
    guarded.provider.scopes.clear()
    for each in (settings, java, common | {"sasl.oauthbearer.token.endpoint.url": f"file:{tmp_path}/token"}):
        commands = Commands(guarded.binary, guarded.address, client_config=properties(tmp_path, each))
        assert commands.consume(topic) == lines([0])
    assert guarded.provider.scopes == ["", "a b"]
    wrong = properties(tmp_path, guarded.provider.client_settings(secret="wrong-secret"))
    message = Command(guarded.binary, "topic", guarded.address, client_config=wrong).refusal("list")
    assert "invalid_client" in message
    assert "wrong-secret" not in message


def test_the_tools_renew_their_sessions_and_no_proxy_sees_plain_http(brokers, provider, tmp_path):
    def has_outlived_two_tokens():
        producer.stdin.write(b"%d\n" % len(sent))
        sent.append(len(sent))
        return len(provider.scopes) > 3

    unreachable = {"ALL_PROXY": f"http://127.0.0.1:{brokers().port}"}
    broker, sent = brokers(settings=provider.broker_settings(), environment=unreachable).start(), []
    provider.token_seconds = 3
    config = properties(tmp_path, provider.client_settings())
    commands, topic = Commands(broker.binary, broker.address, client_config=config), fresh_name()
    with commands.running("produce", topic, "--acks", "0", stdin=PIPE, bufsize=0) as producer:
        until(has_outlived_two_tokens, "new tokens")
        producer.stdin.close()
        assert producer.wait(TIMEOUT_SECONDS) == 0
    assert commands.output("consume", topic, "--count", len(sent)) == lines(sent)


def test_new_keys_are_fetched_at_a_limited_rate_and_the_last_good_ones_outlast_an_outage(brokers, provider):
    provider.is_down = True
    broker, (old,), new = (
        brokers(settings=provider.broker_settings() | NO_DELAY).start(),
        provider.keys,
        Key(),
    )
    assert "has not been able to get" in refusal(broker, old.token())
    provider.is_down = False
    assert refusal(broker, old.token()) is None
    provider.keys, fetches, clients = [new], provider.key_fetches, [broker.client() for _ in range(40)]
    began = time.monotonic()
    for client in clients:
        client.call("SaslHandshake", {"mechanism": "OAUTHBEARER"})
        client.send("SaslAuthenticate", {"auth_bytes": f"n,,\1auth=Bearer {Key().token()}\1\1".encode()})
    assert all(client.receive().auth_bytes for client in clients)
    assert 1 <= provider.key_fetches - fetches <= 1 + (time.monotonic() - began) / 2
    provider.is_down = True
    assert "key is not among" in refusal(broker, old.token())
    assert refusal(broker, new.token()) is None
    assert "503 Service Unavailable. The 1 known key(s) remain in use" in broker.log


def test_keys_come_over_https_only_from_a_trusted_server(brokers, authority):
    with IdentityProvider(authority.issue("/CN=provider")) as provider:
        settings, token = provider.broker_settings() | NO_DELAY, provider.keys[0].token()
        assert (
            refusal(brokers(settings=settings | {"https.ca.location": authority.pem}).start(), token) is None
        )
        stranger = authority.issue("/CN=stranger").pem
        assert refusal(brokers(settings=settings | {"https.ca.location": stranger}).start(), token)


def test_kafkas_own_settings_work_and_keys_may_be_in_a_file(brokers, provider, tmp_path):
    symmetric = {"kty": "oct", "k": "c2VjcmV0", "kid": "shared"}
    (tmp_path / "keys").write_text(
        json.dumps({"keys": [{"kty": "new"}, symmetric, provider.keys[0].public()]})
    )
    prefix = "listener.name.sasl_plaintext.oauthbearer."
    own = {
        JWKS_URL: f"file://{tmp_path}/keys",
        "sasl.oauthbearer.sub.claim.name": "azp",
        "connections.max.reauth.ms": 60_000,
        "sasl.server.callback.handler.class": "org.apache.kafka.common.security.oauthbearer."
        "OAuthBearerValidatorCallbackHandler",
    }
    settings = provider.broker_settings() | ACLS_ON | {prefix + key: value for key, value in own.items()}
    client = brokers(settings=settings).start().client()
    assert log_in(client, provider.keys[0].token(azp="root")).session_lifetime_ms == 60_000
    assert (client.create(fresh_name()).error_code, provider.key_fetches) == (Error.NONE, 0)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("sasl.oauthbearer.expected.issuer", "", "needs sasl.oauthbearer.expected.issuer"),
        ("sasl.oauthbearer.expected.audience", "", "needs sasl.oauthbearer.expected.audience"),
        (JWKS_URL, "issuer.test/keys", "expected an https, http or file URL"),
        (JWKS_URL, "file:/no/such/file", "cannot get the OAUTHBEARER keys"),
    ],
)
def test_incomplete_settings_stop_the_start(brokers, provider, key, value, cause):
    broker = brokers(settings=provider.broker_settings() | {key: value})
    assert broker.start_and_fail() == 2
    assert cause in broker.log
