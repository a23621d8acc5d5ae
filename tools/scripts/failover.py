#!/usr/bin/env python3
"""Measures how a three-node Penstock cluster on loopback bears faults and load.

`faults` kills, hangs and terminates each node in turn, and times the longest gap between
acknowledgements of acks=all writes on any partition. `steady` runs the lab at the top rate and
counts the elections, fencings, leader changes and ISR changes that the load alone causes.
Each exits non-zero if its target is missed. Build first: cargo build --release.
"""

import argparse
import json
import os
import re
import shlex
import signal
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
HOST = "127.0.0.1"
NODES = (1, 2, 3)
TOPIC = "failover"
PARTITIONS = 6
PATIENCE_SECONDS = 60
# How long a client waits for an answer before it asks the other nodes whether the leader has moved.
DOUBT_SECONDS = 0.05
RETRY_SECONDS = 0.005
# Writes are watched for this long after they resume, in case they pause again.
AFTERMATH_SECONDS = 1

FAULTS = {
    "kill": (signal.SIGKILL, 3.0),
    "hang": (signal.SIGSTOP, 6.0),
    "SIGTERM": (signal.SIGTERM, 0.5),
}
EVENTS = {
    "quorum elections": r"won the quorum's election",
    "fencings": r"is not heard from, and is fenced",
    "leader changes": r"leading \S+ from epoch [1-9]",
    "ISR changes": r"the ISR of \S+ is now",
}


class Failure(Exception):
    """A run that gives no figure."""


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(0.02)


class Cluster:
    """Three brokers that vote. Each appends to a log file of its own."""

    def __init__(self, options: argparse.Namespace, folder: Path, stack: ExitStack) -> None:
        self.options, self.folder = options, folder
        self.ports = {node: claim_port(stack) for node in NODES}
        self.voter_ports = {node: claim_port(stack) for node in NODES}
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self.log_starts = dict.fromkeys(NODES, 0)
        stack.callback(self.kill)

    def start(self, *nodes: int) -> None:
        voters = ",".join(f"{node}@{HOST}:{port}" for node, port in self.voter_ports.items())
        for node in nodes:
            client, voter = f"{HOST}:{self.ports[node]}", f"{HOST}:{self.voter_ports[node]}"
            settings = [
                f"num.partitions={PARTITIONS}",
                *self.options.override,
                f"node.id={node}",
                f"listeners=PLAINTEXT://{client},CONTROLLER://{voter}",
                "advertised.listeners=",
                f"controller.quorum.voters={voters}",
                f"log.dirs={self.folder}/node-{node}",
            ]
            words = (word for setting in settings for word in ("--override", setting))
            with (self.folder / f"node-{node}.log").open("ab") as log:
                self.log_starts[node] = log.tell()
                self.processes[node] = subprocess.Popen(
                    [self.options.penstock, "serve", *words], stdin=subprocess.DEVNULL, stderr=log
                )
        wait_until("the nodes to listen", lambda: all(map(self.is_listening, nodes)))

    def log(self, node: int) -> str:
        """What the node has logged since it last started."""
        whole = (self.folder / f"node-{node}.log").read_bytes()
        return whole[self.log_starts[node] :].decode(errors="replace")

    def is_listening(self, node: int) -> bool:
        if self.processes[node].poll() is not None:
            raise Failure(f"node {node} has ended")
        return "listening on PLAINTEXT://" in self.log(node)

    def quorum_leader(self, asked: int) -> int:
        return int(re.findall(r"node (\d+) leads the metadata quorum", self.log(asked))[-1])

    def kill(self) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()


def claim_port(stack: ExitStack) -> int:
    """A port that is bound but not listened on is free for a node, and for nobody who asks for 0."""
    claim = stack.enter_context(socket.socket())
    claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    claim.bind((HOST, 0))
    return int(claim.getsockname()[1])


