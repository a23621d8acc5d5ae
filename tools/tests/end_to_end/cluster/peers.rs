//! The connections between brokers: how records go, and who may connect.

use kafka_protocol::messages::MetadataRequest;

use super::PATIENT;
use super::nodes::{Cluster, Role};
use crate::batch::Batch;
use crate::socket::{Socket, resized};

/// The bytes that a stopped node says it pushed from memory, and by `sendfile`.
fn pushed(cluster: &Cluster, id: i32) -> [usize; 2] {
    let log = cluster[id].log();
    [" bytes from memory", " bytes by sendfile"].map(|way| {
        let (before, _) = log.rsplit_once(way).unwrap();
        before.rsplit(' ').next().unwrap().parse().unwrap()
    })
}

#[test]
fn the_zero_copy_size_decides_which_way_live_batches_go() {
    let mut cluster = Cluster::of(&[
        (Role::Both, &[PATIENT, "replica.zero.copy.min.bytes=0"]),
        (Role::Both, &[PATIENT, "replica.zero.copy.min.bytes=10000"]),
        (
            Role::Both,
            &[PATIENT, "replica.zero.copy.min.bytes=1000000"],
        ),
    ]);
    let topic = cluster.create(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    let batches = [1, 5_000, 100_000].map(Batch::sized);
    for partition in 0..3 {
        let mut leader = cluster.leader(&topic, partition);
        for (offset, batch) in (0..).zip(&batches) {
            assert_eq!(leader.produce(&topic, partition, batch), Ok(offset));
        }
    }
    cluster.wait_until_identical(&topic);
    // Each goes to two followers. The first may come before they have joined the live stream.
    let [first, small, large] = batches.map(|batch| 2 * batch.encode().len());
    for (id, from_memory) in [(1, 0), (2, small), (3, small + large)] {
        cluster.terminate(id);
        let [memory, sendfile] = pushed(&cluster, id);
        assert_eq!(memory + sendfile, first + small + large, "node {id}");
        assert!(
            (from_memory..=from_memory + first).contains(&memory),
            "node {id}: {memory}"
        );
    }
}

/// The first frame of the replication protocol. Small ids take one byte, doubled.
fn hello(version: u8, cluster_id: &str, from: u8, to: u8) -> Vec<u8> {
    let head = [version, cluster_id.len() as u8];
    let parts = [
        &b"\0\0\0\0\xff\xffPSRP\0"[..],
        &head,
        cluster_id.as_bytes(),
        &[from * 2, to * 2, 1],
    ];
    resized(parts.concat())
}

#[test]
fn a_bad_hello_or_garbage_after_one_costs_only_that_connection() {
    let cluster = Cluster::start(&[PATIENT]);
    let topic = cluster.create(&[&[1, 2, 3]], &[("min.insync.replicas", "3")]);
    let mut leader = cluster.leader(&topic, 0);
    let before = cluster.wait_until_in_sync(&topic);
    let ours = leader
        .call(12, &MetadataRequest::default())
        .cluster_id
        .unwrap();
    let good = hello(1, &ours, 1, 2);
    let cases = [
        (hello(1, "elsewhere", 1, 2), "in another cluster"),
        (hello(1, &ours, 1, 3), "took this node for node 3"),
        (hello(1, &ours, 9, 2), "not a known peer"),
        (hello(2, &ours, 1, 2), "replication protocol 2"),
        (
            [&good[..], &resized(vec![0xff; 64])].concat(),
            "malformed replication frame",
        ),
        (
            [&good[..], &i32::MAX.to_be_bytes()].concat(),
            "socket.request.max.bytes",
        ),
    ];
    for (offset, (bytes, cause)) in (0..).zip(cases) {
        Socket::connect(&cluster[2].address())
            .send(&bytes)
            .assert_closed();
        cluster[2].wait_for_log(&["closing connection", cause]);
        assert_eq!(leader.produce(&topic, 0, &Batch::of(&[cause])), Ok(offset));
    }
    cluster.wait_until_identical(&topic);
    assert_eq!(cluster.wait_until_in_sync(&topic), before);
}
