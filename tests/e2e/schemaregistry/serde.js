// serde.js ADDRESS URL: writes and reads records with Confluent's serializers.
// Each line of standard input is a job in JSON, and gets one line of standard output.
const { randomUUID } = require("node:crypto");
const { createInterface } = require("node:readline");
const protobuf = require("@bufbuild/protobuf");
const { FileDescriptorSetSchema } = require("@bufbuild/protobuf/wkt");
const { Kafka, logLevel } = require("kafkajs");

// The package's index would also load the SDKs of three clouds, which takes seconds.
const part = (name) => require(`@confluentinc/schemaregistry/dist/${name}`);
const { SchemaRegistryClient } = part("schemaregistry-client");
const { HeaderSchemaIdSerializer, SerdeType } = part("serde/serde");
const { AvroDeserializer, AvroSerializer } = part("serde/avro");
const { JsonDeserializer, JsonSerializer } = part("serde/json");
const { ProtobufDeserializer, ProtobufSerializer } = part("serde/protobuf");

const [address, url] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [address], logLevel: logLevel.NOTHING });
const producer = kafka.producer();
// Each job has its own, so that no cache answers for the registry.
const newClient = () => new SchemaRegistryClient({ baseURLs: [url] });

async function serializeProtobuf({ topic, descriptors, message, value }, options, headers) {
  const files = protobuf.fromBinary(FileDescriptorSetSchema, Buffer.from(descriptors, "base64"));
  const registry = protobuf.createFileRegistry(files);
  const serializer = new ProtobufSerializer(newClient(), SerdeType.VALUE, {
    ...options,
    registry,
    autoRegisterSchemas: true,
  });
  return serializer.serialize(topic, protobuf.fromJson(registry.getMessage(message), value), headers);
}

// On their own, these two would derive a schema from the value, without references.
async function serializeAvroOrJson({ format, topic, schema, referenced, value }, options, headers) {
  const client = newClient();
  const { name, subject } = referenced;
  const { version } = await client.registerFullResponse(subject, { schemaType: format, schema: referenced.schema });
  const references = [{ name, subject, version }];
  const useSchemaId = await client.register(`${topic}-value`, { schemaType: format, schema, references });
  const serializer =
    format === "AVRO"
      ? new AvroSerializer(client, SerdeType.VALUE, { ...options, useSchemaId })
      : new JsonSerializer(client, SerdeType.VALUE, { ...options, useSchemaId, validate: true });
  return serializer.serialize(topic, value, headers);
}

async function write(job) {
  const serialize = job.format === "PROTOBUF" ? serializeProtobuf : serializeAvroOrJson;
  const headers = {};
  const value = await serialize(job, job.in_header ? { schemaIdSerializer: HeaderSchemaIdSerializer } : {}, headers);
  await producer.send({ topic: job.topic, messages: [{ value, headers }] });
  return null;
}

async function consume(topic, count) {
  const consumer = kafka.consumer({ groupId: randomUUID(), maxWaitTimeInMs: 20 });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  const messages = [];
  await new Promise((resolve, reject) => {
    const eachMessage = async ({ message }) => messages.push(message) === count && resolve();
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
    consumer.run({ autoCommit: false, eachMessage }).catch(reject);
  });
  await consumer.disconnect();
  return messages;
}

async function read({ format, topic, count }) {
  const Deserializer = { AVRO: AvroDeserializer, JSON: JsonDeserializer, PROTOBUF: ProtobufDeserializer }[format];
  const deserializer = new Deserializer(newClient(), SerdeType.VALUE, format === "JSON" ? { validate: true } : {});
  const values = [];
  for (const { value, headers } of await consume(topic, count)) {
    values.push(await deserializer.deserialize(topic, value, headers));
  }
  return values;
}

async function main() {
  await producer.connect();
  for await (const line of createInterface({ input: process.stdin })) {
    const job = JSON.parse(line);
    const outcome = await { read, write }[job.action](job).then(
      (result) => ({ result }),
      (error) => ({ error: error.stack }),
    );
    console.log(JSON.stringify(outcome, (key, value) => (key === "$typeName" ? undefined : value)));
  }
  process.exit(0);
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
