//! Leaders and followers that are idle, slow, stuck or far behind.

use penstock_engine::Offset;
use penstock_engine::disk::sim::{Fault, Operation};
use penstock_node::partition::Acks;

use super::{LONG, ONE, THREE, TWO, play};
use crate::damage::Corruption;
use crate::ms;
use crate::plan::Plan;
use crate::producer::{ACKS_ALL, Producer};

/// A push may pass a limit by its own size.
const LARGEST_PUSH: usize = 1024 + 400;

/// Has several topics on one shard, where they share its credit.
fn share_credit(plan: &mut Plan, topics: usize, credit_bytes: usize) {
    plan.topics = vec![plan.topics[0].clone(); topics];
    plan.shards = 1..=1;
    plan.tuning.live_credit_bytes = credit_bytes;
    plan.tuning.catch_up_credit_bytes = credit_bytes;
}

#[test]
fn idle_followers_stay_in_sync_and_are_sent_nothing() {
    play(
        |_| {},
        async |cluster, producer| {
            producer.write(3).await;
            cluster.sleep(ms(500)).await;
            let sent = cluster.counted("messages sent");
            cluster.sleep(ms(20_000)).await;
            assert_eq!(cluster.counted("messages sent"), sent);
            producer.write(3).await;
            assert_eq!(cluster.committed(0).partition_epoch, 0);
        },
    );
}

#[test]
fn a_leader_whose_writes_are_stuck_resigns_and_evicts_nobody() {
    for zero_copy_min_bytes in [0, usize::MAX] {
        let plan = |plan: &mut Plan| plan.config.replica_zero_copy_min_bytes = zero_copy_min_bytes;
        play(plan, async |cluster, producer| {
            producer.write(3).await;
            cluster.stick_disk(ONE);
            producer.write(3).await;
            let partition = cluster.committed(0);
            assert_eq!(
                (partition.isr, partition.partition_epoch),
                (vec![TWO, THREE], 1)
            );
        });
    }
}

#[test]
fn a_leader_whose_reads_are_stuck_resigns_and_evicts_nobody() {
    let plan = |plan: &mut Plan| {
        plan.config.max_open_segments = 1;
        plan.config.index_cache_bytes = 0;
        plan.config.replica_lag_time_max = ms(6000);
    };
    play(plan, async |cluster, _| {
        cluster.cut(ONE, THREE, ms(900), true);
        Producer::new(cluster, 0, 1, Acks::Leader).write(60).await;
        cluster.sleep(ms(100)).await;
        cluster.stick_disk(ONE);
        cluster
            .until("there is a change", || {
                cluster.committed(0).partition_epoch > 0
            })
            .await;
        assert_eq!(cluster.leader(), Some(TWO));
        assert!(cluster.committed(0).isr.contains(&THREE));
    });
}

#[test]
fn a_leader_whose_log_never_opens_resigns() {
    play(
        |_| {},
        async |cluster, producer| {
            producer.write(3).await;
            // Only node 3 gets a batch, and is stuck cutting it off when its turn comes.
            cluster.cut(ONE, TWO, LONG, true);
            Producer::new(cluster, 0, 1, Acks::Leader).write(1).await;
            cluster.sleep(ms(50)).await;
            cluster.stick_disk(THREE);
            cluster.take_down(ONE).await;
            cluster
                .until("node 3 truncates", || cluster.ends(THREE).is_none())
                .await;
            cluster.network.clear_cuts();
            cluster.hand_over(TWO, THREE);
            assert_eq!(cluster.leader(), Some(THREE));
            cluster
                .until("node 3 resigns", || cluster.leader() == Some(TWO))
                .await;
        },
    );
}

#[test]
fn a_follower_that_takes_nothing_is_sent_no_more_than_its_credit() {
    let plan = |plan: &mut Plan| share_credit(plan, 4, 5000);
    for is_disk in [true, false] {
        play(plan, async move |cluster, _| {
            if is_disk {
                cluster.stick_disk(THREE);
            } else {
                cluster.cut(ONE, THREE, ms(15_000), false);
            }
            for topic in cluster.topics() {
                Producer::new(cluster, topic, 1, ACKS_ALL).write(60).await;
                assert_eq!(cluster.committed(topic).isr, [ONE, TWO]);
            }
            assert!(cluster.pushed_to(TWO) > 40_000);
            assert!(
                cluster.pushed_to(THREE) < 2 * (5000 + LARGEST_PUSH),
                "{}",
                cluster.pushed_to(THREE)
            );
        });
    }
}

#[test]
fn an_offline_replica_keeps_no_credit_from_other_partitions() {
    let plan = |plan: &mut Plan| share_credit(plan, 2, 1);
    play(plan, async |cluster, producer| {
        cluster.node(THREE).has_failing_disk.set(true);
        cluster
            .node(THREE)
            .drive
            .fail_next(Operation::Write, Fault::Io);
        producer.write(3).await;
        assert_eq!(cluster.committed(0).isr, [ONE, TWO]);
        Producer::new(cluster, 1, 1, ACKS_ALL).write(10).await;
        assert_eq!(cluster.committed(1).partition_epoch, 0);
    });
}

#[test]
fn a_throttled_stream_that_keeps_restarting_runs_up_no_debt() {
    let plan = |plan: &mut Plan| {
        plan.config.replica_catch_up_rate = Some(2000);
        plan.tuning.push_bytes = 1 << 20;
        plan.tuning.window_bytes = 1 << 20;
    };
    play(plan, async |cluster, producer| {
        cluster.take_down(THREE).await;
        producer.write(40).await;
        cluster.start(THREE);
        for _ in 0..200 {
            cluster.on_node(ONE, |_, serving| {
                serving.shards()[0].partitions.link_broke(THREE)
            });
            cluster.sleep(ms(20)).await;
        }
        cluster.sleep(ms(15_000)).await;
        assert_eq!(cluster.committed(0).isr, [ONE, TWO, THREE]);
    });
}

