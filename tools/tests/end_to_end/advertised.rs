//! A broker that is bound to one address and reached at another, as behind a container's port.

use std::net::TcpListener;

use kafka_protocol::messages::{DescribeClusterRequest, FindCoordinatorRequest, MetadataRequest};
use penstock_harness::{Proxy, Recording};
use tempfile::TempDir;

use crate::broker::{Broker, Process, eventually};
use crate::command::run::Cli;
use crate::driver::{Driver, text};

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|it| it == text.as_bytes())
}

#[test]
fn clients_are_sent_to_the_advertised_address_and_work_through_it() {
    let front = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = front.local_addr().unwrap().port();
    let broker = Broker::start(&[
        &format!("advertised.listeners=PLAINTEXT://localhost:{port}"),
        "offsets.topic.num.partitions=1",
        "group.initial.rebalance.delay.ms=0",
    ]);
    let proxy = Proxy::on(front, broker.address().parse().unwrap()).unwrap();
    proxy.start_recording();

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
    let Recording { requests, answers } = proxy.take_recording();
    assert!(holds(&requests, "by way of the proxy") && holds(&answers, "by way of the proxy"));
    assert!(holds(&requests, "billing"));
}

#[test]
fn a_listener_on_port_0_takes_a_free_port_and_advertises_it() {
    let folder = TempDir::new().unwrap();
    let process = Process::spawn(folder.path(), &["listeners=PLAINTEXT://127.0.0.1:0"]);
    let port = process.wait_for_port();
    let mut driver = Driver::connect(&format!("127.0.0.1:{port}"));
    let listed = driver.call(12, &MetadataRequest::default()).brokers;
    assert_eq!(listed[0].port, i32::from(port));
}
