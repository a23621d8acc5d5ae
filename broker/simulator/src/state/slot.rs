//! The identity of a record.

use std::collections::BTreeSet;

use penstock_engine::{LeaderEpoch, Offset};

/// Names one record for ever, since a leader gives each offset out once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
}

pub(crate) type Slots = BTreeSet<Slot>;
