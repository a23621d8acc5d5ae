//! Replicas whose disks are full, failing, hung or only slow, and leaders that are cut off.

use std::time::Duration;

use penstock_engine::disk::sim::Behaviour;
use penstock_engine::{Error, Offset};
use penstock_metadata::NodeId;
use penstock_node::failure::Failure;
use penstock_protocol::DiskFault;

use super::{LONG, ONE, THREE, TWO, play};
use crate::cluster::Cluster;
use crate::ms;
use crate::network::QUORUM;
use crate::plan::Plan;

const RESUMES_WITHIN: Duration = Duration::from_secs(6);
const FAULTS: [DiskFault; 3] = [DiskFault::Full, DiskFault::Failed, DiskFault::Hung];

/// Restores the default limit on lag, so that writes resume in time only if the impaired replica
/// steps aside by itself.
fn default_lag_limit(plan: &mut Plan) {
    plan.config.replica_lag_time_max = Duration::from_secs(30);
    plan.config.disk_reserved_bytes = 1 << 20;
}

impl Cluster {
    /// Waits until a replica has no write left to make, which a fault could fail.
    async fn until_written(&self, node: NodeId) {
        let log = self.replica(0, node).unwrap().open_log().unwrap();
        let is_written = || log.ends().in_segments == log.ends().log_end_offset;
        self.until("its segments are written", is_written).await;
    }

    fn impair(&self, node: NodeId, fault: DiskFault) {
        let has_errors = fault == DiskFault::Failed;
        self.node(node).has_failing_disk.set(has_errors);
        self.node(node).drive.configure(|disk| match fault {
            DiskFault::Full => disk.capacity_bytes = self.plan.config.disk_reserved_bytes,
            DiskFault::Failed => disk.error_chance = 1.0,
            DiskFault::Hung => disk.stuck = true,
        });
    }

    fn restore(&self, node: NodeId) {
        (self.node(node).drive).configure(|disk| *disk = Behaviour::default());
    }

    fn fault_of(&self, node: NodeId) -> Option<DiskFault> {
        self.serving(node).unwrap().log_dirs().disks[0].fault()
    }
}

#[test]
fn writes_resume_without_a_leader_or_follower_whose_disk_is_full_failing_or_hung() {
    for (node, rest) in [(ONE, [TWO, THREE]), (THREE, [ONE, TWO])] {
        for fault in FAULTS {
            play(default_lag_limit, async move |cluster, producer| {
                producer.write(3).await;
                let began = cluster.now();
                cluster.impair(node, fault);
                while cluster.committed(0).isr != rest {
                    producer.write(1).await;
                    assert!(cluster.now() < began + RESUMES_WITHIN, "{node} {fault}");
                }
                producer.write(3).await;
                assert!(cluster.now() < began + RESUMES_WITHIN, "{node} {fault}");
                cluster.sleep(ms(2000)).await;
                assert_eq!(cluster.fault_of(node), Some(fault));
            });
        }
    }
}

#[test]
fn an_idle_replica_stays_aside_for_as_long_as_its_fault_lasts_and_then_returns() {
    for fault in FAULTS {
        play(default_lag_limit, async move |cluster, producer| {
            producer.write(3).await;
            cluster.until_written(ONE).await;
            cluster.impair(ONE, fault);
            cluster.sleep(RESUMES_WITHIN).await;
            let aside = cluster.committed(0);
            assert_eq!(aside.isr, [TWO, THREE], "{fault}");
            cluster.sleep(ms(20_000)).await;
            assert_eq!(cluster.committed(0), aside, "{fault}");
            cluster.restore(ONE);
            let is_back = || cluster.leader() == Some(ONE);
            cluster.until("node 1 leads again", is_back).await;
        });
    }
}

#[test]
fn a_disk_that_is_slow_but_gets_work_done_moves_nothing() {
    play(default_lag_limit, async |cluster, producer| {
        cluster.are_devices_writing.set(true);
        (cluster.node(ONE).drive).configure(|disk| disk.sync_delay = ms(5000)..=ms(5000));
        for _ in 0..3 {
            producer.write(1).await;
            assert_eq!(cluster.fault_of(ONE), None);
        }
        assert_eq!(cluster.committed(0).partition_epoch, 0);
    });
}

