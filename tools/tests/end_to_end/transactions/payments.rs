//! The payments example.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use penstock_client::{Group, Transactor};

use super::fixture::Fixture;
use crate::broker::PATIENCE;
use crate::driver::{Topic, batches};

#[expect(dead_code, reason = "its `main`")]
#[path = "../../../examples/payments.rs"]
mod example;

/// Runs a processor until it has committed this offset.
fn process_until(address: &str, offset: i64) {
    let (stop, deadline) = (AtomicBool::new(false), Instant::now() + PATIENCE);
    let mut group = Group::new(address, "payments");
    let mut is_done = || (group.committed()).is_ok_and(|all| all.values().eq([&offset]));
    thread::scope(|scope| {
        let processor = scope.spawn(|| example::process(address, "processor", &stop).unwrap());
        // A panic here would wait for the processor for ever.
        while !is_done() && !processor.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
        stop.store(true, Ordering::Relaxed);
    });
    assert!(is_done());
}

#[test]
fn each_payment_is_booked_or_set_aside_once_across_a_restart() {
    let mut fixture = Fixture::on_penstock(&[]);
    let address = fixture.driver.address.clone();
    example::submit(&address, &["alice bob 250", "alice bob -1"]).unwrap();
    process_until(&address, 2);

    // What a processor leaves behind when it dies halfway through a payment.
    let mut dead = Transactor::init(&address, "processor", PATIENCE).unwrap();
    dead.send("ledger", &[(0, "-40".into())]).unwrap();
    example::submit(&address, &["nonsense", "bob carol 40"]).unwrap();
    process_until(&address, 4);

    fixture.topic = Topic::named("ledger");
    fixture.wait_until_stable(0);
    assert_eq!(fixture.visible(0), ["-250", "250", "-40", "40"]);
    fixture.topic = Topic::named("payments-dead-letter");
    fixture.wait_until_stable(0);
    assert_eq!(fixture.visible(0), ["alice bob -1", "nonsense"]);
    let letters = batches(&fixture.fetch_committed(0, 0));
    let reason = (b"reason".to_vec(), Some(b"not a positive amount".to_vec()));
    assert_eq!(letters[0].records[0].headers, [reason]);
}
