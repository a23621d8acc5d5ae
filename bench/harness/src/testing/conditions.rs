//! Waits that fail the test when they give up.

use std::time::Duration;

use crate::wait::Wait;

/// How long any condition may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub(super) const WAIT: Wait = Wait {
    patience: PATIENCE,
    interval: Duration::from_millis(10),
};

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let Ok(value) = WAIT.retry(|| attempt().ok_or(())) else {
        panic!("gave up waiting for {what}");
    };
    value
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}
