//! Mends a log from one that its replica had before it was copied afresh.
//!
//! The earlier log can't be served, but it may have the last sound copy of a batch that is damaged
//! on the leader. Its batches pass the same checks as a peer's.

use std::ops::Range;

use bytes::Bytes;

use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::format::Batch;
use crate::log::Log;
use crate::log::donate::{CopyReply, Donation};
use crate::segment::{Damage, DamageKind};
use crate::side_file::SideFile;

impl<D: Disk + Clock> Log<D> {
    /// Answers one of this log's own [requests](Log::take_copy_request) from `earlier`, with about
    /// `bytes` at most. This log must have caught up with its leader's, and [`Log::mend_from`] must
    /// have been called on `earlier`, even if with no peers.
    pub async fn copy_from_earlier(
        &self,
        earlier: &Log<D>,
        mut wanted: Range<Offset>,
        bytes: u32,
    ) -> CopyReply {
        loop {
            let mut donation = match earlier.donate(wanted.clone(), bytes).await {
                CopyReply::Found(found) => Donation::decode(&found).expect("it was just encoded"),
                CopyReply::Damaged if !earlier.has_reread_damage() => return CopyReply::Unknown,
                CopyReply::Damaged | CopyReply::Absent => return CopyReply::Absent,
                CopyReply::Unknown => return CopyReply::Unknown,
            };
            // An election has lost the records beyond this log's end, so they supersede nothing.
            donation.cleanup.reach = donation.cleanup.reach.min(self.ends().log_end_offset);
            if self.is_compacted_ahead(&donation, wanted.start) {
                return CopyReply::Unknown;
            }
            let found = donation.encode();
            if self.check_copy(&found, wanted.clone()).is_some() {
                return CopyReply::Found(found);
            }
            let mut refused = Bytes::from(donation.batches);
            let batches = std::iter::from_fn(|| Batch::split(&mut refused).ok()?);
            match batches.last() {
                Some(last) => wanted.start = last.next_offset(),
                None => return CopyReply::Absent,
            }
        }
    }

    /// Whether `earlier` may have a batch that this log can't read, or hasn't made safe by a
    /// checkpoint below `caught_up_at`. This log must have caught up with its leader's there.
    pub async fn may_need_earlier(&self, earlier: &Log<D>, caught_up_at: Offset) -> bool {
        if self.ends().checkpointed < caught_up_at {
            self.update(|state| state.checkpoint_wanted = true);
            return true;
        }
        for range in self.damage().into_iter().filter(is_sought) {
            let reply = self.copy_from_earlier(earlier, range.from..range.until, 1);
            if reply.await != CopyReply::Absent {
                return true;
            }
        }
        false
    }

    /// Whether every damaged range has been read again, which may show that its fault has passed.
    fn has_reread_damage(&self) -> bool {
        let state = self.state.borrow();
        state.mending.searched_additions == Some(state.summary.damage.additions)
    }

    /// The offset below which this log needs nothing from an earlier one, even after a crash.
    pub fn whole_until(&self) -> Offset {
        let first_sought = self.damage().into_iter().find(is_sought);
        let checkpointed = self.ends().checkpointed;
        first_sought.map_or(checkpointed, |range| range.from.min(checkpointed))
    }
}

fn is_sought(range: &Damage) -> bool {
    range.kind != DamageKind::Lost
}
