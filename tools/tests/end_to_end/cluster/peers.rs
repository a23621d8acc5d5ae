//! The connections between brokers: how records go, and who may connect.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use kafka_protocol::messages::MetadataRequest;

use super::PATIENT;
use super::nodes::{Cluster, Role};
use crate::batch::Batch;
use crate::broker::{PATIENCE, wait_until};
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

/// The first frame of a protocol between brokers. Small ids take one byte, doubled.
fn hello(magic: &[u8; 4], cluster_id: &str, from: u8, to: u8) -> Vec<u8> {
    let head = [0, 2, 0, 2, cluster_id.len() as u8];
    let parts = [
        &b"\0\0\0\0\xff\xff"[..],
        magic,
        &head,
        cluster_id.as_bytes(),
        &[from * 2, to * 2, 1],
        &[7; 32],
    ];
    resized(parts.concat())
}

fn cluster_id(cluster: &Cluster) -> String {
    let metadata = cluster.driver(1).call(12, &MetadataRequest::default());
    metadata.cluster_id.unwrap().to_string()
}

#[test]
fn a_bad_hello_costs_only_that_connection() {
    let cluster = Cluster::start(&[PATIENT]);
    let topic = cluster.create(&[&[1, 2, 3]], &[("min.insync.replicas", "3")]);
    let mut leader = cluster.leader(&topic, 0);
    let before = cluster.wait_until_in_sync(&topic);
    let ours = cluster_id(&cluster);
    let cases = [
        (hello(b"PSRP", "elsewhere", 1, 2), "in another cluster"),
        (hello(b"PSRP", &ours, 1, 3), "took this node for node 3"),
        (hello(b"PSRP", &ours, 9, 2), "not a known peer"),
        (b"PNSTKQRM\0\0\0\x02".to_vec(), "socket.request.max.bytes"),
        (
            resized(b"\0\0\0\0\xff\xffPSRP\0\x02\0\x02\xff".to_vec()),
            "malformed replication frame",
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

#[test]
fn a_caller_that_does_not_know_the_secret_is_no_peer() {
    let cluster = Cluster::of(&[(Role::Both, &[PATIENT]), (Role::Broker, &[PATIENT])]);
    let ours = cluster_id(&cluster);
    let mut challenges = BTreeSet::new();
    for magic in [b"PSRP", b"PSTX"] {
        // Nothing, a guess, and the listener's own proof.
        for answer in [0..0, 8..40, 40..72] {
            let mut caller = TcpStream::connect(cluster[2].address()).unwrap();
            caller.set_read_timeout(Some(PATIENCE)).unwrap();
            caller.write_all(&hello(magic, &ours, 1, 2)).unwrap();
            let mut challenge = [0; 72];
            caller.read_exact(&mut challenge).unwrap();
            let answer = resized([&[0; 4], &challenge[answer]].concat());
            caller.write_all(&answer).unwrap();
            assert_eq!(caller.read(&mut [0]).unwrap(), 0);
            assert!(challenges.insert(challenge));
        }
    }
    wait_until("each to be refused for its proof", || {
        cluster[2].count_in_log(&["closing connection", "secret"]) == challenges.len()
    });
}

#[test]
fn clients_at_a_connection_limit_do_not_lock_peers_out() {
    for limit in ["max.connections=20", "max.connections.per.ip=20"] {
        let settings = [PATIENT, limit];
        let mut cluster = Cluster::of(&[(Role::Both, &settings), (Role::Broker, &settings)]);
        let topic = cluster.create(&[&[1, 2]], &[("min.insync.replicas", "2")]);
        let mut leader = cluster.leader(&topic, 0);
        cluster.terminate(2);
        // More than the places for unproven connections, too.
        let connect = || TcpStream::connect(cluster[1].address()).unwrap();
        let _crowd = Vec::from_iter((0..200).map(|_| connect()));
        cluster.take_down(2).respawn(&[]);
        wait_until("the follower to rejoin", || {
            leader.describe(&topic).partitions[0].isr_nodes.len() == 2
        });
        assert_eq!(leader.produce(&topic, 0, &Batch::of(&["v"])), Ok(0));

        // ApiVersions, at version 0.
        let request = resized(b"\0\0\0\0\0\x12\0\0\0\0\0\x01\xff\xff".to_vec());
        Socket::connect(&cluster[1].address())
            .send(&request)
            .assert_closed();
    }
}
