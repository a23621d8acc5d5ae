//! The soak's consumer group, its transactional processor, and a reader of that one's output.
//!
//! Each takes a step at a time, and begins afresh after any error, as a restarted process would.

mod consumer;
mod processor;
mod shared;
mod threads;
mod verdict;

pub(super) use self::shared::{Clients, LEDGER, ORDERS};
