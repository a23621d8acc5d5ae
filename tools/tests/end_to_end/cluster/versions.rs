//! A node meets one from a release whose protocols it doesn't speak.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use penstock_harness::Port;

use super::nodes::{Cluster, Role};
use crate::batch::Batch;
use crate::broker::{Broker, PATIENCE, eventually};
use crate::socket::resized;

const OURS: &[u8] = b"PNSTKQRM\0\0\0\x02\0\0\0\x02";
const LATER: &[u8] = b"PNSTKQRM\0\0\0\x03\0\0\0\x04";
/// Release 0.1.0 sends one version.
const FIRST: &[u8] = b"PNSTKQRM\0\0\0\x01";

fn refusal(theirs: &str, protocol: &str) -> String {
    format!("it speaks {theirs} of the {protocol} protocol, and this node version 2")
}

/// Gives all that the node sends before it closes the connection.
fn greet(mut node: TcpStream, greeting: &[u8]) -> Vec<u8> {
    node.set_read_timeout(Some(PATIENCE)).unwrap();
    node.write_all(greeting).unwrap();
    let mut heard = Vec::new();
    node.read_to_end(&mut heard).unwrap();
    heard
}

#[test]
fn a_caller_with_no_common_version_is_refused_on_every_kind_of_connection() {
    let cluster = Cluster::of(&[(Role::Both, &[super::PATIENT])]);
    for (greeting, range, theirs) in [
        (LATER, b"\0\x03\0\x04", "versions 3 to 4"),
        (FIRST, b"\0\x01\x01c", "version 1"),
    ] {
        let line = [
            "WARN",
            "closing the quorum connection",
            &refusal(theirs, "quorum"),
        ];
        // The listener leaves out a warning that comes soon after another.
        eventually("the refusal to be logged", || {
            let caller = TcpStream::connect(cluster.voter_address(1)).unwrap();
            assert_eq!(greet(caller, greeting), OURS);
            (cluster[1].count_in_log(&line) > 0).then_some(())
        });

        for (magic, protocol) in [(b"PSRP", "replication"), (b"PSTX", "transaction")] {
            let hello = resized([b"\0\0\0\0\xff\xff", &magic[..], range, b"anything"].concat());
            let caller = TcpStream::connect(cluster[1].address()).unwrap();
            assert_eq!(greet(caller, &hello), b"\0\0\0\x04\0\x02\0\x02");
            cluster[1].wait_for_log(&["WARN", "closing connection", &refusal(theirs, protocol)]);
        }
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
        assert_eq!(greet(call, LATER), OURS);
    }
    let line = [
        "WARN",
        "can't connect to the voter",
        &address.to_string(),
        &refusal("versions 3 to 4", "quorum"),
    ];
    node.wait_for_log(&line);
    node.kill();
    assert_eq!(node.count_in_log(&line), 1);
    assert_eq!(node.count_in_log(&["listening on"]), 0);
}
