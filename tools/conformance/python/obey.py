"""The loop of the Python programs that clients.py drives, which describes the commands."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

RETENTION = "retention.ms"
Headers = list[tuple[str, bytes]]


def numbered(start: int, end: int) -> Iterator[tuple[bytes, bytes, Headers]]:
    return ((b"k%d" % n, b"v%d" % n, [("n", b"%d" % n)]) for n in range(start, end))


def show(partition: Any, offset: Any, key: Any, value: Any, headers: Any) -> str:
    shown = (f"{name}={content.decode()}" for name, content in headers)
    return ":".join([str(partition), str(offset), key.decode(), value.decode(), *shown])


def listed(topics: Iterable[str], groups: Iterable[str]) -> list[str]:
    return [*(f"topic:{each}" for each in topics), *(f"group:{each}" for each in groups)]


def obey(client: object, finish: Callable[[Any], Sequence[str] | None] = lambda now: now) -> None:
    """Calls the method that each line names. `finish` turns its result into the answer."""
    for line in sys.stdin:
        command, *numbers = line.split()
        try:
            words = finish(getattr(client, command)(*map(int, numbers)))
        except Exception as failure:  # noqa: BLE001 (clients.py judges every failure)
            print("error", ascii(failure), flush=True)
        else:
            print("ok", *(words or []), flush=True)
