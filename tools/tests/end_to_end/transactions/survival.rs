//! What time and restarts do to transactions.

use super::code::*;
use super::producer::Producer;
use super::scene::{NOTHING, Scene, for_each_version};
use crate::broker::{Broker, eventually, wait_until};
use crate::driver::LATEST;

/// A producer that got a record into partition 0 before its short timeout passed.
fn hurried(scene: &Scene, timeout_ms: i32) -> Producer {
    eventually("a write within the timeout", || {
        let mut producer = scene.stranger();
        producer.timeout_ms = timeout_ms;
        assert_eq!(producer.init(), 0);
        (producer.try_write(0, "timed out") == 0).then_some(producer)
    })
}

#[test]
fn a_transaction_that_times_out_is_aborted_and_its_producer_may_start_again() {
    for_each_version(|scene| {
        let mut producer = hurried(scene, 500);
        scene.write_plain(0, "plain");
        scene.wait_until_stable(0);
        assert_eq!(scene.visible(0), ["plain"]);

        assert_eq!(producer.produce(0, "late"), INVALID_PRODUCER_EPOCH);
        assert_eq!(
            producer.commit(),
            scene.version.either(PRODUCER_FENCED, INVALID_TXN_STATE)
        );
        let mut next = producer.successor();
        next.write(0, "next");
        scene.end(&mut next, true);
        assert_eq!(scene.visible(0), ["plain", "next"]);
    });
}

#[test]
fn a_timeout_outlives_a_restart() {
    let mut scene = Scene::on_penstock(&[]);
    hurried(&scene, 2000);
    scene.restart(Broker::kill);
    scene.wait_until_stable(0);
    assert_eq!(scene.log(0).last().unwrap(), "ABORT");
    assert_eq!(scene.visible(0), NOTHING);
}

#[test]
fn an_idle_id_is_forgotten() {
    let mut scene = Scene::on_penstock(&["transactional.id.expiration.ms=300"]);
    let mut producer = scene.producer();
    wait_until("the id to expire", || {
        scene.describe(&producer).error_code == TRANSACTIONAL_ID_NOT_FOUND
    });
    assert_eq!(producer.add(3, &[0]), [INVALID_PRODUCER_ID_MAPPING]);
    assert_eq!(producer.produce(0, "no"), INVALID_PRODUCER_ID_MAPPING);
    assert_eq!(scene.log(0), NOTHING);
    assert_ne!(producer.successor().id, producer.id);
}

fn outlive(stop: fn(&mut Broker)) {
    Scene::on_penstock(&[]).for_each_version(|scene| {
        let mut fenced = scene.producer();
        fenced.write(0, "aborted");
        let mut producer = fenced.successor();
        producer.write(0, "committed");
        producer.write_offset(1);
        scene.end(&mut producer, true);
        producer.write(0, "open");
        producer.write(1, "open");
        producer.write_offset(2);

        scene.restart(stop);
        assert_eq!(scene.visible(0), ["committed"]);
        assert_eq!(scene.look_up_committed(0, LATEST), 4);
        assert_eq!(scene.offset(false), Ok(1));
        assert_eq!(scene.offset(true), Err(UNSTABLE_OFFSET_COMMIT));
        assert_eq!(fenced.commit(), PRODUCER_FENCED);
        assert_eq!(fenced.produce(1, "fenced"), INVALID_PRODUCER_EPOCH);
        producer.write(1, "resumed");

        // The markers may not be written yet, and the producer may not have heard the answer.
        assert_eq!(producer.clone().commit(), 0);
        scene.restart(stop);
        scene.wait_until_stable(0);
        scene.wait_until_stable(1);
        assert_eq!(scene.visible(0), ["committed", "open"]);
        assert_eq!(scene.visible(1), ["open", "resumed"]);
        assert_eq!(scene.stable_offset(), 2);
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
