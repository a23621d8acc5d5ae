#!/usr/bin/env python3
"""Measures a large consumer group on Penstock and Apache Kafka 4.4.0, as a Markdown table.

In each run, all members of a new group join at once. The group has settled when every partition
has exactly one owner and the shares are even. Then every member commits its partitions, again and
again. Kafka is measured both syncing each commit before it answers, as Penstock does, and with its
default of not syncing. The JVMs are warmed first, and runs alternate between the brokers.
Build first: cargo build --release.
"""

import argparse
import asyncio
import os
import platform
import signal
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from brokers import (
    KAFKA,
    TARGET,
    Failure,
    cpu_seconds,
    free_port,
    is_serving,
    number,
    scratch,
    serve_command,
)
from group_load import HEARTBEAT_MS, PATIENCE_S, PROTOCOLS, Group, Topic, create_topic

# With the default timers, settling would measure little but those.
SETTINGS = [
    "group.initial.rebalance.delay.ms=0",
    f"group.consumer.heartbeat.interval.ms={HEARTBEAT_MS}",
    f"group.consumer.min.heartbeat.interval.ms={HEARTBEAT_MS}",
    "group.consumer.assignment.interval.ms=0",
]
# The title, program and settings of each broker.
BROKERS = {
    "penstock": ("Penstock", "penstock", SETTINGS),
    "kafka-sync": ("Kafka, syncing", "kafka", [*SETTINGS, "log.flush.interval.messages=1"]),
    "kafka": ("Kafka, not syncing", "kafka", SETTINGS),
}
FIGURES = ["ms to settle", "commits a second", "commits per broker CPU-second", "generator CPU, %"]

# The figures of each run, by protocol and broker.
Samples = defaultdict[tuple[str, str], list[list[float]]]


@contextmanager
def serving(options: argparse.Namespace, broker: str) -> Iterator[tuple[int, Topic]]:
    """Yields the broker's process id and its topic."""
    _, program, settings = BROKERS[broker]
    with scratch(options) as name:
        port, log = free_port(), Path(name, "log")
        command = serve_command(program, options.penstock, Path(name), port)
        for setting in settings:
            command += [setting] if program == "kafka" else ["--override", setting]
        with log.open("wb") as out:
            process = subprocess.Popen(command, stdout=out, stderr=out, start_new_session=True)
        try:
            deadline = time.monotonic() + 120
            while not is_serving(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    ending = log.read_text(errors="replace")[-2000:]
                    raise Failure(f"{broker} did not start:\n{ending}")
                time.sleep(0.1)
            yield process.pid, asyncio.run(create_topic(port, b"load", options.partitions))
        finally:
            # Its data is about to go, so it needs no clean stop.
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def run_once(options: argparse.Namespace, protocol: str, pid: int, topic: Topic) -> list[float]:
    with closing(Group(topic, protocol, options.members)) as group:
        settling = asyncio.run(asyncio.wait_for(group.settle(), PATIENCE_S))
        theirs, ours = cpu_seconds(pid), time.process_time()
        commits, seconds = group.commit_for(options.duration)
        theirs, ours = cpu_seconds(pid) - theirs, time.process_time() - ours
        asyncio.run(asyncio.wait_for(group.check_and_leave(), PATIENCE_S))
    # What Kafka left unsynced must not be written during another broker's run.
    os.sync()
    return [settling * 1000, commits / seconds, commits / theirs, ours / seconds * 100]


def measure(options: argparse.Namespace) -> Samples:
    samples: Samples = defaultdict(list)
    with ExitStack() as stack:
        nodes = {}
        for broker in options.brokers:
            print(f"{broker}: warming up", file=sys.stderr)
            nodes[broker] = stack.enter_context(serving(options, broker))
            # The first run also waits for the partitions to be made.
            run_once(options, "classic", *nodes[broker])
            deadline = time.monotonic() + (0 if broker == "penstock" else options.warmup)
            while time.monotonic() < deadline:
                for protocol in PROTOCOLS:
                    run_once(options, protocol, *nodes[broker])
        for run in range(1, options.runs + 1):
            for protocol in PROTOCOLS:
                for broker, node in nodes.items():
                    found = run_once(options, protocol, *node)
                    samples[protocol, broker].append(found)
                    shown = "; ".join(f"{number(v)} {f}" for v, f in zip(found, FIGURES))
                    print(f"{protocol}, {broker}, run {run}: {shown}", file=sys.stderr)
    return samples


def print_table(options: argparse.Namespace, samples: Samples) -> None:
    titles = ["Protocol", "Figure", *(BROKERS[broker][0] for broker in options.brokers)]
    rows = [titles, ["---"] * len(titles)]
    for protocol in PROTOCOLS:
        for index, figure in enumerate(FIGURES):
            rows.append([f"`{protocol}`", figure])
            for broker in options.brokers:
                values = [run[index] for run in samples[protocol, broker]]
                median, least, most = (number(of(values)) for of in (statistics.median, min, max))
                rows[-1].append(f"{median} ({least} to {most})")
    for cells in rows:
        print(f"| {' | '.join(cells)} |")
    print(
        f"\nMedian (least to most) of {options.runs} runs of {options.members:,} members over "
        f"{options.partitions:,} partitions on one node, with heartbeats every {HEARTBEAT_MS} ms "
        "and no initial delay. A commit is one request for all of a member's partitions. Commits "
        f"were measured for {options.duration:g} s a run, on {len(os.sched_getaffinity(0))} cores "
        f"shared with the generator, which can use one, under Linux {platform.release()}."
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--brokers", nargs="+", choices=BROKERS, default=list(BROKERS), help="which to measure")
    add("--members", type=int, default=200, help="members of the group")
    add("--partitions", type=int, default=1000, help="partitions of the topic")
    add("--runs", type=int, default=5, help="runs of each protocol on each broker")
    add("--duration", type=float, default=2, help="seconds of commits in a run")
    add("--warmup", type=float, default=25, help="seconds of runs that warm each JVM")
    add("--dir", type=Path, default=TARGET, help="a folder on the disk to use")
    add("--penstock", type=Path, default=TARGET / "release/penstock", help="the executable")
    options = parser.parse_args()
    options.brokers = list(dict.fromkeys(options.brokers))
    if options.runs < 1 or options.duration < 0.1:
        parser.error("--runs must be at least 1, and --duration at least 0.1")
    if not 1 <= options.members <= options.partitions:
        parser.error("--members must be from 1 to --partitions")
    if not options.dir.is_dir():
        parser.error(f"--dir {options.dir} is not a folder")
    if "penstock" in options.brokers and not options.penstock.is_file():
        parser.error(f"{options.penstock} is missing: run cargo build --release")
    options.penstock = options.penstock.resolve()
    return options


def main() -> int:
    options = parse_options()
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        if options.brokers != ["penstock"]:
            subprocess.run([KAFKA, "fetch"], check=True)
        print_table(options, measure(options))
    except (Failure, OSError, subprocess.CalledProcessError, KeyboardInterrupt) as failure:
        print(f"error: {str(failure) or type(failure).__name__}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
