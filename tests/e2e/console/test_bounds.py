"""What one call of the console may cost."""

import json

import pytest

from console.calls import call, post
from harness import fresh_name
from harness.records import batch
from harness.registry import avro, field, framed, versions_path

PARSED_BYTES = 256 << 10
FAILED_LOOKUPS = 16


@pytest.mark.parametrize("part", ["headers", "value"])
def test_json_that_must_be_parsed_is_bounded_and_plain_text_is_not(open_site, part):
    topic, subject = open_site.client.topic(), fresh_name()
    open_site.registry.register(subject, avro(field("text", "string")))

    def send(size, **more):
        text = "x" * size
        of_part = {"headers": [["h", text]]} if part == "headers" else {"value": json.dumps({"text": text})}
        arguments = (
            {"topic": topic, "headers": [], "value": '{"text": ""}', "subject": subject} | of_part | more
        )
        return call(open_site.port, "record/send", json.dumps(arguments))

    status, text = send(PARSED_BYTES)
    assert (status, "at most 256 KiB" in text, open_site.client.end_offset(topic)) == (400, True, 0)
    assert send(PARSED_BYTES - 100)[0] == 200
    assert send(0, value="x" * 2 * PARSED_BYTES, subject=None)[0] == 200
    assert open_site.client.end_offset(topic) == 2


def test_binary_values_that_look_like_schema_ids_cause_few_lookups(open_site):
    topic, known = open_site.client.topic(), open_site.registry.register(fresh_name(), avro(field("n")))
    unknown = [framed(1_000_000 + number) for number in range(100)]
    open_site.client.append(topic, batch([framed(known, b"\x02"), *unknown, framed(known, b"\x04")]))
    ranges = [{"partition": 0, "from": 0, "to": len(unknown) + 2}]
    arguments = {"topic": topic, "ranges": ranges, "is_backwards": False, "search": "", "limit": 200}

    before = open_site.admin.total("registry_requests_total")
    records = json.loads(call(open_site.port, "records/scan", json.dumps(arguments))[1])["records"]
    # Two more ask for the key's subject and for the known schema.
    assert open_site.admin.total("registry_requests_total") - before == FAILED_LOOKUPS + 2
    assert [it["value"]["decoded"] for it in records] == ['{"n":1}', *[None] * len(unknown), '{"n":2}']


def test_a_body_for_the_registry_is_passed_on_unparsed(open_site):
    """The nesting is deeper than the console's own parser takes, so only the registry can have refused it."""
    target, schema = versions_path(fresh_name()), avro(field("n"))
    assert post(open_site.port, "registry", {"method": "Post", "target": target, "body": schema}) == 200
    body = '{"schema": ' + "[" * 200 + "]" * 200 + "}"
    status, text = call(
        open_site.port, "registry", f'{{"method": "Post", "target": "{target}", "body": {body}}}'
    )
    refusal = open_site.registry.request("POST", target, body)
    assert (status != 200, refusal.message in text) == (True, True), text
