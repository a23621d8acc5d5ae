"""Runs the tests of franz-go's package kgo against three nodes, and counts the outcomes.

Some of them dial fixed ports, so `run` gives this script a network of its own.
KGO_TEST_RECORDS sets the records of each long test, and KGO_TEST_RUN a pattern of tests to run.

Test848RegexBrokerResolves can fail by a race of its own: it stops reading once it has records of
two topics, and __consumer_offsets may be one of them.
"""

import fcntl
import os
import re
import socket
import struct
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from checks import NO_FAILOVER, Cluster, Server, expect, run_checks
from installed import BUILT

USER, PASSWORD = "franz", "secret"
SETTINGS = ["sasl.enabled.mechanisms=SCRAM-SHA-256", NO_FAILOVER]


def raise_loopback() -> None:
    set_flags, up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


def check(stack: ExitStack, penstock: Path) -> None:
    raise_loopback()
    cluster = Cluster(stack, penstock, 3, SETTINGS, logins=True)
    cluster.command("user", "set", USER, text=PASSWORD)
    env = os.environ | {
        "KGO_SEEDS": cluster.bootstrap,
        "KGO_TEST_RF": "3",
        "KGO_TEST_SCRAM": f"{USER}:{PASSWORD}",
        "KGO_TEST_SCRAM_SEEDS": cluster.addresses("SASL_PLAINTEXT"),
    }
    log = BUILT / "franz-go.log"
    log.unlink(missing_ok=True)
    options = ["-test.v", "-test.timeout=30m", f"-test.run={env.get('KGO_TEST_RUN', '')}"]
    status = Server(stack, log, [BUILT / "kgo.test", *options], env).process.wait()
    outcomes = re.findall(r"(?m)^( *)--- (PASS|FAIL|SKIP): (\S+)", log.read_text(errors="replace"))
    for _, outcome, name in outcomes:
        if outcome != "PASS":
            print(outcome, name)
    for kind, nested in (("tests", False), ("subtests", True)):
        count = Counter(outcome for indent, outcome, _ in outcomes if bool(indent) == nested)
        print(f"{kind}: {count['PASS']} passed, {count['FAIL']} failed, {count['SKIP']} skipped")
    cluster.check_alive()
    expect(f"the exit status of franz-go's tests, whose output is in {log}", 0, status)


if __name__ == "__main__":
    run_checks(__doc__, check)