@contextmanager
def running_cluster(options: argparse.Namespace) -> Iterator[Cluster]:
    with ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="penstock-failover-", dir=options.dir)
        cluster = Cluster(options, Path(stack.enter_context(folder)).resolve(), stack)
        try:
            cluster.start(*NODES)
            yield cluster
        except Failure:
            for node in cluster.processes:
                tail = cluster.log(node).splitlines()[-20:]
                print(f"node {node}:", *tail, sep="\n  ", file=sys.stderr)
            raise


class Reply:
    """Reads the fields of a response in order."""

    def __init__(self, body: bytes) -> None:
        self.body, self.position = body, 0

    def take(self, layout: str) -> tuple[Any, ...]:
        fields = struct.unpack_from(">" + layout, self.body, self.position)
        self.position += struct.calcsize(">" + layout)
        return fields

    def count(self) -> int:
        return int(self.take("i")[0])

    def ids(self) -> list[int]:
        return list(self.take(f"{self.count()}i"))

    def skip_string(self) -> None:
        self.take(f"{max(self.take('h')[0], 0)}x")


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def call(
    connection: socket.socket, api: tuple[int, int], body: bytes, keeps_waiting: Callable[[], bool]
) -> Reply:
    """Sends a request by key and version. Each time the socket times out, asks whether to go on."""
    connection.sendall(struct.pack(">ihhih", 10 + len(body), *api, 0, -1) + body)
    received = b""
    while len(received) < 4 or len(received) < 4 + int.from_bytes(received[:4]):
        try:
            more = connection.recv(65536)
        except TimeoutError:
            if keeps_waiting():
                continue
            raise
        if not more:
            raise ConnectionResetError
        received += more
    return Reply(received[8:])


@dataclass(frozen=True)
class Partition:
    epoch: int
    leader: int
    replicas: list[int]
    isr: list[int]


def describe(port: int) -> dict[int, Partition]:
    """The topic's partitions by Metadata 7, which creates it. Empty if the node doesn't answer."""
    try:
        with socket.create_connection((HOST, port), DOUBT_SECONDS) as connection:
            body = struct.pack(">i", 1) + string(TOPIC) + b"\1"
            reply = call(connection, (3, 7), body, lambda: False)
    except OSError:
        return {}
    for _ in range(reply.take("4xi")[0]):
        reply.take("4x")
        reply.skip_string()
        reply.take("4x")
        reply.skip_string()
    reply.skip_string()
    reply.take("4x4x2x")
    reply.skip_string()
    partitions = {}
    for _ in range(reply.take("xi")[0]):
        index, leader, epoch = reply.take("2xiii")
        partitions[index] = Partition(epoch, leader, reply.ids(), reply.ids())
        reply.ids()
    return partitions


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc ^ 0xFFFFFFFF


def produce_body(partition: int) -> bytes:
    """Produce 3 at acks=all, with one batch of one record whose value is `v`."""
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + b"\x0e\0\0\0\x01\x02v\0"
    batch = struct.pack(">qiibI", 0, 9 + len(checked), -1, 2, crc32c(checked)) + checked
    head = struct.pack(">hhii", -1, -1, PATIENCE_SECONDS * 1000, 1) + string(TOPIC)
    return head + struct.pack(">iii", 1, partition, len(batch)) + batch


class Writer(threading.Thread):
    """Writes to one partition, a record at a time, and notes when each is acknowledged."""

    def __init__(self, cluster: Cluster, index: int, stop: threading.Event) -> None:
        super().__init__(daemon=True)
        self.ports, self.index, self.stop = cluster.ports, index, stop
        self.known = Partition(-1, -1, [], [])
        self.acknowledged: list[float] = []

    def run(self) -> None:
        body = produce_body(self.index)
        while not self.stop.wait(RETRY_SECONDS):
            self.is_leader_unchanged()
            if self.known.leader in self.ports:
                try:
                    self.write_until_refused(body)
                except OSError:
                    continue

    def write_until_refused(self, body: bytes) -> None:
        address = (HOST, self.ports[self.known.leader])
        with socket.create_connection(address, DOUBT_SECONDS) as connection:
            while not self.stop.wait(RETRY_SECONDS):
                reply = call(connection, (0, 3), body, self.is_leader_unchanged)
                reply.count()
                reply.skip_string()
                if reply.take("8xh")[0] != 0:
                    return
                self.acknowledged.append(time.monotonic())

    def is_leader_unchanged(self) -> bool:
        """Asks the nodes in turn, until one knows of a later leader."""
        for port in self.ports.values():
            found = describe(port).get(self.index)
            if found and found.epoch > self.known.epoch:
                self.known = found
                return False
        return not self.stop.is_set()

    def longest_gap(self, since: float) -> float:
        times = self.acknowledged[:]
        return max(later - at for at, later in pairwise(times) if later > since)


