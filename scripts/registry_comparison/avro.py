"""Random Avro schemas and edits."""

from random import Random
from typing import Any

from .tree import NAMES, Node, nodes, some, vary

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
