"""The two registries, and the tally of how they differ."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from http.client import HTTPConnection
from typing import Any, NamedTuple
from urllib.parse import urlsplit

TIMEOUT_S = 30
AGREED, KNOWN, UNKNOWN = "agreed", "known differences", "unknown differences"


class Reply(NamedTuple):
    code: int  # The error code, or else the status.
    status: int
    body: Any


class Registry:
    def __init__(self, url: str) -> None:
        self.address = urlsplit(url).netloc

    def call(self, method: str, path: str, body: Any = None) -> Reply:
        """A body that is a string is sent as it is."""
        text = body if body is None or isinstance(body, str) else json.dumps(body)
        connection = HTTPConnection(self.address, timeout=TIMEOUT_S)
        try:
            connection.request(method, path, text, {"Content-Type": "application/vnd.schemaregistry.v1+json"})
            response = connection.getresponse()
            status, content = response.status, response.read().decode()
        finally:
            connection.close()
        try:
            value = json.loads(content)
        except ValueError:
            value = content
        return Reply(value.get("error_code", status) if isinstance(value, dict) else status, status, value)


@dataclass
class Run:
    ringlane: Registry
    karapace: Registry
    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    rules: Counter[str] = field(default_factory=Counter)

    def both(self, method: str, path: str, body: Any = None) -> tuple[Reply, Reply]:
        return self.ringlane.call(method, path, body), self.karapace.call(method, path, body)

    def differ(self, group: str, rules: set[str], evidence: list[str]) -> None:
        """Counts a difference, which is unknown if no rule explains it."""
        self.counts[group][KNOWN if rules else UNKNOWN] += 1
        self.rules.update(f"{group}: {rule}" for rule in rules)
        if not rules:
            print(f"Unknown difference in {group}:", *evidence, sep="\n  ", flush=True)

    def report(self) -> bool:
        for rule, count in sorted(self.rules.items()):
            print(f"{count:5} {rule}")
        for group, counts in sorted(self.counts.items()):
            print(f"{group}:", ", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
        return not any(counts[UNKNOWN] for counts in self.counts.values())
