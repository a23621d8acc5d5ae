"""The members of one large group, for groups.py.

They speak the protocol as ordinary consumers do, each on its own connection, but read no records:
hundreds of whole clients would leave the broker no CPU to be measured on. A member heartbeats
every HEARTBEAT_MS, acts on an answer at once, and keeps one commit in flight.
"""

import asyncio
import io
import select
import socket
import struct
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from brokers import Failure

HEARTBEAT_MS = 100
TIMEOUT_MS = 45_000
PATIENCE_S = 60

OFFSET_COMMIT, OFFSET_FETCH, FIND_COORDINATOR = 8, 9, 10
JOIN_GROUP, HEARTBEAT, LEAVE_GROUP, SYNC_GROUP = 11, 12, 13, 14
CREATE_TOPICS, CONSUMER_GROUP_HEARTBEAT = 19, 68
REBALANCE_IN_PROGRESS, MEMBER_ID_REQUIRED = 27, 79


def pack(layout: str, *values: int) -> bytes:
    return struct.pack(">" + layout, *values)


def string(text: bytes) -> bytes:
    return pack("h", len(text)) + text


def blob(content: bytes) -> bytes:
    return pack("i", len(content)) + content


def array(elements: Sequence[bytes]) -> bytes:
    return pack("i", len(elements)) + b"".join(elements)


def compact(length: int) -> bytes:
    """A length in the encoding of flexible versions."""
    rest, encoded = length + 1, bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def compact_string(text: bytes) -> bytes:
    return compact(len(text)) + text


def frame(api: int, version: int, body: bytes) -> bytes:
    """The body of a flexible version must begin with the header's empty tagged fields."""
    return blob(pack("hhi", api, version, 0) + string(b"load") + body)


class Response(io.BytesIO):
    """What follows the correlation id."""

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(">" + layout, self.read(struct.calcsize(">" + layout)))

    def number(self, layout: str) -> int:
        return int(self.numbers(layout)[0])

    def sized(self, layout: str) -> bytes:
        return self.read(max(0, self.number(layout)))

    def compact(self) -> int:
        value, shift = 0, 0
        while (byte := self.number("B")) > 0x7F:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return max(0, (value | byte << shift) - 1)


def check(what: str, code: int, allowed: Iterable[int] = ()) -> int:
    if code != 0 and code not in allowed:
        raise Failure(f"{what} got error {code}")
    return code


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)

    async def call(self, api: int, version: int, body: bytes) -> Response:
        loop = asyncio.get_running_loop()
        await loop.sock_sendall(self.socket, frame(api, version, body))
        received = b""
        while len(received) < 4 + int.from_bytes(received[:4]):
            chunk = await loop.sock_recv(self.socket, 1 << 16)
            if not chunk:
                raise Failure("the broker closed a connection")
            received += chunk
        return Response(received[8:])


@dataclass(frozen=True)
class Topic:
    port: int
    name: bytes
    id: bytes
    partitions: int


async def create_topic(port: int, name: bytes, partitions: int) -> Topic:
    topic = compact_string(name) + pack("ih", partitions, 1) + compact(0) * 2 + b"\0"
    body = b"\0" + compact(1) + topic + pack("ib", PATIENCE_S * 1000, 0) + b"\0"
    connection = Connection(port)
    with connection.socket:
        response = await connection.call(CREATE_TOPICS, 7, body)
    response.read(5 + len(compact(1) + compact_string(name)))
    topic_id, code = response.numbers("16sh")
    check("CreateTopics", code)
    return Topic(port, name, topic_id, partitions)


