"""A client of the schema registry's port, small schemas, and the records of `_schemas`."""

import base64
import copy
import http.client
import json
import struct
from contextlib import closing
from enum import IntEnum
from types import SimpleNamespace
from urllib.parse import quote

from harness import TIMEOUT_SECONDS, fresh_name
from harness.records import Record

SCHEMAS = "_schemas"
CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"


class Code(IntEnum):
    """Confluent's error codes. The first three digits are the HTTP status."""

    BAD_REQUEST = 400
    UNAUTHORIZED = 401
    NO_SUCH_PATH = 404
    METHOD_NOT_ALLOWED = 405
    INCOMPATIBLE = 409
    FORBIDDEN = 40301
    SUBJECT_NOT_FOUND = 40401
    VERSION_NOT_FOUND = 40402
    SCHEMA_NOT_FOUND = 40403
    SUBJECT_SOFT_DELETED = 40404
    SUBJECT_NOT_SOFT_DELETED = 40405
    VERSION_SOFT_DELETED = 40406
    VERSION_NOT_SOFT_DELETED = 40407
    NO_SUBJECT_CONFIG = 40408
    NO_SUBJECT_MODE = 40409
    INVALID_SCHEMA = 42201
    INVALID_VERSION = 42202
    INVALID_LEVEL = 42203
    INVALID_MODE = 42204
    NOT_PERMITTED = 42205
    REFERENCE_EXISTS = 42206
    INVALID_SUBJECT = 42208
    TOO_LARGE = 42209


def versions_path(subject):
    return f"/subjects/{quote(subject, safe='')}/versions"


def response_from(connection):
    """`code` is the error's code, or None for a success."""
    raw = connection.getresponse()
    response = SimpleNamespace(status=raw.status, text=raw.read().decode(), headers=raw.headers, code=None)
    if raw.status != 200:
        error = json.loads(response.text)
        response.code, response.message = error["error_code"], error["message"]
        assert str(response.code)[:3] == str(raw.status), response
    return response


class Registry:
    """Create it before the broker starts: it sets `registry.listen`. Each request has its own connection."""

    def __init__(self, broker, tls=None, credentials=None):
        self.broker, self.port, self.tls, self.credentials = broker, broker.reserve_port(), tls, credentials
        self.address, self.connection = f"127.0.0.1:{self.port}", None
        broker.settings = broker.settings | {"registry.listen": self.address}

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://{self.address}"

    def using(self, **attributes):
        """A client with other `tls` or `credentials`, or with a `connection` that it keeps alive."""
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def connect(self):
        if self.tls:
            return closing(
                http.client.HTTPSConnection(self.address, timeout=TIMEOUT_SECONDS, context=self.tls)
            )
        return closing(http.client.HTTPConnection(self.address, timeout=TIMEOUT_SECONDS))

    def request(self, method, path, body=None, headers=None):
        """A dict is sent as JSON, and any other body as it is."""
        own = {"Content-Type": CONTENT_TYPE}
        if self.credentials:
            own["Authorization"] = "Basic " + base64.b64encode(":".join(self.credentials).encode()).decode()
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        with self.connect() as fresh:
            connection = self.connection or fresh
            connection.request(method, path, body, own | (headers or {}))
            return response_from(connection)

    def code(self, method, path, body=None):
        return self.request(method, path, body).code

    def call(self, method, path, body=None):
        """The JSON of a request that must succeed."""
        response = self.request(method, path, body)
        assert response.status == 200, response.text
        return json.loads(response.text)

    def get(self, path):
        return self.call("GET", path)

    def delete(self, path):
        return self.call("DELETE", path)

    def try_register(self, subject, schema, query=""):
        return self.request("POST", versions_path(subject) + query, schema)

    def register(self, subject, schema, query=""):
        """The schema's id."""
        return self.call("POST", versions_path(subject) + query, schema)["id"]

    def versions(self, subject, query=""):
        return self.get(versions_path(subject) + query)

    def version(self, subject, number="latest"):
        return self.get(f"{versions_path(subject)}/{number}")

    def set_level(self, subject, level):
        assert self.call("PUT", f"/config/{subject}", {"compatibility": level}) == {"compatibility": level}

    def set_mode(self, subject, mode, query=""):
        assert self.call("PUT", f"/mode/{subject}{query}", {"mode": mode}) == {"mode": mode}

    def purge(self, subject):
        """Deletes the subject permanently."""
        self.delete(f"/subjects/{subject}")
        return self.delete(f"/subjects/{subject}?permanent=true")


def compact_json(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def field(name, kind="int", **more):
    return {"name": name, "type": kind, **more}


def avro(*fields, name=None, **more):
    """A request's body with an Avro record. Without a name, it is unlike any other schema."""
    return {
        "schema": compact_json({"type": "record", "name": name or fresh_name(), "fields": fields}),
        **more,
    }


def protobuf(definitions, **more):
    return {"schemaType": "PROTOBUF", "schema": f'syntax = "proto3";\n{definitions}\n', **more}


def json_schema(document, **more):
    return {"schemaType": "JSON", "schema": compact_json(document), **more}


def reference(name, subject, version=1):
    return {"name": name, "subject": subject, "version": version}


def framed(schema_id, payload=b""):
    """A key or a value that names its schema, as serializers write it."""
    return struct.pack(">bi", 0, schema_id) + payload


def stored(keytype, value, **key):
    """A record of `_schemas`. The key's fields are in the order given."""
    key = {"keytype": keytype, **key, "magic": int(keytype == "SCHEMA")}
    return Record(None if value is None else compact_json(value).encode(), compact_json(key).encode())


def stored_version(subject, version, schema_id, schema, deleted=False):
    value = {"subject": subject, "version": version, "id": schema_id, **schema, "deleted": deleted}
    return stored("SCHEMA", value, subject=subject, version=version)
