#!/usr/bin/env python3
"""Checks transactions with Apache Kafka's Java client and its kafka-transactions tool.

Transfers must stay exact on three nodes while processors, leaders and coordinators are killed.
Then the tool finds and aborts a transaction that its coordinator has lost.
"""

import argparse
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from brokers import KAFKA, TARGET, Failure, free_port, is_serving

PATIENCE_S = 120
CLASSES = TARGET / "transfers"
# These JVMs are short-lived, so they are quicker without the optimising compiler.
JAVA = [str(KAFKA), "tool", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
# Clients warn of every connection that a kill breaks.
JAVA_ENV = {"KAFKA_LOG_LEVEL": "ERROR", **os.environ}
SETTINGS = [
    "min.insync.replicas=2",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=1000",
]


def class_path() -> str:
    """Only the client's jars and those that it logs with, since a JVM opens every one."""
    libs = max(TARGET.glob("kafka-*/libs"), key=lambda folder: folder.stat().st_mtime)
    jars = (jar for name in ("kafka-clients", "slf4j", "log4j") for jar in libs.glob(f"{name}-*"))
    return ":".join(map(str, [CLASSES, *jars]))


def compile_parts() -> None:
    subprocess.run([KAFKA, "fetch"], check=True)
    source = Path(__file__).with_name("Transfers.java")
    options = ["-proc:none", "-cp", class_path(), "-d", str(CLASSES), str(source)]
    subprocess.run([*JAVA, "com.sun.tools.javac.Main", *options], check=True)


def expect(what: str, expected: object, actual: object) -> None:
    if actual != expected:
        raise Failure(f"{what}: expected {expected}, got {actual}")
    print(f"ok: {what}", flush=True)


class Cluster:
    def __init__(self, stack: ExitStack, penstock: Path, size: int) -> None:
        self.penstock = penstock
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ports: set[int] = set()
        while len(ports) < 2 * size:
            ports.add(free_port())
        self.ports = {node: (ports.pop(), ports.pop()) for node in range(1, size + 1)}
        self.bootstrap = ",".join(f"127.0.0.1:{port}" for port, _ in self.ports.values())
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        stack.push(self.clean_up)
        self.start(*self.ports)

    def start(self, *nodes: int) -> None:
        voters = ",".join(f"{node}@127.0.0.1:{port}" for node, (_, port) in self.ports.items())
        for node in nodes:
            client, voter = self.ports[node]
            settings = [
                *(SETTINGS if len(self.ports) > 1 else SETTINGS[1:]),
                f"node.id={node}",
                f"listeners=PLAINTEXT://127.0.0.1:{client},CONTROLLER://127.0.0.1:{voter}",
                f"controller.quorum.voters={voters}",
                f"log.dirs={self.folder}/{node}",
            ]
            words = (word for setting in settings for word in ("--override", setting))
            with (self.folder / f"{node}.log").open("ab") as log:
                # An empty environment keeps the caller's PENSTOCK_* settings out.
                self.processes[node] = subprocess.Popen(
                    [self.penstock, "serve", *words], stderr=log, env={}
                )
        deadline = time.monotonic() + PATIENCE_S
        while not all(is_serving(self.ports[node][0]) for node in nodes):
            self.check_alive()
            if time.monotonic() > deadline:
                raise Failure("the nodes did not start")
            time.sleep(0.05)

    def check_alive(self) -> None:
        for node, process in self.processes.items():
            if process.poll() is not None:
                raise Failure(f"node {node} exited with status {process.returncode}")

    def kill(self, node: int) -> None:
        process = self.processes.pop(node)
        process.kill()
        process.wait()

    def clean_up(self, failure: type[BaseException] | None, *_: object) -> None:
        for node in list(self.processes):
            self.kill(node)
        for log in sorted(self.folder.glob("*.log")) if failure else []:
            print(f"---- the log of node {log.stem} ----\n{log.read_text()}", file=sys.stderr)


class Part:
    """A process of Transfers.java, which answers a line with a line."""

    def __init__(self, stack: ExitStack, cluster: Cluster, role: str, *words: str) -> None:
        self.name = " ".join([role, *words])
        self.process = subprocess.Popen(
            [*JAVA, "-cp", class_path(), "Transfers", role, cluster.bootstrap, *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=JAVA_ENV,
        )
        stack.callback(self.end)

    def hear(self) -> str:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], PATIENCE_S)[0]:
            raise Failure(f"'{self.name}' gave no answer")
        if not (line := self.process.stdout.readline()):
            raise Failure(f"'{self.name}' failed")
        return line.decode().strip()

    def ask(self, command: str) -> str:
        assert self.process.stdin
        self.process.stdin.write(f"{command}\n".encode())
        return self.hear()

    def kill(self) -> None:
        if self.process.poll() is not None:
            raise Failure(f"'{self.name}' failed")
        self.end()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()


