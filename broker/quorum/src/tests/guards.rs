//! What the controller listener refuses.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use openraft::raft::{AppendEntriesRequest, VoteRequest};
use penstock_metadata::{FeatureLevel, LevelRange};
use penstock_protocol::VersionRange;

use super::cluster::*;
use super::*;
use crate::Recovery;
use crate::membership::cluster_id;
use crate::rpc::listen::is_same_machine;
use crate::rpc::messages::{
    ClusterIdentity, RaftMessage, Refusal, Request, RequestBody, Response, ResponseBody,
};
use crate::rpc::wire;
use crate::store::format::{Entry, LogId, Vote, VoterId};

/// A cluster of node 1 alone, which listens for others.
fn listening() -> Cluster {
    let mut cluster = Cluster::new(&[]);
    cluster.extra = vec![format!("controller.quorum.voters=1@{}", cluster.address(1))];
    cluster.start(&[1]);
    cluster
}

fn greeting(min: u32, max: u32) -> Vec<u8> {
    wire::greeting(VersionRange { min, max })
}

fn framed(json: &[u8]) -> Vec<u8> {
    let length = (json.len() as u32).to_be_bytes();
    [&wire::greeting(wire::VERSIONS), &length[..], json].concat()
}

fn request(cluster: Option<&str>, body: RequestBody) -> Vec<u8> {
    request_from(2, cluster, body)
}

fn request_from(node: i32, cluster: Option<&str>, body: RequestBody) -> Vec<u8> {
    let sender = ClusterIdentity {
        node: NodeId(node),
        wants_cluster: false,
        cluster: cluster.map(str::to_owned),
        generation: 0,
        address: None,
        level: FeatureLevel::FIRST,
        offered: LevelRange::up_to(None),
    };
    framed(
        &serde_json::to_vec(&Request {
            id: 1,
            sender,
            body,
        })
        .unwrap(),
    )
}

/// The answer, or `None` if the node closes the connection.
fn send(cluster: &Cluster, bytes: &[u8]) -> Option<ResponseBody> {
    let mut stream = TcpStream::connect(cluster.address(1)).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(bytes).unwrap();
    let mut head = [0; 20];
    if let Err(error) = stream.read_exact(&mut head) {
        assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock);
        return None;
    }
    let mut json = vec![0; u32::from_be_bytes(*head.last_chunk().unwrap()) as usize];
    stream.read_exact(&mut json).unwrap();
    Some(serde_json::from_slice::<Response>(&json).unwrap().body)
}

fn ask_for_vote(to: VoterId) -> RequestBody {
    let vote = Vote::new(u64::from(u32::MAX), 2.into());
    RequestBody::Raft(to, RaftMessage::Vote(VoteRequest::new(vote, None)))
}

#[test]
fn bad_bytes_cost_only_their_connection() {
    let cluster = listening();
    let vote = Vote::new_committed(9, 2.into());
    let log_id = LogId::new(vote.leader_id, 77);
    let payload = openraft::EntryPayload::Blank;
    let gap = RaftMessage::Append(AppendEntriesRequest {
        vote,
        prev_log_id: None,
        entries: vec![Entry { log_id, payload }],
        leader_commit: None,
    });
    for bytes in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        greeting(wire::VERSIONS.max + 1, wire::VERSIONS.max + 2),
        [wire::greeting(wire::VERSIONS), vec![0xff; 4]].concat(),
        framed(b""),
        framed(b"{\"id\":1}"),
        framed(&[b'['; 10_000]),
        request(None, RequestBody::Raft(cluster.status(1).id, gap)),
    ] {
        assert!(send(&cluster, &bytes).is_none());
        let status = send(&cluster, &request(None, RequestBody::Status));
        assert!(matches!(status, Some(ResponseBody::Status(status)) if status.leads));
    }
}