#[test]
fn where_too_few_replicas_are_sound_the_impaired_ones_stay_and_serve_reads() {
    for full in [&[ONE, TWO][..], &[ONE, TWO, THREE]] {
        play(default_lag_limit, async move |cluster, producer| {
            producer.write(3).await;
            (full.iter()).for_each(|node| cluster.impair(*node, DiskFault::Full));
            cluster.sleep(RESUMES_WITHIN).await;
            let settled = cluster.committed(0);
            assert_eq!(settled.isr, [ONE, TWO, THREE]);
            cluster.sleep(ms(20_000)).await;
            assert_eq!(cluster.committed(0), settled);
            assert!(full.len() == 3 || settled.leader == Some(THREE));
            let leader = cluster.replica(0, settled.leader.unwrap()).unwrap();
            let end = leader.log(-1).await.unwrap().ends().log_end_offset;
            assert!(end > Offset(0) && leader.high_watermark() == end);
        });
    }
}

#[test]
fn the_last_replica_in_sync_serves_on_whatever_its_disk_does() {
    for fault in FAULTS {
        play(default_lag_limit, async move |cluster, producer| {
            producer.write(3).await;
            cluster.take_down(TWO).await;
            cluster.take_down(THREE).await;
            cluster.until_written(ONE).await;
            cluster.impair(ONE, fault);
            cluster.sleep(ms(20_000)).await;
            assert_eq!(cluster.fault_of(ONE), Some(fault));
            assert_eq!(cluster.leader(), Some(ONE));
            let replica = cluster.replica(0, ONE).unwrap();
            assert_eq!(replica.unless_hung(cluster.sleep(ms(10))).await, Ok(()));
        });
    }
}

#[test]
fn a_read_that_hangs_is_given_up_once_another_replica_can_serve() {
    play(default_lag_limit, async |cluster, _| {
        cluster.impair(ONE, DiskFault::Hung);
        let replica = cluster.replica(0, ONE).unwrap();
        let read = replica.unless_hung(std::future::pending::<()>());
        let outcome = cluster.within(RESUMES_WITHIN, read).await;
        assert_eq!(outcome, Some(Err(Failure::NotLeader)));
    });
}

#[test]
fn a_leader_that_fails_to_read_one_file_hands_over_though_its_disk_is_sound() {
    play(default_lag_limit, async |cluster, producer| {
        producer.write(3).await;
        cluster.replica(0, ONE).unwrap().read_failure(Error::Io {
            action: "read",
            path: "t0-0".into(),
            source: rustix::io::Errno::IO.into(),
        });
        cluster.sleep(ms(30_000)).await;
        assert_eq!(cluster.committed(0).isr, [TWO, THREE]);
        cluster.sleep(ms(35_000)).await;
        assert_eq!(cluster.leader(), Some(ONE));
    });
}

#[test]
fn an_isolated_leader_serves_while_its_isr_answers_and_stops_once_it_is_replaced() {
    play(default_lag_limit, async |cluster, producer| {
        let old = cluster.replica(0, ONE).unwrap();
        cluster.withhold_metadata(ONE);
        for _ in 0..100 {
            cluster.sleep(ms(100)).await;
            assert!(!old.may_be_deposed());
        }
        producer.write(3).await;

        cluster.cut(ONE, QUORUM, LONG, true);
        let is_replaced = || cluster.leader() == Some(TWO);
        cluster.until("node 2 leads", is_replaced).await;
        cluster.sleep(ms(2000)).await;
        assert!(old.led_watermark().is_some() && old.may_be_deposed());
    });
}

#[test]
fn a_follower_knows_that_it_may_be_outdated_while_it_is_isolated() {
    play(default_lag_limit, async |cluster, _| {
        let follower = cluster.replica(0, THREE).unwrap();
        assert!(!follower.may_be_outdated());
        cluster.withhold_metadata(THREE);
        cluster.sleep(ms(500)).await;
        assert!(follower.may_be_outdated());
    });
}

#[test]
fn a_follower_that_has_stepped_aside_is_sent_no_records_until_it_is_needed() {
    let unprobed = |plan: &mut Plan| {
        default_lag_limit(plan);
        plan.probes_disks = false;
    };
    play(unprobed, async |cluster, producer| {
        cluster.set_verdict(THREE, Some(DiskFault::Failed));
        cluster.until_isr(&[ONE, TWO]).await;
        cluster.sleep(ms(100)).await;
        producer.write(10).await;
        cluster.sleep(ms(10_000)).await;
        assert_eq!(cluster.pushed_to(THREE), 0);
        cluster.take_down(TWO).await;
        cluster.until_isr(&[ONE, THREE]).await;
        producer.write(1).await;
    });
}