#[test]
fn a_follower_whose_news_of_its_start_is_lost_still_joins() {
    play(
        |plan| plan.topics[0].retention_bytes = Some(0),
        async |cluster, producer| {
            cluster.take_down(THREE).await;
            producer.write(30).await;
            let is_empty = || {
                cluster
                    .ends(ONE)
                    .is_some_and(|it| it.start == it.log_end_offset)
            };
            cluster.until("retention has run", is_empty).await;

            cluster.network.drops_cleaning.set(true);
            cluster.start(THREE);
            cluster.sleep(ms(3000)).await;
            assert_eq!(cluster.committed(0).isr, [ONE, TWO]);
            cluster.network.drops_cleaning.set(false);
            cluster.until_isr(&[ONE, TWO, THREE]).await;
        },
    );
}

#[test]
fn a_follower_behind_the_log_start_begins_again_there_and_knows_the_producers() {
    play(
        |plan| plan.topics[0].retention_bytes = Some(0),
        async |cluster, producer| {
            producer.write(3).await;
            cluster.take_down(THREE).await;
            let mut retrying = Producer::new(cluster, 0, 1, ACKS_ALL);
            retrying.add_batch();
            retrying.clone().write(0).await;
            producer.write(30).await;
            let end = cluster.ends(ONE).unwrap().log_end_offset;
            cluster
                .until("retention has run", || {
                    cluster.ends(ONE).unwrap().start == end
                })
                .await;

            cluster.start(THREE);
            cluster.until_isr(&[ONE, TWO, THREE]).await;
            assert_eq!(cluster.ends(THREE).unwrap().start, end);
            cluster.hand_over(ONE, THREE);
            cluster.sleep(ms(50)).await;
            retrying.write(0).await;
            assert_eq!(
                (
                    cluster.leader(),
                    cluster.ends(THREE).unwrap().log_end_offset
                ),
                (Some(THREE), end)
            );
        },
    );
}

#[test]
fn catching_up_is_throttled_and_live_traffic_is_not() {
    const RATE: usize = 4000;
    play(
        |plan| plan.config.replica_catch_up_rate = Some(RATE as u64),
        async |cluster, producer| {
            cluster.take_down(THREE).await;
            producer.write(200).await;
            assert!(cluster.pushed_to(TWO) > 8 * RATE && cluster.now() < ms(2000));

            cluster.start(THREE);
            cluster.sleep(ms(3000)).await;
            let pushed = cluster.pushed_to(THREE);
            assert!(
                (2 * RATE..3 * RATE + LARGEST_PUSH).contains(&pushed),
                "{pushed}"
            );
            let retried = cluster.counted("batches retried");
            producer.write(20).await;
            assert_eq!(cluster.counted("batches retried"), retried);
            assert_eq!(cluster.committed(0).isr, [ONE, TWO]);
        },
    );
}

#[test]
fn a_partition_serves_while_the_quorum_is_down_even_if_it_was_about_to_hand_over() {
    play(
        |_| {},
        async |cluster, producer| {
            cluster.take_down(ONE).await;
            cluster.start(ONE);
            cluster.until_isr(&[ONE, TWO, THREE]).await;
            cluster.quorum.down_until.set(LONG);
            cluster.sleep(ms(1500)).await;
            producer.write(10).await;
            assert_eq!(cluster.leader(), Some(TWO));
        },
    );
}

#[test]
fn the_high_watermark_waits_for_a_follower_that_may_have_joined() {
    play(
        |_| {},
        async |cluster, producer| {
            cluster.cut(ONE, THREE, LONG, true);
            producer.write(3).await;
            assert_eq!(cluster.committed(0).isr, [ONE, TWO]);
            cluster.network.clear_cuts();
            cluster.withhold_metadata(ONE);
            cluster.until_isr(&[ONE, TWO, THREE]).await;

            let committed = cluster.replica(0, ONE).unwrap().high_watermark();
            cluster.cut(ONE, THREE, LONG, true);
            producer.round(3).await;
            assert!(cluster.ends(TWO).unwrap().held > committed);
            assert_eq!(cluster.replica(0, ONE).unwrap().high_watermark(), committed);
        },
    );
}

#[test]
fn below_the_minimum_only_acks_1_is_taken_and_nothing_is_committed() {
    play(
        |_| {},
        async |cluster, producer| {
            cluster.take_down(TWO).await;
            cluster.take_down(THREE).await;
            cluster.sleep(ms(50)).await;
            for _ in 0..10 {
                producer.round(1).await;
            }
            assert_eq!(cluster.ends(ONE).unwrap().log_end_offset, Offset(0));
            Producer::new(cluster, 0, 1, Acks::Leader).write(3).await;
            assert_eq!(cluster.replica(0, ONE).unwrap().high_watermark(), Offset(0));
        },
    );
}

#[test]
fn a_follower_that_gets_bad_bytes_has_the_leader_mended_while_it_leads() {
    play(
        |_| {},
        async |cluster, producer| {
            cluster.take_down(THREE).await;
            producer.write(3).await;
            assert!(cluster.damage(0, ONE, Offset(0), Corruption::InvertedByte));
            cluster.start(THREE);
            cluster.settle().await;
            cluster.await_repair().await;
            assert_eq!(cluster.committed(0).leader_epoch.0, 0);
            assert!(cluster.ledger(0).copies.unrecoverable.is_empty());
        },
    );
}
