"""What is too large or too deep is refused, and a schema reaches neither the network nor a file."""

import select
import socket

import pytest

from harness import fresh_name
from harness.client import MIB
from harness.records import batch
from harness.registry import (
    SCHEMAS,
    Code,
    avro,
    field,
    json_schema,
    protobuf,
    reference,
    response_from,
    stored_version,
    versions_path,
)

MAX_SCHEMA_BYTES, MAX_BODY_BYTES, MAX_REFERENCES, MAX_VERSIONS = 1_000_000, 4 * MIB, 1000, 10_000


def assert_refused(response, code, words):
    assert (response.code, str(words) in response.text) == (code, True), response.text[:500]


def test_a_schema_may_have_a_million_bytes(registry, subject):
    def sized(size):
        return json_schema({"description": "x" * (size - len('{"description":""}'))})

    assert_refused(
        registry.try_register(subject, sized(MAX_SCHEMA_BYTES + 1)), Code.TOO_LARGE, MAX_SCHEMA_BYTES
    )
    schema_id = registry.register(subject, sized(MAX_SCHEMA_BYTES))
    assert len(registry.get(f"/schemas/ids/{schema_id}")["schema"]) == MAX_SCHEMA_BYTES


def test_a_body_that_is_announced_as_too_large_is_refused_unread(registry, subject):
    with registry.connect() as connection:
        connection.request("POST", versions_path(subject), headers={"Content-Length": MAX_BODY_BYTES + 1})
        assert_refused(response_from(connection), Code.TOO_LARGE, MAX_BODY_BYTES)


def test_a_body_in_chunks_has_the_same_bound(registry, subject):
    chunks = iter([b" " * MIB] * (MAX_BODY_BYTES // MIB) + [b"{}"])
    assert_refused(registry.request("POST", versions_path(subject), chunks), Code.TOO_LARGE, MAX_BODY_BYTES)


@pytest.mark.parametrize(
    ("kind", "opening", "core", "closing"),
    [
        ("AVRO", '{"type":"array","items":', '"int"', "}"),
        ("PROTOBUF", "message M {", "", "}"),
        ("JSON", '{"items":', "true", "}"),
    ],
)
def test_deep_nesting_is_refused(registry, subject, kind, opening, core, closing):
    def nested(depth):
        return {"schemaType": kind, "schema": opening * depth + core + closing * depth}

    for depth in (101, 30_000):
        assert_refused(registry.try_register(subject, nested(depth)), Code.INVALID_SCHEMA, "nest")
    registry.register(subject, nested(30))


def test_a_deeply_nested_body_is_refused(registry, subject):
    body = b'{"metadata":' + b"[" * 100_000
    assert registry.code("POST", versions_path(subject), body) == Code.BAD_REQUEST


def test_references_are_counted_directly_and_indirectly(registry, subject):
    leaf, middle = fresh_name(), fresh_name()

    def referring(prefix, count, *more):
        return json_schema({}, references=[*(reference(f"{prefix}{n}", leaf) for n in range(count)), *more])

    registry.register(leaf, json_schema({"type": "string"}))
    registry.register(middle, referring("a", MAX_REFERENCES - 1))
    for schema in (referring("a", MAX_REFERENCES + 1), referring("b", 1, reference("middle", middle))):
        assert_refused(registry.try_register(subject, schema), Code.TOO_LARGE, MAX_REFERENCES)
    registry.register(subject, referring("b", 0, reference("middle", middle)))


def test_a_subjects_name_is_bounded(registry, subject):
    assert_refused(registry.try_register(subject.ljust(1025, "x"), avro()), Code.INVALID_SUBJECT, 1024)
    registry.register(subject.ljust(1024, "x"), avro())


def test_a_subjects_versions_are_bounded(own):
    client, old = own.broker.client(), {"schema": '"int"'}
    client.topic(name=SCHEMAS, configs={"cleanup.policy": "compact"})
    versions = [stored_version("s", number, 1, old, deleted=True) for number in range(1, MAX_VERSIONS + 1)]
    client.append(SCHEMAS, batch(versions, "zstd"))
    assert_refused(own.try_register("s", avro()), Code.NOT_PERMITTED, MAX_VERSIONS)
    own.delete("/subjects/s/versions/1?permanent=true")
    own.register("s", avro())


@pytest.fixture
def unvisited():
    """The URL of a listener on loopback. The test fails if anything connects to it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert select.select([listener], [], [], 0)[0] == [], "a URL in a schema was followed"


def test_a_url_in_a_schema_is_never_fetched(registry, subject, unvisited):
    unresolved = [
        json_schema({"$ref": f"{unvisited}/money.json"}),
        json_schema({"$id": f"{unvisited}/order.json", "items": {"$ref": "money.json"}}),
        protobuf(f'import "{unvisited}/money.proto"; message M {{ Money m = 1; }}'),
        avro(field("price", f"{unvisited}/money.avsc")),
    ]
    for schema in unresolved:
        assert registry.try_register(subject, schema).code == Code.INVALID_SCHEMA
    unknown_draft = json_schema({"$schema": f"{unvisited}/draft.json"})
    assert registry.try_register(fresh_name(), unknown_draft).code in {None, Code.INVALID_SCHEMA}


def test_a_url_that_names_a_reference_is_resolved_in_the_registry(registry, client, commands, unvisited):
    topic, money, url = client.topic(), fresh_name(), f"{unvisited}/money.json"
    registry.register(money, json_schema({"type": "integer"}))
    registry.register(topic, json_schema({"items": {"$ref": url}}, references=[reference(url, money)]))
    commands.produce(topic, b"[5]\n", "--schema", topic)
    assert "integer" in commands.refusal("produce", topic, "--schema", topic, data=b'["five"]\n')
    assert commands.consume(topic, "--decode") == b"[5]\n"


def test_a_file_that_a_schema_names_is_never_read(registry, subject, tmp_path):
    # Both are valid, so a registry that read them would take the schemas.
    document, definitions = tmp_path / "money.json", tmp_path / "money.proto"
    document.write_text('{"type": "integer"}')
    definitions.write_text(protobuf("message Money {}")["schema"])
    schemas = [json_schema({"$ref": name}) for name in (str(document), document.as_uri())]
    schemas += [
        protobuf(f'import "{name}"; message M {{ Money m = 1; }}')
        for name in (definitions, definitions.as_uri())
    ]
    for schema in schemas:
        assert registry.try_register(subject, schema).code == Code.INVALID_SCHEMA


def test_a_refusal_blames_the_import_or_the_reference(registry, subject, unvisited, tmp_path):
    for name in ("money", f"{unvisited}/money", f"{tmp_path}/money"):
        importing = protobuf(f'import "{name}"; message M {{ Price price = 1; }}')
        for schema in (json_schema({"$ref": name}), importing):
            refusal = registry.try_register(subject, schema)
            assert refusal.code == Code.INVALID_SCHEMA
            assert name in refusal.message or "import" in refusal.message, refusal.message