class Member(Connection, ABC):
    """What members of both protocols have. The epoch of a classic member is its generation."""

    def __init__(self, group: "Group") -> None:
        super().__init__(group.topic.port)
        self.group = group
        self.id = b""
        self.epoch = 0
        self.owned: list[int] = []
        self.commits = 0

    @abstractmethod
    async def take_part(self) -> None:
        """Joins, and follows every rebalance until the group is quiet."""

    @abstractmethod
    async def leave(self) -> None:
        """Leaves, so that no session times out during a later run."""

    def commit_parts(self) -> tuple[list[bytes], bytes]:
        """A commit of all its partitions, cut where the offsets go, and the answer if it works."""
        topic = compact(1) + compact_string(self.group.topic.name) + compact(len(self.owned))
        head = b"\0" + compact_string(self.group.id) + pack("i", self.epoch)
        head += compact_string(self.id) + b"\0" + topic
        tail = pack("i", -1) + compact(0) + b"\0"
        body = head + b"".join(pack("iq", index, 0) + tail for index in self.owned) + b"\0\0"
        whole = frame(OFFSET_COMMIT, 9, body)
        first = len(whole) - len(body) + len(head) + 4
        starts = [first + place * (12 + len(tail)) for place in range(len(self.owned))]
        cuts = zip([0, *(start + 8 for start in starts)], [*starts, len(whole)], strict=True)
        accepted = b"".join(pack("ihb", index, 0, 0) for index in self.owned)
        return [whole[a:b] for a, b in cuts], blob(bytes(9) + topic + accepted + b"\0\0")


