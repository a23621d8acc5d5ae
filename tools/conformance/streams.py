"""Checks that a Kafka Streams word count with exactly_once_v2 stays exact on three nodes.

While lines flow, each node is killed in turn, so every leader and coordinator dies once. Then the
application is killed and loses its state, which it must rebuild from its changelog.
"""

import random
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from brokers import Failure
from checks import JAVA_ENV, PATIENCE_S, Cluster, Server, expect, run_checks
from installed import JARS, java, kafka_jars

PARTITIONS = 3
WORDS = [f"word{n}" for n in range(20)]
WORDS_PER_LINE = 5
BACKLOG_WORDS = 500


class Tally:
    """Writes lines, and checks that each word's committed counts go 1, 2, 3."""

    def __init__(self, stack: ExitStack, cluster: Cluster) -> None:
        # Log level 0 keeps quiet about the connections that a kill breaks.
        settings: dict[str, str | int] = {"bootstrap.servers": cluster.bootstrap, "log_level": 0}
        self.producer = Producer({**settings, "enable.idempotence": True})
        reader = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
        self.consumer = stack.enter_context(closing(Consumer({**settings, **reader})))
        self.consumer.assign(
            [TopicPartition("counts", index, OFFSET_BEGINNING) for index in range(PARTITIONS)]
        )
        self.random = random.Random(1)
        self.written: Counter[str] = Counter()
        self.counted: Counter[str] = Counter()

    def write(self, words: list[str], partition: int) -> None:
        self.producer.produce("lines", " ".join(words).encode(), partition=partition)
        self.written.update(words)

    def read(self) -> None:
        for record in self.consumer.consume(BACKLOG_WORDS, 0.02):
            key, value = record.key(), record.value()
            if record.error() or key is None or value is None:
                raise Failure(f"a count could not be read: {record.error()}")
            word = key.decode()
            self.counted[word] += 1
            if int(value) != self.counted[word]:
                raise Failure(f"{word} went from {self.counted[word] - 1} to {int(value)}")

    def await_counts(self, application: Server, goal: Counter[str], writing: bool) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not self.counted >= goal:
            application.check_alive()
            if time.monotonic() > deadline:
                raise Failure(f"these were never counted: {goal - self.counted}")
            if writing and self.written.total() - self.counted.total() < BACKLOG_WORDS:
                line = self.random.choices(WORDS, k=WORDS_PER_LINE)
                self.write(line, self.random.randrange(PARTITIONS))
            self.read()

    def progress(self, application: Server, after: str, writing: bool = True) -> None:
        """Waits until new lines have passed through every partition. Later ones are under way."""
        for partition in range(PARTITIONS):
            self.write(WORDS, partition)
        self.await_counts(application, self.written.copy(), writing)
        print(f"ok: Streams has counted {self.counted.total()} words after {after}", flush=True)


def check(stack: ExitStack, penstock: Path) -> None:
    cluster = Cluster(stack, penstock, 3)
    for topic in ("lines", "counts"):
        cluster.command("topic", "create", topic, "--partitions", str(PARTITIONS))

    def start_application(name: str) -> Server:
        command = java("WordCount", JARS / "streams/*", *kafka_jars("kafka-clients", "jackson"))
        command += [cluster.bootstrap, str(cluster.folder / name)]
        # RocksDB unpacks its library there, and a kill would leave it behind.
        env = {**JAVA_ENV, "ROCKSDB_SHAREDLIB_DIR": str(cluster.folder)}
        return Server(stack, cluster.folder / f"{name}.log", command, env)

    application = start_application("first")
    tally = Tally(stack, cluster)
    tally.progress(application, "the start")
    for node in cluster.ports:
        cluster.kill(node)
        tally.progress(application, f"node {node} was killed")
        cluster.start(node)
        tally.progress(application, "it came back")
    application.kill()
    application = start_application("second")
    tally.progress(application, "it was killed and lost its state")
    tally.progress(application, "the last line", writing=False)
    expect("Streams counts every word once", tally.written, tally.counted)
    stored = cluster.command("consume", "counts", "--until-end").splitlines()
    expect("no further count is committed", tally.written.total(), len(stored))
    cluster.check_alive()


if __name__ == "__main__":
    run_checks(__doc__, check)
