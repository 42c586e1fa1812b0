"""The known differences in verdicts, each with the rule of Confluent's that ringlane follows."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .tree import Node

RINGLANE, KARAPACE = True, False


class Known(NamedTuple):
    ringlane_refuses: bool
    reason: str  # A pattern for the reason that the refusing registry gives.
    applies: Callable[[Node, Node], Any]  # To a part of the reader and the same part of the writer.
    rule: str


def aligned(reader: Any, writer: Any) -> Iterator[tuple[Node, Node]]:
    """The parts that are at the same place in both. In a list, any member may stand for any other."""
    if isinstance(reader, list) or isinstance(writer, list):
        for one in reader if isinstance(reader, list) else [reader]:
            for other in writer if isinstance(writer, list) else [writer]:
                yield from aligned(one, other)
    elif isinstance(reader, dict) and isinstance(writer, dict):
        yield reader, writer
        for key in reader.keys() & writer.keys():
            yield from aligned(reader[key], writer[key])


def changed(*keys: str) -> Callable[[Node, Node], bool]:
    """Whether all of these keys differ."""
    return lambda reader, writer: all(reader.get(key) != writer.get(key) for key in keys)


def is_aliased_twice(reader: Node, writer: Node) -> bool:
    written = [it["name"] for it in writer.get("fields", [])]
    spellings = ([it["name"], *it.get("aliases", [])] for it in reader.get("fields", []))
    return any(sum(name in written for name in names) > 1 for names in spellings)


def has_relative_alias(reader: Node, writer: Node) -> bool:
    return reader.get("type") in ("record", "enum", "fixed") and writer.get("name") in reader.get(
        "aliases", []
    )


def newly_required(reader: Node, writer: Node) -> list[Node]:
    names = set(reader.get("required", [])) - set(writer.get("required", []))
    return [reader["properties"][it] for it in names]


def fields(message: Node) -> dict[str, Node]:
    return {key: it for key, it in message.items() if key.isdigit()}


def has_required_alone(one: Node, other: Node) -> bool:
    return any(it["label"] == "required" and number not in other for number, it in fields(one).items())


def is_renumbered(reader: Node, writer: Node) -> bool:
    numbers = {it["name"]: number for number, it in fields(writer).items()}
    return any(numbers.get(it["name"], number) != number for number, it in fields(reader).items())


def merges_into_oneof(reader: Node, writer: Node) -> bool:
    shared = [
        (it["oneof"], writer[key]["oneof"] or key) for key, it in fields(reader).items() if key in writer
    ]
    return any(len({source for oneof, source in shared if oneof == name}) > 1 for name in ("one", "two"))


def drops_oneof_field(reader: Node, writer: Node) -> bool:
    kept = {it["oneof"] for it in fields(reader).values()}
    kept |= {it["oneof"] for number, it in fields(writer).items() if number in reader}
    return any(it["oneof"] in kept - {""} and number not in reader for number, it in fields(writer).items())


AVRO = [
    Known(
        RINGLANE,
        "^AMBIGUOUS_FIELD_ALIAS",
        is_aliased_twice,
        "A field whose name and aliases match more than one of the writer's is incompatible.",
    ),
    Known(
        KARAPACE,
        "^expected: [xy][.]|^reader union lacking",
        has_relative_alias,
        "An alias without a namespace takes that of its type.",
    ),
]
JSON = [
    Known(
        RINGLANE,
        "^MULTIPLE_OF_|^COMBINED_TYPE_SUBSCHEMAS_CHANGED",
        lambda reader, writer: "multipleOf" in reader and writer.get("multipleOf", 1) % reader["multipleOf"],
        "A reader's multipleOf must divide the writer's.",
    ),
    Known(
        RINGLANE,
        "^UNIQUE_ITEMS_ADDED",
        lambda reader, writer: "uniqueItems" in reader.keys() - writer.keys(),
        "A reader may not add uniqueItems.",
    ),
    Known(
        RINGLANE,
        "^REQUIRED_ATTRIBUTE_ADDED",
        lambda reader, writer: any("default" not in it for it in newly_required(reader, writer)),
        "A property without a default may not become required.",
    ),
    Known(
        KARAPACE,
        "^Property . added without a default",
        lambda reader, writer: any("default" in it for it in newly_required(reader, writer)),
        "A required property with a default may be added to a model that is not open.",
    ),
    Known(
        RINGLANE,
        "^DEPENDENCY_ARRAY_",
        lambda reader, writer: "dependencies" in reader and changed("dependencies")(reader, writer),
        "A reader may not add dependencies.",
    ),
    Known(
        KARAPACE,
        "^status 500|^new dependencies",
        lambda reader, writer: "dependencies" in writer and changed("dependencies")(reader, writer),
        "A reader may drop dependencies.",
    ),
    Known(
        KARAPACE,
        "^additionalProperties in",
        lambda reader, writer: (
            reader.get("additionalProperties") is True and "additionalProperties" not in writer
        ),
        "An additionalProperties of true is the same as none.",
    ),
    Known(
        RINGLANE,
        "^ADDITIONAL_PROPERTIES_REMOVED",
        lambda reader, writer: (
            reader.get("additionalProperties") is False and writer.get("additionalProperties")
        ),
        "A reader may not forbid the additional properties that the writer allows.",
    ),
]
PROTOBUF = [
    Known(RINGLANE, "^PACKAGE_CHANGED", changed("package"), "The package may not change."),
    Known(
        RINGLANE,
        "^REQUIRED_FIELD_",
        lambda reader, writer: has_required_alone(reader, writer) or has_required_alone(writer, reader),
        "A required field may be neither added nor removed.",
    ),
    Known(
        RINGLANE,
        "^FIELD_NAMED_TYPE_CHANGED",
        lambda reader, writer: {reader.get("type"), writer.get("type")} == {"Left", "Right"},
        "A field may not change to another message type.",
    ),
    Known(
        RINGLANE,
        "^FIELD_(SCALAR_)?KIND_CHANGED",
        changed("type", "oneof"),
        "A field's types are compared even when it enters or leaves a oneof.",
    ),
    Known(
        RINGLANE,
        "^FIELD_MOVED_TO_EXISTING_ONEOF",
        merges_into_oneof,
        "A oneof may not join fields that the writer can set together.",
    ),
    Known(
        RINGLANE,
        "^ONEOF_FIELD_REMOVED",
        drops_oneof_field,
        "A oneof may not lose a field unless it goes as a whole.",
    ),
    Known(
        KARAPACE,
        "ONE_OF_FIELD_DROP",
        lambda reader, writer: writer.get("oneof") and changed("oneof")(reader, writer),
        "A field may leave its oneof if it stays in the message.",
    ),
    Known(
        KARAPACE,
        "FIELD_TAG_ALTER",
        is_renumbered,
        "Fields are matched by number, so a name may move to another number.",
    ),
    Known(
        KARAPACE,
        "FIELD_LABEL_ALTER",
        lambda reader, writer: bool(reader.get("label")) != bool(writer.get("label")),
        "Labels are compared only when both fields have one.",
    ),
]
KNOWN = {"AVRO": AVRO, "JSON": JSON, "PROTOBUF": PROTOBUF}


def explain(kind: str, ringlane_refuses: bool, reason: str, reader: Node, writer: Node) -> str | None:
    for known in KNOWN[kind]:
        is_cited = known.ringlane_refuses == ringlane_refuses and re.search(known.reason, reason)
        if is_cited and any(known.applies(*pair) for pair in aligned(reader, writer)):
            return known.rule
    return None
