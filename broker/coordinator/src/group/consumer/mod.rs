//! A group of the consumer protocol (KIP-848), in which the coordinator does the assigning.
//!
//! A change of members, subscriptions or topics raises the group's epoch. The assignor then makes a
//! target assignment for that epoch (`target`), and each member moves towards it at its own
//! heartbeats (`reconcile`). `state` and `member` have the data, `admit` checks a heartbeat,
//! `heartbeat` acts on it, and `stored` has the records.
//!
//! - A partition has at most one owner, who stays so until it reports the partition given up or
//!   is removed.
//! - Everything but the timers is stored as it changes, through the setters that replay uses.

pub(super) mod admit;
mod heartbeat;
pub(super) mod member;
mod reconcile;
pub(super) mod state;
mod stored;
mod subscriptions;
mod target;
