"""Which certificates a CA file accepts, how they map to principals, and files made by other tools."""

import base64
import random
import subprocess
from types import SimpleNamespace

import pytest

from harness import fresh_name, until
from harness.errors import Error
from harness.paths import E2E
from harness.records import batch
from harness.security import ACLS_ON, DENY, ELLIPTIC, acl, certificate, grant, listening, openssl
from security.test_quotas import PRODUCE, alter, write
from security.test_tls import is_served

LEAF = ("-addext", "basicConstraints=CA:FALSE")
ASCII_ONLY = ["DC", "emailAddress", "serialNumber"]
ATTRIBUTES = ["CN", "O", "OU", "L", "ST", "street", "UID", "title", "SN", "GN", "postalCode", *ASCII_ONLY]


def bare(directory, subject, signer=None, days=30):
    """Makes an X.509 version 1 certificate, as `openssl x509 -req` does.

    It is self-signed without `signer`.
    """
    stem = directory / fresh_name()
    made = SimpleNamespace(pem=stem.with_suffix(".pem"), key=stem.with_suffix(".key"))
    openssl(
        "req", "-new", "-nodes", "-newkey", *ELLIPTIC, "-subj", subject, "-keyout", made.key, "-out", stem
    )
    by = ["-CA", signer.pem, "-CAkey", signer.key] if signer else ["-signkey", made.key]
    openssl("x509", "-req", "-in", stem, *by, "-days", days, "-out", made.pem)
    return made


def joined(path, *holders):
    path.write_text("".join(holder.pem.read_text() for holder in holders))
    return path


def demanding(authority, **more):
    """The settings of a broker that names its clients by their certificates."""
    own = authority.settings(authority.issue("/CN=broker"))
    return (
        listening("SSL")
        | own
        | {"ssl.client.auth": "required"}
        | {key.replace("_", "."): it for key, it in more.items()}
    )


def may_write(broker, authority, holder, topic):
    return broker.client(tls=authority.context(holder)).produce(topic, batch([b"v"])).error_code == Error.NONE


def test_an_entry_that_is_no_authority_vouches_only_for_itself(brokers, authority, tmp_path):
    pinned = [certificate(tmp_path, "/CN=ada", *LEAF), bare(tmp_path, "/CN=bob")]
    expired = bare(tmp_path, "/CN=late", days=-1)
    trusted = joined(tmp_path / "trusted.pem", authority.own, *pinned, expired)
    broker = brokers(settings=demanding(authority, ssl_ca_location=trusted)).start()
    no_key_id = ("-config", "/dev/null")
    for signer in pinned:
        forged = certificate(
            tmp_path, "/CN=admin", "-CA", signer.pem, "-CAkey", signer.key, *LEAF, *no_key_id
        )
        holders = [signer, forged, bare(tmp_path, "/CN=admin", signer)]
        assert [is_served(broker.address, authority.context(it)) for it in holders] == [True, False, False]
    assert not is_served(broker.address, authority.context(expired))
    until(lambda: "CA:TRUE" in broker.log, "the cause in the log")


def test_nor_does_it_vouch_for_a_peer(cluster, authority, tmp_path):
    ada = certificate(tmp_path, "/CN=ada", *LEAF)
    names = ("-addext", "subjectAltName=IP:127.0.0.1")
    forged = certificate(tmp_path, "/CN=node", "-CA", ada.pem, "-CAkey", ada.key, *LEAF, *names)
    shared = {
        "security.inter.broker.protocol": "SSL",
        "ssl.ca.location": joined(tmp_path / "ca.pem", authority.own, ada),
    }
    cluster.form(1, settings=authority.settings(authority.issue("/CN=node")) | shared)
    cluster.add(2, cluster[1].voters, settings=authority.settings(forged) | shared)._spawn()
    until(lambda: "CA:TRUE" in cluster[1].log, "the refusal")
    assert [it.node_id for it in cluster[1].call("Metadata").brokers] == [1]


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
def test_a_certificate_without_extensions_is_checked_like_any_other(brokers, authority, tmp_path, version):
    broker = brokers(settings=demanding(authority, ssl_enabled_protocols=version)).start()
    middle = certificate(tmp_path, "/CN=middle", "-CA", authority.pem, "-CAkey", authority.own.key)
    below = bare(tmp_path, "/CN=ada", middle)
    below.pem = joined(tmp_path / "chain.pem", below, middle)
    namesake = certificate(tmp_path, "/CN=middle")
    forged = bare(tmp_path, "/CN=ada", namesake)
    forged.pem = joined(tmp_path / "forged.pem", forged, middle)
    holders = [
        bare(tmp_path, "/CN=ada", authority.own),
        below,
        forged,
        bare(tmp_path, "/CN=ada", authority.own, -1),
    ]
    assert [is_served(broker.address, authority.context(it)) for it in holders] == [True, True, False, False]


