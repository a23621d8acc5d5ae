//! The shape of a run: its nodes, topics and settings.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use fastrand::Rng;
use penstock_config::{Config, Scrubber};
use penstock_coordinator::group::OFFSETS_TOPIC;
use penstock_coordinator::transaction::TRANSACTIONS_TOPIC;
use penstock_engine::StoreConfig;
use penstock_metadata::{Layout, NewTopic, NodeId, PartitionId};
use penstock_node::partition::Tuning;
use uuid::Uuid;

use super::ms;

/// The settings that every plan starts from. Times are short, so that a few seconds see many
/// elections.
static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let overrides = [
        "replica.lag.time.max.ms=1200",
        "leader.imbalance.check.interval.seconds=1",
        "log.retention.check.interval.ms=400",
        "log.cleaner.backoff.ms=500",
    ];
    let mut config = Config::load(None, [], &overrides.map(String::from)).expect("valid settings");
    config.is_lone = false;
    config.scrubber = Some(SCRUBBER);
    config
});

const SCRUBBER: Scrubber = Scrubber {
    interval: ms(700),
    bytes_per_second: 4 << 20,
};

pub(super) struct Plan {
    pub nodes: i32,
    /// How many data folders each node has.
    pub folders: usize,
    pub topics: Vec<TopicPlan>,
    /// Every node's settings, apart from the node id.
    pub config: Config,
    pub tuning: Tuning,
    /// Each start draws its number of shards from these.
    pub shards: RangeInclusive<usize>,
    /// Whether scrubs run from the start, and not only once the faults are over.
    pub scrubs_under_faults: bool,
    pub probes_disks: bool,
    /// Whether faults may go beyond what the settings promise to survive.
    pub may_exceed_guarantees: bool,
    /// Whether the first topic is the offsets topic, and nodes coordinate groups.
    pub has_groups: bool,
    /// Whether the second topic is the transactions topic.
    pub has_transactions: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flush {
    Always,
    Messages(i64),
    Millis(u64),
    Never,
}

/// A topic of one partition. The simulator names a topic by its index in [`Plan::topics`].
#[derive(Clone, Debug)]
pub(super) struct TopicPlan {
    pub replicas: Vec<NodeId>,
    pub min_isr: usize,
    pub flush: Flush,
    pub segment_bytes: u32,
    pub retention_bytes: Option<u64>,
    pub is_compacted: bool,
    pub allows_unclean: bool,
}

impl Plan {
    /// Three nodes and one topic, with safe settings.
    pub fn plain() -> Plan {
        let topic = TopicPlan {
            replicas: [1, 2, 3].map(NodeId).into(),
            min_isr: 2,
            flush: Flush::Always,
            segment_bytes: 2048,
            retention_bytes: None,
            is_compacted: false,
            allows_unclean: false,
        };
        Plan {
            nodes: 3,
            folders: 1,
            topics: vec![topic],
            config: CONFIG.clone(),
            tuning: tuning(1024, 4096, 8192),
            shards: 2..=2,
            scrubs_under_faults: false,
            probes_disks: true,
            may_exceed_guarantees: false,
            has_groups: false,
            has_transactions: false,
        }
    }

    pub fn random(rng: &mut Rng) -> Plan {
        let nodes = pick(rng, [3, 3, 4, 5]);
        let may_exceed_guarantees = rng.u8(..4) == 0;
        let mut config = CONFIG.clone();
        config.replica_zero_copy_min_bytes = pick(rng, [0, 200, 200, 1 << 16]);
        config.replica_catch_up_rate = pick(rng, [None, None, Some(20_000)]);
        config.auto_leader_rebalance = Some(ms(pick(rng, [100, 1000])));
        config.checkpoint_interval = ms(pick(rng, [700, 60_000]));
        config.disk_reserved_bytes = pick(rng, [0, 2048]);
        config.max_open_segments = pick(rng, [2, 64]);
        config.index_cache_bytes = pick(rng, [256, 1 << 20]);
        config.journal_bytes = pick(rng, [0, 32 << 10, 128 << 10, 128 << 10]);
        let may_be_lazy = rng.bool();
        let topics = (0..pick(rng, [1, 2, 2, 3]))
            .map(|_| TopicPlan::random(rng, nodes, may_be_lazy, may_exceed_guarantees))
            .collect();
        Plan {
            nodes,
            folders: pick(rng, [1, 1, 2, 3]),
            topics,
            config,
            tuning: tuning(
                pick(rng, [150, 1024, 1 << 20]),
                pick(rng, [400, 4096, 8 << 20]),
                pick(rng, [600, 8192, 32 << 20]),
            ),
            shards: if rng.bool() { 2..=2 } else { 1..=3 },
            scrubs_under_faults: rng.bool(),
            probes_disks: true,
            may_exceed_guarantees,
            has_groups: false,
            has_transactions: false,
        }
    }

