"""Random schemas and random edits. Each schema is a JSON tree, from which Protobuf's text is printed."""

import json
from collections.abc import Iterator
from copy import deepcopy
from random import Random
from typing import Any

Node = dict[str, Any]
FORMATS = ["AVRO", "JSON", "PROTOBUF"]
NAMES = "abcde"


def nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else []:
        yield from nodes(child)


def some(random: Random, items: Any, least: int = 1) -> list[Any]:
    return random.sample(list(items), random.randint(least, min(3, len(items))))


def vary(random: Random, node: Node, key: str, values: list[Any]) -> None:
    """Gives the key another of the values, or removes it."""
    value = random.choice([it for it in [*values, None] if it != node.get(key)])
    node.update({key: value}) if value is not None else node.pop(key)


AVRO_VALUES: Node = {"null": None, "boolean": True, "int": 1, "long": 1, "float": 1.5, "double": 1.5}
AVRO_VALUES |= {"string": "", "bytes": ""}
AVRO_LOGICAL = [("int", "date"), ("long", "timestamp-millis"), ("string", "uuid")]


def avro_type(random: Random, depth: int, kind: str = "") -> Any:
    kinds = (
        ["plain"] * 4
        + ["logical", "enum", "fixed"]
        + ["union", "union", "array", "map", "record"] * (depth > 0)
    )
    name = f"N{random.getrandbits(32):x}"
    match kind or random.choice(kinds):
        case "logical":
            return dict(zip(("type", "logicalType"), random.choice(AVRO_LOGICAL), strict=True))
        case "enum":
            return {"type": "enum", "name": name, "symbols": some(random, "ABCD")}
        case "fixed":
            return {"type": "fixed", "name": name, "size": random.randint(1, 2)}
        case "union":
            return some(random, [*AVRO_VALUES, avro_type(random, 0, "record"), avro_type(random, 0, "enum")])
        case "array":
            return {"type": "array", "items": avro_type(random, depth - 1)}
        case "map":
            return {"type": "map", "values": avro_type(random, depth - 1)}
        case "record":
            fields = [avro_field(random, it, depth - 1) for it in some(random, NAMES)]
            if random.random() < 0.1:
                fields.append({"name": "next", "type": ["null", name], "default": None})
            return {"type": "record", "name": name, "fields": fields}
    return random.choice(list(AVRO_VALUES))


def avro_field(random: Random, name: str, depth: int) -> Node:
    field = {"name": name, "type": avro_type(random, depth)}
    first = field["type"][0] if isinstance(field["type"], list) else field["type"]
    if isinstance(first, str) and random.random() < 0.6:
        field["default"] = AVRO_VALUES[first]
    return field


def edit_avro(random: Random, root: Node) -> None:
    node = random.choice([it for it in nodes(root) if "name" in it])
    if node["type"] in ("record", "enum", "fixed") and random.random() < 0.25:
        if node is root and random.random() < 0.5:
            return vary(random, root, "namespace", ["x", "y"])
        old, node["name"] = node["name"], node["name"] + "r"
        vary(random, node, "aliases", [[old], [f"x.{old}"]])
        for field in node.get("fields", []):
            if field["type"] == ["null", old]:
                field["type"] = ["null", node["name"]]
    elif node["type"] == "record":
        name = random.choice(NAMES)
        kept = [it for it in node["fields"] if it["name"] != name]
        node["fields"] = kept if kept != node["fields"] else [avro_field(random, name, 1), *kept]
    elif node["type"] == "enum":
        node["symbols"] = some(random, "ABCD")
        node.pop("default", None)
        node.update(random.choice([{}, {"default": node["symbols"][0]}]))
    elif node["type"] == "fixed":
        node["size"] += 1
    elif random.random() < 0.25:
        vary(random, node, "aliases", [[node["name"]], [random.choice(NAMES)]])
        node["name"] += "r"
    else:
        node.pop("default", None)
        if isinstance(node["type"], list) or random.random() < 0.6:
            node.update(avro_field(random, node["name"], 1))
        else:
            node["type"] = [node["type"]] + [
                it for it in some(random, ["null", "double"]) if it != node["type"]
            ]


