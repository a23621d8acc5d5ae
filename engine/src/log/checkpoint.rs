//! Writes a log's [checkpoint](crate::checkpoint), and the indexes that it covers.

use std::collections::BTreeMap;
use std::rc::Rc;

use async_lock::SemaphoreGuard;
use bytes::Bytes;

use super::Log;
use super::state::State;
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
use crate::segment::{self, Index, IndexFile, Point};
use crate::side_file::SideFile;
use crate::{Offset, checkpoint};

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
}
