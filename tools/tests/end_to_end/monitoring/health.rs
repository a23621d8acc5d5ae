//! `/healthz` and `/readyz` through a node's life.

use rustix::process::Signal;

use super::frozen::Frozen;
use super::listener::{Listener, ON};
use crate::batch::Batch;
use crate::broker::Broker;
use crate::cluster::PATIENT;
use crate::cluster::nodes::{Cluster, Role};
use crate::driver::Driver;

#[test]
fn a_node_without_its_quorum_is_alive_and_not_ready() {
    let settings: &[&str] = &[ON, PATIENT];
    let mut cluster = Cluster::of(&[(Role::Controller, settings), (Role::Broker, settings)]);
    let [controller, broker] = [1, 2].map(|id| Listener::ready(&cluster[id]));
    let scrape = controller.scrape();
    assert_eq!(scrape.get("quorum_is_leader"), 1.0);
    assert_eq!(scrape.get(r#"brokers{state="active"}"#), 1.0);
    assert_eq!(scrape.get("disk_present"), 1.0);
    assert_eq!(scrape.find("shard_stuck"), None);

    cluster.kill(&[1]);
    broker.wait_for("/readyz", 503, "isolated");
    broker.wait_for("/healthz", 200, "isolated");
    assert_eq!(broker.scrape().get("quorum_has_leader"), 0.0);

    cluster.kill(&[2]);
    cluster.take_down(2).respawn(&[]);
    let broker = Listener::of(&cluster[2]);
    broker.wait_for("/readyz", 503, "starting");
    broker.wait_for("/healthz", 200, "starting");
    assert_eq!(broker.scrape().get("ready"), 0.0);
    cluster.restart(&[1]);
    broker.wait_for("/readyz", 200, "ready");
}

#[test]
fn a_stuck_shard_fails_the_probes_and_takes_nothing_from_a_scrape() {
    let broker = Broker::start(&[ON]);
    let listener = Listener::ready(&broker);
    let mut drivers = [(); 2].map(|()| Driver::connect(&broker.address()));
    let topic = drivers[0].create(1, &[]);
    for driver in &mut drivers {
        driver.produce(&topic, 0, &Batch::of(&["v"])).unwrap();
    }
    let produces = r#"request_duration_seconds_count{request="Produce",acks="all"}"#;
    assert_eq!(listener.scrape().get(produces), 2.0);

    let frozen = Frozen::thread(&broker, "shard-1");
    assert_eq!(listener.scrape().get(produces), 2.0);
    listener.wait_for("/healthz", 503, "stuck: shard 1");
    assert_eq!(listener.get("/readyz").status, 503);
    let scrape = listener.scrape();
    assert_eq!(scrape.get(r#"shard_stuck{shard="1"}"#), 1.0);
    assert_eq!((scrape.get("healthy"), scrape.get(produces)), (0.0, 2.0));

    drop(frozen);
    listener.wait_for("/healthz", 200, "ready");
    for driver in &mut drivers {
        driver.produce(&topic, 0, &Batch::of(&["v"])).unwrap();
    }
    assert_eq!(listener.scrape().get(produces), 4.0);
}

#[test]
fn a_stuck_controller_fails_the_probes() {
    let broker = Broker::start(&[ON]);
    let listener = Listener::ready(&broker);
    let frozen = Frozen::thread(&broker, "controller");
    listener.wait_for("/healthz", 503, "stuck: the controller");
    assert_eq!(listener.scrape().get("healthy"), 0.0);
    drop(frozen);
    listener.wait_for("/healthz", 200, "ready");
}

#[test]
fn a_stopping_node_is_alive_and_not_ready() {
    let mut broker = Broker::start(&[ON]);
    let listener = Listener::ready(&broker);
    // A stop waits for this thread, which an idle broker has no other use for.
    let frozen = Frozen::thread(&broker, "publisher");
    broker.signal(Signal::TERM);
    listener.wait_for("/readyz", 503, "stopping");
    listener.wait_for("/healthz", 200, "stopping");
    assert_eq!(listener.scrape().get("ready"), 0.0);
    drop(frozen);
    broker.wait_for_clean_exit();
}
