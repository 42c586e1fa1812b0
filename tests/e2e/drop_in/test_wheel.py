"""The Python wheel, installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from harness.paths import REPOSITORY

# maturin would compile the program anew, with other flags. This hands it the one under test.
CARGO = """#!{python}
import json, os, subprocess, sys
if sys.argv[1] != "rustc":
    os.execv({cargo!r}, [{cargo!r}, *sys.argv[1:]])
(package,) = json.loads(subprocess.check_output([{cargo!r}, "metadata", "--no-deps"]))["packages"]
(target,) = [it for it in package["targets"] if it["kind"] == ["bin"]]
profile = dict(opt_level="0", debug_assertions=True, overflow_checks=True, test=False)
built = dict(package_id=package["id"], target=target, profile=profile, features=[], filenames=[{binary!r}])
print(json.dumps(dict(built, reason="compiler-artifact", executable={binary!r}, fresh=True)))
"""
USERS_TESTS = """
import urllib.request
import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient

@pytest.mark.parametrize("round", [1, 2])
@pytest.mark.ringlane({"num.partitions": 3})
def test_a_record_survives_a_crash_of_a_fresh_broker(ringlane_broker, round):
    settings = {"bootstrap.servers": ringlane_broker.bootstrap_servers}
    assert AdminClient(settings).list_topics(timeout=30).topics.keys() <= {"_schemas"}
    producer = Producer(settings)
    producer.produce("orders", b"one")
    assert producer.flush(30) == 0
    assert len(producer.list_topics("orders", 30).topics["orders"].partitions) == 3
    ringlane_broker.kill()
    ringlane_broker.start()
    consumer = Consumer(settings | {"group.id": "g", "auto.offset.reset": "earliest"})
    consumer.subscribe(["orders"])
    assert consumer.poll(30).value() == b"one"
    consumer.close()
    assert urllib.request.urlopen(ringlane_broker.schema_registry_url + "/subjects").read() == b"[]"

def test_a_bad_setting_says_why():
    import ringlane
    with pytest.raises(ringlane.BrokerError, match="num.partitions"), ringlane.Broker({"num.partitions": 0}):
        pass
"""


def test_the_wheel_gives_each_test_a_fresh_broker(binary):
    with tempfile.TemporaryDirectory() as name:
        outside, tools = Path(name), Path(sys.executable).parent
        cargo, program = outside / "cargo", outside / "ringlane"
        subprocess.run(["strip", "-o", program, binary], check=True)
        cargo.write_text(
            CARGO.format(python=sys.executable, cargo=shutil.which("cargo"), binary=str(program))
        )
        cargo.chmod(0o755)
        build = [tools / "maturin", "build", "--offline", "--compression-method", "stored", "--out", outside]
        environment = os.environ | {"CARGO": str(cargo), "CARGO_TARGET_DIR": str(outside / "target")}
        subprocess.run(build, cwd=REPOSITORY, env=environment, check=True)
        (wheel,), python = outside.glob("*.whl"), outside / "venv/bin/python"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", outside / "venv"], check=True)
        subprocess.run([tools / "pip", "--python", python, "install", "--no-index", wheel], check=True)
        (outside / "test_app.py").write_text(USERS_TESTS)
        (outside / "tmp").mkdir()
        # pytest and the client come from these tests' own environment.
        environment = {"PYTHONPATH": sysconfig.get_path("purelib"), "TMPDIR": str(outside / "tmp")}
        environment |= {"KAFKA_NUM_PARTITIONS": "the application's"}
        done = subprocess.run(
            [python, "-m", "pytest", "-q"], cwd=outside, env=environment, capture_output=True
        )
        assert b"3 passed" in done.stdout, done.stdout.decode() + done.stderr.decode()
        assert not list((outside / "tmp").glob("ringlane-*"))
