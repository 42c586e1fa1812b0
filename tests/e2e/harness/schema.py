"""Encodes and decodes any version of any message, from the protocol descriptions that kafka-python ships.

Stricter than a client: a short response, bytes left over, or a null where none is allowed all fail.
Requests are dicts with snake_case keys; a field that the version lacks is left out.
"""

import io
import json
import re
import struct
from functools import cache
from types import SimpleNamespace
from uuid import UUID

from kafka.protocol.schemas import load_json

from harness.newer_messages import NEWER_MESSAGES

NO_ID = UUID(int=0)
NUMBERS = {
    kind: struct.Struct(">" + code)
    for kind, code in dict(
        bool="?", int8="b", int16="h", uint16="H", int32="i", int64="q", float64="d"
    ).items()
}
EMPTY = {"string": "", "bytes": b"", "records": b"", "uuid": NO_ID}


def encode_unsigned(number):
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def read_exactly(stream, size):
    data = stream.read(size)
    assert len(data) == size, "the data ends early"
    return data


def read_unsigned(stream):
    number = shift = 0
    while True:
        byte = read_exactly(stream, 1)[0]
        number |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            return number


def covers(versions, version):
    """Whether a range such as `3`, `3-7`, `3+` or `none` holds the version."""
    if versions == "none":
        return False
    bounds = [int(bound) for bound in re.findall(r"\d+", versions)]
    return bounds[0] <= version and (versions.endswith("+") or version <= bounds[-1])


def snake_case(name):
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


class Field:
    def __init__(self, spec, version):
        self.name = snake_case(spec["name"])
        self.is_array = spec["type"].startswith("[]")
        self.kind = spec["type"].removeprefix("[]")
        self.tag = spec.get("tag")
        self.nullable = covers(spec.get("nullableVersions", "none"), version)
        self.struct = Struct(spec["fields"], version) if "fields" in spec else None
        default = str(spec.get("default", "0"))
        if default == "null":
            self.default = None
        elif self.is_array:
            self.default = []
        elif self.kind in NUMBERS:
            self.default = default == "true" if self.kind == "bool" else int(default, 0)
        else:
            self.default = EMPTY.get(self.kind)


class Struct:
    def __init__(self, specs, version):
        self.names = {snake_case(spec["name"]) for spec in specs}
        fields = [Field(spec, version) for spec in specs if covers(spec["versions"], version)]
        self.fields = [field for field in fields if field.tag is None]
        self.tagged = {field.tag: field for field in fields if field.tag is not None}


class Message:
    """One version of one request or response."""

    def __init__(self, name, version):
        spec = NEWER_MESSAGES.get(name) or load_json(name)
        self.name, self.key = f"{name} v{version}", spec["apiKey"]
        self.flexible = covers(spec["flexibleVersions"], version)
        self.root = Struct(spec["fields"], version)

    def encode(self, values):
        return self._encode_struct(self.root, values)

    def decode(self, stream):
        response = self._read_struct(self.root, stream)
        assert stream.read() == b"", f"{self.name} has bytes left over"
        return response

    def _encode_struct(self, layout, values):
        assert values.keys() <= layout.names, f"{self.name} has no {values.keys() - layout.names}"
        out = []
        for field in layout.fields:
            value = values.get(field.name, field.default)
            if field.is_array:
                out.append(self._encode_length(value, "int32"))
                out += [self._encode_item(field, item) for item in value or []]
            else:
                out.append(self._encode_item(field, value))
        return b"".join(out) + (b"\0" if self.flexible else b"")

    def _encode_item(self, field, value):
        if field.struct and field.nullable and not field.is_array:
            return b"\xff" if value is None else b"\1" + self._encode_struct(field.struct, value)
        if field.struct:
            return self._encode_struct(field.struct, value)
        if field.kind in NUMBERS:
            return NUMBERS[field.kind].pack(value)
        if field.kind == "uuid":
            return value.bytes
        raw = value.encode() if isinstance(value, str) else value
        return self._encode_length(raw, "int16" if field.kind == "string" else "int32") + (raw or b"")

    def _encode_length(self, value, kind):
        length = -1 if value is None else len(value)
        return encode_unsigned(length + 1) if self.flexible else NUMBERS[kind].pack(length)

    def _read_struct(self, layout, stream):
        values = {field.name: self._read_field(field, stream) for field in layout.fields}
        for _ in range(read_unsigned(stream) if self.flexible else 0):
            tag = read_unsigned(stream)
            assert tag in layout.tagged, f"{self.name} has no tag {tag}"
            body = io.BytesIO(read_exactly(stream, read_unsigned(stream)))
            values[layout.tagged[tag].name] = self._read_field(layout.tagged[tag], body)
        return SimpleNamespace(**values)

    def _read_field(self, field, stream):
        if not field.is_array:
            return self._read_item(field, stream)
        count = self._read_length(field, stream, "int32")
        return None if count < 0 else [self._read_item(field, stream) for _ in range(count)]

    def _read_item(self, field, stream):
        if field.struct:
            is_null = field.nullable and not field.is_array and self._read_number("int8", stream) < 0
            return None if is_null else self._read_struct(field.struct, stream)
        if field.kind in NUMBERS:
            return self._read_number(field.kind, stream)
        if field.kind == "uuid":
            return UUID(bytes=read_exactly(stream, 16))
        # It has no length of its own, and fills a tagged field.
        if field.kind == "json":
            return json.load(stream)
        size = self._read_length(field, stream, "int16" if field.kind == "string" else "int32")
        if size < 0:
            return None
        raw = read_exactly(stream, size)
        return raw.decode() if field.kind == "string" else raw

    def _read_length(self, field, stream, kind):
        length = read_unsigned(stream) - 1 if self.flexible else self._read_number(kind, stream)
        assert length >= 0 or field.nullable, f"{self.name}: {field.name} must not be null"
        return length

    @staticmethod
    def _read_number(kind, stream):
        return NUMBERS[kind].unpack(read_exactly(stream, NUMBERS[kind].size))[0]


message = cache(Message)
