"""Has each client library read compacted logs to their end, with the programs of clients.py.

Each partition of one topic is written in a way that leaves empty batches, or a batch without its
last records, where some library has stalled, crashed or read records twice.
"""

import random
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition

from brokers import Failure
from checks import (
    NO_FAILOVER,
    PATIENCE_S,
    Cluster,
    Dialogue,
    eventually,
    expect,
    run_checks,
)
from clients import PROGRAMS

NAME = "compacted"
KILOBYTE = "v" * 1000
# How long a reader is left at the end of the logs, where it must find nothing more.
IDLE_S = 2


@dataclass(frozen=True)
class Record:
    key: str
    value: str | None = "v"


class Log:
    """One partition, and what compaction must leave of what is written to it."""

    def __init__(self, cluster: Cluster, partition: int) -> None:
        self.cluster = cluster
        self.partition = partition
        self.latest: dict[str, str] = {}

    def producer(self, **settings: str | bool) -> Producer:
        dotted = {key.replace("_", "."): value for key, value in settings.items()}
        # Only a flush ends a batch.
        return Producer({"bootstrap.servers": self.cluster.bootstrap, "linger.ms": 10000, **dotted})

    def write(self, producer: Producer, records: Iterable[Record], counts: bool = True) -> None:
        """Writes one batch."""

        def note(record: Record, error: KafkaError | None, stored: Message) -> None:
            if error:
                raise Failure(f"partition {self.partition} refused a record: {error}")
            if counts and record.value is None:
                self.latest.pop(record.key, None)
            elif counts:
                place = f"{self.partition}:{stored.offset()}"
                self.latest[record.key] = f"{place}:{record.key}:{record.value}:n=0"

        for record in records:
            producer.produce(
                NAME,
                record.value,
                record.key,
                partition=self.partition,
                headers=[("n", b"0")],
                on_delivery=partial(note, record),
            )
        if producer.flush(PATIENCE_S):
            raise Failure(f"partition {self.partition} took no records")

    def write_each(self, producer: Producer, *keys: str) -> None:
        for key in keys:
            self.write(producer, [Record(key)])


def idempotent_overwrites(log: Log) -> None:
    log.write_each(log.producer(enable_idempotence=True), "a", *"b" * 8, "c")


def overwrites_around_a_restart(log: Log) -> None:
    log.write_each(log.producer(), "a", "b", "b")
    log.cluster.kill(1)
    log.cluster.start(1)
    log.write_each(log.producer(), "b", "b", "b", "c")


def full_segments_that_end_in_overwrites(log: Log) -> None:
    producer = log.producer()
    for segment in range(3):
        log.write(producer, (Record(f"{segment}-{n}", KILOBYTE) for n in range(600)))
        log.write(producer, [Record("hot", KILOBYTE)] * 400)


