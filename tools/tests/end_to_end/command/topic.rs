//! `penstock topic`.

use serde_json::json;

use super::run::{Cli, column};
use crate::batch::Batch;
use crate::driver::{Driver, Topic, code};
use crate::groups::fixture::Fixture;

#[test]
fn a_created_topic_is_listed_and_described() {
    let mut driver = Driver::start();
    let (cli, topic) = (Cli::at(&driver.address), Topic::unknown());
    let name = topic.name.as_str();
    let create = format!("topic create {name} --partitions 3 --config retention.ms=86400000");
    assert_eq!(
        cli.json(&create),
        json!({"name": name, "created": true, "partitions": 3, "replicas": 1})
    );
    cli.run(&create).fails("already exists");
    assert_eq!(
        cli.json(&format!("{create} --if-not-exists"))["created"],
        false
    );
    cli.run("topic list").shows(0, &format!("{name} 3 1"));

    driver.wait_for_topic(&topic);
    driver.produce(&topic, 1, &Batch::of(&["a", "b"])).unwrap();
    let described = cli.json(&format!("topic describe {name}"));
    assert_eq!(
        column(&described["partitions"], "end_offset"),
        json!([0, 2, 0])
    );
    assert_eq!(
        described["settings"]["retention.ms"],
        json!({"value": "86400000", "source": "topic"})
    );
    let described = cli.run(&format!("topic describe {name}"));
    described.shows(0, "1 1 1 1 0 2");
    described.shows(0, "retention.ms 86400000 topic");
    assert!(!described.ok().contains("max.message.bytes"));
}

#[test]
fn a_refusal_gives_the_brokers_reason() {
    let mut driver = Driver::start();
    let (cli, topic) = (Cli::at(&driver.address), Topic::unknown());
    let name = topic.name.as_str();
    cli.run(&format!("topic create {name} --config retention=1"))
        .fails("Unknown topic config name");
    cli.run(&format!("topic create {name} --replicas 9"))
        .fails("(error 38)");
    for line in [
        "topic describe",
        "topic delete --yes",
        "consume",
        "produce",
        "audit",
    ] {
        cli.run(&format!("{line} {name}"))
            .fails(&format!("topic {name} doesn't exist"));
    }
    assert_eq!(
        driver.describe(&topic).error_code,
        code::UNKNOWN_TOPIC_OR_PARTITION
    );
}

#[test]
fn deleting_takes_a_yes_and_spares_the_clusters_own_topics() {
    let Fixture {
        mut driver,
        topic,
        broker: _broker,
        ..
    } = Fixture::new(2);
    let (cli, name) = (Cli::at(&driver.address), topic.name.as_str());
    driver
        .produce(&topic, 0, &Batch::of(&["a", "b", "c"]))
        .unwrap();
    let delete = format!("topic delete {name}");
    for answer in ["", "no\n", "y\n"] {
        let refused = cli.feed(&delete, answer);
        refused.fails("nothing was changed");
        refused.shows(1, &format!("{name} 2 3"));
    }
    cli.run(&format!("{delete} __consumer_offsets --yes"))
        .fails("the cluster's own");
    cli.run(&format!("{delete} misspelt --yes"))
        .fails("topic misspelt doesn't exist");
    assert_eq!(driver.watermarks(&topic, 0), (0, 3));
    assert!(!cli.run("topic list").ok().contains("__consumer_offsets"));
    cli.run("topic list --internal")
        .shows(0, "__consumer_offsets");

    assert_eq!(
        cli.feed(&format!("{delete} --json"), "yes\n").json(0),
        json!({"deleted": [name]})
    );
    assert_eq!(
        driver.describe(&topic).error_code,
        code::UNKNOWN_TOPIC_OR_PARTITION
    );
    assert_eq!(
        cli.json(&format!("{delete} --if-exists")),
        json!({"deleted": []})
    );
}

#[test]
fn altering_checks_everything_first_and_warns_that_keys_will_move() {
    let mut driver = Driver::start();
    let (cli, topic) = (
        Cli::at(&driver.address),
        driver.create(1, &[("segment.ms", "9999999")]),
    );
    let name = topic.name.as_str();
    let alter = |options: &str| cli.run(&format!("topic alter {name} {options}"));
    let consumer = cli.start(&format!("consume {name} --count 2 --from earliest"));
    driver.produce(&topic, 0, &Batch::of(&["old"])).unwrap();
    consumer.wait_for_lines(1);

    alter("--partitions 3").fails("most keys will map to other partitions");
    alter("--partitions 3 --config retention.ms=soon --yes").fails("retention.ms");
    assert_eq!(driver.describe(&topic).partitions.len(), 1);
    alter("--partitions 3 --config retention.ms=86400000 --unset segment.ms --yes").ok();
    alter("--partitions 2 --yes").fails("it has 3 partitions, and they can't be taken away");
    alter("--partitions 3").shows(0, &format!("Topic {name} has 3 partitions already."));
    let settings = &cli.json(&format!("topic describe {name}"))["settings"];
    assert_eq!(settings["retention.ms"]["value"], "86400000");
    assert_eq!(settings["segment.ms"]["source"], "default");

    // A consumer that was running finds the new partition.
    cli.feed(&format!("produce {name} --partition 2"), "new")
        .ok();
    assert_eq!(consumer.finish().ok(), "old\nnew\n");
}
