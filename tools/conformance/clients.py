"""Has each client library administer, produce and consume in a group on three nodes.

A library's program changes no default, except that a new group starts from the first record. It
judges nothing: it answers each command with "ok" and words in any order, or with "error" and why.
It is given one name, for its topic and its group.

    create           3 partitions of 3 replicas, with retention.ms=3600000
    describe         PARTITION:REPLICAS for each partition, and retention.ms:VALUE
    alter            to 4 partitions, and retention.ms=7200000
    produce FROM TO  for each N, the key kN, the value vN and the header n=N
    consume COUNT    joins, reads, commits and leaves; PARTITION:OFFSET:KEY:VALUE:HEADER for each
    offsets          PARTITION:OFFSET for each that the group has committed
    list             topic:NAME and group:NAME for each
    delete           the group and the topic
"""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from brokers import Failure
from checks import (
    NO_FAILOVER,
    Cluster,
    Command,
    Dialogue,
    eventually,
    expect,
    run_checks,
    run_penstock,
)
from installed import BUILT, HERE, JARS, java, kafka_jars

RECORDS = 300
PROGRAMS: dict[str, Command] = {
    # This one goes first because it spends the longest in waiting.
    "kafka-go": [BUILT / "go-clients", "kafka-go"],
    "kafkajs": ["node", BUILT / "kafkajs/client.js"],
    "java-3.9": java("Client", JARS / "client-3.9/*"),
    "java-4.4": java("Client", *kafka_jars("kafka-clients")),
    "franz-go": [BUILT / "go-clients", "franz-go"],
    "sarama": [BUILT / "go-clients", "sarama"],
    "confluent-kafka": [sys.executable, HERE / "python/with_confluent_kafka.py"],
    "kafka-python": [sys.executable, HERE / "python/with_kafka_python.py"],
    "aiokafka": [sys.executable, HERE / "python/with_aiokafka.py"],
}
CANNOT_DELETE_GROUPS = {"aiokafka"}


class Library:
    def __init__(self, stack: ExitStack, cluster: Cluster, name: str) -> None:
        self.cluster = cluster
        self.name = name
        self.program = Dialogue(stack, name, [*PROGRAMS[name], cluster.bootstrap, name])

    def do(self, command: str) -> list[str]:
        status, *words = self.program.ask(command).split()
        if status != "ok":
            raise Failure(f"{self.name} could not {command}: {' '.join(words)}")
        return sorted(words)

    def await_description(self, what: str, partitions: int, retention_ms: int) -> None:
        """Brokers learn of a change one by one, and clients cache what they were told."""
        words = [*(f"{index}:3" for index in range(partitions)), f"retention.ms:{retention_ms}"]
        eventually(
            f"{self.name} {what}",
            sorted(["ok", *words]),
            lambda: sorted(self.program.ask("describe").split()),
        )

    def await_listing(self, what: str, *kinds: str) -> None:
        def look() -> set[str]:
            return {
                word.split(":")[0] for word in self.do("list") if word.endswith(f":{self.name}")
            }

        eventually(f"{self.name} {what}", set(kinds), look)

    def is_known_everywhere(self) -> bool:
        """With acks=0, a record is lost if its broker does not know the topic yet."""
        brokers = self.cluster.bootstrap.split(",")
        lists = (run_penstock(self.cluster.penstock, each, "topic", "list") for each in brokers)
        return all(self.name in topics.split() for topics in lists)

    def stored(self) -> list[str]:
        """The topic as the penstock command reads it, in the words of `consume`."""
        fields = "partition,offset,key,headers"
        lines = self.cluster.command("consume", self.name, "--until-end", "--show", fields)
        rows = (line.split("\t") for line in lines.splitlines())
        return [f"{p}:{offset}:{key}:{value}:{headers}" for p, offset, key, headers, value in rows]

    def check_round(self, start: int, end: int) -> None:
        """A new producer writes, and a new member must read just that."""
        contents = [f"k{n}:v{n}:n={n}" for n in range(end)]
        self.do(f"produce {start} {end}")
        # Some libraries don't wait for an acknowledgement.
        eventually(
            f"{self.name} produces {start} to {end}",
            sorted(contents),
            lambda: sorted(word.split(":", 2)[2] for word in self.stored()),
        )
        stored = self.stored()
        new = sorted(word for word in stored if int(word.split("=")[1]) >= start)
        expect(f"{self.name} consumes them in a group", new, self.do(f"consume {end - start}"))
        ends = Counter(word.split(":")[0] for word in stored)
        # Whether a partition that was never written to gets a commit is the library's choice.
        committed = [word for word in self.do("offsets") if int(word.split(":")[1]) > 0]
        expect(f"{self.name} commits", sorted(f"{p}:{at}" for p, at in ends.items()), committed)

    def check(self) -> None:
        self.do("create")
        eventually(f"{self.name} creates", True, self.is_known_everywhere)
        self.await_description("describes", 3, 3600000)
        self.check_round(0, RECORDS)
        self.check_round(RECORDS, 2 * RECORDS)
        self.await_listing("lists its topic and group", "topic", "group")
        self.do("alter")
        self.await_description("alters", 4, 7200000)
        self.do("delete")
        self.await_listing("deletes", *(["group"] if self.name in CANNOT_DELETE_GROUPS else []))
        self.program.kill()


def check(stack: ExitStack, penstock: Path) -> None:
    # Otherwise a client that still asks about its deleted topic would create it again.
    cluster = Cluster(stack, penstock, 3, ["auto.create.topics.enable=false", NO_FAILOVER])

    def attempt(name: str) -> str | None:
        try:
            with ExitStack() as own:
                Library(own, cluster, name).check()
        except Failure as failure:
            return str(failure)
        return None

    with ThreadPoolExecutor(3) as pool:
        failures = list(filter(None, pool.map(attempt, PROGRAMS)))
    if failures:
        raise Failure("\n".join(failures))
    cluster.check_alive()


if __name__ == "__main__":
    run_checks(__doc__, check)
