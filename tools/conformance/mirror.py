"""Follows docs/migration.md: MirrorMaker 2 copies topics and groups from Kafka to three nodes.

Of the page's configuration only the addresses change, and the lines in ADDED are added.
"""

import json
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions, Producer
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType

from brokers import ROOT, free_port
from checks import (
    JAVA_ENV,
    NO_FAILOVER,
    PATIENCE_S,
    Cluster,
    Server,
    eventually,
    expect,
    run_penstock,
)
from installed import JARS, java

ORDERS, PRICES = "moved-orders", "moved-prices"
CAUGHT_UP, BEHIND = "moved-caught-up", "moved-behind"
PARTITIONS = 3
RECORDS = 90
ADDED = [
    # Another check may be using the same Kafka.
    "topics=moved-.*",
    "groups=moved-.*",
    # This spares the JVM a scan of every class.
    "plugin.discovery=service_load",
]

Command = Callable[..., str]


def write_orders(kafka: str, start: int, aborted: bool = False) -> None:
    """Markers and aborted records take up offsets, so that the copy's must differ."""
    producer = Producer({"bootstrap.servers": kafka, "transactional.id": ORDERS, "log_level": 3})
    producer.init_transactions(PATIENCE_S)
    producer.begin_transaction()
    for n in range(start, start + RECORDS):
        headers: dict[str, str | bytes | None] = {"n": str(n)}
        producer.produce(ORDERS, f"order {n}", f"key {n}", n % PARTITIONS, headers=headers)
    producer.flush(PATIENCE_S)
    (producer.abort_transaction if aborted else producer.commit_transaction)(PATIENCE_S)


def contents(command: Command, topic: str) -> list[dict[str, object]]:
    """All that a committed record has but its offset, by partition and in order."""
    lines = command("consume", topic, "--until-end", "--json").splitlines()
    records = [json.loads(line) | {"offset": None} for line in lines]
    return sorted(records, key=lambda record: record["partition"])


def own_settings(admin: AdminClient, topic: str) -> dict[str, str]:
    resource = ConfigResource(ResourceType.TOPIC, topic)
    entries = admin.describe_configs([resource])[resource].result(PATIENCE_S).values()
    set_on_the_topic = 1
    return {entry.name: entry.value for entry in entries if entry.source == set_on_the_topic}


def past_the_last_records(command: Command) -> dict[int, int]:
    lines = command("consume", ORDERS, "--until-end", "--json").splitlines()
    return {record["partition"]: record["offset"] + 1 for record in map(json.loads, lines)}


def committed(admin: AdminClient, group: str) -> dict[int, int]:
    asked = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
    return {at.partition: at.offset for at in asked[group].result(PATIENCE_S).topic_partitions}


def read_as(command: Command, group: str, *options: str) -> list[str]:
    words = ["consume", ORDERS, "--group", group, "--from", "earliest"]
    return sorted(command(*words, *(options or ["--until-end"])).splitlines())


def start_mirror_maker(stack: ExitStack, kafka: str, cluster: Cluster) -> Server:
    page = (ROOT / "docs/migration.md").read_text()
    (text,) = re.findall(r"```properties\n(.*?)```", page, re.DOTALL)
    text = text.replace("kafka.example.com:9092", kafka)
    text = text.replace("penstock.example.com:9092", cluster.bootstrap)
    text = text.replace("127.0.0.1:8083", f"127.0.0.1:{free_port()}")
    file = cluster.folder / "mm2.properties"
    file.write_text(text + "\n".join(ADDED))
    command = java("org.apache.kafka.connect.mirror.MirrorMaker", JARS / "connect/*")
    return Server(
        stack, file.with_suffix(".log"), [*command, file, "--clusters", "penstock"], JAVA_ENV
    )


def check(stack: ExitStack, penstock: Path, kafka: str) -> None:
    cluster = Cluster(stack, penstock, 3, [NO_FAILOVER])
    old, new = partial(run_penstock, penstock, kafka), cluster.command
    settings = ["--config", "retention.ms=86400000", "--config", "flush.messages=1000"]
    old("topic", "create", ORDERS, "--partitions", str(PARTITIONS), *settings)
    old("topic", "create", PRICES, "--config", "cleanup.policy=compact")
    old("produce", PRICES, "--key-separator", ":", "--null-if-empty", text="a:1\nb:2\na:\n")
    write_orders(kafka, -RECORDS, aborted=True)
    write_orders(kafka, 0)
    read_by_behind = read_as(old, BEHIND, "--count", str(RECORDS))

    mirror_maker = start_mirror_maker(stack, kafka, cluster)

    def on_penstock(what: str, expected: object, look: Callable[[], object]) -> None:
        def look_while_it_runs() -> object:
            mirror_maker.check_alive()
            return look()

        eventually(f"MirrorMaker {what}", expected, look_while_it_runs)

    admin = AdminClient({"bootstrap.servers": cluster.bootstrap})
    on_penstock(
        "creates the topics", True, lambda: {ORDERS, PRICES} <= set(admin.list_topics().topics)
    )
    write_orders(kafka, RECORDS)
    everything = read_as(old, CAUGHT_UP, "--count", str(2 * RECORDS))
    for topic in (ORDERS, PRICES):
        on_penstock(f"copies {topic}", contents(old, topic), partial(contents, new, topic))
    expect("a topic stays compacted", {"cleanup.policy": "compact"}, own_settings(admin, PRICES))
    old("topic", "alter", ORDERS, "--config", "retention.ms=172800000")
    on_penstock(
        "copies a changed setting, and no flush policy",
        {"retention.ms": "172800000"},
        partial(own_settings, admin, ORDERS),
    )
    ends = past_the_last_records(new)
    on_penstock("moves a group that has caught up", ends, partial(committed, admin, CAUGHT_UP))
    # It notes only some pairs of offsets, so a partition may have none that is early enough.
    on_penstock("moves a group that is behind", True, lambda: bool(committed(admin, BEHIND)))
    mirror_maker.kill()

    new("produce", ORDERS, text="new order\n")
    expect("the first goes on with the new record", ["new order"], read_as(new, CAUGHT_UP))
    read = {*read_by_behind, *read_as(new, BEHIND)}
    expect("the second skips nothing", {*everything, "new order"}, read)
    topics = old("topic", "list").split()
    expect("nothing was written to Kafka", [], [t for t in topics if re.match("mm2|heartbeats", t)])
    cluster.check_alive()
