"""The seven compatibility levels in each format, and the reasons for a refusal."""

import pytest

from harness import fresh_name
from harness.registry import Code, avro, field, json_schema, protobuf, versions_path

LEVELS = [
    "NONE",
    "BACKWARD",
    "BACKWARD_TRANSITIVE",
    "FORWARD",
    "FORWARD_TRANSITIVE",
    "FULL",
    "FULL_TRANSITIVE",
]


def closed(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


# In each format, the wide schema reads what the narrow one writes, but not the reverse. `note` makes a
# schema that differs from the others and reads the same.
def avro_of(is_wide, note):
    return avro(field("amount", "long" if is_wide else "int", doc=note), name="R")


def protobuf_of(is_wide, note):
    return protobuf(f"message M {{ int32 {note} = 1; }}" + ("message amount {}" if is_wide else ""))


def json_of(is_wide, note):
    return json_schema(closed(amount={"type": "number" if is_wide else "integer"}) | {"description": note})


RULES = {avro_of: "TYPE_MISMATCH", protobuf_of: "MESSAGE_REMOVED", json_of: "TYPE_NARROWED"}
NARROW, WIDE = False, True
# Versions 1 and 2, the new schema, and the levels that refuse it.
HISTORIES = [
    (NARROW, NARROW, NARROW, set()),
    (WIDE, WIDE, NARROW, {"BACKWARD", "BACKWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE"}),
    (NARROW, NARROW, WIDE, {"FORWARD", "FORWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE"}),
    (WIDE, NARROW, NARROW, {"BACKWARD_TRANSITIVE", "FULL_TRANSITIVE"}),
    (NARROW, WIDE, WIDE, {"FORWARD_TRANSITIVE", "FULL_TRANSITIVE"}),
]


def verdict(registry, subject, schema, version=""):
    return registry.call("POST", f"/compatibility{versions_path(subject)}/{version}?verbose=true", schema)


@pytest.mark.parametrize("make", RULES)
def test_each_level_refuses_its_own_changes_and_names_the_field_and_the_rule(registry, make):
    for first, second, third, refusing in HISTORIES:
        subject, new = fresh_name(), make(third, "third")
        registry.set_level(subject, "NONE")
        registry.register(subject, make(first, "first"))
        registry.register(subject, make(second, "second"))
        for level in LEVELS:
            registry.set_level(subject, level)
            checked, case = verdict(registry, subject, new), (level, first, second, third)
            assert checked["is_compatible"] == (level not in refusing), (case, checked)
            if level in refusing:
                refusal = registry.try_register(subject, new)
                assert refusal.code == Code.INCOMPATIBLE, case
                for reason in (refusal.message, checked["messages"][0]):
                    assert RULES[make] in reason
                    assert "amount" in reason
                    assert f"version {2 if second != third else 1}" in reason
            else:
                assert checked["messages"] == []
        registry.set_level(subject, [level for level in LEVELS if level not in refusing][-1])
        registry.register(subject, new)
        assert registry.versions(subject) == [1, 2, 3]


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        (avro(name="R"), avro(field("price"), name="R"), "READER_FIELD_MISSING_DEFAULT_VALUE"),
        (
            protobuf("message M { int32 price = 1; }"),
            protobuf("message M { string price = 1; }"),
            "FIELD_SCALAR_KIND_CHANGED",
        ),
        (
            json_schema({"type": "object"}),
            json_schema({"type": "object", "properties": {"price": {"type": "integer"}}}),
            "PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL",
        ),
    ],
)
def test_by_default_a_new_version_must_read_the_last_one(registry, subject, old, new, rule):
    registry.register(subject, old)
    refusal = registry.try_register(subject, new)
    assert refusal.code == Code.INCOMPATIBLE
    assert [word for word in (rule, "price", "BACKWARD") if word not in refusal.message] == []


def test_a_check_against_one_version_ignores_the_others_and_registers_nothing(registry, subject):
    new = avro_of(NARROW, "new")
    assert verdict(registry, subject, new)["is_compatible"]
    registry.register(subject, avro_of(NARROW, "first"))
    registry.register(subject, avro_of(WIDE, "second"))
    verdicts = [verdict(registry, subject, new, version)["is_compatible"] for version in (1, 2, "latest")]
    assert verdicts == [True, False, False]
    path = f"/compatibility/subjects/{subject}/versions/latest"
    assert registry.call("POST", path, new) == {"is_compatible": False}
    assert registry.versions(subject) == [1, 2]


def test_a_deleted_version_is_not_compared(registry, subject):
    registry.register(subject, avro_of(NARROW, "first"))
    registry.register(subject, avro_of(WIDE, "second"))
    registry.delete(f"/subjects/{subject}/versions/2")
    registry.register(subject, avro_of(NARROW, "third"))
    assert registry.versions(subject) == [1, 3]


def test_a_subject_changes_its_format_only_at_level_none(registry, subject):
    registry.register(subject, avro())
    assert registry.try_register(subject, protobuf("message M {}")).code == Code.INCOMPATIBLE
    registry.set_level(subject, "NONE")
    registry.register(subject, protobuf("message M {}"))


def test_only_versions_of_one_compatibility_group_are_compared_and_metadata_is_inherited(registry, subject):
    def major(number):
        return {"metadata": {"properties": {"major": number}}}

    registry.call("PUT", f"/config/{subject}", {"compatibilityGroup": "major"})
    first = registry.register(subject, avro(name="R", **major("1")))
    assert registry.try_register(subject, avro(field("a"), name="R")).code == Code.INCOMPATIBLE
    registry.register(subject, avro(field("a"), name="R", **major("2")))
    registry.register(subject, avro(field("a"), field("b", default=0), name="R"))
    assert registry.version(subject)["metadata"] == major("2")["metadata"]
    assert registry.get(f"/subjects/{subject}/metadata?key=major&value=1")["id"] == first
    registry.register(subject, major("3"))
    assert registry.version(subject)["schema"] == registry.version(subject, 3)["schema"]
    assert registry.versions(subject) == [1, 2, 3, 4]
