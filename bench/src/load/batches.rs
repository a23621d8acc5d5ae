//! Makes one thread's records, and keeps account of what became of them.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use penstock_engine::format::{BatchBuilder, Compression};
use penstock_protocol::ProduceStages;

use super::ledger::{Ledger, Stamp};
use super::pass::Pass;
use super::window::Window;
use crate::cluster::Topic;
use crate::error::code_name;
use crate::measure::{Latencies, StageTimes, Timeline};
use crate::workload::Acks;

/// Values are taken in turn from this many random bytes: too many for a file system to compress,
/// and few enough to stay in the processor's cache.
const POOL_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Produced {
    pub(super) sent: u64,
    /// What must be read back: the records acknowledged or, with `acks=0`, sent.
    pub(super) expected: Ledger,
    /// The offset that each partition reaches if it has all of those.
    pub(super) end_offsets: Vec<i64>,
    pub(super) ack_latency: Latencies,
    pub(super) stages: StageTimes,
    pub(super) timeline: Timeline,
    /// Refused records, by the broker's error.
    pub(super) errors: BTreeMap<String, u64>,
    /// Records that were due in the window and never sent, and how long they had waited.
    pub(super) unsent: u64,
    pub(super) unsent_latency: Latencies,
}

/// A record that is about to be sent.
pub(super) struct Pick {
    pub(super) leader: usize,
    partition: i32,
    key: Option<[u8; 8]>,
    due_ns: u64,
}

/// What one request carried.
pub(super) struct Receipt {
    /// Ascending by partition.
    parts: Vec<Part>,
    dues_ns: Vec<u64>,
}

struct Part {
    partition: i32,
    ids: Range<u64>,
    dues: Range<usize>,
}

pub(super) struct Batches {
    pub(super) produced: Produced,
    topic: TopicName,
    acks: Acks,
    asks_for_stages: bool,
    timeout_ms: i32,
    keys: u64,
    record_size: usize,
    leader_of: Vec<usize>,
    next_ids: Vec<u64>,
    next_partition: usize,
    pool: Vec<u8>,
    pool_at: usize,
    random: fastrand::Rng,
}

impl Batches {
    pub(super) fn new(pass: Pass<'_>, topic: &Topic, thread: u32) -> Batches {
        let Pass { workload, acks, .. } = pass;
        let partitions = workload.partitions as usize;
        let mut leader_of = vec![0; partitions];
        for (number, leader) in topic.leaders.iter().enumerate() {
            for &partition in &leader.partitions {
                leader_of[partition as usize] = number;
            }
        }
        let mut random = fastrand::Rng::with_seed(thread.into());
        let mut pool = vec![0; POOL_BYTES.next_multiple_of(workload.record_size)];
        random.fill(&mut pool);
        Batches {
            produced: Produced {
                end_offsets: vec![0; partitions],
                ..Produced::default()
            },
            topic: topic.name.clone(),
            acks,
            asks_for_stages: pass.asks_for_stages && acks != Acks::None,
            timeout_ms: workload.timeout.as_millis() as i32,
            keys: workload.keys,
            record_size: workload.record_size,
            leader_of,
            next_ids: vec![Stamp::first_id(thread); partitions],
            next_partition: thread as usize % partitions,
            pool,
            pool_at: 0,
            random,
        }
    }

    /// Routes records that are sent together, and sorts them by leader and partition. Without
    /// keys they fill one batch, and the partitions take turns.
    pub(super) fn pick(&mut self, dues_ns: impl Iterator<Item = u64>, picks: &mut Vec<Pick>) {
        let partitions = self.leader_of.len();
        self.next_partition = (self.next_partition + 1) % partitions;
        picks.clear();
        picks.extend(dues_ns.map(|due_ns| {
            let key = (self.keys > 0).then(|| self.random.u64(..self.keys));
            let partition = key.map_or(self.next_partition, |k| (k % partitions as u64) as usize);
            Pick {
                leader: self.leader_of[partition],
                partition: partition as i32,
                key: key.map(u64::to_be_bytes),
                due_ns,
            }
        }));
        picks.sort_by_key(|pick| (pick.leader, pick.partition));
    }

