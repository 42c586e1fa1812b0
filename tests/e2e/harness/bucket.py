"""A real S3 server on loopback, and the buckets that tests give their brokers."""

import base64
import hashlib
import hmac
import http.client
import json
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.broker import neutral_environment
from harness.client import EARLIEST_LOCAL
from harness.commands import Command
from harness.host import lacks
from harness.paths import TARGET

ACCESS_KEY, SECRET_KEY, REGION = "test-access-key", "test-secret-key", "us-east-1"
# With fixed keys, a broker asks no other service for credentials.
ENVIRONMENT = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY, "NO_PROXY": "127.0.0.1"}
PROMPT_POINTS = {"restore.point.interval.ms": 200}
# For a topic whose sealed segments leave the disk as soon as the bucket has them.
SEGMENT_BYTES = 16_000
EVICTING = {"segment.bytes": SEGMENT_BYTES, "local.retention.bytes": 1}


class S3Server:
    """A client with just enough of S3 to look at what a broker stored, and to damage it."""

    def __init__(self, address):
        self.address = address

    def request(self, method, path, query=None, body=b""):
        """Returns the status and the body. Requests are signed with Signature Version 4."""
        path, query = quote(path), urlencode(sorted((query or {}).items()), quote_via=quote)
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
        headers = {"host": self.address, "x-amz-content-sha256": digest, "x-amz-date": now}
        names, scope = ";".join(headers), f"{now[:8]}/{REGION}/s3/aws4_request"
        canonical = [method, path, query, *(f"{key}:{it}" for key, it in headers.items()), "", names, digest]
        signed = ["AWS4-HMAC-SHA256", now, scope, hashlib.sha256("\n".join(canonical).encode()).hexdigest()]
        key = f"AWS4{SECRET_KEY}".encode()
        for part in [*scope.split("/"), "\n".join(signed)]:
            key = hmac.digest(key, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
        )
        with closing(http.client.HTTPConnection(self.address, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(method, f"{path}?{query}", body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def call(self, *arguments, **options):
        status, body = self.request(*arguments, **options)
        assert status in {200, 204}, body
        return body

    def is_ready(self):
        try:
            return self.request("GET", "/")[0] == 200
        except OSError:
            return False


@contextmanager
def minio(directory):
    program = shutil.which("minio") or shutil.which(TARGET / "minio/bin/minio")
    if not program:
        lacks("the program `minio`, which scripts/test.sh installs with micromamba, mamba or conda")
    settings = {"ROOT_USER": ACCESS_KEY, "ROOT_PASSWORD": SECRET_KEY, "UPDATE": "off", "BROWSER": "off"}
    environment = {f"MINIO_{key}": value for key, value in settings.items()} | {"HOME": str(directory)}
    # As in `Broker.reserve_port`.
    with socket.socket() as holder, (directory / "log").open("wb") as log:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        server = S3Server(f"127.0.0.1:{holder.getsockname()[1]}")
        command = [program, "server", "--quiet", "--address", server.address, directory / "data"]
        with subprocess.Popen(command, stdout=log, stderr=log, env=environment) as process:
            try:
                until(lambda: process.poll() is not None or server.is_ready(), "MinIO to start")
                assert process.poll() is None, (directory / "log").read_text()
                yield server
            finally:
                process.kill()


class Bucket:
    """What tests do with any kind of bucket. `access` has the settings that reach it, but for its URL."""

    def __init__(self, binary, url, access):
        self.binary, self.url, self.access = binary, url, access

    def options(self, settings=None):
        """For a broker that uses this bucket."""
        own = {"remote.storage.url": self.url} | self.access
        return {"settings": own | (settings or {}), "environment": dict(ENVIRONMENT)}

    def run(self, *arguments, settings=None, environment=None):
        """Runs a command that reaches the bucket by itself."""
        pairs = (self.access | (settings or {})).items()
        command = [self.binary, *arguments, *(f"--set={key}={value}" for key, value in pairs)]
        return subprocess.run(
            [str(part) for part in command],
            env=neutral_environment() | ENVIRONMENT | (environment or {}),
            capture_output=True,
            text=True,
            timeout=2 * TIMEOUT_SECONDS,
        )

    def try_restore(self, broker, *flags):
        broker.environment = broker.environment | ENVIRONMENT
        return self.run("restore", self.url, "--data-dir", broker.data_dir, *flags)

    def restore(self, broker, *flags):
        """Restores into the directory of a broker that has not run, and gives that the report."""
        done = self.try_restore(broker, "--json", *flags)
        assert done.returncode == 0, done.stderr
        broker.report = json.loads(done.stdout)
        return broker

    def contents(self):
        return {name: self.read(name) for name in self.names()}

    def segments(self, topic_id):
        """The names of a topic's objects of records."""
        return [name for name in self.names(f"topics/{text_of(topic_id)}/") if name.endswith(".log")]


class S3Bucket(Bucket):
    """A prefix in a new bucket."""

    PREFIX = "some/prefix/"

    def __init__(self, binary, server, exists=True):
        self.server, self.name = server, fresh_name()
        super().__init__(binary, f"s3://{self.name}/{self.PREFIX}".rstrip("/"), {})
        self.reach_by(server.address)
        if exists:
            self.create()

    def create(self):
        self.server.call("PUT", f"/{self.name}")

    def reach_by(self, address):
        self.access = {"remote.storage.endpoint": f"http://{address}"}

    def names(self, folder=""):
        names, query = [], {"list-type": "2", "prefix": self.PREFIX + folder}
        while True:
            page = ElementTree.fromstring(self.server.call("GET", f"/{self.name}", query))
            names += [key.text.removeprefix(self.PREFIX) for key in page.iterfind("{*}Contents/{*}Key")]
            if page.findtext("{*}IsTruncated") != "true":
                return names
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")

    def read(self, name):
        return self.server.call("GET", f"/{self.name}/{self.PREFIX}{name}")

    def write(self, name, data):
        self.server.call("PUT", f"/{self.name}/{self.PREFIX}{name}", body=data)

    def delete(self, name):
        self.server.call("DELETE", f"/{self.name}/{self.PREFIX}{name}")


class FolderBucket(Bucket):
    def __init__(self, binary, path):
        super().__init__(binary, f"file://{path}", {})
        self.path = path

    def names(self, folder=""):
        files = [path for path in (self.path / folder).rglob("*") if path.is_file()]
        return sorted(str(path.relative_to(self.path)) for path in files)

    def read(self, name):
        return (self.path / name).read_bytes()


def text_of(topic_id):
    """As Kafka prints a topic's id."""
    return base64.urlsafe_b64encode(topic_id.bytes).decode().rstrip("=")


def cluster_command(broker, **options):
    return Command(broker.binary, "cluster", broker.address, **options)


def backup(broker, **options):
    """Waits for a restore point that covers the present, and returns its time."""
    return cluster_command(broker, **options).json("backup")["restore_point_ms"]


def bucket_status(broker):
    return json.loads(cluster_command(broker).run("status", "--json").stdout)["bucket"]


def await_problem(broker, words):
    until(lambda: words in (bucket_status(broker)["problem"] or ""), f"the status to say {words!r}")


def local_start(client, topic, partition=0):
    return client.offset_at(topic, EARLIEST_LOCAL, partition).offset


def await_eviction(client, topic, offset, partition=0):
    """Waits until the records before `offset` are in the bucket alone."""
    until(lambda: local_start(client, topic, partition) >= offset, f"the disk to give up offset {offset - 1}")
