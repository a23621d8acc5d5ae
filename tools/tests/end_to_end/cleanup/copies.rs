//! A partial copy of a compacted log, when the leader that it was copied from is gone.

use std::fs;

use super::{OFTEN, contents, keyed};
use crate::admin::calls::CLUSTER;
use crate::batch::Batch;
use crate::broker::{eventually, wait_until};
use crate::cluster::nodes::{Cluster, Role};
use crate::driver::Topic;

const RATE: &str = "leader.replication.throttled.rate";

/// Whether a replica's files have a record whose offset, key and value begin like this.
fn has(cluster: &Cluster, id: i32, topic: &Topic, record: &str) -> Option<bool> {
    let files = cluster.segments(id, topic, 0).into_iter().map(fs::read);
    let bytes = files.collect::<Result<Vec<_>, _>>().ok()?.concat();
    let found = contents(&Batch::decode_all(&bytes.into()));
    Some(found.iter().any(|it| it.starts_with(record)))
}

/// Leaves every replica stopped. Broker 3 has the first record of a key. Broker 4 has a partial copy
/// of broker 2's log, from which compaction has removed that record in favour of a later one.
fn partly_copied() -> (Cluster, Topic) {
    let broker = (Role::Broker, &OFTEN[..]);
    let mut cluster = Cluster::of(&[(Role::Both, &[]), broker, broker, broker]);
    let configs = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "1"),
        ("segment.bytes", "1024"),
        ("min.insync.replicas", "1"),
        ("unclean.leader.election.enable", "true"),
        ("leader.replication.throttled.replicas", "*"),
    ];
    let topic = cluster.create(&[&[2, 3, 4]], &configs);
    let produce = |cluster: &Cluster, record: &str| {
        let mut leader = cluster.leader(&topic, 0);
        leader.produce(&topic, 0, &keyed(&[record])).unwrap();
    };
    cluster.terminate(4);
    produce(&cluster, "k=first");
    // Each of these fills a segment, which is as much as a push takes.
    for key in ["a", "b", "c"] {
        produce(&cluster, &format!("{key}={}", "x".repeat(900)));
    }
    cluster.terminate(3);
    produce(&cluster, "k=second");
    wait_until("compaction", || {
        has(&cluster, 2, &topic, "0:k") == Some(false)
    });

    cluster.driver(1).set(CLUSTER, RATE, "1");
    cluster.restart(&[4]);
    wait_until("a partial copy", || {
        let first = cluster.segments(4, &topic, 0).remove(0);
        fs::metadata(first).is_ok_and(|file| file.len() > 0)
    });
    cluster.kill(&[4]);
    cluster.terminate(2);
    cluster.driver(1).unset(CLUSTER, RATE);
    (cluster, topic)
}

#[test]
fn a_partial_copy_that_is_elected_outdates_the_other_replicas_in_later_epochs_too() {
    let (mut cluster, topic) = partly_copied();
    cluster.restart(&[4]);
    cluster.leader(&topic, 0);
    cluster.terminate(4);
    cluster.restart(&[4]);
    cluster.leader(&topic, 0);
    cluster.restart(&[3]);
    cluster.wait_for(&topic, "broker 3 to join", |all| all[0].isr == [3, 4]);
    for id in [3, 4] {
        assert!(!eventually("the files", || has(
            &cluster, id, &topic, "0:k"
        )));
    }
}

#[test]
fn a_partial_copy_begins_again_however_many_epochs_follow_an_unclean_election() {
    let (mut cluster, topic) = partly_copied();
    for _ in 0..2 {
        cluster.restart(&[3]);
        cluster.leader(&topic, 0);
        cluster.terminate(3);
    }
    cluster.restart(&[3]);
    cluster.leader(&topic, 0);
    cluster.restart(&[4]);
    cluster.wait_for(&topic, "the copy to join", |all| all[0].isr == [3, 4]);
    wait_until("the first record", || {
        has(&cluster, 4, &topic, "0:k=first") == Some(true)
    });
}
