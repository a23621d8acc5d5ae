//! Who leads when the ISR has emptied.

use std::rc::Rc;

use penstock_engine::disk::sim::{Fault, Operation};
use penstock_metadata::{Change, Command, LogIntegrity, NodeId, PartitionChange};

use super::{ONE, THREE, TWO, play};
use crate::cluster::Cluster;
use crate::ms;
use crate::plan::{Flush, Plan, partition_id};
use crate::producer::Producer;

impl Cluster {
    /// Commits a handover of leadership, as if the leader `node` had asked for it.
    pub(super) fn hand_over(self: &Rc<Self>, node: NodeId, to: NodeId) {
        let topic = partition_id(0).topic;
        let partition_epoch = self.committed(0).partition_epoch;
        let changes = vec![PartitionChange {
            topic,
            index: 0,
            partition_epoch,
            change: Change::HandOver(to),
        }];
        let epoch = self.image().brokers[&node].epoch;
        self.commit(&Command::ChangePartitions {
            node,
            epoch,
            changes,
        });
    }

    /// Takes all nodes down. Node 3 has some committed records, and the others have all.
    async fn leave_three_behind(self: &Rc<Self>, producer: &mut Producer) {
        producer.write(3).await;
        self.take_down(THREE).await;
        producer.write(3).await;
        self.take_down(TWO).await;
        self.take_down(ONE).await;
    }

    async fn stays_leaderless(&self) {
        self.sleep(ms(5000)).await;
        assert_eq!(self.leader(), None);
    }

    /// The next leader, and whether it was elected with possible loss.
    async fn election(&self) -> (NodeId, bool) {
        self.until("there is a leader", || self.leader().is_some())
            .await;
        (self.leader().unwrap(), self.committed(0).may_have_lost)
    }
}

#[test]
fn a_stale_replica_waits_for_an_eligible_one() {
    play(
        |_| {},
        async |cluster, producer| {
            cluster.leave_three_behind(producer).await;
            cluster.start(THREE);
            cluster.stays_leaderless().await;
            cluster.start(TWO);
            assert_eq!(cluster.election().await, (TWO, false));
        },
    );
}

#[test]
fn with_unclean_election_a_stale_replica_leads_and_the_loss_is_reported() {
    play(
        |plan| plan.topics[0].allows_unclean = true,
        async |cluster, producer| {
            cluster.leave_three_behind(producer).await;
            cluster.start(THREE);
            assert_eq!(cluster.election().await, (THREE, true));
            let end = cluster.ends(THREE).unwrap().log_end_offset;
            assert!(end < cluster.ledger(0).logs[&ONE].committed());
            cluster.heal().await;
            assert_eq!(cluster.ends(ONE).unwrap().log_end_offset, end);
        },
    );
}

#[test]
fn an_empty_replica_never_leads_while_another_may_have_records() {
    let plan = |plan: &mut Plan| plan.topics[0].allows_unclean = true;
    for is_whole_disk in [true, false] {
        play(plan, async move |cluster, producer| {
            cluster.leave_three_behind(producer).await;
            if is_whole_disk {
                cluster.wipe(ONE);
            } else {
                cluster.delete_folder(0, ONE);
            }
            cluster.start(ONE);
            cluster.stays_leaderless().await;
            cluster.start(TWO);
            assert_eq!(cluster.election().await, (TWO, false));
        });
    }
}

#[test]
fn a_disk_that_cant_be_read_for_a_while_is_not_taken_for_an_empty_one() {
    play(
        |plan| plan.topics[0].min_isr = 1,
        async |cluster, producer| {
            producer.write(3).await;
            cluster.take_down(TWO).await;
            cluster.take_down(THREE).await;
            producer.write(3).await;
            cluster.take_down(ONE).await;
            cluster.node(ONE).has_failing_disk.set(true);
            for _ in 0..2 {
                cluster
                    .node(ONE)
                    .drive
                    .fail_next(Operation::Open, Fault::Io);
            }
            cluster.ids().for_each(|node| cluster.start(node));
            cluster.stays_leaderless().await;
        },
    );
}

#[test]
fn after_a_power_cut_a_lazy_topic_waits_for_its_last_eligible_replicas() {
    play(
        |plan| plan.topics[0].flush = Flush::Never,
        async |cluster, producer| {
            cluster.leave_three_behind(producer).await;
            cluster.cut_power(ONE);
            cluster.start(ONE);
            cluster.start(THREE);
            cluster.stays_leaderless().await;
            cluster.start(TWO);
            assert!(cluster.election().await.1);
            assert!(!cluster.ledger(0).has_allowance);
        },
    );
}

#[test]
fn after_a_clean_stop_a_lazy_topic_needs_only_one_eligible_replica() {
    play(
        |plan| plan.topics[0].flush = Flush::Never,
        async |cluster, producer| {
            producer.write(3).await;
            for node in [THREE, TWO, ONE] {
                cluster.stop(node);
                cluster
                    .until("it has stopped", || !cluster.node(node).is_running())
                    .await;
                cluster.cut_power(node);
            }
            cluster
                .until("node 1 is fenced", || cluster.leader().is_none())
                .await;
            cluster.start(TWO);
            assert_eq!(cluster.election().await, (TWO, false));
        },
    );
}

#[test]
fn the_winner_of_an_election_without_proof_is_not_the_only_one_waited_for() {
    play(
        |plan| plan.topics[0].flush = Flush::Never,
        async |cluster, producer| {
            cluster.leave_three_behind(producer).await;
            cluster.start(ONE);
            cluster.start(TWO);

            cluster.cut(ONE, TWO, super::LONG, true);
            assert_eq!(cluster.election().await, (ONE, true));
            assert_eq!(
                cluster.committed(0).eligible,
                [(TWO, LogIntegrity::Suspect)].into()
            );

            cluster.take_down(TWO).await;
            cluster.wipe(ONE);
            cluster.start(ONE);
            cluster.start(THREE);
            cluster.stays_leaderless().await;
        },
    );
}

#[test]
fn a_stopping_leader_hands_over_with_every_acks_1_record() {
    play(
        |_| {},
        async |cluster, _| {
            cluster.cut(ONE, TWO, ms(100), false);
            Producer::new(cluster, 0, 1, penstock_node::partition::Acks::Leader)
                .write(3)
                .await;
            let end = cluster.ends(ONE).unwrap().log_end_offset;
            cluster.stop(ONE);
            cluster
                .until("node 2 leads", || cluster.leader() == Some(TWO))
                .await;

            assert_eq!(cluster.ends(TWO).unwrap().held, end);
        },
    );
}
