"""`ringlane produce` gives the same records however CSV and JSON lines were saved, or says what is wrong."""

import json

import pytest

from harness.commands import Commands

CSV = 'id,name,note\n7,Zoë,"a, ""b"";\nc"\n8,,=1+1\n'
ROWS = [{"id": "7", "name": "Zoë", "note": 'a, "b";\nc'}, {"id": "8", "name": "", "note": "=1+1"}]
JSON_LINES = '{"id": 9007199254740993, "name": "Zoë"}\n{"id": "b", "user": {"id": 1}}\n'


@pytest.fixture
def produce(binary, address, client):
    """Returns the keys and values that arrived, and the error."""

    def run(data, *options):
        topic = client.topic()
        done = Commands(binary, address).run("produce", topic, *options, data=data)
        assert done.returncode == (2 if done.stderr else 0)
        return [(it.key, it.value) for it in client.read(topic)], done.stderr.decode()

    return run


def delimited(by):
    return CSV.replace(",", by).replace(f"a{by} ", "a, ")


@pytest.mark.parametrize(
    "data",
    [
        CSV.encode(),
        CSV.rstrip().encode(),
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace("\n", "\r").encode(),
        delimited(";").encode(),
        ("sep=;\r\n" + delimited(";")).encode(),
        delimited("\t").replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + CSV.encode("utf-16-be"),
        '\n"id","name","note",,\n"7","Zoë","a, ""b"";\nc",,\n,,,,\n\n8,,=1+1,,\n,,,,\n'.encode(),
        'id, name, note\n7, Zoë, "a, ""b"";\nc" \n8, , "=1+1"\n'.encode(),
        ('"sep=;"\n' + delimited(";")).encode(),
    ],
    ids=[
        "clean",
        "no end",
        "excel",
        "mac",
        "semicolon",
        "sep",
        "unicode text",
        "utf-16be",
        "empty cells",
        "typed",
        "quoted sep",
    ],
)
def test_csv_gives_the_same_records_however_it_was_saved(produce, data):
    records, error = produce(data, "--input", "csv", "--key-field", "id")
    assert ([(key, json.loads(value)) for key, value in records], error) == (
        [(b"7", ROWS[0]), (b"8", ROWS[1])],
        "",
    )


def test_csv_in_another_encoding_needs_its_name(produce):
    assert "--charset windows-1252" in produce(CSV.encode("cp1252"), "--input", "csv")[1]
    assert (
        "row 2: it is not UTF-8" in produce(CSV.encode("cp1252"), "--input", "csv", "--charset", "utf-8")[1]
    )
    records, _ = produce(CSV.encode("cp1252"), "--input", "csv", "--charset", "windows-1252")
    assert [json.loads(value) for _, value in records] == ROWS


@pytest.mark.parametrize(
    ("data", "sent", "cause"),
    [
        (b'id,b\n1,2\n3,"open\n5,6\n', 1, "row 3: a quote is not closed"),
        (b"id,b\n1,2\n3\n", 1, "row 3: it has 1 cell"),
        (b"id,b\r\n1,2\r\n\r\n3\r\n", 1, "row 4: it has 1 cell"),
        (b'id,b\n1,"open\n2,3\n4,"five"\n', 0, "row 2: a quote is not closed"),
        (b'id,b\n1,"Big" Joe\n', 0, "must be doubled"),
        (b'size 5";b\n1;2\n', 0, r'the columns are ["size 5\"", "b"]'),
        ("id,b\n1,2\n3,".encode("utf-16") + b"\0\xd8\n\0", 1, "row 3: it is not UTF-16LE"),
        (b"id,b\n1,2,3\n", 0, "needs quotes"),
        (b"id,id\n1,2\n", 0, "two columns"),
        (b"id,b\n,2\n", 0, "row 2: the cell to take the key from is empty"),
        (b"id,,b\n1,2,3\n", 0, "column 2 has no name"),
        (b"id;a,b\n1;2\n", 0, "--csv-delimiter"),
        (b"Id,b\n1,2\n", 0, 'the columns are ["Id", "b"]'),
        ("id,b\n1,2\n".encode("utf-16-le"), 0, "not UTF-8"),
    ],
)
def test_csv_that_is_broken_or_ambiguous_names_the_cause(produce, data, sent, cause):
    records, error = produce(data, "--input", "csv", "--key-field", "id")
    assert (len(records), cause in error) == (sent, True), error


@pytest.mark.parametrize("options", [[], ["--input", "jsonl"], ["--input", "json"]])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines_are_the_values_and_a_member_is_the_key(produce, options, encoding):
    records, error = produce(
        JSON_LINES.replace("\n", " \r\n\r\n").encode(encoding), "--key-field", "id", *options
    )
    assert (records, error) == (
        list(zip([b"9007199254740993", b"b"], JSON_LINES.encode().splitlines(), strict=True)),
        "",
    )


def test_json_that_does_not_fit_names_the_cause(produce):
    assert produce(b'{"user":{"id":1}}', "--key-field", "user.id")[0] == [(b"1", b'{"user":{"id":1}}')]
    assert 'line 1: it has no member "user.id"' in produce(JSON_LINES.encode(), "--key-field", "user.id")[1]
    assert "no member" in produce(b'{"id":null}', "--key-field", "id")[1]
    assert "jq -c" in produce(b'{\n  "id": 1\n}\n', "--input", "jsonl")[1]
    assert "--input jsonl" in produce(JSON_LINES.encode(), "--input", "json")[1]
