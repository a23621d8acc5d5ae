//! Damage to every replica of a partition, and what the checker makes of it.

use penstock_engine::Offset;
use penstock_engine::disk::sim::{Fault, Operation};
use penstock_metadata::Order;

use super::{ONE, THREE, TWO, play};
use crate::damage::Corruption;
use crate::ms;

#[test]
fn replicas_that_have_each_lost_another_segment_mend_one_another() {
    play(
        |_| {},
        async |cluster, producer| {
            producer.write(40).await;
            cluster.settle().await;
            for (place, node) in [ONE, TWO, THREE].into_iter().enumerate() {
                let base = cluster.segments(0, node)[place].base;
                assert!(cluster.damage(0, node, base, Corruption::Removed));
            }
            assert!(cluster.ledger(0).copies.unrecoverable.is_empty());
        },
    );
}

#[test]
fn replicas_are_removed_only_once_those_that_stay_have_been_read_through() {
    play(
        |plan| plan.topics[0].min_isr = 1,
        async |cluster, producer| {
            producer.write(40).await;
            cluster.settle().await;
            assert!(cluster.damage(0, ONE, Offset(2), Corruption::InvertedByte));
            let target = vec![ONE];
            let may_resize = true;
            assert!(cluster.order(
                0,
                Order::Reassign {
                    target,
                    may_resize,
                    verifies: true
                }
            ));
            let is_alone = || cluster.committed(0).replicas == [ONE];
            cluster.until("the others are removed", is_alone).await;
            assert!(cluster.ledger(0).copies.unrecoverable.is_empty());
        },
    );
}

#[test]
fn a_log_is_not_given_up_because_its_disk_fails_while_it_is_salvaged() {
    play(
        |plan| {
            plan.topics[0].segment_bytes = 1 << 20;
            plan.config.checkpoint_interval = ms(100);
        },
        async |cluster, producer| {
            producer.write(40).await;
            cluster.sleep(ms(3000)).await;
            cluster.take_down(ONE).await;
            assert!(cluster.damage(0, ONE, Offset(39), Corruption::CutShort));
            for node in [TWO, THREE] {
                assert!(cluster.damage(0, node, Offset(2), Corruption::InvertedByte));
            }
            cluster.node(ONE).has_failing_disk.set(true);
            (cluster.node(ONE).drive).fail_next(Operation::Truncate, Fault::Io);
            cluster.start(ONE);
            cluster.sleep(ms(3000)).await;
            assert_eq!(cluster.ends(ONE), None);
            assert!(cluster.ledger(0).copies.unrecoverable.is_empty());
        },
    );
}

#[test]
#[should_panic(expected = "no fault took its last copy")]
fn a_copy_that_goes_without_a_fault_excuses_no_loss() {
    play(
        |_| {},
        async |cluster, producer| {
            producer.write(40).await;
            cluster.settle().await;
            for node in [ONE, TWO] {
                assert!(cluster.damage(0, node, Offset(0), Corruption::Removed));
            }
            let oldest = cluster.segments(0, THREE).remove(0);
            cluster.node(THREE).drive.delete(oldest.path);
        },
    );
}
