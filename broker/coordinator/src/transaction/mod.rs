//! The transaction coordinator: which producer holds each transactional id, which partitions its
//! transaction has reached, and whether that commits.
//!
//! A [`Coordinator`] is the [`StateMachine`](crate::state_machine::StateMachine) of one partition of
//! [`TRANSACTIONS_TOPIC`]. Ending a transaction takes three steps: the decision is stored, its
//! caller writes the markers of the [`Decision`], and the completion is stored. A coordinator that
//! finds a decision in the log gives it out again, so a crash at any step only repeats markers.
//!
//! - The state always equals a replay of the records.
//! - A refused request changes nothing.
//! - No transaction begins before every marker of the last is written. A request that comes too
//!   early waits, rather than being sent away to try again.
//! - Every id has a deadline, except while its markers are being written.

mod coordinator;

mod admin;
mod rules;

mod entry;
mod message;
mod record;

#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use penstock_config::TransactionSettings;

pub use self::admin::Filter;
pub use self::coordinator::Coordinator;
pub use self::message::{Action, Decision, Request, Response};

pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// The highest epoch that a producer is given. The one above it is for its last markers.
pub const LAST_EPOCH: i16 = i16::MAX - 1;

/// The longest transactional id. It is the key of three records in every transaction.
pub const MAX_ID_BYTES: usize = 1024;

type Name = Arc<str>;
