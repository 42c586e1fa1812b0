"""Random JSON Schemas and edits."""

from copy import deepcopy
from random import Random

from .tree import NAMES, Node, nodes, some, vary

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
