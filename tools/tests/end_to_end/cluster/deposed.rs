//! A broker that is cut off from the quorum, and from nothing else, is replaced without hearing so.

use std::net::TcpListener;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, HeartbeatRequest};
use penstock_harness::{Line, Proxy};

use super::nodes::{Cluster, Role};
use crate::batch::Batch;
use crate::broker::{eventually, wait_until};
use crate::driver::{FETCH, code, text};

#[test]
fn a_deposed_broker_sends_group_members_producers_and_consumers_away() {
    let front = TcpListener::bind("127.0.0.1:0").unwrap();
    let voters = format!("controller.quorum.voters=1@{}", front.local_addr().unwrap());
    let settings = ["offsets.topic.num.partitions=2", &voters];
    let mut cluster = Cluster::of(&[(Role::Both, &settings)]);
    let proxy = Proxy::on(front, cluster.voter_address(1).parse().unwrap()).unwrap();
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

    proxy.set(Line::Stalled);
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
