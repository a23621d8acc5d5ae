//! The identity of a record.

use std::collections::BTreeSet;

use penstock_engine::{LeaderEpoch, Offset};

/// An offset and the leader epoch that wrote it. The pair identifies one record for ever, since a
/// leader assigns each offset only once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
}

pub(crate) type Slots = BTreeSet<Slot>;
