//! Deletes the segments that have passed retention.
//!
//! Retention has a checkpoint record the log's new start, and only then deletes segments. So a
//! segment that is missing above the recorded start is damage. Where the disk is too full for a
//! checkpoint, it deletes first. After a crash just then the segments show as damaged, until
//! retention comes to them again.
//!
//! It deletes only segments that the checkpoint on disk shows as rolled, so the state of their
//! producers is safe before they go. It deletes the oldest first, and syncs each removal.

use super::state::{Phase, State};
use super::{Log, millis};
use crate::Offset;
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
use crate::segment::{self, Segment};

impl<D: Disk + Clock> Log<D> {
    pub(super) async fn delete_expired(&self, limit: Offset) -> Result<(), Error> {
        let disk = &self.volume.disk;
        let expired = self.expired(limit);
        let active = self.state.borrow().summary.active().base;
        if let Some(last) = expired.iter().rfind(|segment| segment.base < active) {
            self.record_start(last.next).await?;
        }
        for oldest in expired {
            let rolls = |state: &State<_>| *state.summary.active() == oldest;
            self.update(|state| rolls(state).then(|| state.roll()));
            let (is_unchanged, is_saved) = {
                let state = self.state.borrow();
                let is_saved = state.checkpointed.segment > oldest.base;
                (state.summary.segments[0] == oldest, is_saved)
            };
            // Deleting the others has made room for the checkpoint that the last one needs.
            if is_unchanged && (oldest.base == active || !is_saved) {
                self.record_start(oldest.next).await?;
            }
            {
                let mut state = self.state.borrow_mut();
                // The active segment may have taken new records since it was found expired.
                let unchanged = state.summary.segments[0] == oldest;
                if state.phase == Phase::Stopped
                    || state.checkpointed.segment <= oldest.base
                    || !unchanged
                {
                    break;
                }
                state.summary.forget_oldest();
                state.unsaved_indexes.remove(&oldest.base);
                state.checkpoint_wanted = true;
            }
            self.volume.evict(self.cache_key(oldest.base));
            let _turn = self.turn_unless(State::is_checkpoint_urgent).await;
            files::remove(disk, &self.path(oldest.base)).await?;
            files::remove(disk, &segment::index_path(&self.folder, oldest.base)).await?;
            disk.sync_folder(&self.folder).await.synced(&self.folder)?;
        }
        Ok(())
    }

    /// Moves the log's start to `start`, and tries to make that durable.
    async fn record_start(&self, start: Offset) -> Result<(), Error> {
        let is_saved = self.update(|state| {
            state.summary.deleted_before = state.summary.deleted_before.max(start);
            let is_saved = state.saved_start >= start && state.checkpointed.segment >= start;
            state.checkpoint_wanted |= !is_saved;
            is_saved
        });
        if !is_saved {
            self.checkpoint().await?;
        }
        Ok(())
    }

    /// The oldest segments, as far as they have passed retention and end at or before `limit`.
    fn expired(&self, limit: Offset) -> Vec<Segment> {
        let now_ms = self.volume.disk.unix_ms();
        let state = self.state.borrow();
        let segments = &state.summary.segments;
        let config = &state.config;
        let mut rest = self.size_bytes();
        let is_expired = |segment: &&Segment| {
            rest -= u64::from(segment.size);
            let stamped = segment.max_timestamp >= 0;
            let newest = if stamped {
                segment.max_timestamp
            } else {
                segment.last_append_ms
            };
            let old = config
                .retention_age
                .is_some_and(|age| now_ms - newest > millis(age));
            let surplus = config.retention_bytes.is_some_and(|bytes| rest >= bytes);
            let deleted = segment.next <= state.summary.deleted_before;
            segment.size > 0 && (deleted || (segment.next <= limit && (old || surplus)))
        };
        segments.iter().take_while(is_expired).copied().collect()
    }
}
