//! A broker that is cut off from the quorum, and from nothing else, is replaced without hearing so.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, HeartbeatRequest};

use super::nodes::{Cluster, Role};
use crate::batch::Batch;
use crate::broker::{eventually, wait_until};
use crate::driver::{FETCH, code, text};

/// Passes connections on to `target`, and drops their bytes once the result is set.
fn relay(listener: TcpListener, target: String) -> Arc<AtomicBool> {
    let cut = Arc::new(AtomicBool::new(false));
    let is_cut = cut.clone();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&target) else {
                return;
            };
            pump(&near, &far, is_cut.clone());
            pump(&far, &near, is_cut.clone());
        }
    });
    cut
}

fn pump(from: &TcpStream, to: &TcpStream, is_cut: Arc<AtomicBool>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && (is_cut.load(Relaxed) || to.write_all(&buffer[..length]).is_ok())
        {}
        let _ = to.shutdown(Shutdown::Both);
    });
}

#[test]
fn a_deposed_broker_sends_group_members_producers_and_consumers_away() {
    let front = TcpListener::bind("127.0.0.1:0").unwrap();
    let voters = format!("controller.quorum.voters=1@{}", front.local_addr().unwrap());
    let settings = ["offsets.topic.num.partitions=2", &voters];
    let mut cluster = Cluster::of(&[(Role::Both, &settings)]);
    let is_cut = relay(front, cluster.voter_address(1));
    let victim = cluster.join(&settings);
    let topic = cluster.create(&[&[victim, 1]], &[]);
    let (mut old, mut other) = (cluster.driver(victim), cluster.driver(1));
    let mut coordinator = |group: &GroupId| {
        let request = FindCoordinatorRequest::default().with_key(group.0.clone());
        other.call(3, &request).node_id.0
    };
    let mut names = (0..).map(|number| GroupId(text(&format!("group-{number}"))));
    let group = eventually("a group that the victim coordinates", || {
        names.next().filter(|group| coordinator(group) == victim)
    });
    // Only a coordinator says whether it knows a member.
    let heartbeat = HeartbeatRequest::default()
        .with_group_id(group.clone())
        .with_member_id(text("someone"));
    wait_until("the coordinator to load", || {
        old.call(3, &heartbeat).error_code == ResponseError::UnknownMemberId.code()
    });

    is_cut.store(true, Relaxed);
    wait_until("another coordinator", || coordinator(&group) == 1);
    wait_until("the old coordinator to stop", || {
        old.call(3, &heartbeat).error_code == ResponseError::NotCoordinator.code()
    });
    wait_until("the old leader to send its consumers away", || {
        let fetched = old.fetch_one(FETCH, &topic.fetch(&[(0, 0)]));
        fetched.error_code == code::NOT_LEADER_OR_FOLLOWER
    });
    let request = topic.produce(&[(0, Batch::of(&["v"]).encode())]);
    let response = old.call(9, &request.with_acks(1));
    let answer = &response.responses[0].partition_responses[0];
    assert_eq!(answer.error_code, code::NOT_LEADER_OR_FOLLOWER);
    assert_eq!(old.describe(&topic).partitions[0].leader_id.0, victim);
}
