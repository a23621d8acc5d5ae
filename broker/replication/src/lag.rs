//! How long a replica has been behind.

use std::time::Duration;

use penstock_engine::Offset;

/// A replica is given the log's end as a target, and a new one each time it gets there. So one
/// that keeps pace with a busy log doesn't lag, and nor does one at the end of an idle log.
#[derive(Default)]
pub(super) struct Lag(Option<(Offset, Duration)>);

impl Lag {
    pub fn observe(&mut self, reached: Option<Offset>, end: Offset, now: Duration) {
        if self.0.is_none_or(|(target, _)| reached >= Some(target)) {
            self.0 = (reached < Some(end)).then_some((end, now));
        }
    }

    /// When the replica will have been short of its target for `limit`.
    pub fn due(&self, limit: Duration) -> Option<Duration> {
        self.0.map(|(_, since)| since.saturating_add(limit))
    }

    /// For how long the replica has been short of its target.
    pub fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.0.map_or(now, |(_, since)| since))
    }

    pub fn forgive(&mut self) {
        self.0 = None;
    }
}
