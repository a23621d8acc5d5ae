//! Ends the faults, waits for the cluster to mend itself, and judges what is left.
//!
//! An operator does only what the design leaves to one: starts nodes, restarts those whose disks
//! gave errors, and gives up a damaged replica when no other has anything.

use std::fmt::Write;
use std::rc::Rc;

use penstock_check::Place;
use penstock_engine::Offset;
use penstock_engine::format::Batch;

use super::clients::{ACKS_ALL, Producer, records_in};
use super::cluster::Cluster;
use super::ms;
use super::quorum::partition_in;
use crate::metadata::NodeId;

const LAST_PRODUCER: u32 = 1000;

impl Cluster {
    pub async fn heal(self: &Rc<Self>) {
        self.note(format_args!("healing"));
        self.is_healing.set(true);
        self.network.weather.set(0.0);
        self.network.mend();
        self.quorum.down_until.set(self.now());
        self.quorum.image_lag.set(0);
        for node in self.ids() {
            self.calm_disk(node);
            self.node(node).drive.forget_faults();
            self.resume(node);
            self.publish(node);
            if self.node(node).has_failing_disk.take() {
                self.kill(node);
            }
        }
        self.settle().await;
        if self.release_stranded() {
            self.sleep(ms(50)).await;
        }
        // Damage is found by reading, and nothing else need read a follower's old segments.
        for topic in self.topics() {
            let damaged = self.ledger(topic).damaged;
            if let Some(node) = damaged.filter(|node| self.committed(topic).replicas.contains(node))
            {
                self.read_through(topic, node).await;
            }
        }
        self.settle().await;
    }

    /// Checks that each topic takes a write, that its replicas agree, and its clients' history.
    pub async fn judge(self: &Rc<Self>) {
        for topic in self.topics() {
            Producer::new(self, topic, LAST_PRODUCER, ACKS_ALL)
                .write(1)
                .await;
        }
        self.settle().await;
        for topic in self.topics() {
            self.judge_topic(topic);
        }
        let has_allowance = self.topics().any(|topic| self.ledger(topic).has_allowance);
        self.count("runs that may lose nothing", usize::from(!has_allowance));
    }

    pub async fn settle(self: &Rc<Self>) {
        self.until("the cluster is whole", || {
            self.topics()
                .for_each(|topic| self.give_up_sole_damaged_replica(topic));
            self.ids().for_each(|node| self.start(node));
            self.is_whole()
        })
        .await;
    }

    /// Whether each preferred replica leads a full ISR, and every replica holds and has committed
    /// the same.
    pub fn is_whole(&self) -> bool {
        let image = self.image();
        self.topics().all(|topic| {
            let partition = partition_in(&image, topic).expect("the topic exists");
            let end = |node: &NodeId| {
                let replica = self
                    .replica(topic, *node)
                    .filter(|_| !self.is_stopping(*node))?;
                let ends = replica.open_log().filter(|log| log.is_open())?.ends();
                let is_current = replica.leader_epoch() == partition.leader_epoch;
                (is_current && ends.held == ends.assigned)
                    .then_some((ends.held, replica.high_watermark()))
            };
            let leader = partition.replicas[0];
            partition.leader == Some(leader)
                && partition.reassignment.is_none()
                && partition.isr == partition.replicas
                && end(&leader).is_some_and(|(held, committed)| {
                    held == committed
                        && partition
                            .replicas
                            .iter()
                            .all(|node| end(node).is_some_and(|end| end.0 == held))
                })
        })
    }

    pub fn describe(&self) -> String {
        let (mut text, image) = (String::new(), self.image());
        for (topic, partition) in self
            .topics()
            .filter_map(|topic| Some((topic, partition_in(&image, topic)?)))
        {
            let _ = writeln!(text, "t{topic}: {partition:?}");
            for node in &partition.replicas {
                let replica = self.replica(topic, *node);
                let state = replica.map(|it| {
                    (
                        it.leader_epoch(),
                        it.high_watermark(),
                        it.open_log().map(|log| log.ends()),
                    )
                });
                let _ = writeln!(
                    text,
                    "  node {node}, {:?}: {state:?}",
                    image.brokers[node].standing
                );
            }
        }
        text
    }

    async fn read_through(self: &Rc<Self>, topic: usize, node: NodeId) {
        self.settle().await;
        let log = self
            .replica(topic, node)
            .and_then(|replica| replica.open_log());
        let log = log.expect("the cluster is whole");
        for (base, _) in self.segments(topic, node) {
            log.verify(Offset(base), u32::MAX).await;
        }
    }

    fn give_up_sole_damaged_replica(self: &Rc<Self>, topic: usize) {
        let Some(damaged) = self.ledger(topic).damaged else {
            return;
        };
        let partition = self.committed(topic);
        let is_useless = |node: &NodeId| {
            let end = partition
                .reports
                .get(node)
                .map(|report| report.log.map(|end| end.offset));
            end == Some((*node != damaged).then_some(Offset(0)))
        };
        if partition.replicas.iter().all(is_useless) && !self.segments(topic, damaged).is_empty() {
            self.count("damaged replicas given up", 1);
            self.delete_folder(topic, damaged);
        }
    }

    fn judge_topic(&self, topic: usize) {
        let (plan, partition) = (&self.plan.topics[topic], self.committed(topic));
        let logs: Vec<_> = partition
            .replicas
            .iter()
            .map(|node| self.stored(topic, *node))
            .collect();
        let (start, longest) = logs
            .iter()
            .min_by_key(|(start, _)| *start)
            .expect("there is a replica");
        for ((from, bytes), node) in logs.iter().zip(&partition.replicas) {
            assert!(
                longest.ends_with(bytes),
                "node {node} differs from its peers in t{topic}"
            );
            let first = Batch::split(&mut bytes.clone().into()).expect("an intact batch");
            assert!(first.is_none_or(|first| first.base_offset().0 == *from));
            assert!(
                *from == 0 || plan.retention_bytes.is_some(),
                "node {node} lacks the start of t{topic}"
            );
            self.count("replicas cut by retention", usize::from(*from > 0));
        }
        let records = records_in(longest.clone().into(), Offset(*start));
        let end = self
            .replica(topic, partition.replicas[0])
            .expect("it leads")
            .high_watermark()
            .0;
        assert_eq!(
            start + records.len() as i64,
            end,
            "the files of t{topic} don't reach its high watermark"
        );

        let mut ledger = self.ledger(topic);
        ledger.history.shown(Place {
            leader_epoch: partition.leader_epoch.0,
            offset: end,
        });
        let verdict = ledger.history.check(*start, &records);
        if let Some(first) = verdict.violations.first() {
            panic!(
                "t{topic}: {first} (the first of {})",
                verdict.violations.len()
            );
        }
        self.count("records acknowledged", verdict.acknowledged);
        self.count("records forfeited", verdict.forfeited);
    }

    /// Where a replica's first segment begins, which on a follower may be before its log start, and
    /// its bytes from there on as its disk has them.
    fn stored(&self, topic: usize, node: NodeId) -> (i64, Vec<u8>) {
        let log = self
            .replica(topic, node)
            .and_then(|replica| replica.open_log());
        let (start, drive) = (
            log.expect("it is open").ends().stored.0,
            &self.node(node).drive,
        );
        let segments = self
            .segments(topic, node)
            .into_iter()
            .filter(|(base, _)| *base >= start);
        let contents: Vec<_> = segments
            .filter_map(|(_, path)| drive.contents(path))
            .collect();
        (start, contents.concat())
    }
}
