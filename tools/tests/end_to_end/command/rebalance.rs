//! `penstock rebalance`.

use serde_json::{Value, json};

use super::run::{Cli, column};
use crate::broker::wait_until;
use crate::cluster::nodes::{Cluster, Role};

/// A broker that votes, and `others` that don't.
fn cluster(others: usize) -> (Cluster, Cli) {
    let mut nodes = vec![(Role::Broker, &[][..]); others + 1];
    nodes[0].0 = Role::Both;
    let cluster = Cluster::of(&nodes);
    let cli = Cli::at(&cluster[1].address());
    (cluster, cli)
}

/// Waits for the brokers to agree with `expected` on one of their counts.
#[track_caller]
fn counts(cli: &Cli, field: &str, expected: Value) {
    wait_until(&format!("{field} to be {expected}"), || {
        let status: Value = serde_json::from_slice(&cli.run("status --json").stdout).unwrap();
        column(&status["brokers"], field) == expected
    });
}

fn sorted_records(cli: &Cli) -> Vec<String> {
    let mut rows = cli
        .run("consume t --until-end --show partition,offset,key")
        .rows(0);
    rows.sort();
    rows
}

#[test]
fn a_new_broker_gets_its_share_and_a_drained_one_ends_up_empty() {
    let (mut cluster, cli) = cluster(1);
    cli.run("topic create t --partitions 6 --replicas 2").ok();
    cli.feed(
        "produce t -s =",
        String::from_iter((0..60).map(|key| format!("{key}=v\n"))),
    )
    .ok();
    let records = sorted_records(&cli);
    assert_eq!(cli.run("rebalance").ok(), "Nothing needs to move.\n");
    cli.run("rebalance --drain 2 --yes")
        .fails("needs 2 replicas, with only 1 broker");
    cli.run("rebalance --drain 7 --yes").fails("no broker 7");

    cluster.join(&[]);
    cli.run("rebalance --dry-run").shows(0, "3 0 4");
    cli.run("rebalance").fails("nothing was changed");
    counts(&cli, "replicas", json!([6, 6, 0]));
    cli.feed("rebalance", "yes\n").ok();
    counts(&cli, "replicas", json!([4, 4, 4]));
    counts(&cli, "leaders", json!([2, 2, 2]));

    let drained = cli.json("rebalance --drain 2 --yes");
    assert_eq!(drained["moves"].as_array().unwrap().len(), 4);
    counts(&cli, "replicas", json!([6, 0, 6]));
    cluster.kill(&[2]);
    assert_eq!((records.len(), sorted_records(&cli)), (60, records));
}

#[test]
fn throttled_moves_outlive_ctrl_c_and_can_be_cancelled_or_seen_through() {
    let (cluster, cli) = cluster(1);
    let topic = cluster.create(&[&[1]], &[]);
    let name = topic.name.as_str();
    cli.feed(
        &format!("produce {name}"),
        ("x".repeat(500_000) + "\n").repeat(12),
    )
    .ok();
    let described = || cli.json(&format!("topic describe {name}"));
    let throttled =
        || described()["settings"]["follower.replication.throttled.replicas"]["source"].clone();
    let start_and_leave = || {
        let rebalance = cli.start("rebalance --replicas 2 --throttle 1kB --yes");
        rebalance.wait_until_told("Moved 0 of 1 partition");
        rebalance.interrupt().says(130, "--cancel to undo them");
        assert_eq!(
            (
                cli.json("status")["moving_partitions"].as_i64(),
                throttled()
            ),
            (Some(1), json!("topic"))
        );
    };

    start_and_leave();
    cli.run("rebalance --cancel").fails("nothing was changed");
    let cancelled = json!([{"topic": name, "partition": 0, "from": [1], "to": [1, 2]}]);
    assert_eq!(cli.json("rebalance --cancel --yes")["cancelled"], cancelled);
    counts(&cli, "replicas", json!([1, 0]));
    assert_eq!(throttled(), "default");

    start_and_leave();
    cli.run("rebalance --throttle 1GB")
        .says(0, "already moving 1 partition");
    assert_eq!(
        (&described()["partitions"][0]["in_sync"], throttled()),
        (&json!([1, 2]), json!("default"))
    );
}

#[test]
fn the_fixes_that_audit_prints_leave_it_nothing_to_find() {
    let (_cluster, cli) = cluster(2);
    let settings =
        "-c flush.ms=500 -c unclean.leader.election.enable=true -c min.insync.replicas=1";
    cli.run(&format!("topic create t --replicas 2 {settings}"))
        .ok();
    let findings = cli.run("audit --json").json(3)[0]["findings"].take();
    let fixes = column(&findings, "fix");
    assert_eq!(fixes.as_array().unwrap().len(), 4);
    for command in fixes
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|fix| fix.as_str().unwrap().split(" && "))
    {
        Cli::offline()
            .feed(command.strip_prefix("penstock ").unwrap(), "yes\n")
            .ok();
    }
    assert_eq!(cli.run("audit").ok(), "No findings for 1 topic.\n");
}
