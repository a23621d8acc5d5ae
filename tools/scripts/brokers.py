"""Starts Penstock or Apache Kafka on 127.0.0.1 for the scripts that measure them side by side."""

import argparse
import errno
import os
import random
import socket
import struct
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
KAFKA = ROOT / "tools/scripts/kafka.sh"


class Failure(Exception):
    """A run that gives no figure."""


def free_port() -> int:
    """A port below the kernel's ephemeral range, so that no client takes it while a node is down.

    It stays this process's own: the name of an abstract socket keeps other scripts from it.
    """
    while True:
        port = random.SystemRandom().randrange(10000, 20000)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0penstock-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            claim.detach()
            return port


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


def scratch(options: argparse.Namespace) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="penstock-compare-", dir=options.dir)


def cpu_seconds(pid: int) -> float:
    """Reads the process's CPU clock, which is finer than the ticks in /proc."""
    scheduler_clock = 2
    return time.clock_gettime(~pid << 3 | scheduler_clock)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