def is_settled(cluster: Cluster) -> bool:
    """Whether every node says that all replicas are in sync, under their preferred leaders."""
    return all(
        view and all(len(p.isr) == len(NODES) and p.leader == p.replicas[0] for p in view.values())
        for view in map(describe, cluster.ports.values())
    )


def wait_for_writes(writers: list[Writer]) -> None:
    """Waits for two more acknowledgements each, as the first may be of an earlier request."""
    goals = [(writer, len(writer.acknowledged) + 2) for writer in writers]
    wait_until("writes", lambda: all(len(w.acknowledged) >= goal for w, goal in goals))


def inflict(cluster: Cluster, writers: list[Writer], node: int, fault: signal.Signals) -> float:
    """Gives the longest pause in writes from the signal on, then brings the node back."""
    process, other = cluster.processes[node], cluster.ports[node % len(NODES) + 1]
    began = time.monotonic()
    process.send_signal(fault)
    wait_until(
        f"node {node} to leave every ISR",
        lambda: (view := describe(other)) and all(node not in p.isr for p in view.values()),
    )
    wait_for_writes(writers)
    time.sleep(AFTERMATH_SECONDS)
    wait_for_writes(writers)
    pause = max(writer.longest_gap(began) for writer in writers)
    if fault == signal.SIGSTOP:
        process.send_signal(signal.SIGCONT)
    else:
        wait_until(f"node {node} to exit", lambda: process.poll() is not None)
        if fault == signal.SIGTERM and process.returncode != 0:
            raise Failure(f"node {node} exited with {process.returncode} after SIGTERM")
        cluster.start(node)
    return pause


def faults(options: argparse.Namespace) -> bool:
    # This only shortens the wait between faults.
    options.override.insert(0, "leader.imbalance.check.interval.seconds=1")
    pauses: dict[str, list[tuple[float, bool]]] = {name: [] for name in FAULTS}
    with running_cluster(options) as cluster, ExitStack() as stack:
        stop = threading.Event()
        stack.callback(stop.set)
        wait_until("the topic", lambda: is_settled(cluster))
        writers = [Writer(cluster, index, stop) for index in range(PARTITIONS)]
        for writer in writers:
            writer.start()
        for name in [*FAULTS] * options.rounds:
            remaining = set(NODES)
            while remaining:
                wait_until("the cluster to settle", lambda: is_settled(cluster))
                wait_for_writes(writers)
                # The quorum's leader goes first, or the lead could dodge every fault.
                leader = cluster.quorum_leader(min(remaining))
                node = leader if leader in remaining else min(remaining)
                remaining.remove(node)
                pause = inflict(cluster, writers, node, FAULTS[name][0])
                pauses[name].append((pause, node == leader))
                role = ", the quorum's leader" if node == leader else ""
                print(f"{name} of node {node}{role}: {pause:.3f} s", file=sys.stderr)
    return print_pauses(pauses)


