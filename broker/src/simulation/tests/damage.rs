//! Damage to every replica of a partition, and what the checker makes of it.

use penstock_engine::Offset;

use super::{ONE, THREE, TWO, play};
use crate::simulation::damage::Harm;

#[test]
fn replicas_that_have_each_lost_another_segment_mend_one_another() {
    play(
        |_| {},
        async |cluster, producer| {
            producer.write(40).await;
            cluster.settle().await;
            for (place, node) in [ONE, TWO, THREE].into_iter().enumerate() {
                let base = cluster.segments(0, node)[place].base;
                assert!(cluster.damage(0, node, base, Harm::Removed));
            }
            assert!(cluster.ledger(0).copies.doomed.is_empty());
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
                assert!(cluster.damage(0, node, Offset(0), Harm::Removed));
            }
            let oldest = cluster.segments(0, THREE).remove(0);
            cluster.node(THREE).drive.delete(oldest.path);
        },
    );
}
