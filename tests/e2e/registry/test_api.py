"""Subjects, versions, ids, references, normalization and contexts."""

import json
import uuid

import pytest

from harness import fresh_name
from harness.registry import (
    CONTENT_TYPE,
    Code,
    avro,
    field,
    json_schema,
    protobuf,
    reference,
    versions_path,
)

OPTIONAL = field("added", default=0)
NO_ID = 2**31 - 1


def test_a_subject_numbers_its_versions_and_finds_them(registry, subject):
    schemas = [avro(name=subject), avro(OPTIONAL, name=subject)]
    ids = [registry.register(subject, schema) for schema in schemas]
    assert (ids[1], registry.versions(subject)) == (ids[0] + 1, [1, 2])
    assert subject in registry.get("/subjects")
    for number, (schema, schema_id) in enumerate(zip(schemas, ids, strict=True), 1):
        found = registry.version(subject, number)
        assert found.items() >= ({"subject": subject, "version": number, "id": schema_id} | schema).items()
        assert found.get("schemaType", "AVRO") == "AVRO"
        assert registry.call("POST", f"/subjects/{subject}", schema) == found
        assert registry.get(f"/subjects/{subject}/versions/{number}/schema") == json.loads(schema["schema"])
    assert registry.version(subject, "latest") == registry.version(subject, -1) == found


def test_a_schema_has_one_id_and_one_guid_under_all_its_subjects(registry, subject):
    schema, subjects = avro(field("n")), [f"{subject}-a", f"{subject}-b"]
    (schema_id,) = {registry.register(each, schema) for each in subjects * 2}
    (guid,) = {registry.version(each)["guid"] for each in subjects}
    assert registry.get(f"/schemas/ids/{schema_id}/subjects") == subjects
    versions = [{"subject": each, "version": 1} for each in subjects]
    assert registry.get(f"/schemas/ids/{schema_id}/versions") == versions
    for path in (f"/schemas/ids/{schema_id}", f"/schemas/guids/{uuid.UUID(guid)}"):
        assert registry.get(path)["schema"] == schema["schema"]
    assert registry.get(f"/schemas/ids/{schema_id}/schema") == json.loads(schema["schema"])
    assert registry.get(f"/schemas/guids/{guid}/ids") == [{"context": ".", "id": schema_id}]


def test_lists_are_selected_by_prefix_and_come_in_pages(registry, subject):
    subjects = [f"{subject}-{letter}" for letter in "abc"]
    for each in subjects:
        registry.register(each, avro(name="R"))
    registry.register(subjects[0], avro(OPTIONAL, name="R"))
    assert registry.get(f"/subjects?subjectPrefix={subject}") == subjects
    assert registry.get(f"/subjects?subjectPrefix={subject}&offset=1&limit=1") == subjects[1:2]
    for query, versions in [("", [1, 2, 1, 1]), ("&latestOnly=true", [2, 1, 1])]:
        assert [it["version"] for it in registry.get(f"/schemas?subjectPrefix={subject}{query}")] == versions
    assert sorted(registry.get("/schemas/types")) == ["AVRO", "JSON", "PROTOBUF"]


def test_a_subjects_name_may_have_any_printable_character(registry, subject):
    name = f"{subject}/größe 100%+?.proto"
    registry.register(name, avro())
    assert registry.get(f"/subjects?subjectPrefix={subject}") == [name]
    assert registry.version(name)["subject"] == name


def test_what_is_missing_or_malformed_has_confluents_code(registry, subject):
    registry.register(subject, avro())
    versions, absent = versions_path(subject), fresh_name()
    cases = [
        ("GET", f"/subjects/{absent}/versions", None, Code.SUBJECT_NOT_FOUND),
        ("GET", f"/subjects/{absent}/versions/1", None, Code.SUBJECT_NOT_FOUND),
        ("POST", f"/subjects/{absent}", avro(), Code.SUBJECT_NOT_FOUND),
        ("DELETE", f"/subjects/{absent}", None, Code.SUBJECT_NOT_FOUND),
        ("GET", f"{versions}/2", None, Code.VERSION_NOT_FOUND),
        ("DELETE", f"{versions}/2", None, Code.VERSION_NOT_FOUND),
        ("POST", f"/compatibility{versions}/2", avro(), Code.VERSION_NOT_FOUND),
        ("POST", f"/subjects/{subject}", avro(), Code.SCHEMA_NOT_FOUND),
        ("GET", f"/schemas/ids/{NO_ID}", None, Code.SCHEMA_NOT_FOUND),
        ("GET", f"/schemas/guids/{uuid.uuid4()}", None, Code.SCHEMA_NOT_FOUND),
        ("GET", f"{versions}/0", None, Code.INVALID_VERSION),
        ("GET", f"{versions}/newest", None, Code.INVALID_VERSION),
        ("POST", versions_path(absent), {}, Code.INVALID_SCHEMA),
        ("POST", versions, avro(schemaType="XML"), Code.INVALID_SCHEMA),
        ("POST", versions, b"{", Code.BAD_REQUEST),
        ("POST", versions_path("line\nbreak"), avro(), Code.INVALID_SUBJECT),
        ("PUT", versions, avro(), Code.METHOD_NOT_ALLOWED),
        ("GET", "/no/such/path", None, Code.NO_SUCH_PATH),
    ]
    assert [(*case[:3], registry.code(*case[:3])) for case in cases] == cases
    assert registry.versions(subject) == [1]


