"""The Debian package, the container's files and `ringlane doctor`."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from harness import TIMEOUT_SECONDS
from harness.admin import Admin
from harness.commands import Commands, lines
from harness.host import need_permitted, need_root
from harness.paths import E2E, REPOSITORY
from harness.security import ROOT, listening, properties, sasl, with_root

PACKAGING = REPOSITORY / "packaging"
CONFINED = [sys.executable, E2E / "harness/confine.py", PACKAGING / "seccomp.json"]
# In namespaces of its own, over copies of the host's directories that go with it.
INSTALL_AND_SERVE = """
set -eux
mount -t tmpfs none /run
cp "$1" /run/ringlane.deb
for folder in etc usr var; do
    mkdir -p "/run/$folder/upper" "/run/$folder/work"
    layers="lowerdir=/$folder,upperdir=/run/$folder/upper,workdir=/run/$folder/work"
    mount -t overlay none -o "$layers" "/$folder"
done
ip link set lo up
dpkg --path-include='*' --install /run/ringlane.deb >&2
unit=/usr/lib/systemd/system/ringlane.service
if command -v systemd-analyze >&2; then systemd-analyze verify --man=no $unit >&2; fi
ls /usr/share/man/man1/ringlane-serve.1.gz /usr/share/bash-completion/completions/ringlane >&2
echo password | ringlane user add admin --data-dir /var/lib/ringlane >&2
user=$(sed -n 's/^User=//p' $unit)
setpriv --reuid "$user" --regid "$user" --clear-groups --no-new-privs $(sed -n 's/^ExecStart=//p' $unit) &
until ringlane topic list >&2; do kill -0 $!; sleep 0.05; done
echo hello | ringlane produce notes
ringlane consume notes --until-end
stat -c %U /var/lib/ringlane/notes-0
kill $!
wait $!
dpkg --purge ringlane >&2
ls /var/lib/ringlane | grep notes
"""


def test_the_debian_package_installs_serves_as_its_own_user_and_leaves_the_records(binary, tmp_path):
    built = subprocess.check_output([PACKAGING / "deb/build.sh", binary, tmp_path], text=True).strip()
    need_root()
    need_permitted("unshare", "-mn", "true")
    command = ["unshare", "-mnpf", "--kill-child", "sh", "-c", INSTALL_AND_SERVE, "sh", built]
    assert subprocess.check_output(command, text=True, timeout=4 * TIMEOUT_SECONDS).split() == [
        "hello",
        "ringlane",
        "notes-0",
    ]


def test_the_crates_package_has_every_file_of_the_source():
    command = ["cargo", "package", "--list", "--allow-dirty", "--offline"]
    listed = set(subprocess.check_output(command, cwd=REPOSITORY, text=True).split())
    source = {str(path.relative_to(REPOSITORY)) for path in (REPOSITORY / "src").rglob("*") if path.is_file()}
    assert source | {"Cargo.lock"} <= listed


@pytest.mark.parametrize("backend", ["io_uring", "epoll"])
def test_a_broker_does_all_its_work_under_the_seccomp_profile(brokers, authority, tmp_path, backend):
    settings = (
        listening("SASL_SSL")
        | authority.settings(authority.issue("/CN=broker"))
        | {"log.segment.bytes": 100_000, "io.backend": backend}
    )
    broker = brokers(settings=settings, wrapper=CONFINED)
    admin, config = (
        Admin(broker, tls=authority.context(), credentials=ROOT),
        properties(tmp_path, sasl(ROOT, "PLAIN", "SASL_SSL") | {"ssl.ca.location": authority.pem}),
    )
    commands, data = (
        Commands(broker.binary, with_root(broker).start().address, client_config=config),
        lines(range(50_000)),
    )
    commands.produce("notes", data, "--batch-size", "50kB")
    broker.restart("kill")
    assert commands.consume("notes") == data
    commands.output("topic", "delete", "notes")
    assert admin.total("disk_free_bytes") > 0
    probe = json.loads(re.search(r"^ +CMD (.*)", (REPOSITORY / "Dockerfile").read_text(), re.MULTILINE)[1])
    probe = [*CONFINED, *(part.replace("9644", str(admin.port)) for part in probe)]
    assert subprocess.run(probe).returncode == 0
    broker.stop()
    assert subprocess.run(probe, capture_output=True).returncode == 1


def test_the_images_settings_are_all_in_a_file_that_can_be_replaced(brokers):
    image = (REPOSITORY / "Dockerfile").read_text()
    assert "RINGLANE_" not in image
    command = json.loads(re.search(r"^CMD (.*)", image, re.MULTILINE)[1])
    assert command[:2] == ["serve", "--config"]
    source = re.search(rf"^COPY (\S+) {command[2]}$", image, re.MULTILINE)[1]
    assert f"!{source}" in (REPOSITORY / ".dockerignore").read_text().split()
    broker = brokers(flags=["--config", REPOSITORY / source])
    admin = Admin(broker)
    assert [(it.host, it.port) for it in broker.start().client().call("Metadata").brokers] == [
        ("127.0.0.1", 9092)
    ]
    assert admin.status_of("/readyz") == 200


def test_the_settings_of_the_compose_file_make_a_cluster(cluster):
    """With the containers' names and ports turned into ports on loopback."""
    services = yaml.safe_load((PACKAGING / "compose.yaml").read_text())["services"]
    nodes = [cluster.add(at, wrapper=CONFINED) for at in range(1, len(services) + 1)]
    ports = {(node.id, inner): node.reserve_port() for node in nodes for inner in ("9093", "9094", "9644")}
    ports |= {(node.id, "9092"): node.port for node in nodes}
    for node, service in zip(nodes, services.values(), strict=True):
        text = json.dumps(service["environment"] | {"RINGLANE_PEER_SECRET": "0123456789abcdef"})
        text = re.sub(
            r'(?:node-(\d)|(?<=//)|(?<=")):(909\d|9644)',
            lambda it, own=node.id: f"localhost:{ports[int(it[1] or own), it[2]]}",
            text,
        )
        node.environment, node.peer = json.loads(text), None
    cluster.start(*nodes)
    cluster.await_nodes(live=[1, 2, 3], voters=[1, 2, 3])
    commands = Commands(cluster.binary, nodes[0].address)
    commands.produce("notes", b"hello\n")
    assert commands.consume("notes") == b"hello\n"
    assert len(cluster.partitions("notes")[0].replica_nodes) == 3


