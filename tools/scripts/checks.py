"""What the scripts that check clients share: a cluster, programs to talk to, and assertions.

Every process is started on an ExitStack, which ends it, and shows its log if a check failed.
"""

import argparse
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from brokers import KAFKA, TARGET, Failure, free_port, is_serving

PATIENCE_S = 240
LOG_LINES_SHOWN = 100
JAVA = [str(KAFKA), "tool"]
# Clients warn of every connection that a kill breaks.
JAVA_ENV = {"KAFKA_LOG_LEVEL": "ERROR", "KAFKA_QUICK": "1", **os.environ}
PROTOCOLS = ["PLAINTEXT:PLAINTEXT", "CONTROLLER:PLAINTEXT", "SASL_PLAINTEXT:SASL_PLAINTEXT"]
QUICK_START = [
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
    "group.initial.rebalance.delay.ms=0",
]
# For checks that kill no node, so that a busy machine causes no failover.
NO_FAILOVER = "broker.session.timeout.ms=60000"

Command = Sequence[str | Path]
T = TypeVar("T")


def expect(what: str, expected: T, actual: T) -> None:
    if actual != expected:
        raise Failure(f"{what}: expected {expected!r:.2000}, got {actual!r:.2000}")
    print(f"ok: {what}", flush=True)


def eventually(what: str, expected: T, look: Callable[[], T]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while (actual := look()) != expected and time.monotonic() < deadline:
        time.sleep(0.2)
    expect(what, expected, actual)


def show_log(log: Path) -> None:
    lines = log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
    print(f"---- the end of {log.name} ----", *lines, sep="\n", file=sys.stderr)


class Server:
    """A process that runs until it is killed, with its output in a file."""

    def __init__(
        self, stack: ExitStack, log: Path, command: Command, env: dict[str, str] | None = None
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=env)
        stack.push(self.clean_up)

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise Failure(f"{self.log.stem} exited with status {self.process.returncode}")

    def await_serving(self, port: int) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not is_serving(port):
            self.check_alive()
            if time.monotonic() > deadline:
                raise Failure(f"{self.log.stem} did not start")
            time.sleep(0.05)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def clean_up(self, failure: type[BaseException] | None, *_: object) -> None:
        self.kill()
        if failure:
            show_log(self.log)


class Cluster:
    """Penstock nodes on 127.0.0.1. `logins` gives each a SASL_PLAINTEXT listener as well."""

    def __init__(
        self,
        stack: ExitStack,
        penstock: Path,
        size: int,
        settings: Sequence[str] = (),
        logins: bool = False,
    ) -> None:
        self.stack = stack
        self.penstock = penstock
        self.settings = [*QUICK_START, *settings]
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        names = ["PLAINTEXT", "CONTROLLER", *(["SASL_PLAINTEXT"] if logins else [])]
        self.ports = {node: {name: free_port() for name in names} for node in range(1, size + 1)}
        self.bootstrap = self.addresses("PLAINTEXT")
        self.nodes: dict[int, Server] = {}
        self.start(*self.ports)

    def addresses(self, listener: str) -> str:
        return ",".join(f"127.0.0.1:{ports[listener]}" for ports in self.ports.values())

    def start(self, *nodes: int) -> None:
        voters = (f"{node}@127.0.0.1:{ports['CONTROLLER']}" for node, ports in self.ports.items())
        quorum = ",".join(voters)
        for node in nodes:
            listeners = (f"{name}://127.0.0.1:{port}" for name, port in self.ports[node].items())
            settings = [
                *self.settings,
                f"node.id={node}",
                "listener.security.protocol.map=" + ",".join(PROTOCOLS),
                f"listeners={','.join(listeners)}",
                f"controller.quorum.voters={quorum}",
                f"log.dirs={self.folder}/{node}",
            ]
            words = (word for setting in settings for word in ("--override", setting))
            log = self.folder / f"node-{node}.log"
            # An empty environment keeps the caller's PENSTOCK_* settings out.
            self.nodes[node] = Server(self.stack, log, [self.penstock, "serve", *words], env={})
        for node in nodes:
            self.nodes[node].await_serving(self.ports[node]["PLAINTEXT"])

    def check_alive(self) -> None:
        for node in self.nodes.values():
            node.check_alive()

    def kill(self, node: int) -> None:
        self.nodes.pop(node).kill()

    def command(self, *words: str, text: str = "") -> str:
        return run_penstock(self.penstock, self.bootstrap, *words, text=text)


def run_penstock(penstock: Path, bootstrap: str, *words: str, text: str = "") -> str:
    options = ["--bootstrap", bootstrap, "--timeout", f"{PATIENCE_S // 2}s"]
    command: Command = [penstock, *words, *options]
    return subprocess.check_output(command, input=text, text=True, timeout=PATIENCE_S)


class Dialogue:
    """A program that answers a line with a line, and ends when its input does."""

    def __init__(self, stack: ExitStack, name: str, command: Command) -> None:
        self.name = name
        self.unheard = bytearray()
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=JAVA_ENV
        )
        stack.callback(self.end)

    def speaks_within(self, seconds: float) -> bool:
        assert self.process.stdout
        return b"\n" in self.unheard or any(select.select([self.process.stdout], [], [], seconds))

    def hear(self) -> str:
        assert self.process.stdout
        while b"\n" not in self.unheard:
            if not self.speaks_within(PATIENCE_S):
                raise Failure(f"'{self.name}' gave no answer")
            if not (more := self.process.stdout.read(1 << 16)):
                raise Failure(f"'{self.name}' failed")
            self.unheard += more
        line, _, self.unheard = self.unheard.partition(b"\n")
        return line.decode().strip()

    def tell(self, command: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(f"{command}\n".encode())

    def ask(self, command: str) -> str:
        self.tell(command)
        return self.hear()

    def kill(self) -> None:
        if self.process.poll() is not None:
            raise Failure(f"'{self.name}' failed")
        self.end()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()


def run_checks(description: str, *checks: Callable[[ExitStack, Path], None]) -> None:
    """A script's main function. Each check gets a stack of its own, and the binary."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("penstock", nargs="?", type=Path, default=TARGET / "debug/penstock")
    penstock = parser.parse_args().penstock.resolve()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for check in checks:
            with ExitStack() as stack:
                check(stack, penstock)
    except (Failure, OSError, subprocess.SubprocessError) as failure:
        sys.exit(f"{parser.prog}: {failure}")
