"""Checks two distributed Kafka Connect workers on three nodes.

A file goes through an exactly-once source, a topic and a sink into another file. Half-way the
source's worker is killed, and the other must go on from the settings and offsets in Penstock.
"""

import json
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from brokers import free_port
from checks import JAVA_ENV, NO_FAILOVER, Cluster, Server, eventually, expect, run_checks
from installed import JARS, java

LINES = 500
TEXT = "org.apache.kafka.connect.storage.StringConverter"
WORKER = {
    "group.id": "connect",
    "key.converter": TEXT,
    "value.converter": TEXT,
    "config.storage.topic": "connect-configs",
    "offset.storage.topic": "connect-offsets",
    "status.storage.topic": "connect-status",
    "exactly.once.source.support": "enabled",
    "consumer.isolation.level": "read_committed",
    # The rest only saves time.
    "offset.storage.partitions": 3,
    "plugin.discovery": "service_load",
    "offset.flush.interval.ms": 500,
    "scheduled.rebalance.max.delay.ms": 0,
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 500,
    "consumer.session.timeout.ms": 6000,
    "consumer.heartbeat.interval.ms": 500,
}


class Worker:
    def __init__(self, stack: ExitStack, cluster: Cluster, name: str) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        own = {"bootstrap.servers": cluster.bootstrap, "listeners": f"http://{self.address}"}
        file = cluster.folder / f"{name}.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in (WORKER | own).items()))
        command = java("org.apache.kafka.connect.cli.ConnectDistributed", JARS / "connect/*")
        self.server = Server(stack, file.with_suffix(".log"), [*command, file], JAVA_ENV)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """The reply, or None while the worker is starting or its group is rebalancing."""
        self.server.check_alive()
        connection = HTTPConnection(self.address, timeout=120)
        try:
            text = json.dumps(body) if body else None
            connection.request(method, path, text, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            return json.load(reply) if reply.status < 300 else None
        except (OSError, HTTPException):
            return None
        finally:
            connection.close()

    def is_healthy(self) -> bool:
        return bool(self.call("GET", "/health"))

    def add(self, name: str, settings: dict[str, str]) -> None:
        path = f"/connectors/{name}/config"
        eventually(
            f"Connect takes the {name}", True, lambda: bool(self.call("PUT", path, settings))
        )

    def tasks(self, name: str, field: str) -> list[str]:
        status = self.call("GET", f"/connectors/{name}/status")
        return [task[field] for task in status["tasks"]] if status else []


def check(stack: ExitStack, penstock: Path) -> None:
    cluster = Cluster(stack, penstock, 3, [NO_FAILOVER])
    cluster.command("topic", "create", "piped", "--partitions", "1")
    source, sink = cluster.folder / "source.txt", cluster.folder / "sink.txt"
    source.touch()
    sink.touch()
    workers = [Worker(stack, cluster, name) for name in ("first", "second")]
    for worker in workers:
        eventually("a Connect worker joins", True, worker.is_healthy)
    # One of the two is not the leader, and has to forward its request.
    workers[0].add(
        "source", {"connector.class": "FileStreamSource", "file": str(source), "topic": "piped"}
    )
    workers[1].add(
        "sink", {"connector.class": "FileStreamSink", "file": str(sink), "topics": "piped"}
    )

    def pass_lines(what: str, start: int, end: int) -> None:
        lines = [f"line {n}" for n in range(end)]
        with source.open("a") as file:
            file.writelines(f"{line}\n" for line in lines[start:])
        # This sink may repeat lines after a rebalance.
        eventually(what, lines, lambda: list(dict.fromkeys(sink.read_text().splitlines())))
        stored = cluster.command("consume", "piped", "--until-end").splitlines()
        expect("the source wrote each line once", lines, stored)

    pass_lines("Connect copies a file", 0, LINES)
    eventually("the source's task runs", ["RUNNING"], lambda: workers[0].tasks("source", "state"))
    owners = workers[0].tasks("source", "worker_id")
    survivor, victim = sorted(workers, key=lambda worker: worker.address in owners)
    victim.server.kill()
    pass_lines("Connect goes on after a worker is killed", LINES, 2 * LINES)
    for name in ("source", "sink"):
        eventually(
            f"the survivor has the {name}",
            [survivor.address],
            partial(survivor.tasks, name, "worker_id"),
        )
    cluster.check_alive()


if __name__ == "__main__":
    run_checks(__doc__, check)
