#!/usr/bin/env python3
"""Checks transactions with Apache Kafka's Java client and its kafka-transactions tool.

Transfers must stay exact on three nodes while processors, leaders and coordinators are killed.
Then the tool finds and aborts a transaction that its coordinator has lost.
"""

import json
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

from brokers import KAFKA, TARGET
from checks import (
    JAVA,
    JAVA_ENV,
    PATIENCE_S,
    Cluster,
    Dialogue,
    eventually,
    expect,
    run_checks,
    run_penstock,
)

CLASSES = TARGET / "transfers"
SETTINGS = ["group.min.session.timeout.ms=1000"]


def class_path() -> str:
    """Only the client's jars and those that it logs with, since a JVM opens every one."""
    libs = max(TARGET.glob("kafka-*/libs"), key=lambda folder: folder.stat().st_mtime)
    jars = (jar for name in ("kafka-clients", "slf4j", "log4j") for jar in libs.glob(f"{name}-*"))
    return ":".join(map(str, [CLASSES, *jars]))


def compile_parts() -> None:
    subprocess.run([KAFKA, "fetch"], check=True)
    source = Path(__file__).with_name("Transfers.java")
    options = ["-proc:none", "-cp", class_path(), "-d", str(CLASSES), str(source)]
    subprocess.run([*JAVA, "com.sun.tools.javac.Main", *options], check=True, env=JAVA_ENV)


def start_part(stack: ExitStack, cluster: Cluster, role: str, *words: str) -> Dialogue:
    command = [*JAVA, "-cp", class_path(), "Transfers", role, cluster.bootstrap, *words]
    return Dialogue(stack, " ".join([role, *words]), command)


def check_transfers(stack: ExitStack, penstock: Path) -> None:
    cluster = Cluster(stack, penstock, 3, [*SETTINGS, "min.insync.replicas=2"])
    auditor = start_part(stack, cluster, "audit")
    auditor.hear()
    first, second = (start_part(stack, cluster, "process", name) for name in ("first", "second"))

    def progress(after: str) -> None:
        print(f"ok: {auditor.ask('progress')} transfers after {after}", flush=True)

    progress("the start")
    first.ask("hang")
    first.kill()
    first = start_part(stack, cluster, "process", "first")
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
    cluster = Cluster(stack, penstock, 1, SETTINGS)
    holder = start_part(stack, cluster, "hold", "held")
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
    folders = list(cluster.folder.glob("1/__transaction_state-*"))
    for folder in folders:
        shutil.rmtree(folder)
    cluster.start(1)
    given_up: set[int] = set()

    def give_up() -> int:
        words = ("topic", "give-up", "__transaction_state", "--yes", "--json")
        given_up.update(json.loads(run_penstock(penstock, cluster.bootstrap, *words))["given_up"])
        return len(given_up)

    eventually("the coordinator's lost partitions are given up", len(folders), give_up)
    found = tool(hanging, "Topic", "Partition", "StartOffset")
    expect("find-hanging finds one that its coordinator lost", [["held", "0", "2"]], found)
    tool(f"abort {partition} --start-offset 2")
    expect("kafka-transactions abort", [["None"]], tool(*producers))


if __name__ == "__main__":
    run_checks(__doc__, lambda *_: compile_parts(), check_transfers, check_tool)
