"""usage: with_confluent_kafka.py BOOTSTRAP NAME"""

import sys
from collections.abc import Sequence
from contextlib import closing

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from obey import RETENTION, listed, numbered, obey, show


class Client:
    def __init__(self, bootstrap: str, name: str) -> None:
        self.bootstrap = bootstrap
        self.name = name
        self.admin = AdminClient({"bootstrap.servers": bootstrap})

    def create(self) -> None:
        topic = NewTopic(self.name, 3, 3, config={RETENTION: "3600000"})
        self.admin.create_topics([topic])[self.name].result()

    def describe(self) -> Sequence[str]:
        partitions = self.admin.list_topics().topics[self.name].partitions
        topic = ConfigResource(ResourceType.TOPIC, self.name)
        settings = self.admin.describe_configs([topic])[topic].result()
        return [
            *(f"{index}:{len(partition.replicas)}" for index, partition in partitions.items()),
            f"{RETENTION}:{settings[RETENTION].value}",
        ]

    def alter(self) -> None:
        change = ConfigEntry(RETENTION, "7200000", incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource(ResourceType.TOPIC, self.name, incremental_configs=[change])
        self.admin.incremental_alter_configs([topic])[topic].result()
        self.admin.create_partitions([NewPartitions(self.name, 4)])[self.name].result()

    def produce(self, start: int, end: int) -> None:
        outcomes: list[KafkaError | None] = []
        producer = Producer({"bootstrap.servers": self.bootstrap})
        for key, value, headers in numbered(start, end):
            producer.produce(
                self.name,
                value,
                key,
                headers=[*headers],
                on_delivery=lambda error, _: outcomes.append(error),
            )
        producer.flush()
        for error in filter(None, outcomes):
            raise KafkaException(error)

    def consume(self, count: int) -> Sequence[str]:
        member = {"group.id": self.name, "auto.offset.reset": "earliest"}
        # Closing commits.
        with closing(Consumer({"bootstrap.servers": self.bootstrap, **member})) as consumer:
            consumer.subscribe([self.name])
            read = consumer.consume(count)
        for error in filter(None, (record.error() for record in read)):
            raise KafkaException(error)
        return [show(r.partition(), r.offset(), r.key(), r.value(), r.headers()) for r in read]

    def offsets(self) -> Sequence[str]:
        asked = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.name)])
        return [f"{at.partition}:{at.offset}" for at in asked[self.name].result().topic_partitions]

    def list(self) -> Sequence[str]:
        groups = self.admin.list_consumer_groups().result().valid
        return listed(self.admin.list_topics().topics, (group.group_id for group in groups))

    def delete(self) -> None:
        self.admin.delete_consumer_groups([self.name])[self.name].result()
        self.admin.delete_topics([self.name])[self.name].result()


if __name__ == "__main__":
    obey(Client(*sys.argv[1:]))
