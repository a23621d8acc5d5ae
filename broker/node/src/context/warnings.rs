//! Limits the rate of the warnings that clients can cause.

use std::cell::Cell;
use std::fmt::Arguments;
use std::time::Duration;

/// Clients can cause log lines, so a shard writes at most this many of them a second.
const WARNINGS_PER_SECOND: u32 = 200;

/// The rate-limited warnings of the current second.
#[derive(Clone, Copy, Default)]
struct WarningWindow {
    since: Duration,
    count: u32,
}

#[derive(Default)]
pub(super) struct WarningLimiter {
    window: Cell<WarningWindow>,
}

impl WarningLimiter {
    pub fn warn(&self, now: Duration, warning: Arguments<'_>) {
        let WarningWindow {
            mut since,
            mut count,
        } = self.window.get();
        if now.saturating_sub(since) >= Duration::from_secs(1) {
            since = now;
            count = 0;
        }
        self.window.set(WarningWindow {
            since,
            count: count.saturating_add(1),
        });
        if count < WARNINGS_PER_SECOND {
            tracing::warn!("{warning}");
        } else if count == WARNINGS_PER_SECOND {
            tracing::warn!("too many bad requests: logging no more of them for a second");
        }
    }
}
