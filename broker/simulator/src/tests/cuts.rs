//! A follower is told to cut its log, and leaves the ISR first if the records are committed.

use std::rc::Rc;

use bytes::Bytes;
use penstock_engine::{LeaderEpoch, Offset};
use penstock_replication::{Envelope, Message};

use super::{ONE, THREE, TWO, play};
use crate::cluster::Cluster;
use crate::damage::Corruption;
use crate::ms;
use crate::network::QUORUM;
use crate::producer::{ACKS_ALL, Producer};

const ORDERS: [Message; 3] = [
    Message::Reset { start: Offset(0) },
    Message::Reset {
        start: Offset(1000),
    },
    Message::Truncate {
        epoch: LeaderEpoch(0),
        end: Offset(0),
    },
];

/// Sends node 2 a message forged as its leader's, while it can't reach the quorum for a moment.
async fn order_cut(cluster: &Rc<Cluster>, message: Message) {
    cluster.sleep(ms(500)).await;
    let image = cluster.image();
    let envelope = Envelope {
        partition: crate::plan::partition_id(0),
        leader_epoch: cluster.committed(0).leader_epoch,
        from: ONE,
        from_epoch: image.brokers[&ONE].epoch,
        to_epoch: image.brokers[&TWO].epoch,
        stream: 1000,
        message,
    };
    cluster.cut(TWO, QUORUM, ms(250), true);
    cluster.on_node(TWO, move |_, serving| {
        serving.shards()[0].receive(envelope, Bytes::new())
    });
}

/// Plays `scenario` after each of the `ORDERS`, and passes it node 2's log end from before that.
fn play_cuts(scenario: impl AsyncFn(&Rc<Cluster>, &mut Producer, Offset) + Copy + 'static) {
    for message in ORDERS {
        play(
            |_| {},
            async move |cluster, producer| {
                producer.write(5).await;
                let whole = cluster.ends(TWO).unwrap().held;
                order_cut(cluster, message).await;
                scenario(cluster, producer, whole).await;
            },
        );
    }
}

#[test]
fn a_follower_leaves_the_isr_before_it_cuts_committed_records() {
    play_cuts(async |cluster, _, whole| {
        let is_cut = || cluster.ends(TWO).is_some_and(|ends| ends.held != whole);
        cluster.until("the log is cut", is_cut).await;
        assert_eq!(cluster.committed(0).isr, [ONE, THREE]);
        // The forged stream number is ahead of the leader's, so replication needs a new leader.
        cluster.take_down(ONE).await;
    });
}

#[test]
fn a_follower_that_is_elected_while_it_waits_to_leave_the_isr_keeps_its_records() {
    play_cuts(async |cluster, producer, whole| {
        cluster.sleep(ms(10)).await;
        cluster.take_down(ONE).await;
        assert_eq!(cluster.leader(), Some(TWO));
        (cluster.until("its log is open", || cluster.ends(TWO).is_some())).await;
        assert_eq!(cluster.ends(TWO).unwrap().held, whole);
        producer.write(5).await;
    });
}

#[test]
fn a_follower_that_is_copied_afresh_keeps_the_last_copy_of_a_batch_through_a_power_cut() {
    for is_compacted in [false, true] {
        play(
            |plan| plan.topics[0].is_compacted = is_compacted,
            async |cluster, producer| {
                producer.write(40).await;
                // Compaction has read all that it will, so nothing finds the damage.
                cluster.sleep(ms(3000)).await;
                order_cut(cluster, Message::Reset { start: Offset(0) }).await;
                for node in [ONE, THREE] {
                    assert!(cluster.damage(0, node, Offset(2), Corruption::InvertedByte));
                }
                let is_empty = || cluster.ends(TWO).is_some_and(|it| it.held == Offset(0));
                cluster.until("the log is emptied", is_empty).await;
                cluster.cut_power(TWO);
                cluster.take_down(TWO).await;
                assert!(cluster.ledger(0).copies.unrecoverable.is_empty());
            },
        );
    }
}

#[test]
fn a_follower_that_starts_again_at_its_own_end_stays_in_the_isr() {
    play(
        |plan| plan.topics[0].retention_bytes = Some(1 << 20),
        async |cluster, producer| {
            producer.write(5).await;
            let start = cluster.ends(TWO).unwrap().held;
            order_cut(cluster, Message::Reset { start }).await;
            let is_cut = || cluster.ends(TWO).is_some_and(|ends| ends.start == start);
            cluster.until("the log is cut", is_cut).await;
            assert_eq!(cluster.committed(0).isr, [ONE, TWO, THREE]);
            cluster.take_down(TWO).await;
        },
    );
}

#[test]
fn an_uncommitted_first_batch_is_cut_like_any_other() {
    play(
        |_| {},
        async |cluster, producer| {
            for follower in [TWO, THREE] {
                cluster.cut(ONE, follower, ms(1000), true);
            }
            Producer::new(cluster, 0, 1, ACKS_ALL).round(1).await;
            assert!(cluster.ends(ONE).unwrap().held > Offset(0));
            cluster.take_down(ONE).await;
            producer.write(1).await;
            cluster.settle().await;
            assert!(cluster.counted("truncations asked") > 0);
            assert_eq!(cluster.counted("resets asked"), 0);
        },
    );
}
