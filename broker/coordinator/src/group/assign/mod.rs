//! The broker's assignors: which member should own each partition.
//!
//! Each partition of a topic that someone subscribes to goes to exactly one of its subscribers.
//! Members and topics are numbered by their place in the input, and the result depends on nothing
//! else. Members with one subscription form a cohort, and topics with the same subscribers a pool,
//! so the usual group is one cohort and one pool whatever its size.

pub(super) mod problem;
mod range;
mod uniform;

use penstock_config::Assignor;

use self::problem::{Problem, Slot};

impl Problem {
    /// Returns each member's partitions.
    pub fn solve(&self, assignor: Assignor) -> Vec<Vec<Slot>> {
        match assignor {
            Assignor::Uniform => uniform::assign(self),
            Assignor::Range => range::assign(self),
        }
    }
}
