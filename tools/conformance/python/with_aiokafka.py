"""usage: with_aiokafka.py BOOTSTRAP NAME"""

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from obey import RETENTION, listed, numbered, obey, show


class Client:
    def __init__(self, bootstrap: str, name: str) -> None:
        self.brokers = bootstrap.split(",")
        self.name = name

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(bootstrap_servers=self.brokers)
        await admin.start()
        try:
            yield admin
        finally:
            await admin.close()

    async def create(self) -> None:
        topic = NewTopic(self.name, 3, 3, topic_configs={RETENTION: "3600000"})
        async with self.admin() as admin:
            await admin.create_topics([topic])

    async def describe(self) -> Sequence[str]:
        topic = ConfigResource(ConfigResourceType.TOPIC, self.name, {RETENTION: None})
        async with self.admin() as admin:
            (described,) = await admin.describe_topics([self.name])
            (reply,) = await admin.describe_configs([topic])
        settings = reply.to_object()["resources"][0]["config_entries"]
        return [
            *(f"{each['partition']}:{len(each['replicas'])}" for each in described["partitions"]),
            *(f"{each['config_names']}:{each['config_value']}" for each in settings),
        ]

    async def alter(self) -> None:
        topic = ConfigResource(ConfigResourceType.TOPIC, self.name, {RETENTION: "7200000"})
        async with self.admin() as admin:
            await admin.alter_configs([topic])
            await admin.create_partitions({self.name: NewPartitions(4)})

    async def produce(self, start: int, end: int) -> None:
        async with AIOKafkaProducer(bootstrap_servers=self.brokers) as producer:
            sent = [
                await producer.send(self.name, key=key, value=value, headers=headers)
                for key, value, headers in numbered(start, end)
            ]
            await asyncio.gather(*sent)

    async def consume(self, count: int) -> Sequence[str]:
        # Closing commits.
        async with AIOKafkaConsumer(
            self.name,
            bootstrap_servers=self.brokers,
            group_id=self.name,
            auto_offset_reset="earliest",
        ) as consumer:
            read = [await consumer.getone() for _ in range(count)]
        return [show(r.partition, r.offset, r.key, r.value, r.headers) for r in read]

    async def offsets(self) -> Sequence[str]:
        async with self.admin() as admin:
            offsets = await admin.list_consumer_group_offsets(self.name)
        return [f"{place.partition}:{at.offset}" for place, at in offsets.items()]

    async def list(self) -> Sequence[str]:
        async with self.admin() as admin:
            groups = await admin.list_consumer_groups()
            return listed(await admin.list_topics(), (group[0] for group in groups))

    async def delete(self) -> None:
        """The library has no call that deletes a group."""
        async with self.admin() as admin:
            await admin.delete_topics([self.name])


if __name__ == "__main__":
    obey(Client(*sys.argv[1:]), asyncio.run)