    /// Builds the request for one leader's share of the picks.
    pub(super) fn request(&mut self, picks: &[Pick], window: &Window) -> (ProduceRequest, Receipt) {
        let timestamp_ms = window.unix_ms(picks[0].due_ns);
        let (mut parts, mut data) = (Vec::<Part>::new(), Vec::new());
        for picks in picks.chunk_by(|a, b| a.partition == b.partition) {
            let partition = picks[0].partition;
            let first_id = self.next_ids[partition as usize];
            let ids = first_id..first_id + picks.len() as u64;
            self.next_ids[partition as usize] = ids.end;
            let mut batch = BatchBuilder::new(Compression::None);
            for (pick, id) in picks.iter().zip(ids.clone()) {
                self.pool_at = (self.pool_at + self.record_size) % self.pool.len();
                let value = &mut self.pool[self.pool_at..][..self.record_size];
                let due_ns = pick.due_ns;
                Stamp { id, due_ns }.write(value);
                batch.push(timestamp_ms, pick.key.as_ref().map(|k| &k[..]), Some(value));
            }
            let batch = batch.finish();
            window.spend(batch.len() as u64);
            let batch = PartitionProduceData::default().with_records(Some(batch));
            data.push(batch.with_index(partition));
            let first_due = parts.last().map_or(0, |part| part.dues.end);
            let dues = first_due..first_due + picks.len();
            parts.push(Part {
                partition,
                ids,
                dues,
            });
        }
        self.produced.sent += picks.len() as u64;
        let topic = TopicProduceData::default()
            .with_name(self.topic.clone())
            .with_partition_data(data);
        let mut request = ProduceRequest::default()
            .with_acks(self.acks.on_wire())
            .with_timeout_ms(self.timeout_ms)
            .with_topic_data(vec![topic]);
        if self.asks_for_stages {
            (request.unknown_tagged_fields).insert(ProduceStages::TAG, Bytes::new());
        }
        let dues_ns = picks.iter().map(|pick| pick.due_ns).collect();
        (request, Receipt { parts, dues_ns })
    }

    /// Accounts for a request that gets no answer.
    pub(super) fn assume_stored(&mut self, receipt: Receipt) {
        for part in receipt.parts {
            self.produced.end_offsets[part.partition as usize] += part.dues.len() as i64;
            self.produced.expected.add(part.partition, part.ids);
        }
    }

    /// Accounts for an answer, and counts the records that it acknowledges. `None` if it is not
    /// about the partitions that were sent.
    pub(super) fn settle(
        &mut self,
        receipt: &Receipt,
        response: &ProduceResponse,
        window: &Window,
    ) -> Option<u64> {
        let (now_ns, start_ns) = (window.now(), window.start());
        let (produced, parts) = (&mut self.produced, &receipt.parts);
        let answers = &response.responses.first()?.partition_responses;
        if let Some(field) = response.unknown_tagged_fields.get(&ProduceStages::TAG)
            && let Some(stages) = ProduceStages::from_field(field)
            && receipt.dues_ns[0] >= start_ns
        {
            produced.stages.record(stages);
        }
        let mut acknowledged = 0;
        for answer in answers {
            let found = parts.binary_search_by_key(&answer.index, |part| part.partition);
            let part = &parts[found.ok()?];
            let records = part.dues.len() as u64;
            if answer.error_code != 0 {
                let cause = code_name(answer.error_code);
                *produced.errors.entry(cause).or_default() += records;
                continue;
            }
            acknowledged += records;
            produced.expected.add(part.partition, part.ids.clone());
            let end = &mut produced.end_offsets[part.partition as usize];
            *end = answer.base_offset.saturating_add(records as i64).max(*end);
            produced
                .timeline
                .record(receipt.dues_ns[part.dues.start], now_ns, records);
            for &due_ns in &receipt.dues_ns[part.dues.clone()] {
                if due_ns >= start_ns {
                    produced.ack_latency.record(due_ns, now_ns, 1);
                }
            }
        }
        (answers.len() == parts.len()).then_some(acknowledged)
    }
}

impl Produced {
    pub(super) fn merge(&mut self, other: Produced, acks: Acks) {
        self.sent += other.sent;
        self.expected.merge(other.expected);
        self.end_offsets.resize(other.end_offsets.len(), 0);
        for (end, other) in self.end_offsets.iter_mut().zip(other.end_offsets) {
            // Without answers a thread knows only how many records it added itself.
            *end = match acks {
                Acks::None => *end + other,
                Acks::Leader | Acks::All => other.max(*end),
            };
        }
        self.ack_latency.merge(&other.ack_latency);
        self.stages.merge(&other.stages);
        self.timeline.merge(&other.timeline);
        for (cause, records) in other.errors {
            *self.errors.entry(cause).or_default() += records;
        }
        self.unsent += other.unsent;
        self.unsent_latency.merge(&other.unsent_latency);
    }
}
