// transact.js ADDRESS ID TOPIC GROUP: three transactions, as test_transaction_clients.py describes them.
const { Kafka, logLevel } = require("kafkajs");

async function main(address, transactionalId, topic, consumerGroupId) {
  const kafka = new Kafka({ brokers: [address], logLevel: logLevel.ERROR });
  const producer = kafka.producer({ transactionalId, idempotent: true, maxInFlightRequests: 1 });
  await producer.connect();
  for (const [value, offset, isCommit] of [["first", 1, true], ["undone", 2, false], ["last", null, true]]) {
    const transaction = await producer.transaction();
    await transaction.send({ topic, messages: [{ value }] });
    if (offset) {
      const partitions = [{ partition: 0, offset: String(offset) }];
      await transaction.sendOffsets({ consumerGroupId, topics: [{ topic, partitions }] });
    }
    await (isCommit ? transaction.commit() : transaction.abort());
  }
  await producer.disconnect();
}

main(...process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exit(1);
});