def doctor(binary, directory, *wrapper):
    command = [*wrapper, binary, "doctor", "--data-dir", directory]
    report = subprocess.run([*map(str, command), "--json"], capture_output=True, text=True)
    checks = {it["check"]: it for it in json.loads(report.stdout)["checks"]}
    assert report.returncode == any(it["verdict"] == "failure" for it in checks.values())
    text = subprocess.run([*map(str, command)], capture_output=True, text=True).stdout
    assert all(name in text and bool(it["remedy"]) == (it["verdict"] != "ok") for name, it in checks.items())
    return checks


def test_the_doctor_examines_a_running_brokers_directory_and_leaves_no_trace(broker):
    checks = doctor(broker.binary, broker.data_dir)
    assert list(checks) == ["io_uring", "locked memory", "open files", "data directory", "O_DIRECT", "fsync"]
    assert all(it["verdict"] != "failure" for it in checks.values())
    assert not list(broker.data_dir.glob(".doctor*"))


@pytest.mark.parametrize(
    ("wrapper", "check", "verdict", "remedy"),
    [
        ([sys.executable, E2E / "harness/deny_io_uring.py"], "io_uring", "warning", "io_uring_setup"),
        (["prlimit", "--memlock=65536"], "locked memory", "warning", "ulimit -l"),
        (["prlimit", "--nofile=100"], "open files", "failure", "LimitNOFILE"),
    ],
)
def test_the_doctor_says_how_to_fix_the_host(binary, tmp_path, wrapper, check, verdict, remedy):
    found = doctor(binary, tmp_path / "not/yet", *wrapper)[check]
    assert found["verdict"] == verdict
    assert remedy in found["remedy"]
    assert list(tmp_path.iterdir()) == []


def test_the_doctor_says_what_is_wrong_with_a_directory(binary, tmp_path):
    assert doctor(binary, "/proc/ringlane")["data directory"]["verdict"] == "failure"
    need_permitted("unshare", "-rm", "true")
    in_memory = ["unshare", "-rm", "sh", "-c", f'mount -t ramfs none {tmp_path} && exec "$@"', "sh"]
    checks = doctor(binary, tmp_path, *in_memory)
    assert "ext4" in checks["O_DIRECT"]["remedy"]
    assert "power loss" in checks["fsync"]["remedy"]
