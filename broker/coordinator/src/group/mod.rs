//! The group coordinator: who is in each group, which partitions they own, and their offsets.
//!
//! A [`Coordinator`] is the [`StateMachine`](crate::state_machine::StateMachine) of one partition
//! of [`OFFSETS_TOPIC`].
//!
//! - Offsets, and groups of the consumer protocol, always equal a replay of their records. A
//!   classic group does whenever it is stable or empty; a rebalance under way is begun again.
//! - A refused request changes nothing.
//! - Every group and every member has a deadline.
//! - Nothing that is kept shares a buffer with a request, so no request's memory is pinned.

mod coordinator;
mod positions;

mod admin;
mod members;

mod groups;

mod classic;
mod consumer;
mod offsets;

mod assign;
mod message;
mod name;
mod name_counts;
mod record;
mod step;

#[cfg(test)]
mod tests;

pub use penstock_config::GroupSettings;

pub use self::coordinator::Coordinator;
pub use self::message::{Client, ClientRequest, Request, Response, failed_topics};
pub use self::positions::Positions;
pub use self::record::OFFSETS_TOPIC;
