#!/usr/bin/env python3
"""Checks that disk, memory and open files stay flat under load with retention and compaction.

Starts brokers on 127.0.0.1 and feeds three topics at a fixed rate through kcat: one that is kept by
size, one by age, and one that is compacted, whose keys keep changing and being deleted. A group
reads them and commits often, which keeps __consumer_offsets compacting too.

The first quarter of the run is a warm-up. The run fails if a broker's median over the last quarter
is above its median over the second by more than the allowance, or if the load didn't flow.
"""

import argparse
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

MIB = 1 << 20
TICK_S = 0.05
SAMPLE_S = 0.5
PATIENCE_S = 60
LIVE_KEYS = 2000
PARTITIONS = 2
VALUE = "x" * 500

TOPICS = {
    "by-size": [f"retention.bytes={MIB}"],
    "by-age": ["retention.ms=5000"],
    "compacted": ["cleanup.policy=compact", "delete.retention.ms=1000"],
}
SETTINGS = [
    f"log.segment.bytes={MIB // 4}",
    f"log.journal.bytes={MIB}",
    "log.retention.check.interval.ms=500",
    "log.cleaner.backoff.ms=500",
    "offsets.topic.num.partitions=1",
    "offsets.topic.segment.bytes=16384",
    "group.initial.rebalance.delay.ms=0",
]
# What is measured, its unit, and the growth that is allowed: a share, and an amount besides.
MEASURES = [("disk", "MiB", 0.1, 1.0), ("memory", "MiB", 0.1, 2.0), ("open files", "", 0.1, 4.0)]

Process = subprocess.Popen[bytes]
Sample = tuple[float, float, float]


@contextmanager
def running(command: list[str], log: IO[bytes]) -> Iterator[Process]:
    environment = {"PATH": os.environ["PATH"]}
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=log, env=environment
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [stack.enter_context(server).getsockname()[1] for server in servers]


def broker_command(binary: str, folder: Path, node: int, ports: list[tuple[int, int]]) -> list[str]:
    client, controller = ports[node]
    voters = ",".join(f"{each}@127.0.0.1:{port}" for each, (_, port) in enumerate(ports))
    settings = [
        f"node.id={node}",
        f"log.dirs={folder}",
        f"listeners=PLAINTEXT://127.0.0.1:{client},CONTROLLER://127.0.0.1:{controller}",
        f"controller.quorum.voters={voters}",
        *SETTINGS,
    ]
    return [binary, "serve", *(word for each in settings for word in ("--override", each))]


def create_topics(binary: str, address: str, replicas: int) -> None:
    deadline = time.monotonic() + PATIENCE_S
    for name, configs in TOPICS.items():
        command = [binary, "topic", "create", name, "--bootstrap", address]
        command += ["--partitions", str(PARTITIONS), "--replicas", str(replicas)]
        command += [word for each in configs for word in ("--config", each)]
        while (made := subprocess.run(command, capture_output=True, check=False)).returncode != 0:
            if time.monotonic() > deadline:
                sys.exit(f"can't create {name}: {made.stderr.decode()}")
            time.sleep(0.5)


def record(number: int) -> bytes:
    """Every tenth record deletes the oldest key for good, and a new one takes its place."""
    oldest = number // 10
    if number % 10 == 9:
        return f"{oldest}:\n".encode()
    return f"{oldest + random.randrange(LIVE_KEYS)}:{VALUE}\n".encode()


def sample(broker: Process, folder: Path) -> Sample:
    disk = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                disk += Path(parent, name).stat().st_blocks * 512
    status = Path(f"/proc/{broker.pid}/status").read_text().splitlines()
    memory_kib = next(int(line.split()[1]) for line in status if line.startswith("RssAnon:"))
    return disk / MIB, memory_kib / 1024, len(os.listdir(f"/proc/{broker.pid}/fd"))


