//! The settings of one log, and of the store that holds many.

use std::num::NonZeroU32;
use std::time::Duration;

/// When a log syncs, and so when it *holds* a record: the record is written and the policy is
/// satisfied. With both limits set, both apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlushPolicy {
    /// A record is held once fewer than this many records up to it are unsynced.
    pub messages: Option<u64>,
    /// A sync starts within this time of a write. With zero, only synced records are held.
    pub interval: Option<Duration>,
}

impl FlushPolicy {
    /// A record is held once it is synced.
    pub const ALWAYS: FlushPolicy = FlushPolicy {
        messages: Some(1),
        interval: None,
    };
    /// A record is held once it is written. Only rolling and closing cause a sync.
    pub const NEVER: FlushPolicy = FlushPolicy {
        messages: None,
        interval: None,
    };

    /// How many records may be held without having been synced.
    pub(crate) fn max_unsynced_records(&self) -> i64 {
        match (self.messages, self.interval) {
            (_, Some(Duration::ZERO)) => 0,
            (Some(messages), _) => i64::try_from(messages.saturating_sub(1)).unwrap_or(i64::MAX),
            (None, _) => i64::MAX,
        }
    }
}

/// When a log is compacted to the last record of each key. Ages count from the append, by the
/// store's clock. The defaults are Kafka's.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Compaction {
    /// A pass is due when this share of the compactable bytes was appended since the last pass.
    pub min_dirty_ratio: f64,
    /// A segment is left alone until its newest record is this old, by its timestamp.
    pub min_lag: Duration,
    /// A segment is rolled and compacted when its first record is this old, whatever the ratio.
    pub max_lag: Option<Duration>,
    /// How long tombstones and markers stay after every replica has compacted past them.
    pub tombstone_retention: Duration,
}

impl Default for Compaction {
    fn default() -> Compaction {
        Compaction {
            min_dirty_ratio: 0.5,
            min_lag: Duration::ZERO,
            max_lag: None,
            tombstone_retention: Duration::from_secs(24 * 60 * 60),
        }
    }
}

/// The settings of one log. The default syncs everything and keeps it for ever.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogConfig {
    /// When to sync.
    pub flush: FlushPolicy,
    /// A segment rolls before it would pass this size, and no batch may be larger.
    pub segment_bytes: u32,
    /// A segment rolls at a batch that is stamped or appended this long after its own first.
    pub segment_age: Duration,
    /// The oldest segment is deleted if the other segments still add up to this size.
    pub retention_bytes: Option<u64>,
    /// The oldest segment is deleted when its newest record is older than this.
    pub retention_age: Option<Duration>,
    /// Whether and when to compact. Retention applies as well.
    pub compaction: Option<Compaction>,
    /// The least distance between index entries.
    pub index_interval_bytes: u32,
    /// Whether appends may use half of [`StoreConfig::reserved_bytes`]. Transaction markers always
    /// may.
    pub uses_reserve: bool,
}

impl Default for LogConfig {
    fn default() -> LogConfig {
        LogConfig {
            flush: FlushPolicy::ALWAYS,
            segment_bytes: 1 << 30,
            segment_age: Duration::from_secs(7 * 24 * 60 * 60),
            retention_bytes: None,
            retention_age: None,
            compaction: None,
            index_interval_bytes: 4096,
            uses_reserve: false,
        }
    }
}

/// The limits that the logs of one store share.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreConfig {
    /// How many descriptors are cached. Files with unsynced writes, and files that a reader still
    /// holds, are open besides.
    pub max_open_segments: usize,
    /// Memory for the indexes of rolled segments.
    pub index_cache_bytes: usize,
    /// How long the checkpoint may lag behind what is synced, which bounds the rescan after a
    /// crash.
    pub checkpoint_interval: Duration,
    /// Appends are refused rather than leave less free space than this.
    pub reserved_bytes: u64,
    /// How many stores write to the same file system. Each uses an equal share of the free space.
    pub sharers: u32,
    /// How large the store's write-ahead journal may grow. With 0, the default, there is none, and
    /// each log syncs its own segments.
    pub journal_bytes: u64,
    /// From this many appends a second on, records that the journal makes durable are acknowledged
    /// without waiting for their segment's write. A slower store would save no work by that.
    pub write_behind_rate: u32,
    /// How much background work reads or writes at a time while logs are committing. A commit may
    /// wait behind that much. A disk of 125 MB/s takes a millisecond for the default.
    pub piece_bytes: NonZeroU32,
    /// Memory for the keys of a pass of compaction, at 25 bytes each. More keys take more passes.
    pub compaction_bytes: usize,
}

impl Default for StoreConfig {
    fn default() -> StoreConfig {
        StoreConfig {
            max_open_segments: 256,
            index_cache_bytes: 32 << 20,
            checkpoint_interval: Duration::from_secs(60),
            reserved_bytes: 128 << 20,
            sharers: 1,
            journal_bytes: 0,
            write_behind_rate: 500,
            piece_bytes: NonZeroU32::new(128 << 10).expect("not zero"),
            compaction_bytes: 32 << 20,
        }
    }
}