def test_associations_are_not_found_so_that_serializers_fall_back(registry):
    response = registry.request("GET", "/associations/resources/-/orders?resourceType=topic")
    assert (response.status, response.headers["Content-Type"]) == (404, CONTENT_TYPE)


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        (avro(field("price", "Money")), "Money"),
        (avro(field("price", default="free")), "price"),
        (protobuf("message M { Money price = 1; }"), "Money"),
        (json_schema({"properties": {"price": {"type": "money"}}}), "price"),
    ],
)
def test_an_invalid_schema_is_refused_with_its_fault(registry, subject, schema, named):
    response = registry.try_register(subject, schema)
    assert (response.code, named in response.message) == (Code.INVALID_SCHEMA, True), response.message
    assert registry.code("GET", versions_path(subject)) == Code.SUBJECT_NOT_FOUND


@pytest.mark.parametrize(
    ("name", "inner", "outer"),
    [
        ("Money", avro(field("cents"), name="Money"), avro(field("price", "Money"))),
        (
            "money.proto",
            protobuf("message Money { int32 cents = 1; }"),
            protobuf('import "money.proto"; message Item { Money price = 1; }'),
        ),
        ("money.json", json_schema({"type": "integer"}), json_schema({"items": {"$ref": "money.json"}})),
    ],
)
def test_a_schema_refers_to_registered_versions(registry, subject, name, inner, outer):
    money = fresh_name()
    referring = outer | {"references": [reference(name, money)]}
    assert registry.try_register(subject, referring).code == Code.INVALID_SCHEMA
    registry.register(money, inner)
    assert registry.try_register(subject, outer).code == Code.INVALID_SCHEMA
    schema_id = registry.register(subject, referring)
    found = registry.get(f"/schemas/ids/{schema_id}")
    assert (found["references"], found.get("schemaType")) == (
        referring["references"],
        outer.get("schemaType"),
    )
    assert registry.get(f"/subjects/{money}/versions/1/referencedby") == [schema_id]
    assert registry.register(subject, outer | {"references": [reference(name, money, -1)]}) == schema_id


def test_protobufs_well_known_imports_need_no_reference(registry, subject):
    imports = 'import "google/protobuf/timestamp.proto"; import "confluent/type/decimal.proto";'
    message = "message M { google.protobuf.Timestamp at = 1; confluent.type.Decimal price = 2; }"
    registry.register(subject, protobuf(imports + message))


@pytest.mark.parametrize(
    ("one", "another"),
    [
        (
            avro(field("n"), name="shop.R"),
            {
                "schema": '{ "fields": [ {"type": {"type": "int"}, "name": "n"} ],\n'
                '  "namespace": "shop", "name": "R", "type": "record" }'
            },
        ),
        (protobuf("message M { int32 n = 1; }"), protobuf("// A note.\nmessage M {\n\tint32 n=1;\n}")),
        (json_schema({"type": "string"}), {"schemaType": "JSON", "schema": '{\n  "type" : "string"\n}'}),
    ],
)
def test_another_spelling_is_the_same_schema(registry, subject, one, another):
    assert registry.register(subject, one) == registry.register(subject, another)
    assert registry.versions(subject) == [1]


def test_another_default_is_another_schema(registry, subject):
    ids = {registry.register(subject, avro(field("n", default=value), name="R")) for value in (1, 2)}
    assert (len(ids), registry.versions(subject)) == (2, [1, 2])


@pytest.mark.parametrize(
    ("one", "reordered"),
    [
        (avro(field("n", unit="m", by="ada"), name="R"), avro(field("n", by="ada", unit="m"), name="R")),
        (
            protobuf("message M { int32 b = 2; int32 a = 1; }"),
            protobuf("message M { int32 a = 1; int32 b = 2; }"),
        ),
        (json_schema({"type": "string", "title": "T"}), json_schema({"title": "T", "type": "string"})),
    ],
)
def test_an_order_without_meaning_counts_unless_it_is_normalized(registry, one, reordered):
    plain, asked, configured = (fresh_name() for _ in range(3))
    registry.call("PUT", f"/config/{configured}", {"normalize": True})
    for subject, query, count in [(plain, "", 2), (asked, "?normalize=true", 1), (configured, "", 1)]:
        assert len({registry.register(subject, schema, query) for schema in (one, reordered)}) == count
    assert registry.call("POST", f"/subjects/{asked}?normalize=true", one)["version"] == 1


def test_a_context_keeps_its_subjects_and_ids_apart(registry, subject):
    context, schemas = f".{fresh_name()}", [avro(), avro()]
    inside = f":{context}:{subject}"
    schema_id = registry.register(subject, schemas[0])
    registry.set_mode(f":{context}:", "IMPORT")
    assert registry.register(inside, schemas[1] | {"id": schema_id}) == schema_id
    paths = [f"/schemas/ids/{schema_id}", f"/schemas/ids/{schema_id}?subject={inside}"]
    assert [registry.get(path)["schema"] for path in paths] == [each["schema"] for each in schemas]
    assert {".", context} <= set(registry.get("/contexts"))
    assert registry.get(f"/subjects?subjectPrefix=:{context}:") == [inside]
    assert registry.get(f"/subjects?subjectPrefix=:*:{subject}") == [inside, subject]
    assert registry.version(f":.:{subject}") == registry.version(subject)


def test_a_reference_stays_in_its_schemas_context(registry, subject):
    prefix, money = f":.{fresh_name()}:", fresh_name()
    registry.register(money, avro(name="Money"))
    referring = avro(field("price", "Money"), references=[reference("Money", money)])
    assert registry.try_register(prefix + subject, referring).code == Code.INVALID_SCHEMA
    registry.register(prefix + money, avro(name="Money"))
    registry.register(prefix + subject, referring)
    assert registry.get(f"/subjects/{money}/versions/1/referencedby") == []