def stored(address: str, topic: str) -> int:
    """How many records the topic has ever taken."""
    asked = [word for index in range(PARTITIONS) for word in ("-t", f"{topic}:{index}:-1")]
    answer = subprocess.check_output(["kcat", "-b", address, "-Q", *asked], timeout=PATIENCE_S)
    return sum(int(line.split()[-1]) for line in answer.splitlines())


def soak(options: argparse.Namespace, work: Path, log: IO[bytes]) -> list[list[Sample]]:
    """Gives each broker's samples."""
    free = free_ports(2 * options.brokers)
    ports = list(zip(free[::2], free[1::2], strict=True))
    address = f"127.0.0.1:{ports[0][0]}"
    folders = [work / str(node) for node in range(options.brokers)]
    samples: list[list[Sample]] = [[] for _ in folders]
    with ExitStack() as stack:

        def start(*command: str) -> Process:
            return stack.enter_context(running(list(command), log))

        brokers = [
            start(*broker_command(options.binary, folder, node, ports))
            for node, folder in enumerate(folders)
        ]
        create_topics(options.binary, address, options.brokers)
        kcat = ["kcat", "-b", address]
        producing = ["-P", "-K:", "-Z", "-X", "enable.idempotence=true", "-X", "linger.ms=20"]
        producers = [start(*kcat, *producing, "-t", topic) for topic in TOPICS]
        consumer = start(*kcat, "-q", "-G", "soak", "-X", "auto.commit.interval.ms=100", *TOPICS)

        began, sent = time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < options.minutes * 60:
            if any(each.poll() is not None for each in (*brokers, *producers, consumer)):
                sys.exit("a broker or a client exited")
            due = int(elapsed * options.rate / len(TOPICS))
            lines, sent = b"".join(map(record, range(sent, due))), due
            for producer in producers:
                assert producer.stdin is not None
                producer.stdin.write(lines)
                producer.stdin.flush()
            if elapsed >= len(samples[0]) * SAMPLE_S:
                for own, broker, folder in zip(samples, brokers, folders, strict=True):
                    own.append(sample(broker, folder))
            time.sleep(TICK_S)
        for topic in TOPICS:
            count = stored(address, topic)
            print(f"{topic}: {count} records stored of {sent} sent")
            if count < 0.9 * sent:
                sys.exit("the load didn't flow")
    return samples


def is_flat(node: int, samples: list[Sample]) -> bool:
    quarter, flat = len(samples) // 4, True
    for index, (name, unit, share, amount) in enumerate(MEASURES):
        early, late = (
            statistics.median(each[index] for each in part)
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        grew = late > early * (1 + share) + amount
        verdict = "GREW" if grew else "flat"
        print(f"broker {node}  {name:10} {early:7.1f} -> {late:7.1f} {unit:3}  {verdict}")
        flat &= not grew
    return flat


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    default_binary = Path(__file__).resolve().parents[2] / "target/release/penstock"
    parser.add_argument("--binary", default=str(default_binary), help="default: the release build")
    parser.add_argument("--minutes", type=float, default=20, help="at least 1 (default: 20)")
    parser.add_argument("--rate", type=int, default=1500, help="records a second (default: 1500)")
    parser.add_argument("--brokers", type=int, default=3, choices=(1, 3), help="default: 3")
    parser.add_argument("--set", action="append", default=[], help="a broker's KEY=VALUE")
    options = parser.parse_args()
    if options.minutes < 1 or options.rate < 1:
        parser.error("--minutes and --rate must be at least 1")
    SETTINGS.extend(options.set)

    with tempfile.TemporaryDirectory(prefix="penstock-soak-") as work:
        path = Path(work, "log")
        try:
            with path.open("ab") as log:
                samples = soak(options, Path(work), log)
        except BaseException:
            print(*path.read_text().splitlines()[-40:], sep="\n", file=sys.stderr)
            raise
    verdicts = [is_flat(node, own) for node, own in enumerate(samples)]
    if not all(verdicts):
        sys.exit("something grew")


if __name__ == "__main__":
    main()
