"""Runs `ringlane produce` and `ringlane consume`."""

import json
import subprocess
from contextlib import contextmanager

from harness import PATIENCE_SECONDS


class Commands:
    def __init__(self, binary, bootstrap):
        self.binary, self.bootstrap = binary, bootstrap

    def _line(self, arguments):
        return [str(part) for part in (self.binary, *arguments, "--bootstrap", self.bootstrap)]

    def run(self, *arguments, data=b""):
        return subprocess.run(
            self._line(arguments), input=data, capture_output=True, timeout=2 * PATIENCE_SECONDS
        )

    def output(self, *arguments, data=b""):
        done = self.run(*arguments, data=data)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout

    def refusal(self, *arguments, data=b""):
        done = self.run(*arguments, data=data)
        assert (done.returncode, done.stdout) == (2, b"")
        return done.stderr.decode()

    def produce(self, topic, data, *options):
        return self.output("produce", topic, *options, data=data)

    def consume(self, topic, *options):
        return self.output("consume", topic, "--until-end", *options)

    def records(self, topic, *options):
        return [json.loads(line) for line in self.consume(topic, "--json", *options).splitlines()]

    @contextmanager
    def running(self, *arguments, **streams):
        with subprocess.Popen(self._line(arguments), **streams) as process:
            try:
                yield process
            finally:
                process.kill()


def lines(numbers):
    return b"".join(b"%d\n" % number for number in numbers)
