//! A broker that is bound to one address and reached at another, as behind a container's port.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use kafka_protocol::messages::{DescribeClusterRequest, FindCoordinatorRequest, MetadataRequest};

use crate::broker::{Broker, eventually};
use crate::command::run::Cli;
use crate::driver::{Driver, text};

/// The bytes that have passed in one direction.
#[derive(Clone, Default)]
struct Tap(Arc<Mutex<Vec<u8>>>);

impl Tap {
    fn relay(&self, from: &TcpStream, to: &TcpStream) {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        let seen = self.0.clone();
        thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = from.read(&mut chunk) {
                seen.lock().unwrap().extend(&chunk[..length]);
                if to.write_all(&chunk[..length]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        });
    }

    fn saw(&self, text: &str) -> bool {
        let seen = self.0.lock().unwrap();
        seen.windows(text.len()).any(|it| it == text.as_bytes())
    }
}

#[test]
fn clients_are_sent_to_the_advertised_address_and_work_through_it() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = proxy.local_addr().unwrap().port();
    let broker = Broker::start(&[
        &format!("advertised.listeners=PLAINTEXT://localhost:{port}"),
        "offsets.topic.num.partitions=1",
        "group.initial.rebalance.delay.ms=0",
    ]);
    let (requests, replies) = (Tap::default(), Tap::default());
    let (bound, taps) = (broker.address(), (requests.clone(), replies.clone()));
    let accepting = proxy.try_clone().unwrap();
    thread::spawn(move || {
        for client in accepting.incoming().map_while(Result::ok) {
            let broker = TcpStream::connect(&bound).unwrap();
            taps.0.relay(&client, &broker);
            taps.1.relay(&broker, &client);
        }
    });

    let mut driver = Driver::connect(&broker.address());
    let listed = driver
        .call(12, &MetadataRequest::default())
        .brokers
        .remove(0);
    let described = driver
        .call(0, &DescribeClusterRequest::default())
        .brokers
        .remove(0);
    let find = FindCoordinatorRequest::default().with_key(text("billing"));
    let found = eventually("a coordinator", || {
        Some(driver.call(3, &find)).filter(|found| found.error_code == 0)
    });
    let told = [
        (listed.host, listed.port),
        (described.host, described.port),
        (found.host, found.port),
    ];
    assert_eq!(told.to_vec(), vec![(text("localhost"), port.into()); 3]);

    // The clients know only the bound address, so what reaches the proxy was sent there by the broker.
    let cli = Cli::at(&broker.address());
    cli.run("topic create orders").ok();
    cli.feed("produce orders", "by way of the proxy\n").ok();
    let read = cli.run("consume orders --group billing --until-end").ok();
    assert_eq!(read, "by way of the proxy\n");
    assert!(requests.saw("by way of the proxy") && replies.saw("by way of the proxy"));
    assert!(requests.saw("billing"));
    rustix::net::shutdown(&proxy, rustix::net::Shutdown::Both).unwrap();
}
