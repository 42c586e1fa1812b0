"""The config and the mode, of a subject and of the whole registry."""

from harness import fresh_name
from harness.registry import Code, avro, field


def level_of(registry, path):
    return registry.get(path)["compatibilityLevel"]


def test_a_subjects_level_overrides_the_global_one_until_it_is_deleted(own):
    assert level_of(own, "/config") == "BACKWARD"
    assert own.code("GET", "/config/s") == Code.NO_SUBJECT_CONFIG
    own.set_level("", "NONE")
    assert level_of(own, "/config/s?defaultToGlobal=true") == "NONE"
    own.register("s", avro())
    own.register("s", avro())

    own.set_level("s", "FULL")
    assert [level_of(own, "/config/s"), level_of(own, "/config")] == ["FULL", "NONE"]
    assert own.try_register("s", avro()).code == Code.INCOMPATIBLE
    own.delete("/config/s")
    assert own.code("GET", "/config/s") == Code.NO_SUBJECT_CONFIG
    own.register("s", avro())

    own.delete("/config")
    assert own.try_register("s", avro()).code == Code.INCOMPATIBLE


def test_an_unknown_level_or_mode_is_refused(registry, subject):
    assert registry.code("PUT", f"/config/{subject}", {"compatibility": "SIDEWAYS"}) == Code.INVALID_LEVEL
    assert registry.code("PUT", f"/mode/{subject}", {"mode": "WRITEONLY"}) == Code.INVALID_MODE
    assert registry.code("GET", f"/config/{subject}") == Code.NO_SUBJECT_CONFIG
    assert registry.code("GET", f"/mode/{subject}") == Code.NO_SUBJECT_MODE
    assert registry.get(f"/mode/{subject}?defaultToGlobal=true") == {"mode": "READWRITE"}


def test_a_read_only_subject_refuses_changes_and_still_serves_its_producers(registry, subject):
    old, new = avro(name=subject), avro(field("n", default=0), name=subject)
    schema_id = registry.register(subject, old)
    registry.set_mode(subject, "READONLY")
    assert registry.get(f"/mode/{subject}") == {"mode": "READONLY"}
    changes = [
        ("POST", f"/subjects/{subject}/versions", new),
        ("DELETE", f"/subjects/{subject}/versions/1"),
        ("DELETE", f"/subjects/{subject}"),
        ("PUT", f"/config/{subject}", {"compatibility": "NONE"}),
    ]
    assert [registry.code(*change) for change in changes] == [Code.NOT_PERMITTED] * len(changes)
    assert registry.register(subject, old) == schema_id
    registry.delete(f"/mode/{subject}")
    registry.register(subject, new)


def test_a_subjects_mode_overrides_the_global_one_unless_that_forbids_it(own):
    assert own.get("/mode") == {"mode": "READWRITE"}
    own.set_mode("open", "READWRITE")
    for mode, codes in [
        ("READONLY", [None, Code.NOT_PERMITTED]),
        ("READONLY_OVERRIDE", [Code.NOT_PERMITTED] * 2),
    ]:
        own.set_mode("", mode)
        schema = avro(field(mode, default=0), name="R")
        assert [own.try_register(subject, schema).code for subject in ("open", "other")] == codes


def test_an_import_keeps_ids_and_versions_and_later_ids_are_higher(own):
    first, second = avro(id=500, version=3), avro(id=70, version=8)
    assert own.try_register("s", first).code == Code.NOT_PERMITTED
    own.set_mode("", "IMPORT")
    # They are incompatible, which an import does not check.
    assert [own.register("s", each) for each in (first, second, first)] == [500, 70, 500]
    assert (own.versions("s"), own.version("s")["id"]) == ([3, 8], 70)
    for clash in (avro(), avro(id=500, version=9), avro(id=71, version=8)):
        assert own.try_register("s", clash).code == Code.NOT_PERMITTED
    own.set_mode("", "READWRITE")
    assert own.register(fresh_name(), avro()) == 501


def test_an_import_beside_existing_versions_must_be_forced(registry, subject):
    registry.register(subject, avro())
    assert registry.code("PUT", f"/mode/{subject}", {"mode": "IMPORT"}) == Code.NOT_PERMITTED
    registry.set_mode(subject, "IMPORT", "?force=true")
    assert registry.versions(subject) == [1]
