"""Runs one family of `ringlane` commands, such as `group`, against a broker."""

import json
import subprocess

from harness import PATIENCE_SECONDS


class Command:
    def __init__(self, binary, noun, address):
        self.binary, self.noun, self.address = binary, noun, address

    def run(self, *arguments):
        command = [str(part) for part in (self.binary, self.noun, *arguments, "--bootstrap", self.address)]
        return subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS)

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
