"""usage: with_kafka_python.py BOOTSTRAP NAME"""

import sys
from collections.abc import Sequence
from contextlib import closing
from itertools import islice

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import ConfigResource, NewTopic

from obey import RETENTION, listed, numbered, obey, show


class Client:
    def __init__(self, bootstrap: str, name: str) -> None:
        self.brokers = bootstrap.split(",")
        self.name = name
        self.admin = KafkaAdminClient(bootstrap_servers=self.brokers)

    def create(self) -> None:
        self.admin.create_topics([NewTopic(self.name, 3, 3, topic_configs={RETENTION: "3600000"})])

    def describe(self) -> Sequence[str]:
        partitions = self.admin.describe_topics([self.name])[0]["partitions"]
        settings = self.admin.describe_configs([ConfigResource("topic", self.name)])
        return [
            *(f"{each['partition_index']}:{len(each['replica_nodes'])}" for each in partitions),
            f"{RETENTION}:{settings['topic'][self.name][RETENTION]['value']}",
        ]

    def alter(self) -> None:
        self.admin.alter_configs([ConfigResource("topic", self.name, {RETENTION: "7200000"})])
        self.admin.create_partitions({self.name: 4})

    def produce(self, start: int, end: int) -> None:
        with closing(KafkaProducer(bootstrap_servers=self.brokers)) as producer:
            sent = [
                producer.send(self.name, key=key, value=value, headers=headers)
                for key, value, headers in numbered(start, end)
            ]
            for each in sent:
                each.get()

    def consume(self, count: int) -> Sequence[str]:
        consumer = KafkaConsumer(
            self.name,
            bootstrap_servers=self.brokers,
            group_id=self.name,
            auto_offset_reset="earliest",
        )
        # Closing commits.
        with closing(consumer):
            read = islice(consumer, count)
            return [show(r.partition, r.offset, r.key, r.value, r.headers) for r in read]

    def offsets(self) -> Sequence[str]:
        offsets = self.admin.list_group_offsets(self.name)[self.name]
        return [f"{place.partition}:{at.offset}" for place, at in offsets.items()]

    def list(self) -> Sequence[str]:
        groups = (group["group_id"] for group in self.admin.list_groups())
        return listed(self.admin.list_topics(), groups)

    def delete(self) -> None:
        self.admin.delete_groups([self.name])
        self.admin.delete_topics([self.name])


if __name__ == "__main__":
    obey(Client(*sys.argv[1:]))
