//! The part of a log that the leader and the follower can see.

use bytes::Bytes;
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::{Cleanup, Ends, LeaderEpoch, Log, Offset, Outdated};
use penstock_metadata::LogEnd;

use crate::message::Push;

/// What the state machines may know of a log. None of it needs I/O.
pub trait LogView {
    fn ends(&self) -> Ends;
    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch>;
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset);
    fn producers_before(&self, start: Offset) -> Bytes;
    fn cleanup(&self) -> Cleanup;
    fn follow(&self, push: &Push) -> Result<(), Outdated>;
    fn may_copy_until(&self, next: Offset) -> bool;

    fn end(&self) -> LogEnd {
        let offset = self.ends().log_end_offset;
        LogEnd {
            epoch: self.epoch_at(offset),
            offset,
        }
    }
}

impl<D: Disk + Clock> LogView for Log<D> {
    fn ends(&self) -> Ends {
        Log::ends(self)
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        Log::epoch_at(self, offset)
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset) {
        Log::end_of_epoch(self, epoch)
    }

    fn producers_before(&self, start: Offset) -> Bytes {
        Log::producers_before(self, start)
    }

    fn cleanup(&self) -> Cleanup {
        Log::cleanup(self)
    }

    fn follow(&self, push: &Push) -> Result<(), Outdated> {
        Log::follow(self, &push.cleanup, push.high_watermark)
    }

    fn may_copy_until(&self, next: Offset) -> bool {
        Log::may_copy_until(self, next)
    }
}
