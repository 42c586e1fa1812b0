"""The registry's port is guarded as the listeners are: TLS, logins and ACLs."""

import http.client
import ssl

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from harness import fresh_name, until
from harness.broker import Broker
from harness.commands import Command
from harness.errors import Error
from harness.registry import SCHEMAS, Code, Registry, avro, field, reference
from harness.security import (
    ACLS_ON,
    DENY,
    PREFIXED,
    ROOT,
    SHA_256,
    acl,
    grant,
    listening,
    new_user,
    properties,
    revoke_all,
    sasl,
    with_root,
)
from security.test_certificates import demanding

BROWSER = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64)"}
HANG_UPS = (ConnectionError, ssl.SSLError, http.client.HTTPException)


@pytest.fixture(scope="module")
def guarded(binary, authority, tmp_path_factory):
    """Only the Kafka listener's security is set. The client has no credentials."""
    settings = listening("SASL_SSL") | authority.settings(authority.issue("/CN=broker")) | ACLS_ON
    with Broker(binary, tmp_path_factory.mktemp("access"), settings=settings) as broker:
        registry = Registry(broker, authority.context())
        with_root(broker).start()
        yield registry


@pytest.fixture(scope="module")
def admin(guarded):
    return guarded.broker.client(tls=guarded.tls).authenticate(*ROOT)


@pytest.fixture(scope="module")
def root(guarded):
    with guarded.connect() as connection:
        yield guarded.using(credentials=ROOT, connection=connection)


@pytest.fixture
def user(guarded, admin):
    """The client of a new user without ACLs, on one connection."""
    with guarded.connect() as connection:
        client = guarded.using(credentials=new_user(admin), connection=connection)
        client.name = client.credentials[0]
        yield client


def on_subject(user, operation, subject, **options):
    return acl(user.name, operation, "topic", f":subject:{subject}", **options)


def command(guarded, authority, directory, noun, credentials):
    settings = sasl(credentials, "PLAIN", "SASL_SSL") | {"ssl.ca.location": authority.pem}
    broker = guarded.broker
    return Command(broker.binary, noun, broker.address, client_config=properties(directory, settings))


def permitted(user, subject):
    """What the user may do to the subject. Each change is invalid, so it fails even if it is permitted."""
    requests = {
        "read": ("GET", f"/subjects/{subject}/versions"),
        "check": ("POST", f"/compatibility/subjects/{subject}/versions", avro()),
        "register": ("POST", f"/subjects/{subject}/versions", {"schema": "invalid"}),
        "delete": ("DELETE", f"/subjects/{subject}/versions/99"),
        "configure": ("PUT", f"/config/{subject}", {"compatibility": "INVALID"}),
        "set mode": ("PUT", f"/mode/{subject}", {"mode": "INVALID"}),
    }
    return {name for name, request in requests.items() if user.code(*request) != Code.FORBIDDEN}


def test_the_port_inherits_tls_and_logins_from_the_listener(guarded, root):
    with pytest.raises(HANG_UPS):
        guarded.using(tls=None).request("GET", "/subjects")
    for credentials in (None, (ROOT[0], "wrong"), ("nobody", ROOT[1])):
        refusal = guarded.using(credentials=credentials).request("GET", "/subjects")
        assert (refusal.code, refusal.headers["WWW-Authenticate"][:5]) == (Code.UNAUTHORIZED, "Basic")
    assert root.code("GET", "/subjects") is None


def test_a_stock_client_logs_in_over_tls(guarded, authority, admin, user, subject):
    grant(admin, on_subject(user, "Write", subject))
    login = {"ssl.ca.location": str(authority.pem), "basic.auth.user.info": ":".join(user.credentials)}
    with SchemaRegistryClient({"url": guarded.url} | login) as stock:
        assert stock.register_schema(subject, Schema(avro()["schema"])) == user.version(subject)["id"]


def test_a_login_does_not_carry_over_to_the_next_request_of_its_connection(user):
    assert user.code("GET", "/subjects") is None
    assert user.using(credentials=None).code("GET", "/subjects") == Code.UNAUTHORIZED


