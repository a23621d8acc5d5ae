//! The final check: what a healed cluster has on its disks, against what its clients were told.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use penstock_check::{Place, RecordId};
use penstock_engine::disk::sim::SimDisk;
use penstock_engine::format::Batch;
use penstock_engine::{Log, Offset};
use penstock_metadata::NodeId;

use super::cluster::Cluster;
use super::ms;
use super::producer::{ACKS_ALL, Producer};
use super::records::{Key, is_tombstone, records_in};
use super::state::slot::Slot;

const LAST_PRODUCER: u32 = 1000;

/// The record at each offset of a topic, whether or not a replica still has it.
type ExpectedRecords = BTreeMap<Offset, RecordId>;

struct InspectedReplica {
    node: NodeId,
    log: Rc<Log<SimDisk>>,
    /// The sound batches from the first segment on, which on a follower may begin before the log
    /// start offset.
    batches: Vec<Batch>,
}

impl Cluster {
    /// Checks that each topic takes a write, that its replicas agree, and its clients' history.
    pub async fn check_outcome(self: &Rc<Self>) {
        for topic in self.topics() {
            Producer::new(self, topic, LAST_PRODUCER, ACKS_ALL)
                .write(1)
                .await;
        }
        self.settle().await;
        self.await_repair().await;
        let has_earlier =
            |topic| (self.ids()).any(|node| !self.earlier_folders(topic, node).is_empty());
        let is_tidy = || !self.topics().any(has_earlier);
        self.until("earlier logs are deleted", is_tidy).await;
        self.is_final_check.set(true);
        self.settle().await;
        self.check_damage_survives_restart().await;
        for topic in self.topics() {
            self.check_topic(topic);
        }
        let has_allowance = self.topics().any(|topic| self.ledger(topic).has_allowance);
        self.count("runs that may lose nothing", usize::from(!has_allowance));
    }

    /// Checks that replicas still report their damage after a crash, with no scrub to find it
    /// again.
    async fn check_damage_survives_restart(self: &Rc<Self>) {
        let has_damage = |topic| {
            let ledger = self.ledger(topic);
            ledger.logs.values().any(|log| !log.damage().is_empty())
        };
        if self.topics().any(has_damage) {
            self.count("runs that end with damage", 1);
            self.sleep(ms(100)).await;
            self.ids().for_each(|node| self.kill(node));
            self.sleep(ms(100)).await;
            self.settle().await;
            if let Some(fault) = self.topics().find_map(|topic| self.repair_problem(topic)) {
                panic!("after a restart, {fault}:\n{}", self.describe());
            }
        }
    }

    fn check_topic(&self, topic: usize) {
        let plan = &self.plan.topics[topic];
        let partition = self.committed(topic);
        let replicas = partition.replicas.iter();
        let replicas: Vec<_> = replicas.map(|node| self.inspect(topic, *node)).collect();
        let leader = self.replica(topic, partition.replicas[0]);
        let end = leader.expect("it leads").high_watermark();
        let longest = replicas.iter().min_by_key(|it| it.log.ends().stored);
        let longest = &longest.expect("there is a replica").log;
        let expected_records = self.expected_records(topic, longest, end);

        let mut agreed = BTreeMap::new();
        for replica in &replicas {
            let node = replica.node;
            let ends = replica.log.ends();
            assert!(
                ends.start == Offset(0) || plan.retention_bytes.is_some(),
                "node {node} lacks the start of t{topic}"
            );
            self.count("replicas cut by retention", (ends.stored.0 > 0).into());
            self.check_coverage(topic, replica, end);
            self.check_records(topic, replica, &expected_records);
            for batch in &replica.batches {
                let base = batch.base_offset();
                let is_same = Some(batch.leader_epoch()) == longest.epoch_at(base)
                    && (plan.is_compacted
                        || *agreed.entry(base).or_insert(batch.parts()) == batch.parts());
                assert!(
                    is_same,
                    "node {node} differs from its peers at offset {base} of t{topic}"
                );
            }
        }

        let mut ledger = self.ledger(topic);
        ledger.history.shown(Place {
            leader_epoch: partition.leader_epoch.0,
            offset: end.0,
        });
        let records = Vec::from_iter(
            expected_records
                .iter()
                .map(|(offset, record)| (offset.0, *record)),
        );
        let verdict = ledger.history.check(longest.ends().stored.0, &records);
        if let Some(first) = verdict.violations.first() {
            panic!(
                "t{topic}: {first} (the first of {})",
                verdict.violations.len()
            );
        }
        self.count("records acknowledged", verdict.acknowledged);
        self.count("records forfeited", verdict.forfeited);
    }