JSON_NUMBER: Node = {key: [1, 5] for key in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")}
JSON_NUMBER["multipleOf"] = [2, 3, 6]
JSON_KEYWORDS: dict[str, Node] = {
    "string": {"minLength": [1, 2], "maxLength": [5, 9], "pattern": ["^a", "^b"], "default": ["ab"]},
    "integer": JSON_NUMBER,
    "number": JSON_NUMBER,
    "boolean": {"default": [True], "description": ["A flag."]},
    "array": {"minItems": [1, 2], "maxItems": [5, 9], "uniqueItems": [True], "items": [{"type": "number"}]},
    "object": {
        "additionalProperties": [False, True, {"type": "string"}],
        "minProperties": [1, 2],
        "maxProperties": [5, 9],
        "dependencies": [{"a": ["b"]}, {"a": ["b", "c"]}],
    },
}
JSON_SCALARS = ["string", "integer", "number", "boolean"]


def json_type(random: Random, depth: int, kind: str = "") -> Node:
    kind = kind or random.choice(
        [*JSON_SCALARS, "enum"] + ["object", "array", "oneOf", "anyOf"] * (depth > 0)
    )
    if kind == "enum":
        return {"enum": some(random, "ABCD")}
    if kind in ("oneOf", "anyOf"):
        return {kind: [json_type(random, 0, it) for it in some(random, JSON_SCALARS)]}
    node: Node = {"type": kind}
    if kind == "array":
        node["items"] = json_type(random, depth - 1)
    if kind == "object":
        node["properties"] = {it: json_type(random, depth - 1) for it in some(random, NAMES)}
        node["required"] = some(random, node["properties"], 0)
        node.update(random.choice([{}, {"additionalProperties": False}]))
    if random.random() < 0.4:
        vary(random, node, *deepcopy(random.choice(list(JSON_KEYWORDS[kind].items()))))
    return node


def edit_json(random: Random, root: Node) -> None:
    node = random.choice([it for it in nodes(root) if it.keys() & {"type", "enum", "oneOf", "anyOf"}])
    if "properties" in node and random.random() < 0.7:
        properties, name = node["properties"], random.choice(NAMES)
        if random.random() < 0.7 and not properties.pop(name, None):
            properties[name] = json_type(random, 1)
        required = set(node["required"]) ^ set(random.choice(["", name]))
        node["required"] = sorted(required & properties.keys())
    elif "type" in node and (node is root or random.random() < 0.7):
        vary(random, node, *deepcopy(random.choice(list(JSON_KEYWORDS[node["type"]].items()))))
    else:
        kind = "" if "type" in node else random.choice(["", *node])
        node.clear()
        node.update(json_type(random, 1, kind))


PROTOBUF_TYPES = "int32 int64 uint64 bool sint32 sint64 fixed32 sfixed32 fixed64 float double string bytes"
PROTOBUF_TYPES += " Colour Left Right map<string,int32> map<string,int64> map<string,string>"


def protobuf_field(random: Random, syntax: str, number: str) -> Node:
    kind = random.choice(PROTOBUF_TYPES.split())
    labels = ["optional", "repeated", "required" if syntax == "proto2" else "", "one", "one", "two"]
    label = "" if kind.startswith("map") else random.choice(labels)
    oneof, label = (label, "") if label in ("one", "two") else ("", label)
    return {"name": f"f{number}", "type": kind, "label": label, "oneof": oneof}


def protobuf_file(random: Random) -> Node:
    syntax = random.choice(["proto2", "proto3", "proto3"])
    messages = {
        name: {it: protobuf_field(random, syntax, it) for it in some(random, "12345", least)}
        for name, least in [("Main", 3), ("Left", 0), ("Right", 0)]
    }
    return {"syntax": syntax, "package": "p", "colours": some(random, "123"), "messages": messages}


def edit_protobuf(random: Random, root: Node) -> None:
    messages, number = root["messages"], random.choice("12345")
    fields, fresh = (
        messages[random.choice(["Main", *messages])],
        protobuf_field(random, root["syntax"], number),
    )
    old = fields.get(number)
    match random.randrange(16):
        case 0:
            root["package"] += "q"
        case 1:
            root["colours"] = some(random, "123")
        case 2:
            messages.pop("Spare") if "Spare" in messages else messages.update(Spare={})
        case 3:
            root["messages"] = dict(reversed(messages.items()))
        case 4 if old:
            old["name"] += "r"
        case 5 if old:
            fields[str(max(map(int, fields)) + 5)] = old
            del fields[number]
        case 6 | 7 if old:
            del fields[number]
        case choice if old and "map" not in old["type"] + fresh["type"]:
            old.update({key: fresh[key] for key in (["type"] if choice % 2 else ["label", "oneof"])})
        case _:
            fields[number] = fresh | {"name": f"g{random.getrandbits(24):x}"}


def protobuf_text(root: Node) -> str:
    colours = "".join(f" C{it} = {it};" for it in root["colours"])
    lines = [
        f'syntax = "{root["syntax"]}";',
        f"package {root['package']};",
        f"enum Colour {{ C0 = 0;{colours} }}",
    ]
    for name, fields in root["messages"].items():
        groups = {"": "", "one": "", "two": ""}
        for number, it in fields.items():
            groups[it["oneof"]] += f"{it['label']} {it['type']} {it['name']} = {number}; "
        body = "".join(
            f"oneof {oneof} {{ {text}}} " if oneof else text for oneof, text in groups.items() if text
        )
        lines.append(f"message {name} {{ {body}}}")
    return "\n".join(lines)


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
