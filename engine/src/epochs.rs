//! Where each leader epoch starts in a log.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{LeaderEpoch, Offset};

/// The leader epoch cache: each epoch that has records, with its first offset, in ascending order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub fn latest(&self) -> LeaderEpoch {
        self.0.last().map_or(LeaderEpoch(0), |(epoch, _)| *epoch)
    }

    pub fn record(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.0.last().is_none_or(|(latest, _)| epoch > *latest) {
            self.0.push((epoch, offset));
        }
    }

    /// The epoch of the record at `offset`.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let after = self.0.partition_point(|(_, start)| *start <= offset);
        self.0[..after].last().map(|(epoch, _)| *epoch)
    }

    /// Whether two tables give the same epoch for each of `offsets`.
    pub fn agree(&self, other: &Epochs, offsets: Range<Offset>) -> bool {
        let starts = self.0.iter().chain(&other.0).map(|(_, start)| *start);
        let mut starts = starts.filter(|start| offsets.contains(start));
        starts.all(|start| self.at(start) == other.at(start))
    }

    /// The newest epoch up to `epoch` that has records (or `epoch` if none has), and where the
    /// next one starts.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> (LeaderEpoch, Offset) {
        let (known, later) = self
            .0
            .split_at(self.0.partition_point(|(known, _)| *known <= epoch));
        (
            known.last().map_or(epoch, |entry| entry.0),
            later.first().map_or(log_end, |entry| entry.1),
        )
    }

    pub fn forget_from(&mut self, end: Offset) {
        self.0.retain(|(_, start)| *start < end);
    }

    /// Forgets the epochs that end at or before `start`.
    pub fn forget_before(&mut self, start: Offset) {
        let begun = self.0.partition_point(|(_, first)| *first <= start);
        self.0.drain(..begun.saturating_sub(1));
    }
}