    fn inspect(&self, topic: usize, node: NodeId) -> InspectedReplica {
        let log = self.replica(topic, node).and_then(|it| it.open_log());
        let log = log.expect("the cluster is whole");
        let mut batches = self.sound_batches(topic, node);
        batches.retain(|batch| batch.base_offset() >= log.ends().stored);
        self.archive(topic, &batches);
        InspectedReplica { node, log, batches }
    }

    fn expected_records(&self, topic: usize, log: &Log<SimDisk>, end: Offset) -> ExpectedRecords {
        let ledger = self.ledger(topic);
        let record_at = |offset| {
            let epoch = log.epoch_at(offset)?;
            ledger.archive.get(&Slot { offset, epoch }).copied()
        };
        let offsets = (log.ends().stored.0..end.0).map(Offset);
        let records = offsets.map(|offset| match record_at(offset) {
            Some(record) => (offset, record),
            None => panic!("no replica has had a record at offset {offset} of t{topic}"),
        });
        records.collect()
    }

    /// Checks that a replica's batches follow one another from its start to `end`, but for the
    /// ranges that it reports as damaged.
    fn check_coverage(&self, topic: usize, replica: &InspectedReplica, end: Offset) {
        let node = replica.node;
        let start = replica.log.ends().start;
        let sound = (replica.batches.iter()).map(|it| it.base_offset()..it.next_offset());
        let damaged = replica.log.damage().into_iter().map(|it| it.from..it.until);
        let mut spans = Vec::from_iter(sound.chain(damaged).filter(|span| span.end > start));
        spans.sort_by_key(|span| span.start);
        let mut next = spans.first().map_or(start, |first| first.start.min(start));
        for span in spans.into_iter().chain(std::iter::once(end..end)) {
            assert_eq!(
                span.start, next,
                "the batches of t{topic} on node {node} don't follow one another"
            );
            next = span.end;
        }
    }

    /// Checks that a replica lacks only what is unrecoverable, and what compaction may remove.
    fn check_records(
        &self,
        topic: usize,
        replica: &InspectedReplica,
        expected_records: &ExpectedRecords,
    ) {
        let node = replica.node;
        let damage = replica.log.damage();
        let stored = ExpectedRecords::from_iter(replica.batches.iter().flat_map(records_in));
        let last_offsets =
            BTreeMap::from_iter(expected_records.iter().map(|(at, it)| (Key::of(*it), *at)));
        let keys = BTreeSet::from_iter(stored.values().map(|record| Key::of(*record)));
        for (offset, record) in expected_records.range(replica.log.ends().start..) {
            if let Some(found) = stored.get(offset) {
                assert_eq!(
                    found, record,
                    "node {node} differs from its peers at offset {offset} of t{topic}"
                );
                continue;
            }
            let epoch = replica.log.epoch_at(*offset).unwrap_or_default();
            let slot = Slot {
                offset: *offset,
                epoch,
            };
            let is_damaged = damage.iter().any(|it| (it.from..it.until).contains(offset));
            // Compaction removes the placeholders of offsets that have been given up as lost.
            if (is_damaged || self.plan.topics[topic].is_compacted)
                && self.ledger(topic).copies.is_gone(&slot)
            {
                self.count("records that damage took", 1);
                continue;
            }
            let key = Key::of(*record);
            let is_spent = is_tombstone(*record) && !keys.contains(&key);
            let ledger = self.ledger(topic);
            // An election may have been allowed to lose the record that superseded it.
            let supersedes =
                |(slot, it): (&Slot, &RecordId)| slot.offset > *offset && Key::of(*it) == key;
            let is_superseded = last_offsets[&key] > *offset
                || (ledger.has_allowance && ledger.archive.iter().any(supersedes));
            assert!(
                self.plan.topics[topic].is_compacted && (is_superseded || is_spent),
                "node {node} lacks {record}, at offset {offset} of t{topic}"
            );
            self.count("records compacted away", 1);
            self.count("tombstones compacted away", is_spent.into());
        }
    }
}
