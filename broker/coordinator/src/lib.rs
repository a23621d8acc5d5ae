//! The group coordinator and the transaction coordinator, as state machines that do no I/O.
//!
//! [`state_machine`] has what the two share. The `penstock-node` crate runs them on the leaders of
//! their internal topics, and writes the records that they return.

pub mod group;
pub mod state_machine;
pub mod transaction;
