//! Checkpoints and retention, which run behind the appends and never hold them up.
//!
//! Retention has a checkpoint record the log's new start, and only then deletes segments. So a
//! segment that is missing above the recorded start is damage. Where the disk is too full for a
//! checkpoint, it deletes first. After a crash just then the segments show as damaged, until
//! retention comes to them again.
//!
//! It deletes only segments that the checkpoint on disk shows as rolled, so the state of their
//! producers is safe before they go. It deletes the oldest first, and syncs each removal.

use std::collections::BTreeMap;
use std::rc::Rc;

use async_lock::SemaphoreGuard;
use bytes::Bytes;

use super::state::{Phase, State};
use super::{Log, millis};
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
use crate::segment::{self, Index, IndexFile, Point, Segment};
use crate::side_file::SideFile;
use crate::{FlushPolicy, Offset, checkpoint};

/// What one checkpoint is to save. Appends go on while it waits for its sync.
struct Snapshot {
    /// The log start offset.
    start: Offset,
    end: Point,
    /// The encoded summary.
    summary: Bytes,
    /// The encoded index of the active segment, if that needs a file.
    active_index: Option<Bytes>,
    /// The unsaved indexes of rolled segments, by base offset.
    rolled: BTreeMap<Offset, Rc<Index>>,
}

impl<D: Disk + Clock> Log<D> {
    pub(super) async fn upkeep_loop(&self) -> Result<(), Error> {
        let is_asked = |state: &State<D::File>| {
            state.checkpoint_wanted || state.retention_limit.is_some() || state.phase != Phase::Open
        };
        // A checkpoint syncs, so a log that is never to sync gets none merely because time passes.
        let lags = |state: &State<D::File>| {
            state.synced > state.checkpointed && state.config.flush != FlushPolicy::NEVER
        };
        let clock = &self.volume.disk;
        let interval = self.volume.config.checkpoint_interval;

        let mut due = None;
        while self.until(|state| is_asked(state) || lags(state)).await {
            if lags(&self.state.borrow()) {
                let due = *due.get_or_insert_with(|| clock.now().saturating_add(interval));
                let timer = clock.sleep(due.saturating_sub(clock.now()));
                if !self.until_or(timer, is_asked).await {
                    break;
                }
            }
            let _permit = self.folder_lock.acquire().await;
            if self.is_stopped() {
                break;
            }
            let retention_limit = self.state.borrow_mut().retention_limit.take();
            if let Some(limit) = retention_limit {
                Box::pin(self.delete_expired(limit)).await?;
            }
            let closing = self.state.borrow().phase == Phase::Closing;
            let is_due = due.is_some_and(|due| clock.now() >= due);
            if closing || is_due || self.state.borrow().checkpoint_wanted {
                due = None;
                Box::pin(self.checkpoint()).await?;
            }
            if closing {
                self.abandon();
            }
        }
        Ok(())
    }

    /// Syncs everything appended so far, and then writes a checkpoint of it. Returns false, with
    /// the checkpoint on disk as it was, if there is no room for it or the log stops first.
    pub(super) async fn checkpoint(&self) -> Result<bool, Error> {
        let (wanted, behind) = self.update(|state| {
            state.flush_wanted = state.summary.end();
            (
                state.checkpoint_wanted || !state.is_summary_saved,
                state.checkpointed != state.summary.end(),
            )
        });
        if !wanted && !behind {
            return Ok(true);
        }
        let Some(_permit) = self.checkpoint_permit().await else {
            return Ok(false);
        };
        let reach = self.state.borrow().summary.compaction.reach;
        self.update(|state| {
            state.saved_reach = state.saved_reach.min(reach);
            state.checkpoint_wanted = false;
            state.is_summary_saved = true;
            state.flush_wanted = state.summary.end();
        });
        let Snapshot {
            start,
            end,
            summary,
            active_index,
            rolled,
        } = self.snapshot();
        if !self
            .until(|_| self.journal_cursor.flushed.get() >= end)
            .await
        {
            return Ok(false);
        }

        let _turn = self.turn_unless(State::is_checkpoint_urgent).await;
        if self.is_stopped() {
            return Ok(false);
        }
        let saved = async {
            for (base, index) in &rolled {
                let encoded = self.encode_index(&self.state.borrow(), *base, index);
                self.save_index(*base, encoded).await?;
            }
            self.save_index(end.segment, active_index).await?;
            checkpoint::save(&self.volume.disk, &self.folder, summary).await
        };
        let saved = saved.await;
        for (base, index) in rolled {
            self.state.borrow_mut().unsaved_indexes.remove(&base);
            self.volume
                .caches
                .borrow_mut()
                .keep_index(self.cache_key(base), index);
        }
        match saved {
            // The log itself is synced, so the checkpoint only lags a little more.
            Err(error) if error.is_shortage() => {
                tracing::warn!(path = %self.folder.display(), "no checkpoint written: {error}");
                Ok(false)
            }
            saved => {
                saved?;
                self.volume
                    .disk
                    .sync_folder(&self.folder)
                    .await
                    .synced(&self.folder)?;
                let mut state = self.state.borrow_mut();
                assert!(
                    end <= state.synced,
                    "a checkpoint covers only what is synced"
                );
                state.checkpointed = end;
                state.saved_start = start;
                state.saved_reach = reach;
                // A checkpoint that was demanded since this one began is still awaited.
                state.is_checkpoint_awaited &= state.checkpoint_wanted;
                Ok(true)
            }
        }
    }

    /// Waits until few enough other logs are writing checkpoints. Returns `None` if the log stops
    /// first.
    async fn checkpoint_permit(&self) -> Option<SemaphoreGuard<'_>> {
        let mut permit = None;
        let paced = async { permit = Some(self.volume.checkpoints.acquire().await) };
        if self.until_or(paced, State::is_checkpoint_urgent).await && permit.is_none() {
            let urgent = async { permit = Some(self.volume.urgent_checkpoints.acquire().await) };
            self.until_or(urgent, |_| false).await;
        }
        permit
    }

    fn snapshot(&self) -> Snapshot {
        let state = &*self.state.borrow();
        Snapshot {
            active_index: self.encode_index(
                state,
                state.summary.active().base,
                &state.active_index,
            ),
            start: state.summary.visible_start(),
            end: state.summary.end(),
            summary: state.summary.encode(),
            rolled: state.unsaved_indexes.clone(),
        }
    }

    fn encode_index(&self, state: &State<D::File>, base: Offset, index: &Index) -> Option<Bytes> {
        let segment = state
            .summary
            .segment_at(base)
            .filter(|segment| IndexFile::is_kept_for(segment, index))?;
        Some(IndexFile::new(state.summary.topic_id, &segment, index.clone()).encode())
    }

    async fn save_index(&self, base: Offset, encoded: Option<Bytes>) -> Result<(), Error> {
        let Some(encoded) = encoded else {
            return Ok(());
        };
        files::replace(
            &self.volume.disk,
            &segment::index_path(&self.folder, base),
            encoded,
        )
        .await
    }

    async fn delete_expired(&self, limit: Offset) -> Result<(), Error> {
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
