//! The group coordinator: who is in each group, which partitions they own, and their offsets.
//!
//! A [`Coordinator`] serves the groups of one partition of [`OFFSETS_TOPIC`]. It reads no clock,
//! socket, file or random source: each call is given a [`Turn`], makes its change at once, and
//! leaves records and replies there. Its caller appends a turn's records as one batch, and sends
//! no reply until every record so far is committed. After a failed write or a crash, a new
//! coordinator replays the partition.
//!
//! - Every token gets exactly one reply, in its own turn or a later one.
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
mod timers;

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

pub(crate) use self::{
    coordinator::Coordinator,
    message::{Request, Response},
    record::RecordError,
};
pub(crate) use crate::config::GroupSettings;
use crate::metadata::Image;

pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The longest id of a group, member, instance or rack, and the longest protocol name. Ids are
/// repeated in many records, so a long one would multiply.
const MAX_NAME_BYTES: usize = 1024;

type Name = Arc<str>;

/// The partition of the offsets topic that holds a group, by Java's hash of its id.
pub(crate) fn partition_for(group_id: &str, partitions: usize) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = group_id.encode_utf16().fold(0, step);
    (hash.checked_abs().unwrap_or(0) as usize % partitions.max(1)) as i32
}

/// The caller's name for a request, which its reply carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Token(pub usize);

/// Who sent a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Client {
    pub id: String,
    /// As Kafka shows it: `/127.0.0.1`.
    pub host: String,
}

/// A record of the offsets topic. One without a value deletes its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

/// What a coordinator knows of the world during one call, and what it leaves for its caller.
pub(crate) struct Turn<'a> {
    /// A clock that never goes back, from any origin.
    pub now: Duration,
    pub unix_ms: i64,
    pub image: &'a Image,
    pub records: Vec<Record>,
    pub replies: Vec<(Token, Response)>,
}
