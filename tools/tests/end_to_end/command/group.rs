//! `penstock group`.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use super::run::{Cli, column, numbers};
use crate::broker::wait_until;
use crate::groups::fixture::Fixture;
use crate::groups::librdkafka::config;

/// A group at offset 4 of two partitions of ten records.
fn started() -> (Fixture, Cli, String) {
    let fixture = Fixture::new(2);
    let (cli, group) = (Cli::at(&fixture.driver.address), fixture.group.to_string());
    let topic = fixture.topic.name.as_str();
    for partition in 0..2 {
        cli.feed(&format!("produce {topic} -p {partition}"), numbers(0..10))
            .ok();
    }
    cli.run(&format!("group reset {group} --to 4 --yes"))
        .fails("name a --topic");
    cli.run(&format!("group reset {group} --topic {topic} --to 4 --yes"))
        .ok();
    (fixture, cli, group)
}

fn committed(cli: &Cli, group: &str) -> Value {
    column(
        &cli.json(&format!("group describe {group}"))["partitions"],
        "committed_offset",
    )
}

/// A librdkafka consumer that has joined, and commits nothing.
fn member(fixture: &Fixture, assignor: &str) -> BaseConsumer {
    let mut config = config(&fixture.driver.address, &fixture.group, assignor);
    config
        .set("enable.auto.commit", "false")
        .set("client.id", "till");
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&[&fixture.topic.name]).unwrap();
    wait_until("a record", || {
        matches!(consumer.poll(Duration::from_millis(50)), Some(Ok(_)))
    });
    consumer
}

#[test]
fn members_and_lag_are_shown_under_both_protocols_and_an_active_group_is_left_alone() {
    for (assignor, protocol) in [("range", "classic"), ("consumer/uniform", "consumer")] {
        let (fixture, cli, group) = started();
        let _member = member(&fixture, assignor);
        let described = cli.json(&format!("group describe {group}"));
        assert_eq!(
            (&described["protocol"], &described["lag"]),
            (&json!(protocol), &json!(12))
        );
        assert_eq!(column(&described["members"], "client_id"), json!(["till"]));
        let id = described["members"][0]["id"].as_str().unwrap();
        let row = format!("{} 1 4 10 6 {id}", *fixture.topic.name);
        cli.run(&format!("group describe {group}")).shows(0, &row);
        let listed = cli.json("group list");
        let listed = listed
            .as_array()
            .unwrap()
            .iter()
            .find(|one| one["name"] == group);
        assert_eq!(listed.unwrap()["protocol"], protocol);

        for line in ["group reset --to latest --yes", "group delete --yes"] {
            cli.run(&format!("{line} {group}"))
                .fails("is active, with 1 member (till at 127.0.0.1)");
        }
        assert_eq!(committed(&cli, &group), json!([4, 4]));
    }
}

#[test]
fn a_reset_shows_its_effect_asks_and_stays_within_the_partitions() {
    let (fixture, cli, group) = started();
    let topic = fixture.topic.name.as_str();
    let reset = |options: &str| cli.run(&format!("group reset {group} {options}"));
    reset("--to latest --dry-run").shows(0, &format!("{topic} 0 4 10 skips 6"));
    reset("--to earliest").shows(1, &format!("{topic} 1 4 0 reads 4 again"));
    assert_eq!(committed(&cli, &group), json!([4, 4]));
    for (options, offsets) in [
        (
            &*format!("--topic {topic} --partition 1 --shift-by -3"),
            [4, 1],
        ),
        ("--shift-by 7", [10, 8]),
        ("--to 1h~ago", [0, 0]),
        ("--to -2", [8, 8]),
        ("--to 99", [10, 10]),
    ] {
        let outcome = reset(&format!("{options} --yes --json")).json(0);
        let changed = outcome["partitions"].as_array().unwrap();
        assert_eq!(changed.last().unwrap()["to"], offsets[1], "{options}");
        assert_eq!(committed(&cli, &group), json!(offsets), "{options}");
    }
}

#[test]
fn a_consumer_that_joins_while_the_question_is_open_keeps_its_offsets() {
    let (fixture, cli, group) = started();
    let mut reset = cli.start(&format!("group reset {group} --to latest"));
    reset.wait_until_told("Type yes");
    let _member = member(&fixture, "range");
    reset.write("yes\n");
    reset.finish().fails("has become active");
    assert_eq!(committed(&cli, &group), json!([4, 4]));
}

#[test]
fn deleting_a_group_takes_a_yes() {
    let (_fixture, cli, group) = started();
    cli.run(&format!("group delete {group}"))
        .fails("nothing was changed");
    cli.run(&format!("group delete {group} unheard-of --yes"))
        .fails("unheard-of doesn't exist");
    cli.run("group list").shows(0, &format!("{group} Empty"));
    cli.feed(&format!("group delete {group}"), "yes\n").ok();
    cli.run(&format!("group describe {group}"))
        .fails("doesn't exist");
}
