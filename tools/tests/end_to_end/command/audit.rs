//! `penstock audit`.

use serde_json::json;

use super::run::{Cli, column};
use crate::cluster::nodes::{Cluster, Role};

#[test]
fn each_unsafe_setting_is_flagged_and_no_safe_one() {
    let (east, west) = (&["broker.rack=east"][..], &["broker.rack=west"][..]);
    let cluster = Cluster::of(&[
        (Role::Both, east),
        (Role::Broker, east),
        (Role::Broker, west),
    ]);
    let cli = Cli::at(&cluster[1].address());
    let (all, min) = (&[1, 2, 3][..], "min.insync.replicas");
    let never = i64::MAX.to_string();
    for (replicas, setting, rules, words) in [
        (all, None, &[][..], "No findings"),
        (all, Some(("flush.ms", "0")), &[], "No findings"),
        (all, Some(("flush.messages", "1")), &[], "No findings"),
        (&[1], None, &["few-replicas"], "--replicas 3"),
        (
            &[1, 3],
            None,
            &["few-replicas", "low-min-insync"],
            "2 replicas",
        ),
        (
            &[1, 2],
            Some((min, "2")),
            &["few-replicas", "one-rack", "high-min-insync"],
            "one rack",
        ),
        (
            all,
            Some((min, "1")),
            &["low-min-insync"],
            "--config min.insync.replicas=2",
        ),
        (
            all,
            Some((min, "3")),
            &["high-min-insync"],
            "--config min.insync.replicas=2",
        ),
        (
            all,
            Some(("unclean.leader.election.enable", "true")),
            &["unclean-election"],
            "=false",
        ),
        (
            all,
            Some(("flush.messages", "1000")),
            &["lazy-flush"],
            "up to 999 acknowledged",
        ),
        (
            all,
            Some(("flush.ms", "250")),
            &["lazy-flush"],
            "the last 250 ms",
        ),
        (
            all,
            Some(("flush.messages", &never)),
            &["lazy-flush"],
            "hasn't written back",
        ),
    ] {
        let topic = cluster.create(&[replicas], setting.as_slice());
        let (audit, status) = (
            format!("audit {}", *topic.name),
            3 * rules.len().min(1) as i32,
        );
        let found = cli.run(&format!("{audit} --json")).json(status);
        assert_eq!(
            column(&found[0]["findings"], "rule"),
            json!(rules),
            "{setting:?}"
        );
        let text = cli.run(&audit).text(status);
        assert!(text.contains(words), "{text}");
    }
    cli.run("audit").says(3, "risks in 9 of 12 topics");
    cli.run("audit --allow lazy-flush,unclean-election")
        .says(3, "risks in 5 of 12 topics");
}

#[test]
fn a_lazy_broker_default_is_flagged_for_the_topics_that_inherit_it() {
    let broker = crate::broker::Broker::start(&["log.flush.interval.ms=1000"]);
    let cli = Cli::at(&broker.address());
    cli.run("topic create inherits").ok();
    cli.run("topic create own --config flush.messages=1").ok();
    let audited = cli.run("audit --allow few-replicas --json").json(3);
    assert_eq!(
        column(&audited[0]["findings"], "cause"),
        json!(["flush.ms=1000"])
    );
    assert_eq!(audited[1], json!({"topic": "own", "findings": []}));
}
