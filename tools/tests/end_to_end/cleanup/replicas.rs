//! Cleaning on three brokers, one of which stays away.

use std::fs;

use super::{EAGER, OFTEN, consume, contents, delete_records, keyed};
use crate::admin::calls::{CLUSTER, of};
use crate::batch::Batch;
use crate::broker::wait_until;
use crate::cluster::nodes::Cluster;
use crate::driver::{FOR_EVER_MS, Topic, code};

fn start() -> Cluster {
    Cluster::start(&[&OFTEN[..], &["broker.session.timeout.ms=600000"]].concat())
}

/// The records in a replica's files, unless one went while they were being read.
fn stored(cluster: &Cluster, id: i32, topic: &Topic) -> Option<Vec<String>> {
    let files = cluster.segments(id, topic, 0).into_iter().map(fs::read);
    let bytes = files.collect::<Result<Vec<_>, _>>().ok()?.concat();
    Some(contents(&Batch::decode_all(&bytes.into())))
}

#[track_caller]
fn wait_for(cluster: &Cluster, ids: &[i32], topic: &Topic, expected: &[&str]) {
    for id in ids {
        wait_until(&format!("broker {id} to have {expected:?}"), || {
            stored(cluster, *id, topic).is_some_and(|found| found == expected)
        });
    }
}

#[test]
fn a_tombstone_waits_for_an_absent_replica_which_catches_up_from_inside_a_gap() {
    let mut cluster = start();
    let topic = cluster.create(&[&[1, 2, 3]], &EAGER);
    let produce = |cluster: &Cluster, records: &[&str]| {
        let mut leader = cluster.leader(&topic, 0);
        for record in records {
            leader.produce(&topic, 0, &keyed(&[record])).unwrap();
        }
    };
    produce(&cluster, &["doomed=1", "a=1"]);
    cluster.terminate(3);
    produce(&cluster, &["a=2", "doomed", "a=3"]);
    wait_for(&cluster, &[1, 2], &topic, &["3:doomed", "4:a=3"]);
    // These passes would take the tombstone, were a timer all that it waited for.
    produce(&cluster, &["a=4"]);
    wait_for(&cluster, &[1, 2], &topic, &["3:doomed", "5:a=4"]);
    produce(&cluster, &["a=5"]);
    wait_for(&cluster, &[1, 2], &topic, &["3:doomed", "6:a=5"]);

    cluster.restart(&[3]);
    wait_for(&cluster, &[1, 2, 3], &topic, &["6:a=5"]);
    assert_eq!(cluster.count_in_logs(&["again at offset"]), 0);

    cluster.wait_until_in_sync(&topic);
    cluster.terminate(1);
    cluster.wipe(1);
    produce(&cluster, &["b=1"]);
    cluster.restart(&[1]);
    wait_for(&cluster, &[1, 2, 3], &topic, &["6:a=5", "7:b=1"]);
    assert_eq!(consume(&cluster.bootstrap(), &topic), ["6:a=5", "7:b=1"]);
}

#[test]
fn a_deletion_waits_for_the_in_sync_replicas_and_reaches_an_absent_one() {
    let mut cluster = start();
    let topic = cluster.create(&[&[1, 3, 2]], &[]);
    let mut leader = cluster.leader(&topic, 0);
    for records in [["a=0", "a=1"], ["a=2", "a=3"]] {
        leader.produce(&topic, 0, &keyed(&records)).unwrap();
    }
    cluster.pause(3);
    let early = delete_records(&mut leader, &topic, 1, 500);
    assert_eq!(early, Err(code::REQUEST_TIMED_OUT));
    cluster.resume(3);
    cluster.terminate(3);
    assert_eq!(delete_records(&mut leader, &topic, 3, FOR_EVER_MS), Ok(3));

    // The start is inside a batch, and a replica that is copied afresh has to learn it.
    cluster.wipe(3);
    cluster.restart(&[3]);
    cluster.wait_until_in_sync(&topic);
    cluster.kill(&[1]);
    assert_eq!(cluster.leader(&topic, 0).watermarks(&topic, 0), (3, 4));
    cluster.restart(&[1]);
    cluster.wait_until_in_sync(&topic);
    wait_until("a leader to delete the rest", || {
        delete_records(&mut cluster.leader(&topic, 0), &topic, -1, FOR_EVER_MS) == Ok(4)
    });
    wait_for(&cluster, &[1, 2, 3], &topic, &[]);
}

#[test]
fn retention_empties_every_replica_of_an_idle_partition() {
    let mut cluster = start();
    let topic = cluster.create(&[&[1, 2, 3]], &[("retention.ms", "200")]);
    let mut leader = cluster.leader(&topic, 0);
    leader.produce(&topic, 0, &keyed(&["a=1"])).unwrap();
    wait_for(&cluster, &[1, 2, 3], &topic, &[]);
    cluster.kill(&[1]);
    assert_eq!(cluster.leader(&topic, 0).watermarks(&topic, 0), (1, 1));
}

#[test]
fn a_new_replica_keeps_its_leaders_tombstones_and_begins_again_under_another() {
    const RATE: &str = "leader.replication.throttled.rate";
    let mut cluster = start();
    let throttled = ("leader.replication.throttled.replicas", "*");
    let configs = [EAGER[0], EAGER[1], throttled, ("segment.bytes", "1024")];
    let topic = cluster.create(&[&[1, 2]], &configs);
    let (mut leader, mut admin) = (cluster.leader(&topic, 0), cluster.driver(3));
    // Each of the long ones fills a segment, which is as much as a push takes.
    let [a, b] = ["a", "b"].map(|key| format!("{key}={}", "x".repeat(900)));
    let (first, second) = (format!("0:{a}"), format!("1:{b}"));
    for record in [&a, &b, "gone=1", "gone", "c=1", "c=2"] {
        leader.produce(&topic, 0, &keyed(&[record])).unwrap();
    }
    wait_for(
        &cluster,
        &[1, 2],
        &topic,
        &[&first, &second, "3:gone", "5:c=2"],
    );
    leader.produce(&topic, 0, &keyed(&["c=3"])).unwrap();
    wait_for(
        &cluster,
        &[1, 2],
        &topic,
        &[&first, &second, "3:gone", "6:c=3"],
    );

    admin.set(CLUSTER, RATE, "1");
    assert_eq!(admin.reassign(&topic, 0, Some(&[1, 2, 3])), 0);
    wait_for(&cluster, &[3], &topic, &[&first]);
    admin.set(of(&topic), "delete.retention.ms", "0");
    for (offset, record) in [(7, "c=4"), (8, "c=5")] {
        leader.produce(&topic, 0, &keyed(&[record])).unwrap();
        let last = format!("{offset}:{record}");
        wait_for(&cluster, &[2], &topic, &[&first, &second, &last]);
        wait_for(&cluster, &[1], &topic, &[&first, &second, "3:gone", &last]);
    }

    cluster.terminate(1);
    cluster[3].wait_for_log(&["again at offset 0"]);
    admin.unset(CLUSTER, RATE);
    wait_for(&cluster, &[3], &topic, &[&first, &second, "8:c=5"]);
}
