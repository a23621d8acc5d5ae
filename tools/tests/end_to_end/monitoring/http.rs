//! The listener's setting, and its clients' mistakes.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::listener::{Answer, Listener, ON};
use crate::broker::{Broker, Process};

#[test]
fn there_is_no_listener_unless_it_is_set() {
    assert_eq!(Broker::start(&[]).count_in_log(&["metrics"]), 0);
}

#[test]
fn a_bad_address_or_a_taken_port_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (value, cause) in [("9404", "must be host:port"), (&taken, "in use")] {
        let folder = tempfile::tempdir().unwrap();
        let mut process = Process::spawn(folder.path(), &[&format!("metrics.listener={value}")]);
        assert_eq!(process.wait().code(), Some(1));
        let log = process.log();
        let words = ["metrics.listener", value, cause];
        assert!(words.iter().all(|word| log.contains(word)), "{log}");
    }
}

#[test]
fn each_wrong_request_is_told_why() {
    let broker = Broker::start(&[ON]);
    let listener = Listener::ready(&broker);
    let long = format!("GET /healthz HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(20_000));
    let many = format!("GET /healthz HTTP/1.1\r\n{}\r\n", "X: x\r\n".repeat(101));
    let with_body = format!(
        "POST / HTTP/1.1\r\nContent-Length: 30000\r\n\r\n{:30000}",
        ""
    );
    for (request, status, words) in [
        ("GET /healthz?verbose HTTP/1.0\r\n\r\n", 200, "ready"),
        ("GET / HTTP/1.1\r\n\r\n", 404, "try /metrics"),
        (&with_body, 405, "GET or HEAD"),
        ("\0\0\0\x0a\0\x12\0\0\0\0\0\x01\0\0", 400, "plain HTTP"),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "plain HTTP"),
        (&long, 431, "limits"),
        (&many, 431, "limits"),
    ] {
        let answer = listener.send(request.as_bytes());
        assert_eq!(answer.status, status, "{request:.30?}");
        assert!(answer.body.contains(words), "{}", answer.body);
        let length = format!("Content-Length: {}\r\n", answer.body.len());
        assert!(answer.head.contains(&length), "{}", answer.head);
    }
    let answer = listener.send(b"HEAD /metrics HTTP/1.1\r\n\r\n");
    assert_eq!((answer.status, &*answer.body), (200, ""));
    assert!(answer.head.contains("text/plain; version=0.0.4"));
}

#[test]
fn slow_clients_keep_nobody_out_nor_hold_up_a_stop() {
    let mut broker = Broker::start(&[ON]);
    let listener = Listener::ready(&broker);
    let habits = ["", "GET /met", "GET /metrics HTTP/1.1\r\n\r\n"];
    let mut slow = Vec::from_iter(habits.iter().cycle().take(150).map(|start| {
        let mut stream = listener.connect();
        stream.write_all(start.as_bytes()).unwrap();
        stream
    }));
    let mut halting = listener.connect();
    halting.write_all(b"GET /health").unwrap();
    assert_eq!(listener.scrape().get("healthy"), 1.0);
    halting.write_all(b"z HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(Answer::read(halting).status, 200);
    assert_eq!(slow[0].read(&mut [0]).unwrap(), 0, "the oldest is closed");
    broker.terminate();
}
