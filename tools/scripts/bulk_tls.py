#!/usr/bin/env python3
"""Measures the `bulk` workload over TLS on Penstock and Apache Kafka 4.4.0, as a Markdown table.

Both get the same certificate and load generator. The JVM is warmed first, runs alternate, and the
broker that isn't being measured is frozen. Needs openssl. Build first: cargo build --release.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from brokers import TARGET, Failure, free_port, number, scratch, serve_command

BULK = "--acks 1 --partitions 16 --batch-records 128 --flush-messages never --latency-at 0"
CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bulk "
    "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 -keyout - -out -"
)
FIGURES = ("MB per CPU-second", "MB a second")
START_S = 120


def start(
    stack: ExitStack, options: argparse.Namespace, broker: str, folder: Path
) -> tuple[int, int]:
    """Gives the broker's process id and port."""
    port, settings = (
        free_port(),
        [
            "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name=PLAINTEXT",
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={folder}/both.pem",
            "ssl.truststore.type=PEM",
            f"ssl.truststore.location={folder}/both.pem",
            "ssl.cipher.suites=TLS_AES_128_GCM_SHA256",
        ],
    )
    command = serve_command(broker, options.penstock, folder / broker, port)
    if broker == "kafka":
        # Or a freeze would have it fenced.
        command += [*settings, "broker.session.timeout.ms=3600000"]
    else:
        command += [f"--override={setting}" for setting in settings]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    stack.callback(child.wait)
    stack.callback(child.kill)
    probe = [options.penstock, "topic", "list", *client(folder, port)]
    deadline = time.monotonic() + START_S
    while subprocess.run(probe, capture_output=True, check=False).returncode != 0:
        if child.poll() is not None or time.monotonic() > deadline:
            raise Failure(f"{broker} did not start")
        time.sleep(0.2)
    return child.pid, port


def client(folder: Path, port: int) -> list[str]:
    return ["--bootstrap", f"127.0.0.1:{port}", "--command-config", f"{folder}/client.properties"]


def run_once(options: argparse.Namespace, folder: Path, pid: int, port: int) -> tuple[float, float]:
    result = folder / "result.json"
    command = [options.penstock, "bench", "run", *BULK.split(), *client(folder, port)]
    command += ["--duration", options.duration, "--broker-pid", str(pid), "--json", result]
    os.kill(pid, signal.SIGCONT)
    subprocess.run(command, capture_output=True, check=True)
    # Deleting the topic is no part of the next run.
    time.sleep(1)
    os.sync()
    os.kill(pid, signal.SIGSTOP)
    row = json.loads(result.read_text())["results"][0]
    return row["broker"]["bytes_per_cpu_s"] / 1e6, row["bytes_per_s"] / 1e6


def measure(options: argparse.Namespace, folder: Path) -> dict[str, list[tuple[float, float]]]:
    (folder / "both.pem").write_bytes(
        subprocess.run(CERTIFICATE.split(), capture_output=True, check=True).stdout
    )
    trust = f"security.protocol=SSL\nssl.truststore.location={folder}/both.pem\n"
    (folder / "client.properties").write_text(trust)
    with ExitStack() as stack:
        nodes = {broker: start(stack, options, broker, folder) for broker in ("penstock", "kafka")}
        deadline = time.monotonic() + options.warmup
        while time.monotonic() < deadline:
            run_once(options, folder, *nodes["kafka"])
        samples: dict[str, list[tuple[float, float]]] = {broker: [] for broker in nodes}
        for _ in range(options.runs):
            for broker, node in nodes.items():
                samples[broker].append(run_once(options, folder, *node))
                print(broker, *map(number, samples[broker][-1]), file=sys.stderr)
    return samples


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--runs", type=int, default=5, help="runs on each broker")
    add("--duration", default="2s", help="the measured time of a run")
    add("--warmup", type=float, default=60, help="seconds of runs that warm the JVM")
    add("--dir", type=Path, default=TARGET, help="a folder on the disk to use")
    add("--penstock", type=Path, default=TARGET / "release/penstock", help="the executable")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with scratch(options) as folder:
            samples = measure(options, Path(folder).resolve())
    except (Failure, OSError, subprocess.CalledProcessError, KeyboardInterrupt) as failure:
        print(f"error: {failure!r} {getattr(failure, 'stderr', '')}", file=sys.stderr)
        return 1
    print("| Figure | Penstock | Kafka | Ratio |\n|---|--:|--:|--:|")
    for index, figure in enumerate(FIGURES):
        ours, theirs = ([run[index] for run in runs] for runs in samples.values())
        cells = [
            f"{number(statistics.median(it))} ({number(min(it))} to {number(max(it))})"
            for it in (ours, theirs)
        ]
        ratio = statistics.median(ours) / statistics.median(theirs)
        print(f"| {figure} | {' | '.join(cells)} | {ratio:.2f}× |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
