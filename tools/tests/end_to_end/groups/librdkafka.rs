//! Unmodified librdkafka consumers that subscribe.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::fixture::Fixture;
use super::members::{Classic, protocol, subscription};
use crate::batch::Batch;
use crate::broker::wait_until;

const PARTITIONS: i32 = 4;

/// Every partition that a consumer has had to give up.
#[derive(Default)]
pub struct Revoked(Mutex<BTreeSet<i32>>);

impl ClientContext for Revoked {}

impl ConsumerContext for Revoked {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(list) = rebalance {
            (self.0.lock().unwrap()).extend(list.elements().iter().map(|one| one.partition()));
        }
    }
}

/// The settings of a member. `assignor` is a classic one, or `consumer/` and a broker-side one.
pub fn config(bootstrap: &str, group: &str, assignor: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", bootstrap)
        .set("group.id", group)
        .set("auto.offset.reset", "earliest")
        .set("fetch.wait.max.ms", "50");
    match assignor.strip_prefix("consumer/") {
        Some(assignor) => config
            .set("group.protocol", "consumer")
            .set("group.remote.assignor", assignor),
        None => config
            .set("partition.assignment.strategy", assignor)
            .set("heartbeat.interval.ms", "100"),
    };
    config
}

pub struct Reader {
    consumer: BaseConsumer<Revoked>,
    /// Partitions and offsets.
    pub read: Vec<(i32, i64)>,
}

impl Reader {
    pub fn start(fixture: &Fixture, assignor: &str) -> Reader {
        Reader::subscribed(fixture, assignor, &fixture.topic.name)
    }

    fn subscribed(fixture: &Fixture, assignor: &str, topic: &str) -> Reader {
        let config = config(&fixture.driver.address, &fixture.group, assignor);
        let consumer: BaseConsumer<_> = config.create_with_context(Revoked::default()).unwrap();
        consumer.subscribe(&[topic]).unwrap();
        Reader {
            consumer,
            read: Vec::new(),
        }
    }

    pub fn poll(&mut self) {
        while let Some(message) = self.consumer.poll(Duration::from_millis(1)) {
            let message = message.unwrap();
            self.read.push((message.partition(), message.offset()));
        }
    }

    pub fn owned(&self) -> BTreeSet<i32> {
        let list = self.consumer.assignment().unwrap();
        list.elements().iter().map(|one| one.partition()).collect()
    }

    fn revoked(&self) -> BTreeSet<i32> {
        self.consumer.context().0.lock().unwrap().clone()
    }
}

/// Polls until the readers own so many partitions each, in any order. None is ever owned twice.
#[track_caller]
fn settle(readers: &mut [Reader], sizes: &[usize]) {
    wait_until(&format!("shares of {sizes:?}"), || {
        readers.iter_mut().for_each(Reader::poll);
        let shares = Vec::from_iter(readers.iter().map(Reader::owned));
        let mut found = Vec::from_iter(shares.iter().map(BTreeSet::len));
        let distinct = BTreeSet::from_iter(shares.iter().flatten()).len();
        assert_eq!(distinct, found.iter().sum::<usize>(), "{shares:?}");
        found.sort_unstable();
        found == sizes
    });
}

/// Appends a record to each partition. The readers must get those, each its own, and no others.
#[track_caller]
fn pass_records(fixture: &mut Fixture, readers: &mut [Reader], partitions: i32) {
    let mut append = |partition| {
        fixture
            .driver
            .produce(&fixture.topic, partition, &Batch::of(&["v"]))
    };
    let sent = Vec::from_iter((0..partitions).map(|p| (p, append(p).unwrap())));
    wait_until("the records", || {
        readers.iter_mut().for_each(Reader::poll);
        readers
            .iter()
            .map(|reader| reader.read.len())
            .sum::<usize>()
            >= sent.len()
    });
    for reader in readers {
        let owned = reader.owned();
        let own = sent
            .iter()
            .copied()
            .filter(|record| owned.contains(&record.0));
        reader.read.sort_unstable();
        assert_eq!(std::mem::take(&mut reader.read), Vec::from_iter(own));
    }
}

