"""`ringlane schema`, `produce --schema` and `consume --decode`."""

import base64
import codecs
import json

import pytest

from harness import fresh_name
from harness.commands import Command
from harness.records import Record, batch
from harness.registry import avro, field, framed, json_schema, protobuf

NAME = field("name", "string")
FILES = {
    "order.avsc": '{\n  "type": "record",\n  "name": "Order",\n  "doc": "größe",\n  "fields": []\n}\n',
    "order.proto": 'syntax = "proto3";\n// größe\nmessage Order {\n  string name = 1;\n}\n',
    "order.schema.json": '{\n  "title": "größe",\n  "type": "object"\n}\n',
}


@pytest.fixture
def schemas(binary, address):
    return Command(binary, "schema", address)


@pytest.fixture
def save(tmp_path):
    def saved(name, schema):
        (tmp_path / name).write_text(schema["schema"], encoding="utf-8")
        return tmp_path / name

    return saved


def test_a_subject_is_added_listed_printed_and_deleted(registry, schemas, subject, save):
    versions = [avro(name=subject), avro(field("n", default=0), name=subject)]
    first = schemas.json("add", subject, save("1.avsc", versions[0]))
    assert first == {"subject": subject, "version": 1, "id": registry.version(subject)["id"]}
    second = str(first["id"] + 1)
    assert f"version 2, with id {second}" in schemas.text("add", subject, save("2.avsc", versions[1]))
    assert [row for row in schemas.rows("list") if row[0] == subject] == [[subject, "2", second, "Avro"]]
    assert schemas.text("get", subject) == versions[1]["schema"] + "\n"
    for arguments in ([subject, "--version", 1], ["--id", first["id"]]):
        assert schemas.text("get", *arguments) == versions[0]["schema"] + "\n"

    assert "must be soft-deleted first" in schemas.refusal("delete", subject, "--permanent")
    assert schemas.json("delete", subject, "--version", 1)["versions"] == [1]
    listed = schemas.json("list", subject, "--deleted")["schemas"]
    assert [(it["version"], it["deleted"]) for it in listed] == [(1, True), (2, False)]
    assert schemas.json("delete", subject)["versions"] == [2]
    assert schemas.json("delete", subject, "--permanent")["versions"] == [1, 2]
    assert "not found" in schemas.refusal("get", subject)


def test_a_check_exits_with_1_and_gives_its_reasons(registry, schemas, subject, save):
    registry.register(subject, avro(name="R"))
    assert "can be added" in schemas.text(
        "check", subject, save("a.avsc", avro(field("n", default=0), name="R"))
    )
    breaking = save("b.avsc", avro(field("price"), name="R"))
    done = schemas.run("check", subject, breaking)
    assert done.returncode == 1
    for reasons in (done.stdout, schemas.refusal("add", subject, breaking)):
        assert "READER_FIELD_MISSING_DEFAULT_VALUE" in reasons
        assert "price" in reasons
    assert registry.versions(subject) == [1]
    assert "the subject is new" in schemas.text("check", fresh_name(), breaking)


@pytest.mark.parametrize(("name", "kind"), [*zip(FILES, ["AVRO", "PROTOBUF", "JSON"], strict=True)])
def test_a_file_is_the_same_schema_however_an_editor_saved_it(
    registry, schemas, subject, tmp_path, name, kind
):
    text, path = FILES[name], tmp_path / name
    windows = text.replace("\n", "\r\n")
    savings = [
        codecs.BOM_UTF8 + windows.encode(),
        codecs.BOM_UTF16_LE + windows.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    ]
    schema_id = registry.register(subject, {"schemaType": kind, "schema": text})
    for data in savings:
        path.write_bytes(data)
        assert schemas.json("add", subject, path)["id"] == schema_id
    path.write_bytes(text.encode("latin-1"))
    assert "is not UTF-8" in schemas.refusal("add", subject, path)


def test_the_format_comes_from_a_flag_or_from_the_subject_if_the_name_does_not_tell(schemas, subject, save):
    schema = json_schema({"type": "string"})
    path = save("order.json", schema)
    assert "--type" in schemas.refusal("add", subject, path)
    assert "cannot read" in schemas.refusal("add", subject, path.with_name("absent.avsc"))
    added = schemas.json("add", subject, path, "--type", "json")
    assert json.loads(schemas.run("add", subject, "-", "--json", data=schema["schema"]).stdout) == added


