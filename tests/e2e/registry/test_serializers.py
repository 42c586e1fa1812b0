"""Stock serializers and ringlane's commands read each other's records, in all three formats."""

import json

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryError
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from harness.records import batch
from harness.registry import Code, avro, field, protobuf, reference
from registry.orders import MESSAGE, order
from registry.serializers import NodeJs, Python

CHECKED = {"confluent.value.schema.validation": "true"}


@pytest.fixture(scope="module")
def python(registry):
    return Python(registry)


@pytest.fixture(scope="module")
def node(registry):
    with NodeJs.running(registry) as running:
        yield running


class Ringlane:
    """`produce --schema` and `consume --decode`, with the serializers' methods."""

    def __init__(self, commands):
        self.commands = commands

    def write(self, kind, topic, version, value):
        flags = ["--schema", f"{topic}-value", "--schema-version", version]
        flags += ["--message", MESSAGE] if kind == "PROTOBUF" else []
        self.commands.produce(topic, json.dumps(value).encode(), *flags)

    def read(self, _kind, topic, _count):
        return [json.loads(line) for line in self.commands.consume(topic, "--decode").splitlines()]


@pytest.mark.parametrize("kind", ["AVRO", "PROTOBUF", "JSON"])
@pytest.mark.parametrize("founder", ["python", "node"])
def test_each_reads_what_all_write_as_a_schema_evolves(
    registry, client, commands, python, node, kind, founder
):
    first, second = (python, node) if founder == "python" else (node, python)
    topic, ringlane, written = client.topic(configs=CHECKED), Ringlane(commands), []

    def write(writer, version, **options):
        written.append(order(len(written) + 1, version))
        writer.write(kind, topic, version, written[-1], **options)

    # One registers the first version and the other the second. Each then finds what the other registered.
    for writer, version in [(first, 1), (second, 1), (second, 2), (first, 2), (ringlane, 1), (ringlane, 2)]:
        write(writer, version)
    for writer in (python, node):
        write(writer, 2, in_header=True)

    assert registry.versions(f"{topic}-value") == [1, 2]
    assert len(registry.version(f"{topic}-value")["references"]) == 1
    headers = [[(name, value[0]) for name, value in record.headers] for record in client.read(topic)]
    assert headers == [[]] * 6 + [[(b"__value_schema_id", 1)]] * 2
    for reader in (python, node, ringlane):
        assert reader.read(kind, topic, len(written)) == written, reader


def test_an_avro_reader_sees_all_records_in_its_own_version(client, python, node):
    topic = client.topic()
    for version in (1, 2):
        node.write("AVRO", topic, version, order(7, version))
    assert python.read("AVRO", topic, 2, avro_version=1) == [order(7, 1)] * 2
    assert python.read("AVRO", topic, 2, avro_version=2) == [order(7, 1) | {"note": "none"}, order(7, 2)]


def test_protobuf_as_text_is_the_schema_that_serializers_send_as_a_descriptor(registry, client, python, node):
    topic = client.topic()
    registry.register("customer.proto", protobuf("package shop; message Customer { string name = 1; }"))
    messages = "message Receipt {} message Order { int32 number = 1; Customer customer = 2; }"
    references = [reference("customer.proto", "customer.proto")]
    text = protobuf(f'package shop; import "customer.proto"; {messages}', references=references)
    registry.register(f"{topic}-value", text)
    for writer in (python, node):
        writer.write("PROTOBUF", topic, 1, order(7, 1))
    assert registry.versions(f"{topic}-value") == [1]
    assert node.read("PROTOBUF", topic, 2) == [order(7, 1)] * 2


def test_a_nested_message_behind_a_map_is_read_as_itself_with_normalization(client, commands, python):
    def message(name, *fields, **rest):
        common = {"label": Field.LABEL_OPTIONAL, "type": Field.TYPE_STRING}
        return {"name": name, "field": [common | it | {"number": n} for n, it in enumerate(fields, 1)]} | rest

    entry = message("TagsEntry", {"name": "key"}, {"name": "value"}, options={"map_entry": True})
    tags = {"label": Field.LABEL_REPEATED, "type": Field.TYPE_MESSAGE, "type_name": ".Payment.TagsEntry"}
    nested = [entry, message("Card", {"name": "number"}), message("Bank", {"name": "iban"})]
    payment, pool = message("Payment", tags | {"name": "tags"}, nested_type=nested), DescriptorPool()
    pool.Add(FileDescriptorProto(name="payment.proto", syntax="proto3", message_type=[payment]))
    card, topic = GetMessageClass(pool.FindMessageTypeByName("Payment.Card")), client.topic()
    for _ in range(2):
        python.client.clear_caches()
        serialize = ProtobufSerializer(card, python.client, {"normalize.schemas": True})
        client.append(topic, batch([serialize(card(number="4111"), SerializationContext(topic, "value"))]))
    assert commands.consume(topic, "--decode") == b'{"number":"4111"}\n' * 2
    assert python.client.get_versions(f"{topic}-value") == [1]


def test_a_breaking_change_reaches_the_application_with_its_reason(registry, client, python, node):
    topic = client.topic()
    registry.register(f"{topic}-value", avro(field("number"), name=MESSAGE))
    with pytest.raises(SchemaRegistryError, match="customer") as refusal:
        python.write("AVRO", topic, 1, order(7, 1))
    assert refusal.value.error_code == Code.INCOMPATIBLE
    with pytest.raises(AssertionError, match="READER_FIELD_MISSING_DEFAULT_VALUE"):
        node.write("AVRO", topic, 1, order(7, 1))


def test_the_python_client_manages_a_subject(python, subject):
    stock, schema = python.client, Schema(avro()["schema"])
    schema_id = stock.register_schema(subject, schema)
    stock.clear_caches()
    assert stock.lookup_schema(subject, schema).schema_id == schema_id
    assert stock.get_latest_version(subject).schema_id == schema_id
    stock.set_compatibility(subject, "FULL")
    assert stock.get_compatibility(subject) == "FULL"
    assert not stock.test_compatibility(subject, Schema(avro()["schema"]))
    assert (subject in stock.get_subjects(), stock.get_versions(subject)) == (True, [1])
    assert stock.delete_subject(subject) == stock.delete_subject(subject, permanent=True) == [1]
