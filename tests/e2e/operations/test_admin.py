"""Metrics, health and logs."""

import json
import re
import signal
import socket
import subprocess

import pytest

from harness import TIMEOUT_SECONDS, pause, until
from harness.admin import Admin
from harness.bucket import FolderBucket
from harness.errors import Error
from harness.groups import PROMPT_GROUPS, Group, Member, coordinator
from harness.paths import REPOSITORY
from harness.records import batch
from harness.security import ACLS_ON, ROOT, acl, grant, new_user, with_root

ALERTS, DASHBOARD = REPOSITORY / "packaging/alerts.yml", REPOSITORY / "packaging/grafana-dashboard.json"
HOSTILE_GROUP = '<img src=x onerror="document.title=1">"} 1\nringlane_forged{a="\\'
HOSTILE_CLIENT = "</td><script>document.title=2</script>"


@pytest.fixture
def watched(binary, brokers, tmp_path):
    # Some metrics exist only with a bucket.
    broker = brokers(**FolderBucket(binary, tmp_path / "bucket").options(PROMPT_GROUPS))
    broker.admin = Admin(broker)
    return broker.start()


@pytest.fixture
def haunted(watched):
    """The broker, with a group whose names need escaping and whose lag is 7 records."""
    client = watched.client(client_id=HOSTILE_CLIENT)
    topic = client.topic(name="orders")
    client.append(topic, batch([b"v"] * 10))
    assert Member(Group(client, HOSTILE_GROUP).ready(), topic=topic).join_and_sync().commit(3) == Error.NONE
    return watched


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_figures_follow_what_clients_do(brokers):
    # Without a bucket, whose uploads read the cache too.
    watched = brokers()
    admin, client, records = Admin(watched), watched.start().client(), batch([bytes(1000)] * 3)
    topic = client.topic(2)
    syncs = admin.total("fsync_duration_seconds_count")
    for partition in range(2):
        client.append(topic, records, partition)
        client.fetch(topic, 0, partition)
    for name in ("produced_bytes_total", "fetched_bytes_total", "topic_size_bytes"):
        assert admin.total(name) == 2 * len(records)
    assert admin.total("produced_records_total") == 6
    assert admin.total("request_duration_seconds_count", request="Produce") == 2
    assert admin.total("fsync_duration_seconds_count") >= syncs + 2
    assert (admin.total("cache_hits_total"), admin.total("cache_misses_total")) == (2, 0)
    assert (admin.total("connections"), admin.total("led_partitions")) == (1, 2)
    for name in (
        "cross_shard_messages_total",
        "shard_cpu_seconds_total",
        "disk_free_bytes",
        "sent_bytes_total",
    ):
        assert admin.total(name) > 0
    watched.restart("stop").fetch(topic, 0)
    assert admin.total("cache_misses_total") > 0


def test_a_shard_that_was_held_up_counts_a_stall(watched):
    before = watched.admin.total("shard_stalls_total")
    pause(watched.process)
    # Longer than the period of a shard's slowest timer.
    subprocess.run(["sleep", "1.3"], check=True)
    watched.process.send_signal(signal.SIGCONT)
    until(lambda: watched.admin.total("shard_stalls_total") > before, "the stall to be counted")


def test_promtool_takes_the_metrics_and_a_hostile_name_stays_a_label(haunted):
    text = haunted.admin.get("/metrics").text
    promtool("check", "metrics", input=text)
    assert haunted.admin.total("group_lag_records", group=HOSTILE_GROUP, topic="orders") == 7
    assert haunted.admin.total("forged") is None

    served = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    used = set(re.findall(r"ringlane_\w+", ALERTS.read_text() + DASHBOARD.read_text()))
    assert {re.sub("_(bucket|count)$", "", name) for name in used} <= served
    manual = (REPOSITORY / "docs/reference/metrics.md").read_text()
    assert [name for name in served if f"`{name.removeprefix('ringlane_')}`" not in manual] == []


