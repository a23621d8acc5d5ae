//! A group's offsets. `committed` has one offset and its record, `pending` has those of open
//! transactions, `store` has all of a group's, and `requests` commits, fetches and deletes them.

pub(super) mod committed;
mod pending;
mod requests;
pub(super) mod store;
