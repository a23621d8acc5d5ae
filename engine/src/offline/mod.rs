//! Reads, checks and mends partition folders that no [`Store`](crate::Store) has open.
//!
//! Every call blocks. A [`Survey`] is made through a disk that can't write, by the rules of
//! recovery, but it reads what the checkpoint covers too and goes on past damage.

mod disk;
mod journals;
mod repair;
mod survey;

pub use journals::{Journal, replay_journals};
pub use repair::Keep;
pub use survey::{Fault, Seen, Survey};
