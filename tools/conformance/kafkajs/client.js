// Drives KafkaJS for clients.py, which describes the commands.
//
// usage: node client.js BOOTSTRAP NAME

const { createInterface } = require("node:readline");
const { ConfigResourceTypes, Kafka, logLevel } = require("kafkajs");

const [bootstrap, name] = process.argv.slice(2);
const RETENTION = "retention.ms";
const kafka = new Kafka({
  brokers: bootstrap.split(","),
  // By default it logs to the standard output, which is for answers.
  logCreator: () => (entry) => {
    if (entry.level <= logLevel.ERROR) console.error("KafkaJS:", entry.log.message, entry.log.error);
  },
});
const admin = kafka.admin();
const resource = { type: ConfigResourceTypes.TOPIC, name };

/** @type {Record<string, (...numbers: number[]) => Promise<string[] | void>>} */
const commands = {
  async create() {
    const configEntries = [{ name: RETENTION, value: "3600000" }];
    const topic = { topic: name, numPartitions: 3, replicationFactor: 3, configEntries };
    await admin.createTopics({ topics: [topic] });
  },

  async describe() {
    const { topics } = await admin.fetchTopicMetadata({ topics: [name] });
    const { resources } = await admin.describeConfigs({
      resources: [{ ...resource, configNames: [RETENTION] }],
      includeSynonyms: false,
    });
    return [
      ...topics[0].partitions.map((each) => `${each.partitionId}:${each.replicas.length}`),
      ...resources[0].configEntries.map((each) => `${each.configName}:${each.configValue}`),
    ];
  },

  async alter() {
    const configEntries = [{ name: RETENTION, value: "7200000" }];
    await admin.alterConfigs({ resources: [{ ...resource, configEntries }], validateOnly: false });
    await admin.createPartitions({ topicPartitions: [{ topic: name, count: 4 }] });
  },

  async produce(from, to) {
    const messages = [];
    for (let n = from; n < to; n++) {
      messages.push({ key: `k${n}`, value: `v${n}`, headers: { n: `${n}` } });
    }
    const producer = kafka.producer();
    await producer.connect();
    await producer.send({ topic: name, messages });
    await producer.disconnect();
  },

  async consume(count) {
    /** @type {string[]} */
    const read = [];
    const consumer = kafka.consumer({ groupId: name });
    await consumer.connect();
    await consumer.subscribe({ topics: [name], fromBeginning: true });
    await new Promise((resolve, reject) => {
      consumer.on(consumer.events.CRASH, (event) => event.payload.restart || reject(event.payload.error));
      consumer.on(consumer.events.END_BATCH_PROCESS, () => read.length >= count && resolve(null));
      consumer
        .run({
          async eachMessage({ partition, message: { offset, key, value, headers } }) {
            const shown = Object.entries(headers ?? {}).map((header) => header.join("="));
            read.push([partition, offset, key, value, ...shown].join(":"));
          },
        })
        .catch(reject);
    });
    // This waits for the last batch's commit.
    await consumer.disconnect();
    return read;
  },

  async offsets() {
    const topics = await admin.fetchOffsets({ groupId: name });
    return topics.flatMap((topic) => topic.partitions.map((at) => `${at.partition}:${at.offset}`));
  },

  async list() {
    const topics = await admin.listTopics();
    const { groups } = await admin.listGroups();
    return [...topics.map((each) => `topic:${each}`), ...groups.map((each) => `group:${each.groupId}`)];
  },

  async delete() {
    await admin.deleteGroups([name]);
    await admin.deleteTopics({ topics: [name] });
  },
};

async function main() {
  await admin.connect();
  for await (const line of createInterface({ input: process.stdin })) {
    const [command, ...numbers] = line.split(" ");
    try {
      console.log("ok", ...((await commands[command](...numbers.map(Number))) ?? []));
    } catch (failure) {
      console.log("error", JSON.stringify(String(failure)));
    }
  }
  await admin.disconnect();
}

main();
