"""librdkafka's tests that need a broker: a process and a new broker for each of their numbers."""

import re
from collections import defaultdict
from pathlib import Path

import pytest
from stage import KAFKA_VERSION

from harness.identity_provider import IdentityProvider
from harness.security import Authority, listening, openssl, sasl

STAND_INS = Path(__file__).with_name("stand-ins")
# These talk only to the library's own mock.
NEEDS_NO_BROKER = {"0139", "0150"}
NEEDS_THREE_NODES = {"0098", "0101", "0103", "0107", "0111", "0172", "0179"}
NEEDS_JAVA = {"0098", "0113"}
KNOWN_ISSUES = {"0028", "0047"}
NEEDS_TLS = {"0097"}
# It would skip itself for a later release.
OLDER_RELEASES = {"0092": "3.9.0"}
NEEDS_SASL = {"0135", "0142"}
NEEDS_OAUTH = {"0126"}
# Tests whose steps are run one by one, and counted apart.
PARTS = {
    # Its other steps differ only in how the client gets its token, and need its authors' provider.
    "0126": [
        "producer and consumer with oidc configuration: client_credentials",
        "share consumer with oidc configuration: client_credentials",
        *(
            f"do_test_produce_{client}_with_OIDC_{case}:"
            for client in ["consumer", "share_consumer"]
            for case in ["should_fail_invalid_token_endpoint", "expired_token_should_fail"]
        ),
    ],
    # The last often has to be repeated, and the whole test takes two minutes.
    "0142": [
        *(f"do_test_{it}:" for it in ["consumer", "share_consumer", "producer", "txn_producer"]),
        *(f"do_test_{it}_failure:" for it in ["reauth", "share_reauth"]),
    ],
}
SETTINGS = {
    # These count on their members joining together.
    **{number: {"group.initial.rebalance.delay.ms": 3000} for number in ["0089", "0102", "0113"]},
    "0142": {"connections.max.reauth.ms": 10_000},
}
# Those that take a few seconds, and do not fail on a slow machine.
QUICK = {
    1, 2, 3, 5, 7, 8, 11, 12, 13, 14, 15, 16, 17, 19, 20, 21, 22, 29, 31, 34, 35, 36, 39, 40, 41, 42, 44,
    48, 54, 56, 57, 59, 63, 64, 65, 67, 70, 73, 82, 85, 90, 92, 99, 112, 115, 130, 132, 140,
}  # fmt: skip
PASSWORD = "password"
# What a test says if the broker's right response came sooner than it counts on.
ANSWERED_AT_ONCE = {
    # A response arrived between two changes of the subscription. The library then joins without the required
    # fields, or revokes twice at once and never joins again.
    "0045": r"Heartbeat fatal error: Broker: Invalid request"
    r"|_REVOKE_PARTITIONS: 4 (?:.*\n){1,6}.*_REVOKE_PARTITIONS: 16 (?s:.*)Expected assignment not found",
    # The certificate arrived before the first SSL_connect returned, which changes the library's error code.
    "0097": r"bootstrap: \S+:tls_post_process_server_certificate error",
    # The denial of a new topic's metadata arrived before produce() had queued the record.
    "0115": r"topic not known \](?s:.*)produce\(\) failed: Broker: Topic authorization failed",
    # The library dropped its coordinator in the midst of a failing login, as it does with Kafka.
    "0142": r"Unexpected error: .*GroupCoordinator: SASL .* transport failure \(after 0ms in state DOWN\)",
}
MAX_ATTEMPTS = 10


def cases(source):
    """The names of the tests, by their number and the scenario that they ask for."""
    table = source.split("struct test tests[] = {")[1].split("{NULL}};")[0]
    found = defaultdict(list)
    for entry in table.split("_TEST(")[1:]:
        name = entry.split(",")[0].strip()
        if not re.search("TEST_F_LOCAL|TEST_F_MANUAL", entry) and name[:4] not in NEEDS_NO_BROKER:
            found[name[:4], "noautocreate" if "noautocreate" in entry else "default"].append(name)
    return found


def pytest_generate_tests(metafunc):
    source = (metafunc.config.getoption("--suites") / "librdkafka/tests/test.c").read_text()
    each = [
        pytest.param(
            number,
            scenario,
            names,
            part,
            id=f"{number}-{part or scenario}",
            marks=[pytest.mark.slow] * (int(number) not in QUICK),
        )
        for (number, scenario), names in cases(source).items()
        for part in PARTS.get(number, [None])
    ]
    metafunc.parametrize(("number", "scenario", "names", "part"), each)


