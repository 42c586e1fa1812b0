"""Runs brokers from settings files and variables alone, as they are written for Kafka."""

import re
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.broker import neutral_environment

ORIGINS = Path(__file__).parent / "origins"


class Host(ExitStack):
    """Moves each port in the 9000s to a free one, and the folder /data to its own."""

    def __init__(self, binary, directory):
        super().__init__()
        self.binary, self.directory, self.ports = binary, directory, {}

    def port(self, written):
        if written not in self.ports:
            holder = self.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            self.ports[written] = holder.getsockname()[1]
        return self.ports[written]

    def address(self, written):
        return f"localhost:{self.port(written)}"

    def moved(self, text):
        text = re.sub(r"(?<=:)9\d\d\d\b", lambda port: str(self.port(int(port[0]))), text)
        return re.sub(r"(?<![\w/])/data\b", str(self.directory), text)

    def spawn(self, origin=None, fills=None, environment=None, flags=()):
        command = [self.binary, "serve", "--shards", "1", "--cpus", "none", *flags]
        stem = self.directory / fresh_name()
        if origin:
            text = (ORIGINS / f"{origin}.properties").read_text()
            text = self.moved(text.replace("@ID@", str((fills or {}).get("ID"))))
            stem.write_text(re.sub(r"@([A-Z]+)@", lambda name: fills[name[1]], text))
            command += ["--config", stem]
        variables = {name: self.moved(value) for name, value in (environment or {}).items()}
        node = Process(command, stem, neutral_environment() | variables, self.directory)
        self.callback(node.end)
        return node

    def start(self, *origins, **options):
        nodes = [self.spawn(origin, **options) for origin in origins or [None]]
        return [node.await_ready() for node in nodes]


class Process:
    def __init__(self, command, stem, environment, directory):
        self.out, self.err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self.out.open("wb") as out, self.err.open("wb") as err:
            self.process = subprocess.Popen(command, stdout=out, stderr=err, env=environment, cwd=directory)

    @property
    def log(self):
        return self.err.read_text()

    def await_ready(self):
        until(lambda: " ready " in self.log or self.process.poll() is not None, "the ready line")
        assert self.process.poll() is None, self.log
        return self

    def refusal(self):
        assert self.process.wait(TIMEOUT_SECONDS) == 2, self.log
        return self.log

    def end(self):
        self.process.kill()
        self.process.wait()
        print(self.log)
        assert "panicked" not in self.log
