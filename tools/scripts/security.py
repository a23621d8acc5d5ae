#!/usr/bin/env python3
"""Runs the commands of docs/security.md, and then each client with each mechanism.

usage: security.py [BINARY]    (default: the debug build)

Needs openssl, kcat, what kafka.sh needs, and .ci/requirements.txt.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import confluent_kafka
from kafka import KafkaProducer

from brokers import KAFKA, ROOT, TARGET, Failure, free_port

PATIENCE_S = 180
TOOLS = "org.apache.kafka.tools"
PASSWORD = "a password"
TOPIC = "secured"

# With the page's authority: an encrypted key for the client, and stores as Java's tools make them.
MORE_KEYS = """
openssl req -x509 -newkey rsa:2048 -nodes -subj /O=Example/CN=Carol -CA ca.pem -CAkey ca.key \\
    -addext basicConstraints=CA:FALSE -keyout carol.key -out carol.crt
openssl pkcs12 -export -in carol.crt -inkey carol.key -out carol.p12 -passout pass:changeit
openssl pkcs8 -topk8 -in node.key -passout pass:changeit | cat - node.crt >sealed.pem
keytool -importcert -noprompt -file ca.pem -keystore trust.p12 -storepass changeit
"""


@dataclass(frozen=True)
class Way:
    """A way in. Each has a user of its own, so that none can pass for another."""

    protocol: str
    mechanism: str
    user: str
    port: int

    def __str__(self) -> str:
        return f"{self.protocol} with {self.mechanism or 'a certificate'}"

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def for_librdkafka(self) -> dict[str, str]:
        settings = {"bootstrap.servers": self.address, "security.protocol": self.protocol}
        settings["ssl.ca.location"] = "ca.pem"
        if not self.mechanism:
            own = {"ssl.key.location": "carol.key", "ssl.certificate.location": "carol.crt"}
            return settings | own
        login = {"sasl.username": self.user, "sasl.password": PASSWORD}
        return settings | login | {"sasl.mechanisms": self.mechanism}

    def for_java(self) -> list[str]:
        """Writes a client's file, and gives the options that use it."""
        lines = [f"security.protocol={self.protocol}"]
        if self.protocol.endswith("SSL"):
            lines += ["ssl.truststore.location=trust.p12", "ssl.truststore.password=changeit"]
        if self.mechanism:
            module = "plain.Plain" if self.mechanism == "PLAIN" else "scram.Scram"
            jaas = f"org.apache.kafka.common.security.{module}LoginModule required"
            jaas += f' username="{self.user}" password="{PASSWORD}";'
            lines += [f"sasl.mechanism={self.mechanism}", f"sasl.jaas.config={jaas}"]
        else:
            lines += ["ssl.keystore.location=carol.p12", "ssl.keystore.password=changeit"]
        Path(f"{self.user}.properties").write_text("\n".join(lines))
        return ["--bootstrap-server", self.address, "--command-config", f"{self.user}.properties"]


def run(*command: str | Path, text: str = "") -> str:
    done = subprocess.run(
        command, input=text, capture_output=True, text=True, timeout=PATIENCE_S, check=False
    )
    if done.returncode != 0:
        raise Failure(f"status {done.returncode} from {command}:\n{done.stdout}{done.stderr}")
    return done.stdout


def tool(name: str, way: Way, *options: str) -> str:
    return run(KAFKA, "tool", f"{TOOLS}.{name}", *way.for_java(), *options)


def expect(what: str, pattern: str, output: str) -> None:
    if not re.search(pattern, output):
        raise Failure(f"{what}: nothing matches {pattern!r} in:\n{output}")
    print(f"ok: {what}")


