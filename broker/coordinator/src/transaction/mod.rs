//! The transaction coordinator: which producer holds each transactional id, which partitions its
//! transaction has reached, and whether that commits.
//!
//! A [`Coordinator`] is the [`StateMachine`](crate::state_machine::StateMachine) of one partition
//! of [`TRANSACTIONS_TOPIC`]. Ending a transaction takes three steps: the decision is stored, the
//! runtime writes the markers of the [`Decision`], and the completion is stored. A coordinator that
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

pub use penstock_config::TransactionSettings;

pub use self::admin::Filter;
pub use self::coordinator::Coordinator;
pub use self::entry::{LAST_EPOCH, MAX_ID_BYTES};
pub use self::message::{Action, Decision, Request, Response};
pub use self::record::TRANSACTIONS_TOPIC;
