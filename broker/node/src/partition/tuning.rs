//! Sizes that no setting changes. The simulator makes them small, so that its short runs meet them.

use penstock_engine::StoreConfig;

#[derive(Clone)]
pub struct Tuning {
    /// The limits of a store, before the node's settings replace some of them.
    pub store: StoreConfig,
    /// The most record bytes in one push to a follower.
    pub push_bytes: u32,
    /// The most unacknowledged bytes in one partition's stream to a follower.
    pub window_bytes: usize,
    /// The most unacknowledged bytes from a shard to one peer, in its live streams.
    pub live_credit_bytes: usize,
    /// The same for the streams that catch up.
    pub catch_up_credit_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            store: StoreConfig::default(),
            push_bytes: 1 << 20,
            window_bytes: 8 << 20,
            live_credit_bytes: 32 << 20,
            catch_up_credit_bytes: 4 << 20,
        }
    }
}
