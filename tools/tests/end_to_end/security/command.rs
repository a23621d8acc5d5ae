//! `penstock user`, `penstock acl` and `--command-config`.

use serde_json::json;

use super::keys::Authority;
use super::*;
use crate::command::run::{Cli, column};

fn properties(authority: &Authority, mechanism: &str, user: &str, password: &str) -> String {
    let text = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\nrequest.timeout.ms=1\n{}\n\
         sasl.jaas.config=ScramLoginModule required username=\"{user}\" password=\"{password}\";",
        authority.trust()
    );
    format!("--command-config {}", authority.file(text).display())
}

fn start(authority: &Authority) -> (Broker, Cli, String) {
    let broker = guarded(&[
        "listener.security.protocol.map=PLAINTEXT:SASL_SSL",
        &authority.issue("broker"),
    ]);
    let cli = Cli::at(&broker.address());
    (
        broker,
        cli,
        properties(authority, "PLAIN", "root", "root-secret"),
    )
}

#[test]
fn a_stored_user_logs_in_by_its_own_mechanisms_and_latest_password() {
    let authority = Authority::new();
    let (mut broker, cli, root) = start(&authority);
    let try_login = |mechanism, password| {
        cli.run(&format!(
            "topic list {}",
            properties(&authority, mechanism, "bo", password)
        ))
    };
    cli.feed(&format!("user set bo {root}"), "first one\n").ok();
    broker.kill();
    broker.restart(&[]);
    try_login("SCRAM-SHA-256", "first one").ok();
    try_login("SCRAM-SHA-512", "first one").ok();
    try_login("PLAIN", "first one").fails("(error 58)");

    cli.feed(
        &format!("user set bo --mechanism SCRAM-SHA-512 --iterations 5000 {root}"),
        "\u{feff}second\r\n",
    )
    .ok();
    let listed = json!([{"name": "bo", "mechanism": "SCRAM-SHA-512", "iterations": 5000}]);
    assert_eq!(cli.json(&format!("user list {root}")), listed);
    try_login("SCRAM-SHA-512", "second").ok();
    try_login("SCRAM-SHA-256", "first one").fails("(error 58)");
    cli.run(&format!("user delete bo {root}"))
        .fails("nothing was changed");
    cli.run(&format!("user delete bo --yes {root}")).ok();
    try_login("SCRAM-SHA-512", "second").fails("(error 58)");

    cli.run(&format!("user set bo {root}"))
        .fails("the password is empty");
    cli.feed(&format!("user set ann {root}"), "x")
        .fails("sasl.jaas.config");
}

#[test]
fn acls_are_added_listed_and_removed() {
    let authority = Authority::new();
    let ((_broker, cli, root), ann) = (
        start(&authority),
        properties(&authority, "PLAIN", "ann", "ann-secret"),
    );
    cli.run(&format!("topic create orders {root}")).ok();
    cli.feed(&format!("produce orders {ann}"), "early\n")
        .fails("authorization failed");
    cli.run(&format!(
        "acl allow ann read,write --topic ord --group g --prefixed {root}"
    ))
    .ok();
    cli.run(&format!("acl deny * delete --topic * {root}"))
        .shows(0, "User:* deny delete topic * literal *");
    cli.feed(&format!("produce orders {ann}"), "one\n").ok();
    assert_eq!(
        cli.run(&format!("consume orders --group g1 --until-end {ann}"))
            .ok(),
        "one\n"
    );

    cli.run(&format!("acl list {ann}")).fails("(error 31)");
    cli.run(&format!("acl allow ann read {root}"))
        .fails("give --topic");
    cli.run(&format!(
        "acl remove --user ann --operation write --yes {root}"
    ))
    .ok();
    let left = cli.json(&format!("acl list --user ann {root}"));
    assert_eq!(
        (column(&left, "operation"), column(&left, "name")),
        (json!(["read", "read"]), json!(["ord", "g"]))
    );
    cli.run(&format!("acl remove --topic other --yes {root}"))
        .fails("no ACL matches");
}

#[test]
fn the_lab_measures_a_secured_broker() {
    let authority = Authority::new();
    let (_broker, cli, root) = start(&authority);
    let load = "--acks all --rate 500 --duration 300ms --warmup 0s --record-size 20KiB";
    cli.run(&format!("bench run {load} {root}")).ok();
}

#[test]
fn a_client_file_that_would_secure_less_than_it_says_is_refused() {
    let (folder, broker) = (TempDir::new().unwrap(), Broker::start(&[]));
    for (text, cause) in [
        (
            "ssl.truststore.location=x",
            ":1: ssl.truststore.location is set, but security.protocol",
        ),
        ("security.protocol=TLS", "security.protocol must be"),
        ("security.protocol=SASL_SSL", "sasl.mechanism must be"),
        (
            "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN",
            "sasl.jaas.config",
        ),
        (
            "security.protocol=SSL\nssl.ca.location=x",
            "ssl.ca.location is not a setting",
        ),
    ] {
        let line = format!("status --command-config {}", file(&folder, text).display());
        Cli::at(&broker.address()).run(&line).fails(cause);
    }
}
