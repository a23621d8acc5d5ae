//! Combines the optional deadlines that state machines return.

use std::time::Duration;

/// The earlier of two deadlines, where `None` is no deadline.
pub fn earliest(one: Option<Duration>, other: Option<Duration>) -> Option<Duration> {
    one.into_iter().chain(other).min()
}
