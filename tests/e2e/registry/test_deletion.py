"""Soft and permanent deletion."""

from harness import fresh_name
from harness.registry import Code, avro, field, reference


def two_versions(registry, subject):
    return [registry.register(subject, avro(field("n", default=n), name=subject)) for n in (1, 2)]


def test_a_version_is_hidden_first_and_then_removed(registry, subject):
    _, schema_id = two_versions(registry, subject)
    path = f"/subjects/{subject}/versions/2"
    assert registry.code("DELETE", f"{path}?permanent=true") == Code.VERSION_NOT_SOFT_DELETED
    assert registry.delete(path) == 2
    assert registry.code("DELETE", path) == Code.VERSION_SOFT_DELETED
    assert registry.code("GET", path) == Code.VERSION_NOT_FOUND
    assert (registry.versions(subject), registry.versions(subject, "?deleted=true")) == ([1], [1, 2])
    assert registry.version(subject)["version"] == 1
    assert (
        registry.get(f"{path}?deleted=true")["schema"] == registry.get(f"/schemas/ids/{schema_id}")["schema"]
    )

    assert registry.delete(f"{path}?permanent=true") == 2
    assert registry.versions(subject, "?deleted=true") == [1]
    assert registry.code("GET", f"/schemas/ids/{schema_id}") == Code.SCHEMA_NOT_FOUND


def test_a_subject_is_hidden_first_and_then_removed(registry, subject):
    ids, path, listing = (
        two_versions(registry, subject),
        f"/subjects/{subject}",
        f"/subjects?subjectPrefix={subject}",
    )
    registry.set_level(subject, "FULL")
    assert registry.code("DELETE", f"{path}?permanent=true") == Code.SUBJECT_NOT_SOFT_DELETED
    assert registry.delete(path) == [1, 2]
    assert registry.code("DELETE", path) == Code.SUBJECT_SOFT_DELETED
    assert registry.code("GET", f"{path}/versions") == Code.SUBJECT_NOT_FOUND
    assert (registry.get(listing), registry.get(f"{listing}&deleted=true")) == ([], [subject])
    assert [registry.code("GET", f"/schemas/ids/{each}") for each in ids] == [None, None]

    assert registry.delete(f"{path}?permanent=true") == [1, 2]
    assert registry.get(f"{listing}&deleted=true") == []
    assert [registry.code("GET", f"/schemas/ids/{each}") for each in ids] == [Code.SCHEMA_NOT_FOUND] * 2
    assert registry.code("GET", f"/config/{subject}") == Code.NO_SUBJECT_CONFIG


def test_a_schema_comes_back_with_its_id_only_after_a_soft_deletion(registry, subject):
    schema = avro()
    schema_id = registry.register(subject, schema)
    registry.delete(f"/subjects/{subject}")
    assert (registry.register(subject, schema), registry.versions(subject)) == (schema_id, [2])
    registry.purge(subject)
    assert registry.register(subject, schema) > schema_id
    assert registry.versions(subject) == [1]


def test_an_id_lasts_while_any_subject_has_it(registry, subject):
    schema, other = avro(), fresh_name()
    (schema_id,) = {registry.register(each, schema) for each in (subject, other)}
    registry.purge(subject)
    assert registry.get(f"/schemas/ids/{schema_id}/subjects") == [other]


def test_a_version_cannot_be_deleted_from_under_a_schema_that_refers_to_it(registry, subject):
    money = fresh_name()
    registry.register(money, avro(name="Money"))
    referring = avro(field("price", "Money"), references=[reference("Money", money)])
    registry.register(subject, referring)
    for path in (f"/subjects/{money}", f"/subjects/{money}/versions/1"):
        assert registry.code("DELETE", path) == Code.REFERENCE_EXISTS

    registry.delete(f"/subjects/{subject}")
    registry.delete(f"/subjects/{money}")
    assert registry.try_register(fresh_name(), referring).code == Code.INVALID_SCHEMA
    # Records may still name the soft-deleted schema.
    assert registry.code("DELETE", f"/subjects/{money}?permanent=true") == Code.REFERENCE_EXISTS
    for each in (subject, money):
        assert registry.delete(f"/subjects/{each}?permanent=true") == [1]


def test_the_latest_version_is_never_a_soft_deleted_one(registry, subject):
    path = f"/subjects/{subject}/versions/latest"
    for fields in ([], [field("a", default=0)]):
        registry.register(subject, avro(*fields, name=subject))
    assert registry.delete(path) == 2
    assert registry.get(f"{path}?deleted=true")["version"] == 1
    assert registry.code("DELETE", f"{path}?permanent=true") == Code.VERSION_NOT_SOFT_DELETED
    assert registry.versions(subject, "?deleted=true") == [1, 2]
