"""Confluent's serializers for Python and for Node.js. Each registers the schemas that it writes with."""

import base64
import json
import os
import subprocess
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.json_format import MessageToDict

from harness import TIMEOUT_SECONDS, fresh_name
from harness.paths import E2E, TARGET
from registry.orders import MESSAGE, customer_schema, descriptors, order_class, order_schema

# Where scripts/tools.sh installs the packages.
NODE_PATH = TARGET / "schemaregistry/node_modules"


class Python:
    def __init__(self, registry):
        self.client = SchemaRegistryClient({"url": registry.url})
        self.settings = {"bootstrap.servers": registry.broker.address}
        self.producer = Producer(self.settings)

    def schema(self, kind, topic, version):
        (name, text), subject = customer_schema(kind), f"{topic}-customer"
        registered = self.client.register_schema_full_response(subject, Schema(text, kind))
        return Schema(order_schema(kind, version), kind, [SchemaReference(name, subject, registered.version)])

    def serializer(self, kind, topic, version, conf):
        if kind == "AVRO":
            return AvroSerializer(self.client, self.schema(kind, topic, version), conf=conf)
        if kind == "JSON":
            return JSONSerializer(self.schema(kind, topic, version), self.client, conf=conf)
        message = order_class(version)
        serialize = ProtobufSerializer(message, self.client, conf)
        return lambda value, context: serialize(message(**value), context)

    def deserializer(self, kind, topic, avro_version):
        if kind == "AVRO":
            return AvroDeserializer(self.client, avro_version and self.schema(kind, topic, avro_version))
        if kind == "JSON":
            return JSONDeserializer(None, schema_registry_client=self.client)
        deserialize = ProtobufDeserializer(order_class(2), schema_registry_client=self.client)
        return lambda data, context: MessageToDict(deserialize(data, context))

    def write(self, kind, topic, version, value, in_header=False):
        # So that no cache answers for the registry.
        self.client.clear_caches()
        conf = {"schema.id.serializer": header_schema_id_serializer} if in_header else {}
        context, errors = SerializationContext(topic, MessageField.VALUE, []), []
        data = self.serializer(kind, topic, version, conf)(value, context)
        options = {"headers": context.headers, "on_delivery": lambda error, _: errors.append(error)}
        self.producer.produce(topic, data, **options)
        # Otherwise it may take a second to look a new topic up.
        self.producer.list_topics(topic, TIMEOUT_SECONDS)
        assert (self.producer.flush(TIMEOUT_SECONDS), errors) == (0, [None])

    def read(self, kind, topic, count, avro_version=None):
        """By the writers' schemas, unless `avro_version` names the reader's."""
        self.client.clear_caches()
        own = {"group.id": fresh_name(), "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        with closing(Consumer(self.settings | own)) as consumer:
            consumer.assign([TopicPartition(topic, 0, 0)])
            messages = consumer.consume(count, TIMEOUT_SECONDS)
        deserialize = self.deserializer(kind, topic, avro_version)
        return [
            deserialize(it.value(), SerializationContext(topic, MessageField.VALUE, it.headers()))
            for it in messages
        ]


class NodeJs:
    def __init__(self, process):
        self.process = process

    @classmethod
    @contextmanager
    def running(cls, registry):
        command = ["node", E2E / "schemaregistry/serde.js", registry.broker.address, registry.url]
        environment = os.environ | {"NODE_PATH": str(NODE_PATH.resolve())}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, encoding="utf-8", **pipes) as process:
            try:
                yield cls(process)
            finally:
                process.kill()

    def run(self, **job):
        print(json.dumps(job), file=self.process.stdin, flush=True)
        outcome = json.loads(self.process.stdout.readline() or '{"error": "Node.js has exited"}')
        assert "error" not in outcome, outcome["error"]
        return outcome["result"]

    def write(self, kind, topic, version, value, in_header=False):
        if kind == "PROTOBUF":
            files = base64.b64encode(descriptors(version).SerializeToString()).decode()
            schemas = {"descriptors": files, "message": MESSAGE}
        else:
            name, text = customer_schema(kind)
            referenced = {"name": name, "subject": f"{topic}-customer", "schema": text}
            schemas = {"schema": order_schema(kind, version), "referenced": referenced}
        self.run(action="write", format=kind, topic=topic, value=value, in_header=in_header, **schemas)

    def read(self, kind, topic, count):
        return self.run(action="read", format=kind, topic=topic, count=count)
