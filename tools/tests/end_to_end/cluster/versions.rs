//! A node meets one from a release whose protocols it doesn't speak.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use penstock_harness::Port;

use super::nodes::{Cluster, Role};
use crate::batch::Batch;
use crate::broker::{Broker, PATIENCE, eventually};
use crate::socket::{Socket, resized};

const OURS: &[u8] = b"PNSTKQRM\0\0\0\x02";
const LATER: &[u8] = b"PNSTKQRM\0\0\0\x03";
const REFUSAL: &str = "speaks version 3 of the quorum's protocol, not 2";

/// Greets as a later release, and gives all that the node sends before it closes the connection.
fn greet(mut node: TcpStream) -> Vec<u8> {
    node.set_read_timeout(Some(PATIENCE)).unwrap();
    node.write_all(LATER).unwrap();
    let mut heard = Vec::new();
    node.read_to_end(&mut heard).unwrap();
    heard
}

#[test]
fn a_caller_from_a_later_release_is_refused_on_every_kind_of_connection() {
    let cluster = Cluster::of(&[(Role::Both, &[super::PATIENT])]);
    let caller = TcpStream::connect(cluster.voter_address(1)).unwrap();
    assert_eq!(greet(caller), OURS);
    cluster[1].wait_for_log(&["WARN", "closing the quorum connection", REFUSAL]);

    for (magic, protocol) in [(b"PSRP", "replication"), (b"PSTX", "transaction")] {
        let hello = resized([b"\0\0\0\0\xff\xff", &magic[..], b"\0\x03 anything"].concat());
        Socket::connect(&cluster[1].address())
            .send(&hello)
            .assert_closed();
        let refusal = format!("a peer speaks {protocol} protocol 3, and this node 2");
        cluster[1].wait_for_log(&["WARN", "closing connection", &refusal]);
    }
    let topic = cluster.create(&[&[1]], &[]);
    let batch = Batch::of(&["still serving"]);
    assert_eq!(cluster.leader(&topic, 0).produce(&topic, 0, &batch), Ok(0));
}

#[test]
fn a_node_does_not_join_a_voter_from_a_later_release_and_says_why_once() {
    let voter = TcpListener::bind("127.0.0.1:0").unwrap();
    voter.set_nonblocking(true).unwrap();
    let address = voter.local_addr().unwrap();
    let port = Port::free().unwrap();
    let settings = [
        "node.id=2".to_owned(),
        "process.roles=broker".to_owned(),
        format!("listeners=PLAINTEXT://{}", port.address()),
        format!("controller.quorum.voters=1@{address}"),
    ];
    let mut node = Broker::spawn(port, settings.to_vec());
    for _ in 0..3 {
        let (call, _) = eventually("the node to call", || voter.accept().ok());
        assert_eq!(greet(call), OURS);
    }
    let line = [
        "WARN",
        "can't connect to the voter",
        &address.to_string(),
        REFUSAL,
    ];
    node.wait_for_log(&line);
    node.kill();
    assert_eq!(node.count_in_log(&line), 1);
    assert_eq!(node.count_in_log(&["listening on"]), 0);
}