def updates_from_six_producers(log: Log) -> None:
    producers = [log.producer(enable_idempotence=True) for _ in range(6)]
    draw = random.Random(1)
    for batch in range(1200):
        keys = (
            f"hot-{draw.randrange(200)}" if draw.random() < 0.9 else f"{batch}-{n}"
            for n in range(10)
        )
        log.write(producers[batch // 200], (Record(key, KILOBYTE) for key in keys))


def compressed_batches_that_end_in_overwrites(log: Log) -> None:
    """Each is too large to share a segment. Gzip is the one codec that every library has."""
    producer, draw = log.producer(compression_type="gzip"), random.Random(2)
    for batch in range(2):
        kept = Record(str(batch), draw.randbytes(470_000).hex())
        log.write(producer, [kept, Record("hot"), Record("hot")])


def tombstones_at_the_end(log: Log) -> None:
    producer = log.producer(enable_idempotence=True)
    log.write_each(producer, "a", "b", "c", "d", "e")
    for key in "cde":
        log.write(producer, [Record(key, None)])


def transactions_and_then_a_tombstone(log: Log) -> None:
    producer = log.producer(transactional_id=NAME)
    producer.init_transactions(PATIENCE_S)
    for number, commits in enumerate([True, False, False, True, False, True]):
        producer.begin_transaction()
        log.write(producer, [Record(str(number))], commits)
        log.write(producer, [Record("hot")], commits)
        (producer.commit_transaction if commits else producer.abort_transaction)(PATIENCE_S)
    log.write(log.producer(), [Record("absent", None)])


def nothing_left(log: Log) -> None:
    producer = log.producer(enable_idempotence=True)
    for value in ["v", None, "v", None]:
        log.write(producer, [Record("a", value)])


WRITERS: list[Callable[[Log], None]] = [
    idempotent_overwrites,
    overwrites_around_a_restart,
    full_segments_that_end_in_overwrites,
    updates_from_six_producers,
    compressed_batches_that_end_in_overwrites,
    tombstones_at_the_end,
    transactions_and_then_a_tombstone,
    nothing_left,
]
# Written to further partitions, where the group resumes between the last record and the end.
RESUMED = [tombstones_at_the_end, transactions_and_then_a_tombstone]
LAST_PARTITION = len(WRITERS) + len(RESUMED)


def configs(*settings: str) -> list[str]:
    return [word for setting in settings for word in ("--config", setting)]


def write_and_compact(cluster: Cluster) -> list[str]:
    """Gives the records that the group must read, in the words of `consume`."""
    untouched = ["cleanup.policy=compact", "segment.bytes=1048576", "min.compaction.lag.ms=3600000"]
    partitions = ["--partitions", str(LAST_PARTITION + 1)]
    cluster.command("topic", "create", NAME, *partitions, *configs(*untouched))
    logs = [Log(cluster, partition) for partition in range(LAST_PARTITION)]
    for log, write in zip(logs, [*WRITERS, *RESUMED], strict=True):
        write(log)
    eager = ["min.compaction.lag.ms=0", "max.compaction.lag.ms=1", "delete.retention.ms=0"]
    cluster.command("topic", "alter", NAME, "--yes", *configs(*eager))

    def count() -> int:
        return len(cluster.command("consume", NAME, "--until-end", "--uncommitted").splitlines())

    eventually(
        "compaction leaves each key's last value", sum(len(log.latest) for log in logs), count
    )
    return [word for log in logs[: len(WRITERS)] for word in log.latest.values()]


def commit_before_the_ends(cluster: Cluster) -> None:
    with closing(Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": NAME})) as consumer:
        for partition in range(len(WRITERS), LAST_PARTITION):
            _, end = consumer.get_watermark_offsets(TopicPartition(NAME, partition), PATIENCE_S)
            consumer.commit(offsets=[TopicPartition(NAME, partition, end - 1)], asynchronous=False)


def abridged(words: Iterable[str]) -> list[str]:
    return sorted(f"{word[:24]}/{len(word)}" for word in words)


def check_reader(cluster: Cluster, library: str, left: list[str], last: Log) -> None:
    """The reader stops at a record that is written to `last` once it has had time to go wrong."""
    commit_before_the_ends(cluster)
    with ExitStack() as stack:
        program = Dialogue(stack, library, [*PROGRAMS[library], cluster.bootstrap, NAME])
        program.tell(f"consume {len(left) + len(last.latest) + 1}")
        deadline = time.monotonic() + PATIENCE_S
        while not program.speaks_within(0.2) and time.monotonic() < deadline:
            if "Stable" in cluster.command("group", "list"):
                break
        program.speaks_within(IDLE_S)
        last.write_each(last.producer(), library)
        status, *words = program.hear().split()
    if status != "ok":
        raise Failure(f"{library} could not consume: {' '.join(words)}")
    expected = [*left, *last.latest.values()]
    missing, repeats = set(expected) - set(words), len(words) - len(set(words))
    what = f"{library} reads compacted logs to their end, with no record missing or repeated"
    expect(what, ([], 0, len(expected)), (abridged(missing), repeats, len(words)))
    cluster.command("group", "delete", NAME, "--yes")


def check(stack: ExitStack, penstock: Path) -> None:
    cluster = Cluster(stack, penstock, 1, ["log.cleaner.backoff.ms=100", NO_FAILOVER])
    left, last = write_and_compact(cluster), Log(cluster, LAST_PARTITION)
    for library in PROGRAMS:
        check_reader(cluster, library, left, last)
    cluster.check_alive()


if __name__ == "__main__":
    run_checks(__doc__, check)
