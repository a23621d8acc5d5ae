"""Where `run` puts what it installs, and how Java programs are started from there."""

from pathlib import Path

from brokers import TARGET
from checks import JAVA

HERE = Path(__file__).resolve().parent
BUILT = TARGET / "conformance"
JARS = BUILT / "jars"
KAFKA_JARS = TARGET / "kafka-4.4.0/libs"


def kafka_jars(*prefixes: str) -> list[Path]:
    return [jar for prefix in prefixes for jar in KAFKA_JARS.glob(f"{prefix}-*.jar")]


def java(main_class: str, *class_path: Path) -> list[str]:
    """Adds our classes and the jars that log. A JVM opens every jar, so it gets no others."""
    paths = [BUILT / "classes", *class_path, *kafka_jars("slf4j", "log4j")]
    return [*JAVA, "-cp", ":".join(map(str, paths)), main_class]
