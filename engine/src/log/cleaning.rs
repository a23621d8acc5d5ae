//! The calls that drive compaction and record deletion, and what replicas exchange about them.

use std::rc::Rc;

use super::{Log, millis};
use crate::Offset;
use crate::cleanup::Cleanup;
use crate::disk::{Clock, Disk};

/// See [`Log::keep_deletions`].
#[derive(Debug)]
#[must_use = "deletions are kept only while this lives"]
pub struct KeepDeletions {
    _count: Rc<()>,
}

/// The log lacks a tombstone or marker that its leader may have removed, and may have the records
/// that it cancelled. It has to be [reset](crate::Store::reset) and copied afresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the log has missed deletions that compaction may have removed")]
pub struct Outdated;

impl<D: Disk + Clock> Log<D> {
    /// Starts a pass of compaction if one is due. It stays below `limit`, which must be committed,
    /// and below every transaction that is undecided there.
    pub fn compact(&self, limit: Offset) {
        if self.state.borrow().config.compaction.is_some() {
            if limit > self.committed() {
                self.note_committed(limit);
            }
            self.update(|state| state.compaction_limit = Some(limit.min(state.held)));
        }
    }

    /// Whether a compaction that [`Log::compact`] asked for is waiting or running.
    pub fn is_compacting(&self) -> bool {
        let state = self.state.borrow();
        state.compaction_limit.is_some() || state.is_compacting
    }

    /// Moves the log start offset to `offset`, below which all must be committed. Readers see that
    /// at once, and [`Cleanup::start`] tells when it is durable. Segments that end by then are
    /// deleted.
    pub fn delete_before(&self, offset: Offset) {
        let ends = self.ends();
        let offset = offset.min(ends.held);
        if offset > ends.start {
            self.update(|state| {
                state.summary.deleted_before = offset;
                state.retention_limit = state.retention_limit.max(Some(offset));
                state.demand_checkpoint();
            });
        }
    }

    /// How far retention and compaction have come.
    pub fn cleanup(&self) -> Cleanup {
        let state = self.state.borrow();
        let progress = &state.summary.compaction;
        Cleanup {
            start: state.saved_start,
            compacted: progress.compacted,
            compacted_everywhere: progress.everywhere(),
            // A swap that has begun can't be taken back.
            reach: (progress.swap).map_or(progress.reach, |swap| swap.reach.max(progress.reach)),
        }
    }

    /// Notes that [`Cleanup::compacted`] has reached `end` on every replica, this one included.
    /// Tombstones and markers below it may go once they have been kept long enough from now.
    pub fn note_compacted_everywhere(&self, end: Offset) {
        if end > self.state.borrow().summary.compaction.everywhere() {
            let now_ms = self.volume.disk.unix_ms();
            let state = &mut *self.state.borrow_mut();
            let policy = state.config.compaction.as_ref();
            let retention_ms = policy.map_or(0, |policy| millis(policy.tombstone_retention));
            let progress = &mut state.summary.compaction;
            progress.note_everywhere(end, now_ms, retention_ms);
            state.is_summary_saved = false;
        }
    }

    /// Adopts the cleanup state of the leader, whose log this one is a prefix of. Call it before
    /// appending the leader's next batches. The leader has committed all below `high_watermark`.
    ///
    /// A replica that has every committed record is never [`Outdated`], nor is one that has always
    /// been waited for. One from a backup may be. The leader must [keep its
    /// deletions](Log::keep_deletions) while a replica ends below its `compacted_everywhere`, and
    /// such a replica must begin afresh under another leader, whose log may lack its markers.
    pub fn follow(&self, leaders: &Cleanup, high_watermark: Offset) -> Result<(), Outdated> {
        let ends = self.ends();
        let known = self.cleanup().compacted_everywhere;
        let everywhere = leaders.compacted_everywhere.min(high_watermark);
        if everywhere > known.max(ends.log_end_offset) {
            if ends.stored < ends.log_end_offset {
                return Err(Outdated);
            }
            // A partial copy must still be recognised as one after a crash.
            self.update(|state| state.checkpoint_wanted = true);
        }
        self.note_compacted_everywhere(everywhere);
        // What this log is about to copy has been compacted.
        let reach = leaders.reach.min(high_watermark);
        if reach > ends.log_end_offset {
            self.update(|state| {
                let progress = &mut state.summary.compaction;
                progress.reach = progress.reach.max(reach);
                if state.saved_reach < progress.reach {
                    state.demand_checkpoint();
                }
            });
        }
        Ok(())
    }

    /// Whether the leader's batches up to `next` may be appended after [`Log::follow`]. Compacted
    /// ones must wait for a checkpoint, so that a partial copy is still known as one after a crash.
    pub fn may_copy_until(&self, next: Offset) -> bool {
        let state = self.state.borrow();
        let reach = state.summary.compaction.reach;
        reach <= state.summary.end().offset || state.saved_reach >= reach.min(next + 1)
    }

    /// Forgets what a leader has said of its compaction beyond the log end offset. Call it for a
    /// log that counts as complete: after an unclean election, those offsets will hold other
    /// records.
    pub fn forget_beyond_end(&self) {
        let cleanup = self.cleanup();
        let end = self.ends().log_end_offset;
        if cleanup.reach.max(cleanup.compacted_everywhere) > end {
            self.update(|state| {
                state.summary.compaction.forget_from(end);
                state.checkpoint_wanted = true;
            });
        }
    }

    /// While the guard lives, compaction passes that begin keep all tombstones and markers. So a
    /// reader that goes through the whole log meanwhile, however slowly, meets the tombstone or
    /// marker of every record that it has seen.
    pub fn keep_deletions(&self) -> KeepDeletions {
        let _count = self.deletion_keepers.clone();
        KeepDeletions { _count }
    }
}
