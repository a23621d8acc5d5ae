#!/usr/bin/env python3
"""Compares Penstock with Apache Kafka 4.4.0, and prints the figures as a Markdown table.

Both brokers get the same load generator, disk, topic settings and durability. Each is warmed up
on a workload before it is measured on it, runs alternate between them, and each run's data is
off the disk before the next begins. Every figure is a median with its range.
Build first: cargo build --release.
"""

import argparse
import json
import os
import platform
import shlex
import signal
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
KAFKA = ROOT / "tools/scripts/kafka.sh"
BROKERS = {"penstock": "Penstock", "kafka": "Kafka 4.4.0"}
IDLE_SECONDS = 3

SHARED = "--acks 1 --record-size 1024 --partitions 16 --flush-messages never --latency-at 0"
LOADS = {
    "small": f"{SHARED} --batch-records 1 --producers 32 --consumers 0",
    "bulk": f"{SHARED} --batch-records 128 --producers 4 --consumers 1",
}
WORKLOADS = [*LOADS, "footprint"]


@dataclass(frozen=True)
class Figure:
    """A row of the table. A target is a least ratio to Kafka, or a most for Penstock alone."""

    workload: str
    name: str
    least_ratio: float | None = None
    most: float | None = None


FIGURES = [
    Figure("small", "records per CPU-second", least_ratio=3),
    Figure("small", "records a second"),
    Figure("small", "resident MiB"),
    Figure("bulk", "MB per CPU-second", least_ratio=1.5),
    Figure("bulk", "MB a second"),
    Figure("bulk", "resident MiB"),
    Figure("footprint", "ms until serving", most=300),
    Figure("footprint", "resident MiB", most=40),
    Figure("footprint", "idle CPU, % of a core"),
]

# One dictionary of figures per run, by workload and broker.
Samples = defaultdict[tuple[str, str], list[dict[str, float]]]


class Failure(Exception):
    """A run that gives no figure."""


@dataclass
class Node:
    """A broker that is serving."""

    process: subprocess.Popen[bytes]
    port: int
    start_seconds: float


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_serving(port: int) -> bool:
    """Whether a Metadata request (version 1, no topics) is answered with a broker in it."""
    request = struct.pack(">ihhihi", 14, 3, 1, 1, -1, 0)
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
            connection.sendall(request)
            with connection.makefile("rb") as reader:
                reply = reader.read(12)
    except OSError:
        return False
    return len(reply) == 12 and struct.unpack(">iii", reply)[2] > 0


def serve_command(broker: str, penstock: Path, folder: Path, port: int) -> list[str]:
    if broker == "kafka":
        # Kafka otherwise keeps a deleted topic's files for a minute, and they fill the disk.
        settings = ["log.segment.delete.delay.ms=100", "log.initial.task.delay.ms=100"]
        return [str(KAFKA), "serve", str(folder), str(port), *settings]
    settings = [f"listeners=PLAINTEXT://127.0.0.1:{port}", f"log.dirs={folder}/data"]
    return [str(penstock), "serve", *(word for s in settings for word in ("--override", s))]


@contextmanager
def serving(broker: str, penstock: Path, folder: Path) -> Iterator[Node]:
    port = free_port()
    log = folder / "log"
    began = time.monotonic()
    with log.open("wb") as output:
        command = serve_command(broker, penstock, folder, port)
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        while not is_serving(port):
            waited = time.monotonic() - began
            if process.poll() is not None or waited > 120:
                raise Failure(f"{broker} did not start:\n{log.read_text(errors='replace')[-2000:]}")
            time.sleep(max(0.001, waited / 100))
        yield Node(process, port, time.monotonic() - began)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def scratch(options: argparse.Namespace) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="penstock-compare-", dir=options.dir)


