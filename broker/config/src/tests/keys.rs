//! Keys that are misplaced, mistyped, unknown or unsupported.

use super::*;

#[test]
fn a_misplaced_key_stops_the_start_with_the_lines_that_were_meant() {
    for (line, meant) in [
        (
            "security.protocol=sasl_ssl",
            "\n    listeners=SASL_SSL://:9092",
        ),
        (
            "sasl.mechanism=SCRAM-SHA-256",
            "\n    sasl.enabled.mechanisms=SCRAM-SHA-256",
        ),
        ("acks=all", "\n    min.insync.replicas="),
        ("flush.ms=500 # lazy", "\n    log.flush.interval.ms=500"),
        ("replication.factor=3", "\n    default.replication.factor=3"),
        ("port=9095", "\n    listeners=PLAINTEXT://HOST:9095"),
        ("linger.ms=5", "move it to the client"),
    ] {
        assert_refused(line, &[":1: ", meant]);
    }
}

#[test]
fn a_wish_for_security_never_ends_in_a_plaintext_broker() {
    for text in [
        "Security.Protocol=SASL_SSL",
        "KAFKA_SECURITY_PROTOCOL: SASL_SSL",
        "\"security.protocol\"=\"SASL_SSL\"",
        "security.protocl=SASL_SSL",
        "security protocol=SASL_SSL",
        "export security.protocol=SASL_SSL",
        "security.inter.broker.protocol=SSL",
        "ssl.keystore.location=broker.jks",
        "KAFKA_SSL_CLIENT_AUTH=required",
        "sasl.enabled.mechanisms=PLAIN",
        "listener.name.plaintext.ssl.client.auth=required",
        "listener.name.plaintext.plain.sasl.jaas.config=x",
        "listener.name.plaintext.max.connections=5",
        "authorizer.class.name=com.example.Authorizer",
        "allow.everyone.if.no.acl.found=false",
        "max.connection.creation.rate=10",
    ] {
        assert_refused(text, &["server.properties:1: "]);
    }
}

#[test]
fn what_is_not_built_is_refused_with_the_reason() {
    assert_refused("remote.log.storage.system.enable=true", &["tiered storage"]);
    let harmless = "process.roles=Controller, broker # both\nauthorizer.class.name=\n\
                    remote.log.storage.system.enable=FALSE\nlog.cleanup.policy=Delete";
    assert_eq!(load(harmless).warnings(), [""; 0]);
}

#[test]
fn a_near_miss_stops_the_start_and_suggests_the_real_key() {
    for (typed, real) in [
        ("log.replication.factor", "default.replication.factor"),
        ("log.segment.ms", "log.roll.ms"),
        ("log.flush.messages", "log.flush.interval.messages"),
        ("log.retention.days", "log.retention.ms"),
        ("log.segment.size", "log.segment.bytes"),
        ("auto.create.topics", "auto.create.topics.enable"),
        ("listener", "listeners"),
        ("num.partitons", "num.partitions"),
        ("NUM_IO_THREADS", "num.io.threads"),
    ] {
        assert_refused(
            &format!("{typed}=1"),
            &[typed, &format!("did you mean {real}?")],
        );
    }
}

#[test]
fn other_keys_get_one_warning() {
    assert_one_warning(
        "num.io.threads=8\nnum.io.threads=9",
        &["num.io.threads has no effect"],
    );
    assert_one_warning("log.preallocate=true", &["log.preallocate has no effect"]);
    assert_one_warning(
        "confluent.support.metrics.enable=false",
        &["confluent.", "is ignored"],
    );
    assert_one_warning("[broker]", &[":1: this is not a setting"]);
}

#[test]
fn replica_settings_that_exceed_the_cluster_are_warned_of() {
    for key in [
        "default.replication.factor",
        "min.insync.replicas",
        "transaction.state.log.min.isr",
    ] {
        assert_one_warning(
            &format!("{key}=2"),
            &[key, "exceeds this cluster's 1 broker"],
        );
    }
    assert_eq!(
        load("default.replication.factor=1\nmin.insync.replicas=1").warnings(),
        [""; 0]
    );
}

#[test]
fn secrets_never_appear_in_messages() {
    for text in [
        "ssl.key.password=hunter2",
        "ssl.key.pasword=hunter2",
        "delegation.token.secret.key=hunter2",
        "vendor.api.token=hunter2",
        "sasl.mechanism=hunter2",
        "sasl.jaas.config=Module required\n  password=\"hunter2\";",
        "ssl.keystore.key=-----BEGIN\nhunter2+AbC/\n",
        "vendor.token=\nhunter2.and.more",
        "num.partitions=3\\\nssl.key.password=hunter2",
        "listeners=PLAINTEXT://:9092,\\\nssl.key.password=hunter2",
        "ssl.key.password=\\uhunter2",
    ] {
        let said = match load_bytes(text.as_bytes()) {
            Ok(config) => format!("{config:?} {:?}", config.describe_broker()),
            Err(error) => error.to_string(),
        };
        assert!(
            said.contains("server.properties:") && !said.contains("hunter2"),
            "{said}"
        );
    }
}
