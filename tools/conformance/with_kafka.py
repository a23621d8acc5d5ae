"""Runs the checks that need Apache Kafka against one node of it, which takes long to start.

usage: with_kafka.py BINARY differential|mirror...
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import mirror
from brokers import KAFKA, ROOT, Failure, free_port
from checks import JAVA_ENV, Server

SETTINGS = ROOT / "tools/tests/differential/kafka.properties"


def start_kafka(stack: ExitStack) -> str:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    port = free_port()
    settings = re.findall(r"(?m)^\w.*", SETTINGS.read_text())
    command = [str(KAFKA), "serve", str(folder), str(port), *settings]
    Server(stack, folder / "kafka.log", command, JAVA_ENV).await_serving(port)
    return f"127.0.0.1:{port}"


def main(penstock: str, *parts: str) -> None:
    with ExitStack() as stack:
        kafka = start_kafka(stack)
        # This goes first, since it compares lists of all that the two brokers have.
        if "differential" in parts:
            # With --workspace, cargo reuses what `cargo test --workspace` has built.
            command = ["cargo", "test", "--locked", "--workspace", "--test", "differential"]
            env = {**os.environ, "PENSTOCK_TEST_KAFKA": kafka}
            subprocess.run([*command, "--", "--nocapture"], cwd=ROOT, env=env, check=True)
        if "mirror" in parts:
            mirror.check(stack, Path(penstock), kafka)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main(*sys.argv[1:])
    except (Failure, OSError, subprocess.SubprocessError) as failure:
        sys.exit(f"with_kafka.py: {failure}")
