//! What the code of one group may use during one call of the coordinator.

use std::convert::Infallible;
use std::time::Duration;

use penstock_config::GroupSettings;
use rand::Rng;
use rand::rngs::StdRng;
use uuid::Uuid;

use super::message::Response;
use super::record::Key;
use crate::state_machine::output::Token;
use crate::state_machine::record::Record;

pub(super) type Output<'a> = crate::state_machine::output::Output<'a, Response, Infallible>;

pub(super) struct Step<'s, 't> {
    pub group_id: &'s str,
    pub settings: &'s GroupSettings,
    pub random: &'s mut StdRng,
    pub output: &'s mut Output<'t>,
}

impl Step<'_, '_> {
    pub fn reply(&mut self, token: Token, response: Response) {
        self.output.replies.push((token, response));
    }

    pub fn write(&mut self, key: Key<'_>, value: Option<Vec<u8>>) {
        let key = key.encode(self.group_id);
        self.output.records.push(Record { key, value });
    }

    /// The deadline after `wait`. It is always later than now, so that a timer that is set again
    /// can't fire in a loop within one tick.
    pub fn after(&self, wait: Duration) -> Duration {
        let wait = wait.max(Duration::from_millis(1));
        self.output.now.saturating_add(wait)
    }

    pub fn uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.random()).into_uuid()
    }
}

/// Converts a timeout from a request or a record. A negative timeout counts as zero.
pub(super) fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}

/// The generation or epoch after this one. It stays positive.
pub(super) fn next_epoch(epoch: i32) -> i32 {
    epoch.checked_add(1).unwrap_or(1).max(1)
}
