"""Checks kafka-python's admin client, producer and consumer against a broker, for clients.sh.

usage: python_client.py HOST:PORT
       python_client.py HOST:PORT TOPIC COUNT    prints offsets and keys, fetching a batch at a time
"""

import logging
import sys
from contextlib import closing
from itertools import islice

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import NewTopic

TOPIC = "python"
GROUP = "python"
PARTITIONS = 3
RECORDS = 300

# A record's partition, offset, key, value and headers.
Record = tuple[int, int, bytes, bytes, list[tuple[str, bytes]]]


def expect(what: str, expected: object, actual: object) -> None:
    if actual != expected:
        sys.exit(f"kafka-python {what}: expected {expected!r}, got {actual!r}")
    print(f"ok: kafka-python {what}")


def produce(address: str) -> list[Record]:
    """Returns the records with the places that the broker acknowledged."""
    contents = [(b"key %d" % n, b"value %d" % n, [("n", b"%d" % n)]) for n in range(RECORDS)]
    with closing(KafkaProducer(bootstrap_servers=address)) as producer:
        futures = [
            producer.send(TOPIC, key=key, value=value, headers=headers)
            for key, value, headers in contents
        ]
        places = [future.get() for future in futures]
    return [
        (place.partition, place.offset, *content)
        for place, content in zip(places, contents, strict=True)
    ]


def check_consumer(address: str, sent: list[Record]) -> None:
    partitions = [TopicPartition(TOPIC, index) for index in range(PARTITIONS)]
    with closing(KafkaConsumer(bootstrap_servers=address)) as consumer:
        consumer.assign(partitions)
        consumer.seek_to_beginning()
        read = [
            (record.partition, record.offset, record.key, record.value, list(record.headers))
            for record in islice(consumer, len(sent))
        ]
        expect("reads what it wrote", sorted(sent), sorted(read))
        ends = {each: sum(record[0] == each.partition for record in sent) for each in partitions}
        expect("finds the ends", ends, consumer.end_offsets(partitions))


def check_group(address: str, sent: list[Record]) -> None:
    """One member reads a third and commits as it closes, and the next reads the rest."""
    read: list[tuple[int, int]] = []
    for count in (RECORDS // 3, RECORDS - RECORDS // 3):
        member = KafkaConsumer(
            TOPIC, bootstrap_servers=address, group_id=GROUP, auto_offset_reset="earliest"
        )
        with closing(member):
            read += [(record.partition, record.offset) for record in islice(member, count)]
    expect("joins a group, commits and resumes", sorted(r[:2] for r in sent), sorted(read))


def print_keys(address: str, topic: str, count: int) -> None:
    with closing(KafkaConsumer(bootstrap_servers=address, max_partition_fetch_bytes=1)) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        consumer.seek_to_beginning()
        for record in islice(consumer, count):
            print(record.offset, record.key.decode())


def main(address: str) -> None:
    logging.basicConfig(level=logging.WARNING)
    with closing(KafkaAdminClient(bootstrap_servers=address)) as admin:
        admin.create_topics([NewTopic(TOPIC, PARTITIONS, 1)])
        expect("creates a topic", True, TOPIC in admin.list_topics())
        partitions = admin.describe_topics([TOPIC])[0]["partitions"]
        expect("describes the topic", PARTITIONS, len(partitions))
        brokers = admin.describe_cluster()["brokers"]
        expect("describes the cluster", [address], [f"{b['host']}:{b['port']}" for b in brokers])
        sent = produce(address)
        check_consumer(address, sent)
        check_group(address, sent)
        admin.delete_topics([TOPIC])
        expect("deletes the topic", False, TOPIC in admin.list_topics())


if __name__ == "__main__":
    match sys.argv[1:]:
        case [address]:
            main(address)
        case [address, topic, count]:
            print_keys(address, topic, int(count))
        case _:
            sys.exit(__doc__)