def test_a_deleted_user_is_refused_on_a_connection_that_was_kept_alive(admin, user):
    user.get("/subjects")
    kept = user.connection.sock
    user.get("/subjects")
    assert user.connection.sock is kept is not None
    deletion = {"deletions": [{"name": user.name, "mechanism": SHA_256}]}
    assert admin.call("AlterUserScramCredentials", deletion).results[0].error_code == Error.NONE
    assert user.code("GET", "/subjects") == Code.UNAUTHORIZED


def test_a_clients_certificate_is_demanded_and_names_it(brokers, authority):
    registry = Registry(brokers(settings=demanding(authority) | ACLS_ON | {"super.users": "User:CN=ada"}))
    registry.broker.start()
    with pytest.raises(HANG_UPS):
        registry.using(tls=authority.context()).request("GET", "/subjects")
    ada, bob = (registry.using(tls=authority.context(authority.issue(f"/CN={it}"))) for it in ("ada", "bob"))
    assert [each.try_register("s", avro()).code for each in (ada, bob)] == [None, Code.FORBIDDEN]


def test_the_port_asks_for_no_clear_password_that_the_listener_would_not(brokers):
    broker = brokers(settings=listening("SASL_PLAINTEXT") | {"sasl.enabled.mechanisms": "SCRAM-SHA-256"})
    nobody = Registry(broker)
    clients = [nobody, nobody.using(credentials=ROOT)]
    with_root(broker).start()
    assert [each.code("GET", "/subjects") for each in clients] == [Code.FORBIDDEN] * 2
    broker.settings |= {"registry.security.protocol": "SASL_PLAINTEXT"}
    broker.restart("stop")
    assert [each.code("GET", "/subjects") for each in clients] == [Code.UNAUTHORIZED, None]


@pytest.mark.parametrize(
    ("operation", "allowed"),
    [
        ("Describe", {"read", "check"}),
        ("Read", {"read", "check"}),
        ("Write", {"read", "check", "register"}),
        ("Delete", {"read", "check", "delete"}),
        ("AlterConfigs", {"configure", "set mode"}),
    ],
)
def test_an_acl_on_a_subject_allows_its_operation_there_alone(admin, root, user, subject, operation, allowed):
    root.register(subject, avro())
    assert permitted(user, subject) == set()
    grant(admin, on_subject(user, operation, subject))
    assert (permitted(user, subject), permitted(user, f"{subject}2")) == (allowed, set())
    revoke_all(admin, user.name)
    assert permitted(user, subject) == set()


def test_a_topics_acls_cover_the_subjects_of_its_keys_and_values(admin, user):
    topic = fresh_name()
    grant(admin, acl(user.name, "Write", "topic", topic))
    user.register(f"{topic}-key", avro())
    user.register(f"{topic}-value", avro())
    for subject in (topic, f"{topic}-other", f":.elsewhere:{topic}-value"):
        assert permitted(user, subject) == set()
    grant(admin, on_subject(user, "All", f"{topic}-key", permission=DENY))
    assert (permitted(user, f"{topic}-key"), "register" in permitted(user, f"{topic}-value")) == (set(), True)


def test_a_subjects_acl_gives_nothing_on_a_topic(guarded, admin, user):
    topic = admin.topic()
    grant(admin, on_subject(user, "All", "", pattern=PREFIXED))
    user.register(f"{topic}-value", avro())
    client = guarded.broker.client(tls=guarded.tls).authenticate(*user.credentials)
    assert [client.fetch(it, 0).error_code for it in (topic, SCHEMAS)] == [
        Error.TOPIC_AUTHORIZATION_FAILED
    ] * 2


def test_global_settings_and_imports_need_an_acl_on_the_cluster(admin, user, subject):
    grant(admin, on_subject(user, "All", subject))
    requests = [
        ("PUT", "/config", {"compatibility": "BACKWARD"}),
        ("PUT", "/mode", {"mode": "READWRITE"}),
        ("PUT", f"/mode/{subject}", {"mode": "IMPORT"}),
    ]
    assert [user.code(*request) for request in requests] == [Code.FORBIDDEN] * 3
    grant(admin, acl(user.name, "AlterConfigs", "cluster"))
    assert [user.code(*request) for request in requests] == [None] * 3


