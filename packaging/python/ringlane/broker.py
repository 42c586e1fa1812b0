"""One `ringlane serve --dev` process on free ports, with a data directory of its own."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

ADDRESSES = re.compile(r"Kafka clients +(\S+)\n +Console +(\S+)\n +Schema registry +(\S+)\n")
ANY_PORT = "127.0.0.1:0"
# Every test has a broker, and several tests may run at once.
DEFAULTS = {
    "shards": 1,
    "cpus": "none",
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}
TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.005


class BrokerError(RuntimeError):
    """The broker did not start, or did not stop cleanly. The message has its log."""


def binary() -> Path:
    """The program that was installed with this package, whether or not it is on the PATH."""
    scripts = (file for file in metadata.files("ringlane") or [] if file.name == "ringlane")
    return Path(str(next(scripts).locate())).resolve()


class Broker:
    """Use it in a `with` statement, which starts it, and afterwards stops it and deletes its data."""

    bootstrap_servers: str
    console_url: str
    schema_registry_url: str

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        self._settings = {**DEFAULTS, **(settings or {})}
        self._process: subprocess.Popen[bytes] | None = None
        self._ports = [ANY_PORT] * 3

    def __enter__(self) -> "Broker":
        self._directory = Path(tempfile.mkdtemp(prefix="ringlane-"))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self._directory)

    @property
    def log(self) -> str:
        return (self._directory / "log").read_text(errors="replace")

    def start(self) -> None:
        """Returns once the broker serves. After `stop` or `kill`, it has the same data and addresses."""
        if self._process:
            raise BrokerError("the broker is already running")
        command = [str(binary()), "serve", "--dev", "--data-dir", str(self._directory / "data")]
        for flag, address in zip(
            ("--listen", "--admin-listen", "--registry-listen"), self._ports, strict=True
        ):
            command += [flag, address]
        command += [f"--set={key}={value}" for key, value in self._settings.items()]
        # The variables of the application under test are not meant for the broker.
        environment = {
            key: text for key, text in os.environ.items() if not key.startswith(("KAFKA_", "RINGLANE_"))
        }
        output, deadline = self._directory / "output", time.monotonic() + TIMEOUT_SECONDS
        with output.open("wb") as out, (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=log, env=environment
            )
        while not (printed := ADDRESSES.search(output.read_text())):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise BrokerError(f"the broker did not start:\n{self.log}")
            time.sleep(POLL_SECONDS)
        self.bootstrap_servers, self.console_url, self.schema_registry_url = printed.groups()
        self._ports = [address.split("//")[-1].rstrip("/") for address in printed.groups()]

    def stop(self) -> None:
        """Stops the broker cleanly."""
        if self._process:
            self._process.terminate()
            status, self._process = self._process.wait(TIMEOUT_SECONDS), None
            if status != 0:
                raise BrokerError(f"the broker exited with status {status}:\n{self.log}")

    def kill(self) -> None:
        """Ends the broker as a crash would."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
