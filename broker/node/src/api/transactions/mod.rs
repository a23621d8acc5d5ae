//! The requests about transactions.

pub(super) mod admin;
pub(super) mod coordinator;
pub(super) mod lifecycle;
pub(super) mod offsets;
pub(super) mod producers;
