//! A device that serves what it is sent in order, at a limited rate.

use std::time::Duration;

/// The speed of a device, for [`Behaviour::queue`](super::Behaviour::queue).
///
/// Reads, write-backs and syncs go to the device, and a sync takes its file's dirty bytes along.
/// Writes only reach the cache.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    /// How long a request takes once its bytes have been transferred. Latencies overlap.
    pub latency: Duration,
    /// The bandwidth.
    pub bytes_per_second: u32,
    /// However small the requests are, no more than this many start in a second.
    pub requests_per_second: u32,
}

impl Queue {
    /// How long a request keeps the next from starting.
    pub(super) fn service_time(&self, bytes: usize) -> Duration {
        let transfer = Duration::from_secs(bytes as u64) / self.bytes_per_second;
        transfer.max(Duration::from_secs(1) / self.requests_per_second)
    }
}
