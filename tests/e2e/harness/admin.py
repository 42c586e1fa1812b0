"""A client of the admin port."""

import base64
import http.client
import json
import re
from contextlib import closing
from types import SimpleNamespace

from harness import TIMEOUT_SECONDS

SAMPLE = re.compile(r"ringlane_(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Admin:
    """An HTTP client of a broker's admin port. Create it before the broker starts: it sets `admin.listen`."""

    def __init__(self, broker, tls=None, credentials=None):
        self.port, self.tls, self.credentials = broker.reserve_port(), tls, credentials
        broker.settings = broker.settings | {"admin.listen": f"127.0.0.1:{self.port}"}

    def get(self, path, credentials=None, method="GET", tls=None, authorization=None):
        tls, credentials = tls or self.tls, credentials or self.credentials
        kind, options = (
            (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
        )
        if credentials:
            authorization = "Basic " + base64.b64encode(":".join(credentials).encode()).decode()
        headers = {"Authorization": authorization} if authorization else {}
        with closing(kind("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS, **options)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return SimpleNamespace(
                status=response.status, text=response.read().decode(), headers=response.headers
            )

    def status_of(self, path):
        """The HTTP status of `path`, or None if nothing listens on the port."""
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
        """The sum of the metric's samples that have the wanted labels, or None if there are none."""
        values = [
            value
            for name, labels, value in self.samples()
            if name == metric and wanted.items() <= labels.items()
        ]
        return sum(values) if values else None