def check_transfers(stack: ExitStack, penstock: Path) -> None:
    cluster = Cluster(stack, penstock, 3)
    auditor = Part(stack, cluster, "audit")
    auditor.hear()
    first, second = (Part(stack, cluster, "process", name) for name in ("first", "second"))

    def progress(after: str) -> None:
        print(f"ok: {auditor.ask('progress')} transfers after {after}", flush=True)

    progress("the start")
    first.ask("hang")
    first.kill()
    first = Part(stack, cluster, "process", "first")
    progress("a processor was replaced inside a transaction")
    for role in ("coordinator second", "leader", "group-coordinator"):
        node = int(auditor.ask(role))
        cluster.kill(node)
        progress(f"node {node} was killed as {role.split()[0]}")
        cluster.start(node)
        progress("it came back")
    second.ask("hang")
    node = int(auditor.ask("coordinator second"))
    second.kill()
    cluster.kill(node)
    cluster.start(node)
    progress("a processor and its coordinator were killed, leaving a transaction to time out")
    print(f"ok: {auditor.ask('finish')}")
    first.kill()
    cluster.check_alive()


def check_tool(stack: ExitStack, penstock: Path) -> None:
    cluster = Cluster(stack, penstock, 1)
    holder = Part(stack, cluster, "hold", "held")
    holder.hear()
    holder.kill()

    def tool(words: str, *columns: str) -> list[list[str]]:
        command = [*JAVA, "org.apache.kafka.tools.TransactionsCommand"]
        command += ["--bootstrap-server", cluster.bootstrap, *words.split()]
        output = subprocess.check_output(command, text=True, timeout=PATIENCE_S, env=JAVA_ENV)
        table = [[cell.strip() for cell in line.split("\t")] for line in output.splitlines()]
        return [[row[table[0].index(column)] for column in columns] for row in table[1:]]

    partition = "--topic held --partition 0"
    hanging = "find-hanging --broker-id 1 --max-transaction-timeout 0"
    listed = tool("list", "TransactionalId", "Coordinator", "TransactionState")
    expect("kafka-transactions list", [["held", "1", "Ongoing"]], listed)
    columns = ("ProducerEpoch", "TransactionTimeoutMs", "TopicPartitions")
    described = tool("describe --transactional-id held", *columns)
    # An epoch of 1 shows that the client took a new one for its second transaction.
    expect("kafka-transactions describe", [["1", "600000", "held-0"]], described)
    producers = (f"describe-producers {partition}", "CurrentTransactionStartOffset")
    expect("kafka-transactions describe-producers", [["2"]], tool(*producers))
    expect("find-hanging passes over a live transaction", [], tool(hanging))

    cluster.kill(1)
    for folder in cluster.folder.glob("1/__transaction_state-*"):
        shutil.rmtree(folder)
    cluster.start(1)
    found = tool(hanging, "Topic", "Partition", "StartOffset")
    expect("find-hanging finds one that its coordinator lost", [["held", "0", "2"]], found)
    tool(f"abort {partition} --start-offset 2")
    expect("kafka-transactions abort", [["None"]], tool(*producers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("penstock", nargs="?", type=Path, default=TARGET / "debug/penstock")
    penstock = parser.parse_args().penstock.resolve()
    try:
        compile_parts()
        for check in (check_transfers, check_tool):
            with ExitStack() as stack:
                check(stack, penstock)
    except (Failure, OSError, subprocess.SubprocessError) as failure:
        sys.exit(f"transactions.py: {failure}")


if __name__ == "__main__":
    main()
