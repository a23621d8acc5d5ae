//! What time and restarts do to transactions.

use super::code::*;
use super::fixture::{Fixture, NOTHING, for_each_version};
use super::producer::Producer;
use crate::broker::{Broker, eventually, wait_until};
use crate::driver::LATEST;

/// A producer that got a record into partition 0 before its short timeout passed.
fn hurried(fixture: &Fixture, timeout_ms: i32) -> Producer {
    eventually("a write within the timeout", || {
        let mut producer = fixture.stranger();
        producer.timeout_ms = timeout_ms;
        assert_eq!(producer.init(), 0);
        (producer.try_write(0, "timed out") == 0).then_some(producer)
    })
}

#[test]
fn a_transaction_that_times_out_is_aborted_and_its_producer_may_start_again() {
    for_each_version(|fixture| {
        let mut producer = hurried(fixture, 500);
        fixture.write_plain(0, "plain");
        fixture.wait_until_stable(0);
        assert_eq!(fixture.visible(0), ["plain"]);

        assert_eq!(producer.produce(0, "late"), INVALID_PRODUCER_EPOCH);
        assert_eq!(
            producer.commit(),
            fixture.version.either(PRODUCER_FENCED, INVALID_TXN_STATE)
        );
        let mut next = producer.successor();
        next.write(0, "next");
        fixture.end(&mut next, true);
        assert_eq!(fixture.visible(0), ["plain", "next"]);
    });
}

#[test]
fn a_timeout_outlives_a_restart() {
    let mut fixture = Fixture::on_penstock(&[]);
    hurried(&fixture, 2000);
    fixture.restart(Broker::kill);
    fixture.wait_until_stable(0);
    assert_eq!(fixture.log(0).last().unwrap(), "ABORT");
    assert_eq!(fixture.visible(0), NOTHING);
}

#[test]
fn an_idle_id_is_forgotten() {
    let mut fixture = Fixture::on_penstock(&["transactional.id.expiration.ms=300"]);
    let mut producer = fixture.producer();
    wait_until("the id to expire", || {
        fixture.describe(&producer).error_code == TRANSACTIONAL_ID_NOT_FOUND
    });
    assert_eq!(producer.add(3, &[0]), [INVALID_PRODUCER_ID_MAPPING]);
    assert_eq!(producer.produce(0, "no"), INVALID_PRODUCER_ID_MAPPING);
    assert_eq!(fixture.log(0), NOTHING);
    assert_ne!(producer.successor().id, producer.id);
}

fn outlive(stop: fn(&mut Broker)) {
    Fixture::on_penstock(&[]).for_each_version(|fixture| {
        let mut fenced = fixture.producer();
        fenced.write(0, "aborted");
        let mut producer = fenced.successor();
        producer.write(0, "committed");
        producer.write_offset(1);
        fixture.end(&mut producer, true);
        producer.write(0, "open");
        producer.write(1, "open");
        producer.write_offset(2);

        fixture.restart(stop);
        assert_eq!(fixture.visible(0), ["committed"]);
        assert_eq!(fixture.look_up_committed(0, LATEST), 4);
        assert_eq!(fixture.offset(false), Ok(1));
        assert_eq!(fixture.offset(true), Err(UNSTABLE_OFFSET_COMMIT));
        assert_eq!(fenced.commit(), PRODUCER_FENCED);
        assert_eq!(fenced.produce(1, "fenced"), INVALID_PRODUCER_EPOCH);
        producer.write(1, "resumed");

        // The markers may not be written yet, and the producer may not have heard the answer.
        assert_eq!(producer.clone().commit(), 0);
        fixture.restart(stop);
        fixture.wait_until_stable(0);
        fixture.wait_until_stable(1);
        assert_eq!(fixture.visible(0), ["committed", "open"]);
        assert_eq!(fixture.visible(1), ["open", "resumed"]);
        assert_eq!(fixture.stable_offset(), 2);
        assert_eq!(producer.commit(), 0);
    });
}

#[test]
fn transactions_in_every_state_outlive_a_kill() {
    outlive(Broker::kill);
}

#[test]
fn transactions_in_every_state_outlive_a_clean_stop() {
    outlive(Broker::terminate);
}
