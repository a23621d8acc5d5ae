//! The timeouts and sizes that govern replication.

use std::time::Duration;

/// The settings of replication.
#[derive(Clone, Debug)]
pub struct Limits {
    /// A follower that stays behind for this long leaves the ISR.
    pub max_lag: Duration,
    /// Leadership returns to the preferred replica when that has been in sync for this long.
    pub rebalance_after: Option<Duration>,
    /// A batch of this size or more is pushed from its file rather than from memory.
    pub zero_copy_min_bytes: usize,
    /// The most bytes of records in one push, unless a single batch is larger.
    pub push_bytes: u32,
    /// How many bytes one stream may have unacknowledged.
    pub window_bytes: usize,
}