def test_lists_and_ids_reveal_only_the_subjects_that_the_client_may_describe(admin, root, user, subject):
    twin, secret, schema = fresh_name(), fresh_name(), avro()
    (shared_id,) = {root.register(each, schema) for each in (subject, twin)}
    secret_id = root.register(secret, avro())
    root.register(f":.{secret}:{secret}", avro())
    grant(admin, on_subject(user, "Describe", subject))
    assert user.get("/subjects") == user.get(f"/schemas/ids/{shared_id}/subjects") == [subject]
    for path in ("/schemas", f"/schemas/ids/{shared_id}/versions"):
        assert [it["subject"] for it in user.get(path)] == [subject]
    assert user.get(f"/schemas/ids/{shared_id}?subject={twin}")["subject"] == subject
    assert user.get("/contexts") == ["."]
    for path in (f"ids/{secret_id}", f"ids/{secret_id}/schema", f"guids/{root.version(secret)['guid']}"):
        refusal = user.request("GET", f"/schemas/{path}")
        assert (refusal.code, secret in refusal.message) == (Code.FORBIDDEN, False)


def test_a_reader_gets_what_a_schema_refers_to_but_a_writer_cannot_refer_to_a_secret(
    admin, root, user, subject
):
    money = fresh_name()
    root.register(money, avro(name="Money"))
    referring = avro(field("price", "Money"), references=[reference("Money", money)])
    grant(admin, on_subject(user, "Write", subject))
    assert user.try_register(subject, referring).code == Code.FORBIDDEN
    root.register(subject, referring)
    assert user.version(money, 1) == root.version(money, 1)
    assert permitted(user, money) == set()


def test_the_commands_grant_subjects_and_are_bound_by_them(guarded, authority, root, user, subject, tmp_path):
    for name in (f"{subject}-a", fresh_name()):
        root.register(name, avro())
    acls = command(guarded, authority, tmp_path, "acl", ROOT)
    acls.text("add", "--principal", user.name, "--operation", "read", "--subject", subject, "--prefixed")
    assert user.get("/subjects") == [f"{subject}-a"]
    schemas = command(guarded, authority, tmp_path, "schema", user.credentials)
    assert [it["subject"] for it in schemas.json("list")["schemas"]] == [f"{subject}-a"]
    assert "denied Delete" in schemas.refusal("delete", f"{subject}-a")
    until(lambda: "denied a request to the registry" in guarded.broker.log, "the log to have a denial")
    acls.text("add", "--principal", user.name, "--operation", "write", "--topic", subject)
    listed = acls.json("list", "--principal", user.name, "--subject", f"{subject}-value")["acls"]
    assert sorted(it["name"] for it in listed) == [f":subject:{subject}", subject]


def test_a_web_page_cannot_use_an_open_registry(registry, subject):
    path, page = f"/subjects/{subject}/versions", BROWSER | {"Origin": "http://page.test"}
    assert (
        registry.request("POST", path, avro(), page | {"Content-Type": "text/plain"}).code == Code.FORBIDDEN
    )
    assert registry.code("GET", path) == Code.SUBJECT_NOT_FOUND
    for method in ("OPTIONS", "GET"):
        assert "Access-Control-Allow-Origin" not in registry.request(method, path, headers=page).headers

    # A page can point its own DNS name at this host.
    named = {"Host": f"page.test:{registry.port}"}
    assert registry.request("GET", "/subjects", headers=BROWSER | named).code == Code.FORBIDDEN
    assert [registry.request("GET", "/subjects", headers=it).code for it in (BROWSER, named)] == [None, None]


def test_a_web_page_cannot_write_with_the_password_that_a_browser_remembers(root, subject):
    page = BROWSER | {"Origin": "https://page.test"}
    client = root.using(connection=None)
    assert client.request("POST", f"/subjects/{subject}/versions", avro(), page).code == Code.FORBIDDEN