@pytest.mark.parametrize("curve", ["secp256r1", "secp384r1"])
def test_an_elliptic_key_from_keytool_works_once_converted_as_advised(brokers, authority, tmp_path, curve):
    store, converted = tmp_path / "store.p12", tmp_path / "store.pem"
    options = ["-keyalg", "EC", "-groupname", curve, "-dname", "CN=broker", "-ext", "SAN=IP:127.0.0.1"]
    subprocess.run(
        ["keytool", "-genkeypair", "-keystore", store, "-storepass", "secret", *options], check=True
    )
    openssl("pkcs12", "-in", store, "-nodes", "-out", converted, "-passin", "pass:secret")
    broker = brokers(settings=listening("SSL") | {"ssl.keystore.location": converted}).start()
    tls = authority.context()
    tls.load_verify_locations(converted)
    assert is_served(broker.address, tls)
    broker.stop()
    broker.settings |= {"ssl.certificate.location": authority.issue("/CN=another").pem}
    assert (broker.start_and_fail(), "not the key" in broker.log) == (2, True)


def generated_subjects(count):
    pick = random.Random(1)

    def attribute():
        name = pick.choice(ATTRIBUTES)
        letters = "ab1 =,+" if name in ASCII_ONLY else 'ab1  =,+<>#;"\\/@_\t\r\né日'
        value = "".join(pick.choices(letters, k=pick.randint(1, 6)))
        return name + "=" + "".join("\\" + c if c in "\\/+" else c for c in value)

    for number in range(count):
        parts = [pick.choice("///+") + attribute() for _ in range(pick.randint(1, 4))]
        yield f"/C=DE/CN={number}" + "".join(parts)


def test_holders_are_named_as_the_jdk_names_them(brokers, authority):
    subjects = ["/O=Firm/CN=app/emailAddress=a@example.org", *generated_subjects(150)]
    options = ["-utf8", "-multivalue-rdn", "-CA", authority.pem, "-CAkey", authority.own.key, *LEAF]
    holders = [certificate(authority.directory, subject, *options) for subject in subjects]
    command = ["java", E2E / "java/Subjects.java", *(holder.pem for holder in holders)]
    names = [base64.b64decode(line).decode() for line in subprocess.check_output(command).split()]
    assert names[0] == "1.2.840.113549.1.9.1=#160d61406578616d706c652e6f7267,CN=app,O=Firm"

    # With a rule, no other spelling counts.
    rules = {"ssl.principal.mapping.rules": r"RULE:^CN=root$/root/,RULE:(?s)^(.+)$/is $1/"}
    broker = brokers(settings=demanding(authority) | ACLS_ON | rules).start()
    root = broker.client(tls=authority.context(authority.issue("/CN=root")))
    topic = root.topic()
    assert not may_write(broker, authority, holders[0], topic)
    grant(root, *(acl(f"is {name}", "Write", "topic", topic) for name in names))
    assert [
        name for name, it in zip(names, holders, strict=True) if not may_write(broker, authority, it, topic)
    ] == []


def test_rules_in_javas_spelling_and_in_that_of_format_1_both_bind(brokers, authority):
    settings = demanding(authority) | ACLS_ON | {"super.users": "User:EMAIL=root@example.org,CN=root"}
    broker = brokers(settings=settings).start()
    root = broker.client(tls=authority.context(authority.issue("/CN=root/emailAddress=root@example.org")))
    app = authority.issue("/O=Firm/CN=app/emailAddress=a@example.org")
    for email in ("1.2.840.113549.1.9.1=#160d61406578616d706c652e6f7267", "EMAIL=a@example.org"):
        name, denied, allowed = f"{email},CN=app,O=Firm", root.topic(), root.topic()
        grant(root, acl("*", "Write", "topic", denied), acl(name, "Write", "topic", denied, permission=DENY))
        grant(root, acl(name, "Write", "topic", allowed))
        assert [may_write(broker, authority, app, topic) for topic in (denied, allowed)] == [False, True]
        assert alter(root, {"user": name}, PRODUCE, 1000) == Error.NONE
        assert write(broker.client(tls=authority.context(app)), allowed) > 0
        assert alter(root, {"user": name}, PRODUCE, None) == Error.NONE


def test_a_holder_whom_no_rule_fits_is_refused_and_a_bad_rule_stops_the_start(brokers, authority):
    key = "listener.name.ssl.ssl.principal.mapping.rules"
    broker = brokers(settings=demanding(authority) | {key: "RULE:^CN=(.*),OU=Apps$/$1/L"}).start()
    holders = [authority.issue(subject) for subject in ("/OU=Apps/CN=Till", "/CN=Till")]
    broker.client(tls=authority.context(holders[0])).topic()
    assert not is_served(broker.address, authority.context(holders[1]))
    until(lambda: '"User:till" at' in broker.log and "rules fits" in broker.log, "the log")
    broker.stop()
    broker.settings |= {key: "RULE:(/x/"}
    assert (broker.start_and_fail(), "not a valid regular expression" in broker.log) == (2, True)
