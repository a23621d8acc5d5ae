//! The group coordinator: who is in each group, which partitions they own, and their offsets.
//!
//! A [`Coordinator`] is the [`StateMachine`](crate::state_machine::StateMachine) of one partition of
//! [`OFFSETS_TOPIC`].
//!
//! - Offsets, and groups of the consumer protocol, always equal a replay of their records. A
//!   classic group does whenever it is stable or empty; a rebalance under way is begun again.
//! - A refused request changes nothing.
//! - Every group and every member has a deadline.
//! - Nothing that is kept shares a buffer with a request.

mod coordinator;

mod admin;
mod members;

mod groups;

mod classic;
mod consumer;
mod offsets;

mod assign;
mod message;
mod record;
mod step;
mod tally;

#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;

pub use penstock_config::GroupSettings;

pub use self::coordinator::Coordinator;
pub use self::message::{Request, Response, failed_topics};
pub use self::offsets::Positions;
use crate::state_machine::{self, Record, RecordError, Timers, Token};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The longest id of a group, member, instance or rack, and the longest protocol name. Ids are
/// repeated in many records, so a long one would multiply.
const MAX_NAME_BYTES: usize = 1024;

type Name = Arc<str>;

type Output<'a> = state_machine::Output<'a, Response, Infallible>;

/// Who sent a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Client {
    pub id: String,
    /// As Kafka shows it: `/127.0.0.1`.
    pub host: String,
}

/// A request, with its sender and version.
#[derive(Clone, Debug)]
pub struct ClientRequest {
    pub client: Client,
    pub version: i16,
    pub request: Request,
}
