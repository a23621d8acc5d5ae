//! Writes a [hint] after the log has synced its segments. No acknowledgement waits for it.
//!
//! Records that only the journal has made durable need no hint, since its entries show that.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;

use super::Log;
use super::state::State;
use crate::checkpoint::hint;
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
use crate::side_file::SideFile;

/// The least time between two hints of one log.
const PAUSE: Duration = Duration::from_millis(10);
/// A log with many segments or producers has large hints, and writes them less often.
const PAUSE_PER_BYTE: Duration = Duration::from_micros(2);
/// The least time between two hints of one store, on average. Each costs about as much CPU time as
/// a sync does, so many busy logs must each write them less often.
const STORE_PAUSE: Duration = Duration::from_millis(5);
/// The least time between two hints that are sent on to the disk. The page cache alone would keep
/// them for half a minute, and a power cut would take them.
const WRITE_BACK_PAUSE: Duration = Duration::from_secs(1);

impl<D: Disk + Clock> Log<D> {
    pub(super) async fn hint_loop(&self) {
        let clock = &self.volume.disk;
        let is_due = |state: &State<D::File>| {
            // A checkpoint is about to cover all below `flush_wanted`.
            let known = self.hinted.get().max(state.flush_wanted.offset);
            // In the middle of a swap, only the checkpoint on disk describes the files.
            self.journal_cursor.flushed.get().offset > known
                && state.summary.compaction.swap.is_none()
        };
        let mut slot = 0;
        let mut write_back_at = Duration::ZERO;
        while self.until(is_due).await {
            let end = self.state.borrow().summary.end();
            let bytes = self.state.borrow().summary.encode();
            if !self.until(|state| state.synced >= end).await {
                break;
            }
            let pause = PAUSE.max(PAUSE_PER_BYTE * bytes.len() as u32);
            let writes_back = clock.now() >= write_back_at;
            if writes_back {
                write_back_at = clock.now() + WRITE_BACK_PAUSE;
            }
            let path = &hint::paths(&self.folder)[slot];
            let pause = match Box::pin(self.write_hint(path, bytes, writes_back)).await {
                Ok(()) => {
                    self.hinted.set(end.offset);
                    slot = 1 - slot;
                    pause.max(self.book_hint())
                }
                // The log's own writes report a disk that is full or failing.
                Err(error) => {
                    tracing::debug!(path = %path.display(), "no hint written: {error}");
                    self.volume.config.checkpoint_interval
                }
            };
            self.until_or(clock.sleep(pause), |_| false).await;
        }
    }

    /// Books the store's next free time for a hint, and returns how long it is until then. The wait
    /// is capped, so that however many logs there are, each can write one every `WRITE_BACK_PAUSE`.
    fn book_hint(&self) -> Duration {
        let now = self.volume.disk.now();
        let wait = self.volume.hints_booked_until.get().saturating_sub(now) + STORE_PAUSE;
        let wait = wait.min(WRITE_BACK_PAUSE);
        self.volume.hints_booked_until.set(now + wait);
        wait
    }

    async fn write_hint(&self, path: &Path, bytes: Bytes, writes_back: bool) -> Result<(), Error> {
        let _permit = self.volume.hints.acquire().await;
        let disk = &self.volume.disk;
        let size = bytes.len() as u64;
        let file = match disk.open(path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => disk.create(path).await,
            opened => opened,
        };
        let file = file.at("open", path)?;
        let written = files::write_all(disk, &file, 0, vec![bytes]).await;
        written.at("write", path)?;
        if writes_back {
            disk.write_back(&file, 0..size)
                .await
                .at("write back", path)?;
        }
        Ok(())
    }
}
