"""Runs `ringlane` commands against a broker."""

import json
import subprocess
from contextlib import contextmanager

from harness import TIMEOUT_SECONDS


class Runner:
    def __init__(self, binary, bootstrap, *noun, client_config=None):
        self.binary, self.bootstrap, self.start = binary, bootstrap, [binary, *noun]
        self.end = ["--bootstrap", bootstrap, *(["--client-config", client_config] if client_config else [])]

    def line(self, arguments):
        return [str(part) for part in (*self.start, *arguments, *self.end)]

    def finish(self, arguments, **options):
        return subprocess.run(
            self.line(arguments), capture_output=True, timeout=2 * TIMEOUT_SECONDS, **options
        )


class Command(Runner):
    """Runs the subcommands of one command, such as `ringlane group`, whose output is text."""

    def __init__(self, binary, noun, bootstrap, **options):
        super().__init__(binary, bootstrap, noun, **options)

    def run(self, *arguments, data=""):
        return self.finish(arguments, input=data, text=True)

    def text(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def rows(self, *arguments):
        return [line.split() for line in self.text(*arguments).splitlines()]

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))

    def refusal(self, *arguments):
        done = self.run(*arguments)
        assert (done.returncode, done.stdout) == (2, "")
        return done.stderr


class Commands(Runner):
    """`produce` and `consume`, which take and give bytes."""

    def run(self, *arguments, data=b""):
        return self.finish(arguments, input=data)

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
        with subprocess.Popen(self.line(arguments), **streams) as process:
            try:
                yield process
            finally:
                process.kill()


def lines(numbers):
    return b"".join(b"%d\n" % number for number in numbers)