fn share_commit_and_resume(assignor: &str) {
    let mut fixture = Fixture::new(PARTITIONS);
    let mut readers = Vec::from([(); 2].map(|()| Reader::start(&fixture, assignor)));
    settle(&mut readers, &[2, 2]);
    pass_records(&mut fixture, &mut readers, PARTITIONS);
    for reader in &readers {
        reader
            .consumer
            .commit_consumer_state(CommitMode::Sync)
            .unwrap();
    }
    assert_eq!(fixture.committed(), [(0, 1), (1, 1), (2, 1), (3, 1)]);

    // These are committed automatically, as their reader closes or gives them up.
    pass_records(&mut fixture, &mut readers, PARTITIONS);
    readers.pop();
    settle(&mut readers, &[4]);
    pass_records(&mut fixture, &mut readers, PARTITIONS);
    readers.clear();
    assert_eq!(fixture.committed(), [(0, 3), (1, 3), (2, 3), (3, 3)]);

    readers.push(Reader::start(&fixture, assignor));
    pass_records(&mut fixture, &mut readers, PARTITIONS);
}

#[test]
fn range_members_share_commit_and_resume() {
    share_commit_and_resume("range");
}

#[test]
fn round_robin_members_share_commit_and_resume() {
    share_commit_and_resume("roundrobin");
}

#[test]
fn cooperative_members_share_commit_and_resume() {
    share_commit_and_resume("cooperative-sticky");
}

#[test]
fn broker_side_uniform_members_share_commit_and_resume() {
    share_commit_and_resume("consumer/uniform");
}

#[test]
fn broker_side_range_members_share_commit_and_resume() {
    share_commit_and_resume("consumer/range");
}

#[test]
fn the_broker_resolves_a_regular_expression() {
    let mut fixture = Fixture::new(2);
    let pattern = format!("^{}.*", &fixture.topic.name[..30]);
    let mut readers = [Reader::subscribed(&fixture, "consumer/uniform", &pattern)];
    pass_records(&mut fixture, &mut readers, 2);
}

#[test]
fn a_surplus_member_sits_idle_until_it_is_needed() {
    for assignor in ["range", "consumer/uniform"] {
        let mut fixture = Fixture::new(2);
        let mut readers = Vec::from([(); 3].map(|()| Reader::start(&fixture, assignor)));
        wait_until("a stable group of three", || {
            readers.iter_mut().for_each(Reader::poll);
            let (classic, modern) = (fixture.describe(), fixture.describe_consumers());
            let sizes = [
                (classic.group_state, classic.members.len()),
                (modern.group_state, modern.members.len()),
            ];
            sizes.contains(&("Stable".into(), 3))
        });
        settle(&mut readers, &[0, 1, 1]);
        pass_records(&mut fixture, &mut readers, 2);
        readers.retain(|reader| !reader.owned().contains(&0));
        settle(&mut readers, &[1, 1]);
    }
}

#[test]
fn cooperative_members_go_on_reading_during_a_rebalance() {
    const ASSIGNOR: &str = "cooperative-sticky";
    let mut fixture = Fixture::new(PARTITIONS);
    let mut readers = vec![Reader::start(&fixture, ASSIGNOR)];
    settle(&mut readers, &[4]);
    // This one wants no partition, and holds the next rebalance open by not rejoining.
    let mut laggard = Classic::new(&fixture);
    laggard.request.protocols = vec![protocol(ASSIGNOR, subscription(&[]))];
    laggard.join();
    laggard.sync(&[]).unwrap();
    pass_records(&mut fixture, &mut readers, PARTITIONS);

    readers.push(Reader::start(&fixture, ASSIGNOR));
    fixture.wait_for("PreparingRebalance", 3);
    for _ in 0..5 {
        pass_records(&mut fixture, &mut readers, PARTITIONS);
    }
    assert_eq!(fixture.describe().group_state, *"PreparingRebalance");
    assert_eq!(laggard.leave(), 0);
    settle(&mut readers, &[2, 2]);
    assert_eq!(readers[0].revoked(), readers[1].owned());
}

#[test]
fn the_broker_takes_away_only_the_partitions_that_move() {
    let mut fixture = Fixture::new(PARTITIONS);
    let mut readers = vec![Reader::start(&fixture, "consumer/uniform")];
    pass_records(&mut fixture, &mut readers, PARTITIONS);
    readers.push(Reader::start(&fixture, "consumer/uniform"));
    settle(&mut readers, &[2, 2]);
    assert_eq!(readers[0].revoked(), readers[1].owned());
    pass_records(&mut fixture, &mut readers, PARTITIONS);
}