def test_promtool_takes_the_alerts_and_the_dashboards_queries(tmp_path):
    queries = [it["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for it in panel["targets"]]
    rules = [
        {"record": f"q{at}", "expr": it.replace("$__rate_interval", "1m")} for at, it in enumerate(queries)
    ]
    (tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", ALERTS, tmp_path / "queries.yml")

    fired = {
        "exp_labels": {"job": "ringlane", "severity": "critical"},
        "exp_annotations": {"summary": "2 partitions have no leader."},
    }
    case = {
        "interval": "1m",
        "input_series": [{"series": 'ringlane_offline_partitions{job="ringlane"}', "values": "0 0 2 2 2"}],
        "alert_rule_test": [
            {"eval_time": time, "alertname": "RinglaneOfflinePartitions", "exp_alerts": alerts}
            for time, alerts in [("1m", []), ("4m", [fired])]
        ],
    }
    (tmp_path / "case.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [case]}))
    promtool("test", "rules", tmp_path / "case.yml")


def test_health_and_figures_tell_the_truth_about_a_cluster(cluster):
    voters = []
    voters += [cluster.add(node_id, voters, settings=PROMPT_GROUPS) for node_id in (1, 2, 3)]
    admins = {node.id: Admin(node) for node in voters}
    voters[0]._spawn()
    until(lambda: admins[1].status_of("/healthz") == 200, "the admin port")
    assert (admins[1].get("/readyz").status, admins[1].total("ready")) == (503, 0)
    cluster.start(*voters[1:])
    voters[0].await_ready()
    until(lambda: all(it.status_of("/readyz") == 200 for it in admins.values()), "every node to be ready")
    cluster.await_nodes(live=[1, 2, 3], voters=[1, 2, 3])

    home = coordinator(cluster, "g")
    survivor, victim = cluster.others(home)
    spread, lone = cluster.topic([survivor, victim, home]), cluster.topic([victim])
    cluster.append(spread, [b"a", b"b", b"c"])
    assert Group(home.client(), "g").commit(spread, 1) == Error.NONE
    until(
        lambda: admins[home.id].total("group_lag_records", group="g") == 2,
        "the lag behind another node's partition",
    )
    assert admins[survivor.id].total("group_lag_records") is None
    assert [(it["id"], it["lag"]) for it in admins[survivor.id].report()["groups"]] == [("g", 2)]

    victim.kill()
    watcher = admins[survivor.id]
    until(lambda: watcher.total("fenced_nodes") == 1, "the node to be fenced")
    assert watcher.total("offline_partitions") == 1
    assert watcher.total("under_replicated_partitions") >= 1
    assert watcher.report()["topics"][0]["name"] == lone
    home.kill()
    until(lambda: "no controller" in watcher.get("/readyz").text, "the loss of the quorum to show")
    assert (watcher.status_of("/readyz"), watcher.status_of("/healthz")) == (503, 200)
    cluster.start(home)
    until(lambda: watcher.status_of("/readyz") == 200, "the node to be ready again")


def test_a_node_whose_replicas_are_all_offline_is_not_ready(watched):
    client = watched.client()
    topic = client.topic()
    client.append(topic, batch([b"v"]))
    watched.stop()
    watched.partition_dir(topic).rename(watched.directory / "elsewhere")
    client = watched.start().client()
    assert (watched.admin.get("/readyz").status, watched.admin.total("offline_replicas")) == (503, 1)
    client.topic()
    assert watched.admin.get("/readyz").text.startswith("ready, but 1 replica(s) are offline")


def test_the_port_only_reports_and_outlasts_junk(watched):
    admin = watched.admin
    assert [admin.get("/metrics", method=it).status for it in ("POST", "DELETE", "HEAD")] == [405, 405, 200]
    assert admin.get("/../Cargo.toml").status == 404
    assert "default-src 'none'" in admin.get("/?x=1").headers["Content-Security-Policy"]
    for junk, status in [(b"\0\0\0\x0a\0\x12", b"400"), (b"GET /" + b"a" * 20_000, b"431")]:
        with socket.create_connection(("127.0.0.1", admin.port), TIMEOUT_SECONDS) as connection:
            connection.sendall(junk)
            assert connection.makefile("rb").readline().split()[1] == status
    with socket.create_connection(("127.0.0.1", admin.port)) as silent:
        silent.sendall(b"GET /")
        assert admin.get("/healthz").text == "ok\n"
        watched.stop()


def test_with_sasl_the_port_takes_a_users_password_and_probes_need_none(brokers):
    settings = ACLS_ON | {
        "super.users": "User:root;User:ANONYMOUS",
        "admin.security.protocol": "SASL_PLAINTEXT",
    }
    broker = brokers(settings=settings)
    admin = Admin(broker)
    client = with_root(broker).start().client()
    credentials = new_user(client)
    assert [admin.get("/", it).status for it in (None, credentials)] == [401, 200]
    for path in ("/metrics", "/status.json"):
        assert [admin.get(path, it).status for it in (None, ("root", "guess"), credentials, ROOT)] == [
            401,
            401,
            403,
            200,
        ]
    grant(client, acl(credentials[0], "Describe", "cluster"))
    assert [admin.get("/metrics", credentials).status, admin.get("/readyz").status] == [200, 200]


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_clients_text_cannot_forge_a_line_of_the_log(brokers, form):
    forged = "x\r\n2026-01-01T00:00:00.000000Z ERROR forged\x1b[2J\u2028"
    broker = brokers(settings=ACLS_ON | {"logging.format": form, "logging.level": "debug"}).start()
    client = broker.client(client_id=forged)
    assert Group(client, forged).describe().error_code == Error.GROUP_AUTHORIZATION_FAILED
    broker.stop()
    lines = broker.log.splitlines()
    assert sum("forged" in line for line in lines) == 1
    assert "\x1b" not in broker.log
    for line in lines:
        level = json.loads(line)["level"] if form == "json" else line.split()[1]
        assert level in ("DEBUG", "INFO", "WARN")
