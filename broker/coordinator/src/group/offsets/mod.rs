//! A group's offsets. `committed` has one offset and its record, `pending` has those of open
//! transactions, and `store` has all of a group's. `commit`, `fetch` and `delete` serve requests.

mod commit;
pub(super) mod committed;
mod delete;
mod fetch;
mod pending;
pub(super) mod store;
