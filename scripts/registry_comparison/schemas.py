"""Random schemas and random edits, in any of the formats."""

import json
from copy import deepcopy
from random import Random

from .avro import avro_type, edit_avro
from .json_schema import edit_json, json_type
from .protobuf import edit_protobuf, protobuf_file, protobuf_text
from .tree import Node

FORMATS = ["AVRO", "JSON", "PROTOBUF"]


def generate(random: Random, kind: str) -> Node:
    if kind == "PROTOBUF":
        return protobuf_file(random)
    if kind == "JSON":
        return json_type(random, 2, "object")
    return {"namespace": "x", **avro_type(random, 2, "record")}


def edited(random: Random, kind: str, schema: Node) -> Node:
    result = deepcopy(schema)
    while request(kind, result) == request(kind, schema):
        {"AVRO": edit_avro, "JSON": edit_json, "PROTOBUF": edit_protobuf}[kind](random, result)
    return result


def request(kind: str, schema: Node) -> Node:
    text = protobuf_text(schema) if kind == "PROTOBUF" else json.dumps(schema, sort_keys=True)
    return {"schemaType": kind, "schema": text}