@contextmanager
def started(command: list[str], log: str) -> Iterator[subprocess.Popen[bytes]]:
    """Ends the command and all that it has started, which have a process group of their own."""
    with open(log, "wb") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        yield child
    except BaseException:
        for path in sorted(Path().glob("*.log")):
            print(f"---- {path} ----\n{path.read_text()}", file=sys.stderr)
        raise
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def follow_the_page() -> None:
    page = (ROOT / "docs/security.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    ports = {port: str(free_port()) for port in set(re.findall(r"\b[12]909\d\b", script))}
    script = re.sub(r"\b[12]909\d\b", lambda port: ports[port[0]], script)
    with started(["bash", "-euo", "pipefail", "-c", script], "page.log") as shell:
        if shell.wait(PATIENCE_S) != 0:
            raise Failure("a command of docs/security.md failed")
        expect(
            "docs/security.md ends with the record", r"(?m)^hello$", Path("page.log").read_text()
        )


@contextmanager
def serving(ports: dict[str, int]) -> Iterator[None]:
    users = f'user_admin="{PASSWORD}" user_plain="{PASSWORD}"'
    settings = [
        "listeners=" + ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
        "log.dirs=data",
        "ssl.keystore.location=sealed.pem",
        "ssl.key.password=changeit",
        "ssl.truststore.location=trust.p12",
        "ssl.truststore.password=changeit",
        "listener.name.ssl.ssl.client.auth=required",
        "ssl.principal.mapping.rules=RULE:^CN=(.*),O=Example$/$1/L",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl_plaintext.connections.max.reauth.ms=3000",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:admin",
        # A JVM that starts on a busy machine can take longer than the default.
        "connection.authentication.timeout.ms=120000",
        *(
            f"listener.name.{name}.plain.sasl.jaas.config=PlainLoginModule required {users};"
            for name in ("sasl_ssl", "sasl_plaintext")
        ),
    ]
    Path("one.properties").write_text("\n".join(settings))
    with started(["penstock", "serve", "--config", "one.properties"], "one.log") as broker:
        deadline = time.monotonic() + PATIENCE_S
        while Path("one.log").read_text().count("listening on") < len(ports):
            if broker.poll() is not None or time.monotonic() > deadline:
                raise Failure("the broker did not start")
            time.sleep(0.05)
        yield


def administer(admin: Way, ways: list[Way]) -> None:
    run("penstock", "topic", "create", TOPIC, *admin.for_java())
    for user, mechanism in {(way.user, way.mechanism) for way in ways if "SCRAM" in way.mechanism}:
        credential = f"{mechanism}=[iterations=8192,password={PASSWORD}]"
        tool("ConfigCommand", admin, "--alter", "--user", user, "--add-config", credential)
    quota = ["--user", "plain", "--add-config", "producer_byte_rate=100000"]
    tool("ConfigCommand", admin, "--alter", *quota)
    listed = tool("ConfigCommand", admin, "--describe", "--entity-type", "users")
    expect("kafka-configs lists credentials", "SCRAM-SHA-512=iterations=8192", listed)
    expect("kafka-configs lists quotas", "'plain'.*producer_byte_rate=100000", listed)

    users = [f"--allow-principal=User:{user}" for user in {way.user for way in ways}]
    tool("AclCommand", admin, "--add", *users, "--producer", "--topic", TOPIC)
    listed = tool("AclCommand", admin, "--list", "--topic", TOPIC)
    expect("kafka-acls adds and lists", "User:carol, host=., operation=WRITE", listed)


def by_java(way: Way) -> None:
    load = ["--num-records", "1", "--record-size", "100", "--throughput", "-1"]
    tool("ProducerPerformance", way, "--topic", TOPIC, *load)


def by_kcat(way: Way) -> None:
    options = [f"-X{key}={value}" for key, value in way.for_librdkafka().items()]
    run("kcat", "-b", way.address, *options, "-P", "-t", TOPIC, text="kcat\n")


def by_librdkafka(way: Way) -> None:
    producer = confluent_kafka.Producer({**way.for_librdkafka(), "enable.idempotence": True})
    producer.produce(TOPIC, b"librdkafka")
    producer.flush(PATIENCE_S)


def by_kafka_python(way: Way) -> None:
    settings = {"security_protocol": way.protocol, "ssl_cafile": "ca.pem"}
    if way.mechanism:
        settings |= {"sasl_plain_username": way.user, "sasl_plain_password": PASSWORD}
        settings |= {"sasl_mechanism": way.mechanism}
    else:
        settings |= {"ssl_certfile": "carol.crt", "ssl_keyfile": "carol.key"}
    with closing(KafkaProducer(bootstrap_servers=way.address, **settings)) as producer:
        producer.send(TOPIC, b"kafka-python").get(PATIENCE_S)


def check_clients() -> None:
    run("bash", "-euo", "pipefail", "-c", MORE_KEYS)
    ports = {name: free_port() for name in ("SASL_SSL", "SASL_PLAINTEXT", "SSL")}
    admin = Way("SASL_SSL", "PLAIN", "admin", ports["SASL_SSL"])
    renewing = Way("SASL_PLAINTEXT", "PLAIN", "plain", ports["SASL_PLAINTEXT"])
    ways = [
        renewing,
        Way("SASL_SSL", "SCRAM-SHA-256", "short", ports["SASL_SSL"]),
        Way("SASL_SSL", "SCRAM-SHA-512", "long", ports["SASL_SSL"]),
        Way("SSL", "", "carol", ports["SSL"]),
    ]
    with serving(ports):
        administer(admin, ways)
        written = 0
        for client in (by_java, by_kcat, by_librdkafka, by_kafka_python):
            for way in ways:
                client(way)
                written += 1
                stored = run("penstock", "consume", TOPIC, "--until-end", *admin.for_java())
                count = str(len(stored.splitlines()))
                expect(f"{client.__name__[3:]} writes over {way}", f"^{written}$", count)

        # This takes longer than a login lasts, since it is seven seconds' worth of the quota.
        load = ["--num-records", "700", "--record-size", "1000", "--throughput", "-1"]
        said = tool("ProducerPerformance", renewing, "--topic", TOPIC, *load, "--print-metrics")
        expect("Java is throttled", r"produce-throttle-time-max.*: [1-9]", said)
        expect("Java logs in again", r"successful-reauthentication-total.*: [1-9]", said)

        tool("AclCommand", admin, "--remove", "--force", "--topic", TOPIC)
        expect("kafka-acls removes", r"^\s*$", tool("TopicCommand", ways[-1], "--list"))


def main() -> int:
    binary = Path(sys.argv[1] if len(sys.argv) > 1 else TARGET / "debug/penstock").resolve()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in [name for name in os.environ if name.startswith("PENSTOCK_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("penstock").symlink_to(binary)
        os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
        try:
            follow_the_page()
            check_clients()
        except (Failure, OSError, subprocess.TimeoutExpired) as failure:
            print(f"security.py: {failure}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
