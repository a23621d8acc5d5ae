"""What the scripts that start brokers on 127.0.0.1 share: paths, free ports and a probe."""

import errno
import os
import random
import socket
import struct
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
KAFKA = ROOT / "tools/scripts/kafka.sh"


class Failure(Exception):
    """A check that failed, or could not be made."""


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
