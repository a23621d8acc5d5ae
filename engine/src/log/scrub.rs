//! Reads stored batches only to check them.
//!
//! Without scrubbing, a flipped bit is found only by a reader, which may come when no other replica
//! is left.

use std::io::ErrorKind;

use serde::{Deserialize, Serialize};

use super::Log;
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::error::{At, Error};
use crate::segment::Segment;

/// A crash makes a scrub repeat at most this much.
const SAVE_EVERY_BYTES: u64 = 256 << 20;

/// How far the scrubbing of a log has come. It is part of the checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScrubProgress {
    /// Where the pass that is under way goes on.
    pub next: Offset,
    /// Where that pass ends. It is fixed at the start, since a log may grow faster than it is read.
    pub until: Offset,
    /// The wall clock at the end of the last whole pass, or 0.
    pub finished_ms: i64,
    #[serde(skip)]
    unsaved_bytes: u64,
}

impl ScrubProgress {
    /// Whether a pass has begun and not ended.
    pub fn is_under_way(&self) -> bool {
        self.next < self.until
    }
}

impl<D: Disk + Clock> Log<D> {
    /// How far scrubbing has come, in this opening of the log or an earlier one.
    pub fn scrub_progress(&self) -> ScrubProgress {
        self.state.borrow().summary.scrub
    }

    /// Checks about `bytes` more of the pass that is under way, or of a new one, and returns the
    /// exact size. What is bad, or in a sector that can't be read, joins [`Log::damage`].
    pub async fn scrub(&self, bytes: u32) -> Result<u32, Error> {
        let mut progress = self.scrub_progress();
        let written = self.ends().written;
        if !progress.is_under_way() {
            progress.next = Offset(0);
            progress.until = written;
        }
        let until = progress.until.min(written);
        let (next, checked_bytes) = self.check_from(progress.next, until, bytes).await?;
        progress.next = next;
        progress.until = until;
        progress.unsaved_bytes += u64::from(checked_bytes);
        if !progress.is_under_way() {
            progress.finished_ms = self.volume.disk.unix_ms();
        }
        self.update(|state| {
            state.is_summary_saved = false;
            if progress.unsaved_bytes >= SAVE_EVERY_BYTES {
                progress.unsaved_bytes = 0;
                state.checkpoint_wanted = true;
            }
            state.summary.scrub = progress;
        });
        Ok(checked_bytes)
    }

    /// Checks about `bytes` from the batch that holds `from`. What is bad joins [`Log::damage`].
    /// Returns the offset that the check has reached, which is `from` if it couldn't be made.
    pub async fn verify(&self, from: Offset, bytes: u32) -> Offset {
        match self.check_from(from, self.ends().written, bytes).await {
            Ok((reached, _)) => reached,
            Err(error) => {
                tracing::debug!(
                    path = %self.folder.display(),
                    "can't verify {}: {error}",
                    self.folder.display()
                );
                from
            }
        }
    }

    /// Returns the offset that the check has reached, and the size of what it read.
    async fn check_from(
        &self,
        from: Offset,
        until: Offset,
        bytes: u32,
    ) -> Result<(Offset, u32), Error> {
        loop {
            let from = from.max(self.ends().stored);
            if from >= until {
                return Ok((from, 0));
            }
            let attempt = async || {
                let segment = self.written_segment(from)?;
                let outcome = self.check_segment(&segment, from, bytes).await;
                // What a deleted or replaced file holds no longer matters.
                self.check_unchanged(&segment)?;
                outcome.map_err(|error| error.unreadable_as_damage())
            };
            match self.retry_on_damage(attempt).await {
                Err(Error::OutOfRange) => {}
                checked => return checked,
            }
        }
    }

    async fn check_segment(
        &self,
        segment: &Segment,
        from: Offset,
        bytes: u32,
    ) -> Result<(Offset, u32), Error> {
        if from == segment.base {
            self.close_if_removed(segment).await;
        }
        let (known, epochs) = {
            let summary = &self.state.borrow().summary;
            (summary.damage.at(from), summary.epochs.clone())
        };
        if let Some(range) = known.filter(|range| !range.has_placeholder) {
            return Ok((range.until, 0));
        }
        let start = if from == segment.base {
            // It is the disk's copy that is in doubt.
            self.uncache(segment).await?;
            segment.start()
        } else {
            self.locate(segment, from).await?
        };
        let scan = self.scan(segment, start).await?;
        let mut scan = scan.in_pieces(self.volume.piece_bytes());
        let turn = self.volume.scheduler.turn(&self.volume.disk).await;
        scan.verify(&epochs, bytes).await?;
        drop(turn);
        let end = scan.at();
        if end.position == segment.size {
            if end.offset != segment.next {
                return Err(scan.damaged(format!("it doesn't end at offset {}", segment.next)));
            }
            // Nobody asked for these pages, so they shouldn't displace any that are wanted.
            self.uncache(segment).await?;
        }
        Ok((end.offset, end.position - start.position))
    }

    /// Drops a segment's cached descriptor if its file has been removed. An open file stays
    /// readable, which would hide the removal until a restart.
    async fn close_if_removed(&self, segment: &Segment) {
        if segment.base >= self.state.borrow().checkpointed.segment {
            return;
        }
        let opened = self.volume.disk.open(&self.path(segment.base)).await;
        if opened.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            self.volume.evict(self.cache_key(segment.base));
        }
    }

    /// Drops a segment's cached pages, unless it may have unsynced bytes, or readers at its end.
    pub(super) async fn uncache(&self, segment: &Segment) -> Result<(), Error> {
        if segment.base >= self.state.borrow().checkpointed.segment {
            return Ok(());
        }
        let file = self.file_of(segment).await?;
        let path = self.path(segment.base);
        let dropped = self.volume.disk.drop_cache(&file, 0).await;
        dropped.at("drop the cached pages of", &path)
    }
}
