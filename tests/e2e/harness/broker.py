"""Starts, stops and kills one `ringlane serve` process."""

import os
import re
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from harness import TIMEOUT_SECONDS, until
from harness.client import Client

READY = re.compile(r"ready (?:on \S+:(\d+)\D|as a controller)")
# Settings under which retention and compaction act at once.
PROMPT_MAINTENANCE = {
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 50,
    "log.cleaner.backoff.ms": 50,
}


def neutral_environment():
    """The caller's environment, without their own settings for a broker or for a cloud account."""
    return {
        key: value for key, value in os.environ.items() if not key.startswith(("RINGLANE_", "KAFKA_", "AWS_"))
    }


class Broker:
    """Its options are plain attributes, which a test may change between runs. Every run has the same port.

    `wrapper` is a command that ends by executing the broker's, such as `prlimit`.
    """

    # For every broker of the run; see --io-backend.
    io_backend = None

    def __init__(self, binary, directory, shards=2, settings=None, flags=(), environment=None, wrapper=()):
        self.binary, self.directory, self.data_dir = binary, directory, directory / "data"
        self.shards, self.settings, self.flags = shards, settings or {}, flags
        self.environment, self.wrapper = environment or {}, wrapper
        self._reserved = ExitStack()
        self.host, self.port = "127.0.0.1", self.reserve_port()
        self.process = None
        self._runs = 0
        self._clients = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._clients.close()
        with self._reserved:
            if self.process:
                self.stop()

    def reserve_port(self):
        """Reserves a port by binding it without listening.

        The broker can still bind it, and the kernel gives it to nobody else.
        """
        holder = self._reserved.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def log(self):
        """The standard error of the latest run."""
        return self.log_path.read_text(errors="replace")

    @property
    def log_path(self):
        return self.directory / f"run-{self._runs}.stderr"

    def io_backend_in_use(self):
        """Goes by the running process's open files, since only that back end has a ring."""
        for descriptor in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if os.readlink(descriptor) == "anon_inode:[io_uring]":
                    return "io_uring"
        return "epoll"

    def client(self, **options):
        return self._clients.enter_context(Client(self.address, **options))

    def partition_dir(self, topic, partition=0):
        return self.data_dir / f"{topic}-{partition}"

    def segments(self, topic, partition=0):
        return sorted(self.partition_dir(topic, partition).glob("*.log"))

    def wal_files(self):
        return sorted(self.data_dir.glob("*.wal"))

    def written_ahead(self):
        return b"".join(path.read_bytes() for path in self.wal_files())

    def start(self):
        self._spawn()
        return self.await_ready()

    def await_ready(self):
        until(lambda: READY.search(self.log) or self.process.poll() is not None, "the ready line")
        if self.process.poll() is not None:
            raise AssertionError(f"the broker exited with status {self._reap()}:\n{self.log}")
        self.port = int(READY.search(self.log)[1] or self.port)
        return self

    def start_and_fail(self):
        """The exit status of a start that must be refused."""
        self._spawn()
        status = self._reap()
        assert status > 0, self.log
        assert not READY.search(self.log), self.log
        return status

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        assert self._reap() == 0, self.log

    def kill(self):
        self.process.kill()
        assert self._reap() == -signal.SIGKILL, self.log

    def restart(self, how, shards=None):
        """`how` is "stop" or "kill". Returns a new connection."""
        {"stop": self.stop, "kill": self.kill}[how]()
        self.shards = shards or self.shards
        return self.start().client()

    def _spawn(self):
        assert self.process is None, "the broker is already running"
        command = [*self.wrapper, self.binary, "serve", "--data-dir", self.data_dir, "--cpus", "none"]
        command += ["--listen", f"{self.host}:{self.port}", "--shards", self.shards, *self.flags]
        for key, value in self.settings.items():
            command += ["--set", f"{key}={value}"]
        inherited = neutral_environment()
        inherited |= {"RINGLANE_IO_BACKEND": self.io_backend} if self.io_backend else {}
        self._runs += 1
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stderr=log,
                env=inherited | self.environment,
            )

    def _reap(self):
        process, self.process = self.process, None
        try:
            status = process.wait(TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"the broker did not exit:\n{self.log}") from None
        finally:
            process.kill()
            process.wait()
            # pytest shows this when the test fails.
            print(f"--- {self.log_path}\n{self.log}")
        assert "panicked" not in self.log, self.log
        return status