def with_certificates(directory):
    """The broker's settings, the client's, and the variables that name the same in other encodings."""
    authority = Authority(directory)
    broker, client = authority.issue("/CN=broker"), authority.issue("/CN=client", kind=["rsa:2048"])
    made = {name: directory / name for name in ["SSL_pkcs", "SSL_pub_der", "SSL_priv_der", "SSL_ca_der"]}
    bundle = ["-in", client.pem, "-inkey", client.key, "-certfile", authority.pem]
    openssl("pkcs12", "-export", *bundle, "-passout", f"pass:{PASSWORD}", "-out", made["SSL_pkcs"])
    for name, tool, source in [("pub", "x509", client.pem), ("priv", "pkey", client.key)]:
        openssl(tool, "-in", source, "-outform", "DER", "-out", made[f"SSL_{name}_der"])
    openssl("x509", "-in", authority.pem, "-outform", "DER", "-out", made["SSL_ca_der"])
    given = {"SSL_pub_pem": client.pem, "SSL_priv_pem": client.key, "SSL_all_cas_pem": authority.pem}
    return (
        listening("SSL") | authority.settings(broker) | {"ssl.client.auth": "requested"},
        authority.settings(client) | {"security.protocol": "SSL", "ssl.key.password": PASSWORD},
        # With `required` it looks for the number of the alert that Java sends, which is not TLS 1.3's.
        made | given | {"SSL_password": PASSWORD, "SSL_client_auth": "requested"},
    )


def test_librdkafka(number, scenario, names, part, suites, stage, judge, pytestconfig):
    home = pytestconfig.getoption("--kafka-home") if number in NEEDS_JAVA else STAND_INS
    if not home:
        pytest.skip("runs a Java client, so it needs --kafka-home")
    settings, client, variables = with_certificates(stage.directory) if number in NEEDS_TLS else ({}, {}, {})
    settings |= SETTINGS.get(number, {}) | {"auto.create.topics.enable": str(scenario == "default").lower()}
    if number in NEEDS_SASL:
        brokers, credentials = stage.start_with_sasl(settings, nodes=3)
        client = sasl(credentials, "SCRAM-SHA-256")
    elif number in NEEDS_OAUTH:
        provider = stage.stack.enter_context(IdentityProvider())
        brokers, client = stage.start_with_oauth(settings, 3, provider), provider.client_settings()
        paths = {
            "VALID_OIDC_URL": "token",
            "INVALID_OIDC_URL": "invalid",
            "EXPIRED_TOKEN_OIDC_URL": "expired",
        }
        variables = {name: f"{provider.url}/{path}" for name, path in paths.items()}
    else:
        brokers = stage.start(settings, nodes=3 if number in NEEDS_THREE_NODES else 1)
    client |= {"bootstrap.servers": brokers, "test.timeout.multiplier": 3}
    conf, library = stage.directory / "test.conf", suites / "librdkafka"
    conf.write_text("".join(f"{key}={value}\n" for key, value in client.items()), encoding="utf-8")
    variables |= {
        "TESTS": number,
        "TEST_SCENARIO": scenario,
        "TEST_KAFKA_VERSION": OLDER_RELEASES.get(number, KAFKA_VERSION),
        "TEST_REPORT": stage.directory / "report.json",
        "RDKAFKA_TEST_CONF": conf,
        "KAFKA_PATH": home.resolve(),
        "BROKERS": brokers,
        "RINGLANE": stage.binary,
        "LD_LIBRARY_PATH": f"{library}/src:{library}/src-cpp",
    }
    if part:
        variables["SUBTESTS"] = part
    # Without -k it skips the two that its authors mark as known issues.
    command = ["./test-runner", "-L", *(["-k"] if number in KNOWN_ISSUES else [])]
    for _ in range(MAX_ATTEMPTS):
        said = re.sub(r"\x1b\[[\d;]*m", "", stage.run(command, library / "tests", variables))
        if not (number in ANSWERED_AT_ONCE and re.search(ANSWERED_AT_ONCE[number], said)):
            break
    # Its exit status does not tell a skip from a pass. A test that it gave up on is in no summary.
    summary = dict(re.findall(r"^\| (\w+) +\| +(PASSED|SKIPPED) \|", said, re.MULTILINE))
    outcomes = {name: summary.get(name, "failed").lower() for name in names}
    if part:
        assert re.search(rf"\[ .*{part}.*: PASS", said), "no such part ran"
        outcomes = {f"{name}[{part}]": outcome for name, outcome in outcomes.items()}
    judge("librdkafka-in-part" if part else "librdkafka", outcomes)
