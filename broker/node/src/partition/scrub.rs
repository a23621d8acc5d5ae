//! Slowly reads all of a shard's replicas, to find damage while a peer can still mend it.

use std::time::Duration;

use penstock_config::Scrubber;
use penstock_engine::Error;
use penstock_engine::disk::Clock;

use super::replica::Replica;
use super::table::Replicas;
use crate::env::Env;

/// How many bytes are checked without a pause.
const STEP_BYTES: u32 = 256 << 10;
/// What opening and reading a tiny segment is taken to cost.
const LEAST_CHARGE_BYTES: u32 = 16 << 10;
/// How often the replicas are looked over for those whose scrub is due.
const CHECK_INTERVAL: Duration = Duration::from_mins(10);

impl<E: Env> Replicas<E> {
    /// Scrubs each replica once in every interval, for ever, at this shard's share of the rate.
    pub async fn scrub(&self, scrubber: Scrubber, shards: usize) {
        let rate = scrubber.bytes_per_second as f64 / shards as f64;
        let interval_ms = i64::try_from(scrubber.interval.as_millis()).unwrap_or(i64::MAX);
        loop {
            self.shared
                .disk()
                .sleep(scrubber.interval.min(CHECK_INTERVAL))
                .await;
            let now_ms = self.shared.disk().unix_ms();
            let mut due = Vec::new();
            self.for_each_log(|partition, log| {
                let progress = log.scrub_progress();
                // A clock that was wrong at the last pass must not put the next off for ever.
                let age_ms = now_ms.saturating_sub(progress.finished_ms).saturating_abs();
                if progress.is_under_way() || age_ms >= interval_ms {
                    due.push((!progress.is_under_way(), progress.finished_ms, partition.id));
                }
            });
            // A pass that a restart cut short comes first, and then the longest unchecked.
            due.sort_unstable();
            for (_, _, id) in due {
                if let Ok(partition) = self.get(id) {
                    partition.scrub(rate).await;
                }
            }
        }
    }
}

impl<E: Env> Replica<E> {
    /// Scrubs the log to the end of its current pass, unless the log is closed first.
    async fn scrub(&self, bytes_per_second: f64) {
        let Some(log) = self.open_log() else {
            return;
        };
        loop {
            let bytes = match log.scrub(STEP_BYTES).await {
                Ok(bytes) => bytes,
                Err(Error::Stopped) => return,
                Err(error) => {
                    return tracing::warn!(
                        partition = %self.name,
                        "can't scrub partition {}: {error}",
                        self.name
                    );
                }
            };
            let seconds = f64::from(bytes.max(LEAST_CHARGE_BYTES)) / bytes_per_second;
            (self.shared.disk().sleep(Duration::from_secs_f64(seconds))).await;
            if !log.scrub_progress().is_under_way() {
                return;
            }
        }
    }
}
