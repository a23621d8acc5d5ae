//! A group of the classic protocol, in which a member that is elected leader does the assigning.
//!
//! `state` and `member` have the data, `join` admits members, `rebalance` moves the group between
//! its states, `session` serves heartbeats, leaves and timeouts, and `stored` has its record.
//!
//! - A join is parked only while a rebalance is prepared, and a sync only while it completes.
//! - At least one protocol is supported by every member.
//! - The group is written when it becomes stable or empty. After a crash it resumes from there.

pub(super) mod join;
mod member;
mod rebalance;
mod session;
pub(super) mod state;
mod stored;