    pub fn name(&self, topic: usize) -> String {
        match topic {
            0 if self.has_groups => OFFSETS_TOPIC.into(),
            1 if self.has_transactions => TRANSACTIONS_TOPIC.into(),
            _ => format!("t{topic}"),
        }
    }

    /// The paths of a node's data folders, each ending in a slash.
    pub fn data_folders(&self) -> Vec<String> {
        match self.folders {
            1 => vec!["/".into()],
            count => (0..count).map(|number| format!("/d{number}/")).collect(),
        }
    }
}

impl TopicPlan {
    fn random(
        rng: &mut Rng,
        nodes: i32,
        may_be_lazy: bool,
        may_exceed_guarantees: bool,
    ) -> TopicPlan {
        let mut replicas: Vec<_> = (1..=nodes).map(NodeId).collect();
        rng.shuffle(&mut replicas);
        replicas.truncate(pick(rng, [1, 2, 2, 3, 3, 3, 3, 3, 3, 3, 4, 5]));
        let flushes = [
            Flush::Always,
            Flush::Messages(8),
            Flush::Millis(200),
            Flush::Never,
        ];
        TopicPlan {
            min_isr: pick(rng, [1, 2, 2, 2, 2, 3]).min(replicas.len()),
            replicas,
            flush: if may_be_lazy {
                pick(rng, flushes)
            } else {
                Flush::Always
            },
            segment_bytes: pick(rng, [1024, 3000, 1 << 20]),
            retention_bytes: pick(rng, [None, None, None, Some(0), Some(2000)]),
            is_compacted: rng.u8(..4) == 0,
            allows_unclean: may_exceed_guarantees && rng.u8(..3) == 0,
        }
    }

    pub fn new_topic(&self, topic: usize, name: String) -> NewTopic {
        let flush = match self.flush {
            Flush::Always => None,
            Flush::Messages(count) => Some(("flush.messages", count.to_string())),
            Flush::Millis(interval) => Some(("flush.ms", interval.to_string())),
            Flush::Never => Some(("flush.messages", i64::MAX.to_string())),
        };
        let retention = self
            .retention_bytes
            .map(|bytes| ("retention.bytes", bytes.to_string()));
        let configs = [
            ("min.insync.replicas", self.min_isr.to_string()),
            ("segment.bytes", self.segment_bytes.to_string()),
            ("index.interval.bytes", "300".to_owned()),
            (
                "unclean.leader.election.enable",
                self.allows_unclean.to_string(),
            ),
        ];
        let compaction = [
            ("cleanup.policy", "compact,delete"),
            ("min.cleanable.dirty.ratio", "0.1"),
            ("delete.retention.ms", "100"),
        ];
        let compaction = (compaction.into_iter())
            .filter(|_| self.is_compacted)
            .map(|(key, value)| (key, value.to_owned()));
        let configs = configs.into_iter().chain(flush).chain(retention);
        let configs = configs.chain(compaction);
        NewTopic {
            id: partition_id(topic).topic,
            name,
            layout: Layout::Assigned(vec![(0, self.replicas.clone())]),
            configs: BTreeMap::from_iter(configs.map(|(key, value)| (key.to_owned(), value))),
        }
    }
}

fn tuning(push_bytes: u32, window_bytes: usize, credit_bytes: usize) -> Tuning {
    let mut store = StoreConfig::default();
    // Simulated logs are too small to be written back in pieces of the usual size.
    store.piece_bytes = 512.try_into().expect("not zero");
    Tuning {
        store,
        push_bytes,
        window_bytes,
        live_credit_bytes: credit_bytes,
        catch_up_credit_bytes: credit_bytes,
    }
}

pub(super) fn partition_id(topic: usize) -> PartitionId {
    PartitionId {
        topic: Uuid::from_u128(topic as u128 + 1),
        index: 0,
    }
}

pub(super) fn topic_of(id: PartitionId) -> usize {
    id.topic.as_u128() as usize - 1
}

pub(super) fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}