def print_pauses(pauses: dict[str, list[tuple[float, bool]]]) -> bool:
    print("| Fault | Times | Of the quorum's leader | Median pause | Worst | Target | |")
    print("|---|--:|--:|--:|--:|--:|---|")
    verdicts = []
    for name, found in pauses.items():
        seconds, target = [pause for pause, _ in found], FAULTS[name][1]
        verdicts.append("met" if max(seconds) <= target else "missed")
        print(
            f"| {name} | {len(found)} | {sum(led for _, led in found)} "
            f"| {statistics.median(seconds):.2f} s | {max(seconds):.2f} s "
            f"| {target:g} s | {verdicts[-1]} |"
        )
    return "missed" not in verdicts


def run_lab(cluster: Cluster, seconds: float) -> dict[str, Any]:
    """One pass at the top rate, on a topic of its own. It ends early at --max-disk."""
    options, results = cluster.options, cluster.folder / "results.json"
    command = [options.penstock, "bench", "run", "--bootstrap", f"{HOST}:{cluster.ports[1]}"]
    command += ["--acks", "all", "--replicas", "3", "--partitions", "16", "--latency-at", "0"]
    command += ["--warmup", "0s", "--duration", f"{max(round(seconds), 1)}s"]
    command += ["--max-disk", options.max_disk, "--json", results, *shlex.split(options.load)]
    lab = subprocess.run(command, capture_output=True, text=True, check=False)
    if lab.returncode != 0:
        raise Failure(f"the lab failed: {lab.stderr.strip().splitlines()[-1]}")
    return dict(json.loads(results.read_text())["results"][0])


def steady(options: argparse.Namespace) -> bool:
    with running_cluster(options) as cluster:
        skipped = {node: len(cluster.log(node)) for node in NODES}
        began, loaded, records, errors = time.monotonic(), 0.0, 0, 0
        try:
            while loaded < options.minutes * 60:
                result = run_lab(cluster, options.minutes * 60 - loaded)
                loaded += result["measured_s"]
                records += result["acknowledged"]
                errors += result["errors"]
                print(f"{loaded:.0f} s: {result['records_per_s']:,.0f} records/s", file=sys.stderr)
        finally:
            events = print_events([cluster.log(node)[skipped[node] :] for node in NODES])
    print(
        f"\n{loaded:.0f} s under load, of {time.monotonic() - began:.0f} s; {records:,} records "
        f"acknowledged and read back, {records / loaded:,.0f} a second; {errors} errors."
    )
    return events == 0 and errors == 0


def print_events(logs: list[str]) -> int:
    print("| Event | Count | Target |\n|---|--:|--:|")
    total = 0
    for name, pattern in EVENTS.items():
        found = [re.findall(f"^.*{pattern}.*$", log, re.MULTILINE) for log in logs]
        # Every node announces an election, and only one each of the other events.
        count = (max if name == "quorum elections" else sum)(map(len, found))
        print(f"| {name} | {count} | 0 |")
        for node, lines in zip(NODES, found):
            for line in lines[:5]:
                print(f"node {node}: {line}", file=sys.stderr)
        total += count
    return total


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("mode", nargs="?", choices=["faults", "steady"], default="faults")
    add("--penstock", type=Path, default=TARGET / "release/penstock", help="the executable")
    add("--dir", type=Path, default=TARGET, help="where the nodes get a temporary folder")
    add("--override", action="append", default=[], metavar="KEY=VALUE", help="for every node")
    add("--rounds", type=int, default=3, help="faults: how often each node suffers each (3)")
    add("--minutes", type=float, default=10, help="steady: time under load (10)")
    add("--max-disk", default="8GiB", help="steady: the most that one topic takes (8GiB)")
    add("--load", default="", metavar="OPTIONS", help="steady: more options for the lab")
    options = parser.parse_args()
    if options.rounds < 1 or not options.minutes > 0:
        parser.error("--rounds and --minutes must be above 0")
    if not options.penstock.is_file():
        parser.error(f"there is no {options.penstock}: run cargo build --release")
    options.penstock = options.penstock.resolve()
    return options


def main() -> None:
    options = parse_options()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        is_met = (steady if options.mode == "steady" else faults)(options)
    except (Failure, OSError) as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit("error: interrupted")
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
