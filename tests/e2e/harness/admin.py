"""A client of the admin port."""

import base64
import http.client
import json
import re
from contextlib import closing
from types import SimpleNamespace

from harness import PATIENCE_SECONDS

SAMPLE = re.compile(r"ringlane_(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Admin:
    """Make it before the broker starts."""

    def __init__(self, broker, tls=None, login=None):
        self.port, self.tls, self.login = broker.reserve_port(), tls, login
        broker.settings = broker.settings | {"admin.listen": f"127.0.0.1:{self.port}"}

    def get(self, path, login=None, method="GET", tls=None):
        tls, login = tls or self.tls, login or self.login
        kind, options = (
            (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
        )
        headers = (
            {"Authorization": "Basic " + base64.b64encode(":".join(login).encode()).decode()} if login else {}
        )
        with closing(kind("127.0.0.1", self.port, timeout=PATIENCE_SECONDS, **options)) as connection:
            connection.request(method, path, headers=headers)
            reply = connection.getresponse()
            return SimpleNamespace(status=reply.status, text=reply.read().decode(), headers=reply.headers)

    def status_of(self, path):
        """None while nothing listens."""
        try:
            return self.get(path).status
        except ConnectionError:
            return None

    def report(self):
        return json.loads(self.get("/status.json").text)

    def samples(self):
        lines = [line for line in self.get("/metrics").text.split("\n") if line and not line.startswith("#")]
        for name, labels, value in (SAMPLE.fullmatch(line).groups() for line in lines):
            pairs = LABEL.findall(labels or "")
            yield name, {key: json.loads(f'"{text}"', strict=False) for key, text in pairs}, float(value)

    def total(self, metric, **wanted):
        """None if no sample fits."""
        values = [
            value
            for name, labels, value in self.samples()
            if name == metric and wanted.items() <= labels.items()
        ]
        return sum(values) if values else None
