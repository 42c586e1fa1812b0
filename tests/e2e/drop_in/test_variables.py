"""The variables of Kafka's container images, and all errors at once."""

import re
import subprocess
import urllib.request

from harness import until
from harness.broker import neutral_environment
from harness.client import Client
from harness.commands import Command, Commands
from harness.errors import Error

COMPOSE = {
    "KAFKA_NODE_ID": "1",
    "KAFKA_PROCESS_ROLES": "broker,controller",
    "KAFKA_LISTENERS": "PLAINTEXT://localhost:9091,CONTROLLER://localhost:9093,PLAINTEXT_HOST://:9092",
    "KAFKA_ADVERTISED_LISTENERS": "PLAINTEXT://localhost:9091,PLAINTEXT_HOST://localhost:9092",
    "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "CONTROLLER:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT",
    "KAFKA_CONTROLLER_QUORUM_VOTERS": "1@broker:9093",
    "KAFKA_CONTROLLER_LISTENER_NAMES": "CONTROLLER",
    "KAFKA_LOG_DIRS": "/data/logs",
    "KAFKA_LOG_RETENTION_HOURS": "720",
    "KAFKA_CFG_NUM_PARTITIONS": "3",
    "KAFKA_MESSAGE_MAX_BYTES": "1000",
    "RINGLANE_MESSAGE_MAX_BYTES": "2000",
    "CLUSTER_ID": "4L6g3nShT-eMCtK--X86sw",
    "KAFKA_HEAP_OPTS": "-Xmx1g",
    "KAFKA_JMX_PORT": "9101",
    "KAFKA_PORT": "tcp://10.0.0.1:1",
    "KAFKA_SERVICE_HOST": "10.0.0.1",
    "KAFKA_SASL_USERNAME": "an-application",
    "RINGLANE_BOOTSTRAP": "elsewhere:1",
}


def test_a_compose_files_variables_apply_below_ringlanes_own(host):
    (node,) = host.start(environment=COMPOSE)
    topic = Command(host.binary, "topic", host.address(9092))
    topic.text("create", "orders")
    described = topic.json("describe", "orders", "--all-configs")
    values = [described["configs"][key]["value"] for key in ("retention.ms", "max.message.bytes")]
    assert (values, len(described["partitions"])) == ([str(720 * 3_600_000), "2000"], 3)
    assert (host.directory / "logs/orders-0").is_dir()
    assert "KAFKA_LOG_RETENTION_HOURS" in node.log
    assert not re.search("KAFKA_HEAP_OPTS|KAFKA_SASL_USERNAME|KAFKA_MESSAGE_MAX_BYTES", node.log)


def test_advertised_listeners_alone_are_bound_and_a_jaas_file_gives_the_users(host):
    (host.directory / "jaas.conf").write_text(
        'KafkaServer {\r\n  a.PlainLoginModule required // user_gone="x"\r\n  user_ops="p//w }"\r\n'
        '  /* user_old="y" */ user_app=plain;\r\n};\r\n'
        'KafkaClient { a.PlainLoginModule required user_c="z"; };'
    )
    variables = {
        "KAFKA_ADVERTISED_LISTENERS": "SASL_PLAINTEXT://localhost:9092",
        "KAFKA_OPTS": "-Xss1m -Djava.security.auth.login.config=/data/jaas.conf",
    }
    host.start(environment=variables)
    for user, password in [("ops", "p//w }"), ("app", "plain"), ("gone", "x"), ("old", "y"), ("c", "z")]:
        with Client(host.address(9092)) as client:
            assert (client.try_authenticate(user, password).error_code == Error.NONE) == (
                user in ("ops", "app")
            )


def test_one_start_reports_every_error(host):
    sets = ["num.partitons=3", "log.retention.days=30", "shards=0", "ssl.cipher.suites=x", "log.dirs=~/a"]
    flags = [f"--set={each}" for each in sets]
    log = host.spawn(environment={"KAFKA_LOG_RETENTION_HOUR": "1"}, flags=flags).refusal()
    causes = [
        "is KAFKA_LOG_RETENTION_HOURS",
        "is num.partitions",
        "is log.retention",
        "1 to 256",
        "weaken",
        "~",
    ]
    assert [cause in line for cause, line in zip(causes, log.splitlines(), strict=True)] == [True] * 6


def test_dev_prints_addresses_that_work_and_the_commands_find_the_broker_in_the_environment(host):
    # The second finds the usual ports of the console and the registry taken.
    for port in (9092, 9093):
        flags = ["--dev", "--listen", f"127.0.0.1:{host.port(port)}", "--data-dir", str(port)]
        (node,) = host.start(flags=flags)
        printed = until(node.out.read_text, "the addresses")
        console, registry = re.findall(r"http://127\.0\.0\.1:\d+/?", printed)
        assert "<title>ringlane" in urllib.request.urlopen(console).read().decode()
        assert urllib.request.urlopen(f"{registry}/subjects").read() == b"[]"
    script = "\n".join(re.findall(r"^  (.*ringlane (?:produce|consume).*)", printed, re.MULTILINE))
    environment = neutral_environment() | {"PATH": f"{host.binary.parent}:/usr/bin:/bin"}
    assert subprocess.check_output(["sh", "-ec", script], env=environment) == b"hello\n"
    environment |= {"RINGLANE_BOOTSTRAP": host.address(9093)}
    assert b"greetings" in subprocess.check_output([host.binary, "topic", "list"], env=environment)
    assert Commands(host.binary, host.address(9093)).consume("greetings", "--group", "g") == b"hello\n"
    configs = Command(host.binary, "cluster", host.address(9093)).json("config")["configs"]
    assert configs["group.initial.rebalance.delay.ms"]["value"] == "0"