#[test]
fn greetings_settle_on_the_highest_common_version_or_name_both_ranges() {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let runtime = runtime.unwrap();
    let meet = |theirs: &[u8]| {
        let mut stream = tokio::io::join(theirs, Vec::new());
        let ours = VersionRange { min: 3, max: 5 };
        let settled = runtime.block_on(wire::greet(&mut stream, ours));
        assert_eq!(stream.writer(), b"PNSTKQRM\0\0\0\x03\0\0\0\x05");
        settled.map(|it| it.version).map_err(|it| it.to_string())
    };
    assert_eq!(meet(&greeting(2, 4)), Ok(4));
    assert_eq!(meet(&greeting(4, 9)), Ok(5));
    let refusal = |theirs| {
        Err(format!(
            "it speaks {theirs} of the quorum protocol, and this node versions 3 to 5"
        ))
    };
    assert_eq!(meet(&greeting(6, 7)), refusal("versions 6 to 7"));
    assert_eq!(meet(b"PNSTKQRM\0\0\0\x01"), refusal("version 1"));
}

#[test]
fn messages_for_another_voter_cluster_or_generation_are_refused() {
    let mut cluster = listening();
    let id = cluster.status(1).id;
    let refusal = |cluster: &Cluster, bytes: Vec<u8>| match send(cluster, &bytes) {
        Some(ResponseBody::Refused(refusal)) => Some(refusal),
        _ => None,
    };
    let lost_disk = VoterId {
        directory: Uuid::new_v4(),
        ..id
    };
    let answer = refusal(&cluster, request(None, ask_for_vote(lost_disk)));
    assert!(matches!(answer, Some(Refusal::OtherVoter(_))));
    let answer = refusal(&cluster, request(Some("other"), RequestBody::Status));
    assert!(matches!(answer, Some(Refusal::OtherCluster(_))));
    assert!(refusal(&cluster, request(None, ask_for_vote(id))).is_none());

    cluster.kill(1);
    Recovery::plan(&cluster.config(1))
        .unwrap()
        .carry_out()
        .unwrap();
    cluster.start(&[1]);
    let answer = refusal(&cluster, request(None, ask_for_vote(id)));
    assert!(matches!(answer, Some(Refusal::OtherGeneration)));
}

#[test]
fn a_folder_of_another_cluster_does_not_start() {
    let mut cluster = Cluster::running(&[]);
    cluster.wipe(3);
    drop(Node::try_start_with(&settings(&cluster.folder(3), &["node.id=3".into()])).unwrap());
    assert_start_refused(cluster.config(3), "but the quorum at 127.0.0.1:");
    cluster.nodes[&1].run_with_retries(create("second"));
}

#[test]
fn a_voters_folder_is_refused_to_a_node_that_does_not_vote() {
    let cluster = Cluster::new(&[]);
    drop(Node::try_start_with(&settings(&cluster.folder(4), &["node.id=4".into()])).unwrap());
    assert_start_refused(
        cluster.config(4),
        "process.roles doesn't include controller",
    );
}

#[test]
fn a_taken_controller_port_stops_the_start() {
    let cluster = Cluster::new(&[]);
    let _taken = TcpListener::bind(cluster.address(1)).unwrap();
    let reason = format!("can't listen on CONTROLLER://{}: ", cluster.address(1));
    assert_start_refused(cluster.config(1), &reason);
}

#[test]
fn a_stray_node_of_another_cluster_stops_nothing() {
    let mut cluster = listening();
    cluster.start(&[4]);
    cluster.start_broker(4);
    cluster.nodes[&1].run_with_retries(create("t"));
    let own = cluster.status(1).id;
    let other = VoterId {
        node: NodeId(3),
        ..own
    };
    let later = cluster_id::generate(Some("given"));
    for (node, theirs, body) in [
        (2, "earlier", RequestBody::Status),
        (2, "earlier", RequestBody::StatusOf(other)),
        (4, "earlier", RequestBody::StatusOf(own)),
        (2, &later, RequestBody::StatusOf(own)),
    ] {
        let answer = send(&cluster, &request_from(node, Some(theirs), body));
        let is_refused = matches!(
            answer,
            Some(ResponseBody::Refused(Refusal::OtherCluster(_)))
        );
        assert!(is_refused, "node {node} of {theirs}");
    }
}

#[test]
fn a_caller_is_on_this_machine_if_it_has_a_loopback_address_or_the_one_that_it_called() {
    let from = |caller: &str| is_same_machine(caller.parse().unwrap(), [192, 0, 2, 1].into());
    assert!(from("127.0.0.1") && from("::1") && from("::ffff:127.0.0.6") && from("192.0.2.1"));
    assert!(!from("192.0.2.2") && !from("::ffff:192.0.2.2"));
}
