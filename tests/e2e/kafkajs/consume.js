// consume.js ADDRESS GROUP TOPIC COUNT [OFFSET]: prints COUNT values, commits its position and leaves.
const { Kafka, logLevel } = require("kafkajs");

async function main(address, groupId, topic, count, rewindTo) {
  const kafka = new Kafka({ brokers: [address], logLevel: logLevel.ERROR });
  // On a lost connection it joins as a new member, and so waits for the session of its old self.
  const consumer = kafka.consumer({ groupId, sessionTimeout: 3000, heartbeatInterval: 100, maxWaitTimeInMs: 100 });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  const values = [];
  await new Promise((resolve, reject) => {
    const eachMessage = async ({ partition, message }) => {
      if (values.length === Number(count)) return;
      values.push(message.value.toString());
      await consumer.commitOffsets([{ topic, partition, offset: String(Number(message.offset) + 1) }]);
      if (values.length === Number(count)) resolve();
    };
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
    consumer.run({ autoCommit: false, eachMessage }).catch(reject);
    if (rewindTo) consumer.seek({ topic, partition: 0, offset: rewindTo });
  });
  await consumer.disconnect();
  // Now and then KafkaJS leaves something open after `disconnect`, and Node would wait for it.
  process.stdout.write(`${values.join("\n")}\n`, () => process.exit(0));
}

main(...process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exit(1);
});