def await_deletion(folder: Path) -> None:
    """Waits until a run's topic is off the disk, so that the next run doesn't pay for that."""
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        files = (Path(path, name) for path, _, names in os.walk(folder) for name in names)
        try:
            if sum(file.stat().st_blocks * 512 for file in files) < 64 << 20:
                break
        except FileNotFoundError:
            pass
        time.sleep(0.1)
    os.sync()


def load_once(
    options: argparse.Namespace, workload: str, node: Node, folder: Path
) -> dict[str, float]:
    results = folder / "results.json"
    command = [str(options.penstock), "bench", "run", *LOADS[workload].split()]
    command += ["--bootstrap", f"127.0.0.1:{node.port}", "--broker-pid", str(node.process.pid)]
    command += ["--duration", f"{round(options.duration * 1000)}ms", "--max-disk", options.max_disk]
    command += ["--json", str(results)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise Failure(f"{shlex.join(command)} failed:\n{run.stdout}{run.stderr}")
    await_deletion(folder)
    report: dict[str, Any] = json.loads(results.read_text())
    for warning in report["warnings"]:
        print(f"  warning: {warning}", file=sys.stderr)
    result = report["results"][0]
    cost = result["broker"]
    if result["errors"] or not cost["records_per_cpu_s"]:
        raise Failure(f"{shlex.join(command)} gave no clean figure:\n{run.stdout}{run.stderr}")
    return {
        "records per CPU-second": cost["records_per_cpu_s"],
        "records a second": result["records_per_s"],
        "MB per CPU-second": cost["bytes_per_cpu_s"] / 1e6,
        "MB a second": result["bytes_per_s"] / 1e6,
        "resident MiB": cost["resident_bytes"] / 2**20,
    }


def turns(options: argparse.Namespace) -> Iterator[tuple[int, str]]:
    for run in range(1, options.runs + 1):
        for broker in options.brokers:
            yield run, broker


def record(samples: Samples, workload: str, broker: str, run: int, found: dict[str, float]) -> None:
    samples[workload, broker].append(found)
    shown = [f"{number(found[f.name])} {f.name}" for f in FIGURES if f.workload == workload]
    print(f"{workload}, {broker}, run {run}: {'; '.join(shown)}", file=sys.stderr)


def measure_load(options: argparse.Namespace, workload: str, samples: Samples) -> None:
    with ExitStack() as stack:
        nodes: dict[str, tuple[Node, Path]] = {}
        for broker in options.brokers:
            print(f"{workload}, {broker}: warming up", file=sys.stderr)
            folder = Path(stack.enter_context(scratch(options)))
            node = stack.enter_context(serving(broker, options.penstock, folder))
            nodes[broker] = node, folder
            # In several rounds, since the disk limit may cut any one of them short.
            deadline = time.monotonic() + options.warmup
            load_once(options, workload, node, folder)
            while broker == "kafka" and time.monotonic() < deadline:
                load_once(options, workload, node, folder)
        for run, broker in turns(options):
            found = load_once(options, workload, *nodes[broker])
            record(samples, workload, broker, run, found)


def cpu_seconds(pid: int) -> float:
    """Reads the process's CPU clock, which is finer than the ticks in /proc."""
    scheduler_clock = 2
    return time.clock_gettime(~pid << 3 | scheduler_clock)


def footprint_once(options: argparse.Namespace, broker: str) -> dict[str, float]:
    with scratch(options) as name:
        if broker == "kafka":
            # Formatting is a separate step for Kafka, and no part of its start.
            subprocess.run([KAFKA, "format", name], capture_output=True, check=True)
        with serving(broker, options.penstock, Path(name)) as node:
            pid = node.process.pid
            time.sleep(IDLE_SECONDS)
            before = cpu_seconds(pid)
            time.sleep(IDLE_SECONDS)
            pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
            return {
                "ms until serving": node.start_seconds * 1000,
                "resident MiB": pages * os.sysconf("SC_PAGE_SIZE") / 2**20,
                "idle CPU, % of a core": (cpu_seconds(pid) - before) / IDLE_SECONDS * 100,
            }


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table_row(figure: Figure, brokers: list[str], samples: Samples) -> list[str]:
    cells = [f"`{figure.workload}`", figure.name]
    medians = {}
    for broker in brokers:
        values = [run[figure.name] for run in samples[figure.workload, broker]]
        medians[broker] = statistics.median(values)
        cells.append(f"{number(medians[broker])} ({number(min(values))} to {number(max(values))})")
    ours, theirs = medians.get("penstock"), medians.get("kafka")
    ratio = ours / theirs if ours is not None and theirs else None
    target, met = "", None
    if figure.least_ratio is not None:
        target = f"≥ {figure.least_ratio:g}×"
        met = None if ratio is None else ratio >= figure.least_ratio
    elif figure.most is not None:
        target = f"≤ {figure.most:g}"
        met = None if ours is None else ours <= figure.most
    verdict = {None: "", True: ", met", False: ", missed"}[met]
    return [*cells, "" if ratio is None else f"{ratio:.3g}×", target + verdict]


def print_table(options: argparse.Namespace, workloads: list[str], samples: Samples) -> None:
    titles = ["Workload", "Figure", *(BROKERS[b] for b in options.brokers), "Ratio", "Target"]
    rows = [table_row(f, options.brokers, samples) for f in FIGURES if f.workload in workloads]
    for cells in [titles, ["---"] * len(titles), *rows]:
        print(f"| {' | '.join(cells)} |")
    print(
        f"\nMedian (least to most) of {options.runs} runs; ratios are Penstock to Kafka. "
        f"Load was measured for up to {options.duration:g} s a run, on "
        f"{len(os.sched_getaffinity(0))} cores shared with the generator, "
        f"under Linux {platform.release()}."
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--workloads", default=",".join(WORKLOADS), help="which to run")
    add("--brokers", default=",".join(BROKERS), help="which to measure")
    add("--runs", type=int, default=5, help="runs of each workload on each broker")
    add("--duration", type=float, default=5, help="measured seconds of load in a run")
    add("--warmup", type=float, default=40, help="seconds of load that warm the JVM")
    add("--max-disk", default="8GiB", help="the most that one run writes")
    add("--dir", type=Path, default=TARGET, help="a folder on the disk to use")
    add("--penstock", type=Path, default=TARGET / "release/penstock", help="the executable")
    options = parser.parse_args()
    for option, known in [("workloads", WORKLOADS), ("brokers", list(BROKERS))]:
        chosen = list(dict.fromkeys(getattr(options, option).split(",")))
        if not set(chosen) <= set(known):
            parser.error(f"--{option} takes a list from {','.join(known)}")
        setattr(options, option, chosen)
    if options.runs < 1 or options.duration < 0.1:
        parser.error("--runs must be at least 1, and --duration at least 0.1")
    if not options.dir.is_dir():
        parser.error(f"--dir {options.dir} is not a folder")
    if not options.penstock.is_file():
        parser.error(f"{options.penstock} is missing: run cargo build --release")
    options.penstock = options.penstock.resolve()
    return options


def main() -> int:
    options = parse_options()
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    samples: Samples = defaultdict(list)
    finished: list[str] = []
    try:
        if "kafka" in options.brokers:
            subprocess.run([KAFKA, "fetch"], check=True)
        for workload in options.workloads:
            if workload in LOADS:
                measure_load(options, workload, samples)
            else:
                for run, broker in turns(options):
                    record(samples, workload, broker, run, footprint_once(options, broker))
            finished.append(workload)
    except (Failure, subprocess.CalledProcessError, KeyboardInterrupt) as failure:
        print(f"error: {str(failure) or 'interrupted'}", file=sys.stderr)
    if finished:
        print_table(options, finished, samples)
    return 0 if finished == options.workloads else 1


if __name__ == "__main__":
    sys.exit(main())
