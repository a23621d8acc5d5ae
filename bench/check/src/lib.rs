//! Judges what clients saw of one partition against what its log holds in the end.
//!
//! It knows nothing of brokers, so a simulation and a run on real processes are judged alike.
//! Whoever drives the clients fills a [`History`], and [`History::check`] gives a [`Verdict`].
//!
//! An acknowledgement and a read each *claim* that an offset holds a record. A write that failed or
//! timed out claims nothing: its record may be in the log or not. Every claim must hold, but for
//! two kinds, which are counted as forfeited if they don't:
//!
//! - An `acks=1` claim, if another leader followed and its own never showed a high watermark past it.
//! - Any claim that a later election was allowed to lose: see [`History::elected`].
//!
//! A caller that doesn't know leader epochs gives 0 throughout, and then every claim must hold.
//!
//! ```
//! use penstock_check::{Acks, History, Place, RecordId};
//!
//! let (mut history, record) = (History::default(), RecordId { producer: 1, number: 0 });
//! history.sent(record);
//! history.acknowledged(record, Place { leader_epoch: 0, offset: 0 }, Acks::All);
//!
//! assert!(history.check(0, &[(0, record)]).violations.is_empty());
//! assert_eq!(history.check(0, &[]).lost(), 1);
//! ```

#![warn(missing_docs)]

mod group;
mod history;
mod outages;
mod transaction;
mod verdict;

pub use group::{Commit, CommitOutcome, GroupHistory, GroupViolation, Ownership};
pub use history::{Acks, History, Place, RecordId};
pub use outages::Outages;
pub use transaction::{Output, TransactionHistory, TransactionViolation};
pub use verdict::{Verdict, Violation};