class ClassicMember(Member):
    async def take_part(self) -> None:
        while not self.group.is_quiet:
            self.group.own(self, [])
            code = await self.join()
            while code == 0 and not self.group.is_quiet:
                await asyncio.sleep(HEARTBEAT_MS / 1000)
                response = await self.call(HEARTBEAT, 2, self.credentials())
                code = check("Heartbeat", response.number("4xh"), [REBALANCE_IN_PROGRESS])

    def credentials(self) -> bytes:
        return string(self.group.id) + pack("i", self.epoch) + string(self.id)

    async def join(self) -> int:
        subscription = pack("h", 0) + array([string(self.group.topic.name)]) + pack("i", -1)
        body = string(self.group.id) + pack("ii", TIMEOUT_MS, TIMEOUT_MS) + string(self.id)
        body += string(b"consumer") + array([string(b"range") + blob(subscription)])
        response = await self.call(JOIN_GROUP, 4, body)
        code, self.epoch = response.numbers("4xhi")
        self.id = [response.sized("h") for _ in range(3)][-1]
        if check("JoinGroup", code, [MEMBER_ID_REQUIRED]):
            return MEMBER_ID_REQUIRED
        members = [(response.sized("h"), response.sized("i")) for _ in range(response.number("i"))]
        shares = self.assign(sorted(member_id for member_id, _ in members))
        response = await self.call(SYNC_GROUP, 2, self.credentials() + array(shares))
        if code := check("SyncGroup", response.number("4xh"), [REBALANCE_IN_PROGRESS]):
            return code
        response.read(10 + len(string(self.group.topic.name)))
        self.group.own(self, list(response.numbers(f"{response.number('i')}i")))
        return 0

    def assign(self, ids: list[bytes]) -> list[bytes]:
        topic, shares = self.group.topic, []
        for place, member_id in enumerate(ids):
            start, end = (topic.partitions * at // len(ids) for at in (place, place + 1))
            run = array([pack("i", index) for index in range(start, end)])
            share = pack("h", 0) + array([string(topic.name) + run]) + pack("i", -1)
            shares.append(string(member_id) + blob(share))
        return shares

    async def leave(self) -> None:
        response = await self.call(LEAVE_GROUP, 2, string(self.group.id) + string(self.id))
        check("LeaveGroup", response.number("4xh"))


class ConsumerMember(Member):
    async def take_part(self) -> None:
        self.id = uuid.uuid4().hex.encode()
        topic = self.group.topic
        joining = pack("i", TIMEOUT_MS) + compact(1) + compact_string(topic.name) + b"\0\0"
        assigned = await self.heartbeat(joining + compact(0))
        while assigned is not None or not self.group.is_quiet:
            self.group.own(self, self.owned if assigned is None else assigned)
            if assigned is None:
                await asyncio.sleep(HEARTBEAT_MS / 1000)
                assigned = await self.heartbeat()
            else:
                owned = compact(len(assigned)) + pack(f"{len(assigned)}i", *assigned)
                assigned = await self.heartbeat(UNCHANGED + compact(1) + topic.id + owned + b"\0")

    async def heartbeat(self, news: bytes | None = None) -> list[int] | None:
        """Returns the assignment, if the answer has one."""
        body = b"\0" + compact_string(self.group.id) + compact_string(self.id)
        body += pack("i", self.epoch) + b"\0\0" + (news or UNCHANGED + b"\0") + b"\0"
        response = await self.call(CONSUMER_GROUP_HEARTBEAT, 1, body)
        check("ConsumerGroupHeartbeat", response.number("5xh"))
        for _ in ("error message", "member id"):
            response.read(response.compact())
        self.epoch, has_assignment = response.numbers("i4xb")
        if has_assignment < 0:
            return None
        if response.compact() == 0:
            return []
        response.read(len(self.group.topic.id))
        return list(response.numbers(f"{response.compact()}i"))

    async def leave(self) -> None:
        self.epoch = -1
        await self.heartbeat()


# No rebalance timeout, topic names, regular expression or assignor.
UNCHANGED = pack("i", -1) + b"\0\0\0"
PROTOCOLS: dict[str, type[Member]] = {"classic": ClassicMember, "consumer": ConsumerMember}


class Group:
    """A new group, whose members are connected but have not joined."""

    def __init__(self, topic: Topic, protocol: str, size: int) -> None:
        self.topic = topic
        self.id = uuid.uuid4().hex.encode()
        self.members = [PROTOCOLS[protocol](self) for _ in range(size)]
        self.owners: dict[int, Member] = {}
        self.settled_at: float | None = None
        # Settled, with every member at one epoch, so that no commit will be stale.
        self.is_quiet = False

    def own(self, member: Member, partitions: list[int]) -> None:
        if partitions != member.owned:
            self.settled_at = None
            for index in member.owned:
                del self.owners[index]
            if any(self.owners.setdefault(index, member) is not member for index in partitions):
                raise Failure("two members own one partition")
            member.owned = partitions
        if len(self.owners) == self.topic.partitions:
            least = self.topic.partitions // len(self.members)
            if all(least <= len(each.owned) <= least + 1 for each in self.members):
                self.settled_at = self.settled_at or time.monotonic()
                self.is_quiet = all(each.epoch == member.epoch for each in self.members)

    async def committed(self) -> dict[int, int] | None:
        """The group's offsets, or None while its coordinator is not ready."""
        await self.members[0].call(FIND_COORDINATOR, 0, string(self.id))
        response = await self.members[0].call(OFFSET_FETCH, 2, string(self.id) + pack("i", -1))
        offsets: dict[int, int] = {}
        for _ in range(response.number("i")):
            response.sized("h")
            offsets |= dict(response.numbers("iq4x") for _ in range(response.number("i")))
        return None if response.number("h") else offsets

    async def settle(self) -> float:
        """Has all members join at once, and returns the seconds until their shares are even."""
        while await self.committed() is None:
            await asyncio.sleep(0.1)
        began = time.monotonic()
        await asyncio.gather(*(member.take_part() for member in self.members))
        if self.settled_at is None:
            raise Failure("the group rebalanced again after it had settled")
        return self.settled_at - began

    def commit_for(self, seconds: float) -> tuple[int, float]:
        """Returns the commits that were acknowledged, and the seconds that they took.

        This bypasses asyncio, which would cost more than a broker does.
        """
        lanes = {m.socket.fileno(): (m, *m.commit_parts(), bytearray()) for m in self.members}
        with select.epoll() as poller:
            began = time.monotonic()
            for descriptor, (member, parts, _, _) in lanes.items():
                poller.register(descriptor, select.EPOLLIN)
                member.socket.sendall(pack("q", 1).join(parts))
            while lanes:
                ready = poller.poll(PATIENCE_S)
                if not ready:
                    raise Failure("a commit got no answer")
                is_over = time.monotonic() - began >= seconds
                for descriptor, _ in ready:
                    member, parts, accepted, received = lanes[descriptor]
                    chunk = member.socket.recv(4096)
                    received += chunk
                    if received != accepted:
                        if chunk and accepted.startswith(received):
                            continue
                        raise Failure(f"a commit got the answer '{received.hex()}'")
                    received.clear()
                    member.commits += 1
                    if is_over:
                        poller.unregister(descriptor)
                        del lanes[descriptor]
                    else:
                        member.socket.send((member.commits + 1).to_bytes(8).join(parts))
        return sum(member.commits for member in self.members), time.monotonic() - began

    async def check_and_leave(self) -> None:
        if await self.committed() != {index: m.commits for index, m in self.owners.items()}:
            raise Failure("the stored offsets are not the last that were acknowledged")
        await asyncio.gather(*(member.leave() for member in self.members))

    def close(self) -> None:
        for member in self.members:
            member.socket.close()