def test_an_import_takes_a_reference_and_not_the_file_beside_it(registry, schemas, subject, save):
    money = f"{fresh_name()}/money.proto"
    schemas.text("add", money, save("money.proto", protobuf("message Money {}")))
    order = save("order.proto", protobuf('import "money.proto"; message Order { Money price = 1; }'))
    assert "money.proto" in schemas.refusal("add", subject, order)
    schemas.text("add", subject, order, "--reference", f"money.proto={money}")
    assert registry.version(subject)["references"] == [
        {"name": "money.proto", "subject": money, "version": 1}
    ]


def test_keys_and_tombstones_are_encoded_and_decoded(registry, client, commands):
    topic = client.topic()
    key_id = registry.register(f"{topic}-key", {"schema": '"long"'})
    value_id = registry.register(f"{topic}-value", avro(NAME))
    lines = b'1|{"name":"ada"}\n2|null\n'
    flags = ["--schema", f"{topic}-value", "--key-schema", f"{topic}-key", "--key-separator", "|"]
    commands.produce(topic, lines, *flags)
    expected = [(framed(key_id, b"\x02"), framed(value_id, b"\x06ada")), (framed(key_id, b"\x04"), None)]
    assert [(record.key, record.value) for record in client.read(topic)] == expected
    assert commands.consume(topic, "--decode", "--key-separator", "|") == lines


def test_lines_are_encoded_with_a_byte_order_mark_and_carriage_returns(registry, client, commands, subject):
    topic = client.topic()
    registry.register(subject, avro(NAME))
    commands.produce(topic, codecs.BOM_UTF8 + b'{"name":"ada"}\r\n{"name":"bob"}\r\n', "--schema", subject)
    assert commands.consume(topic, "--decode") == b'{"name":"ada"}\n{"name":"bob"}\n'


def test_any_message_of_a_protobuf_schema_can_be_chosen(registry, client, commands, subject):
    topic = client.topic()
    schema_id = registry.register(subject, protobuf("message A {} message B { message C { int32 n = 1; } }"))
    commands.produce(topic, b'{"n":5}\n', "--schema", subject, "--message", "B.C")
    # Two indexes, 1 and 0, and then the field.
    assert client.read_values(topic) == [framed(schema_id, b"\x04\x02\x00\x08\x05")]
    assert commands.consume(topic, "--decode") == b'{"n":5}\n'


@pytest.mark.parametrize(
    "schema",
    [
        avro(field("price")),
        protobuf("message M { int32 price = 1; }"),
        json_schema({"properties": {"price": {"type": "integer"}}}),
    ],
    ids=["avro", "protobuf", "json"],
)
def test_a_line_that_does_not_fit_the_schema_is_refused_by_its_field(
    registry, client, commands, subject, schema
):
    topic = client.topic()
    registry.register(subject, schema)
    refusal = commands.refusal("produce", topic, "--schema", subject, data=b'{"price":"free"}\n')
    assert ("line 1" in refusal, "price" in refusal, client.end_offset(topic)) == (True, True, 0), refusal


def test_a_line_that_could_be_read_in_two_ways_is_refused(registry, client, commands, subject):
    topic, decimal = client.topic(), {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
    registry.register(subject, avro(field("price", ["null", decimal])))
    causes = {b'{"price":{"bytes":"12"}}': "digits or its bytes", b'{"price":1,"price":2}': '"price" twice'}
    for line, cause in causes.items():
        assert cause in commands.refusal("produce", topic, "--schema", subject, data=line)
    assert client.end_offset(topic) == 0


def test_what_cannot_be_decoded_is_kept_and_reported(registry, client, commands, subject):
    topic, schema_id = client.topic(), registry.register(subject, avro(NAME))
    registry.delete(f"/subjects/{subject}")
    bad = [b"plain text", framed(2**31 - 1), framed(schema_id, b"\x06a")]
    client.append(topic, batch([*bad, Record(framed(schema_id, b"\x06ada"), b"plain key")]))
    done = commands.run("consume", topic, "--until-end", "--decode")
    *undecoded, last = map(json.loads, done.stdout.splitlines())
    assert [base64.b64decode(it["$base64"]) for it in undecoded] == bad
    assert (last, done.returncode, b"offset 0" in done.stderr) == ({"name": "ada"}, 1, True)
