//! Hands queued batches to the kernel, after any in the [write buffer](super::write_behind).
//!
//! One write is in flight at a time, and takes all that was queued meanwhile. So the written end
//! is always a prefix without gaps, and a roll finds the old segment's writes finished.

use bytes::{Bytes, BytesMut};
use zerocopy::IntoBytes;

use super::Log;
use super::flush::DirtyFile;
use super::state::{MAX_DIRTY_FILES, Queued, State};
use crate::Offset;
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
use crate::format::HEADER_BYTES;
use crate::segment::{Point, Segment};

/// Each batch is two buffers, and the kernel takes 1,024 at a time.
const MAX_BATCHES: usize = 512;

impl<D: Disk + Clock> Log<D> {
    pub(super) async fn write_loop(&self, on_held: &impl Fn()) -> Result<(), Error> {
        while self.write_is_due().await {
            if self.state.borrow().buffer.is_some() {
                self.write_buffer().await?;
            } else {
                let is_roll = |queued: &mut Queued| matches!(queued, Queued::Roll(_));
                let roll = self.state.borrow_mut().queue.pop_front_if(is_roll);
                match roll {
                    Some(Queued::Roll(base)) => Box::pin(self.create_segment(base)).await?,
                    _ => self.write_queued().await?,
                }
            }
            // The other loops are polled after this one, so they needn't be woken.
            self.advance_held(on_held);
        }
        Ok(())
    }

    /// Waits until there is something to write. Returns false if the log stops first.
    async fn write_is_due(&self) -> bool {
        let has_work = |state: &State<_>| !state.queue.is_empty() || state.buffer.is_some();
        self.until(has_work).await;
        let Some(deadline) = self.state.borrow().buffer.as_ref().map(|it| it.deadline) else {
            return !self.is_stopped();
        };
        let clock = &self.volume.disk;
        let timer = clock.sleep(deadline.saturating_sub(clock.now()));
        self.until_or(timer, |state| self.is_buffer_due(state))
            .await
    }

    async fn write_queued(&self) -> Result<(), Error> {
        let from = self.state.borrow().written;
        let file = match self.dirty_file(from.segment) {
            Some(file) => file,
            None => match self.file(from.segment).await {
                Err(Error::Stopped) => return Ok(()),
                opened => opened?,
            },
        };
        let (mut buffers, to) = take_batches(&mut self.state.borrow_mut());
        let disk = &self.volume.disk;
        let journal = &self.volume.journal;
        let size = (to.position - from.position) as usize;
        // The journal gets a copy, since the batches' own buffers would keep whole requests in
        // memory.
        let is_copied = !self.state.borrow().skips_journal
            && journal.has_use_for(size, &self.state.borrow().config.flush);
        let copy = is_copied.then(|| Bytes::from(buffers.concat()));
        if let Some(copy) = &copy {
            buffers.clear();
            buffers.push(copy.clone());
        }
        let written = files::write_all(disk, &file, from.position.into(), buffers).await;
        self.volume.space.clear_unwritten(size);
        if written.is_err() {
            return written.at("write", &self.path(from.segment));
        }

        let now = disk.now();
        let mut state = self.state.borrow_mut();
        assert_eq!(state.written, from, "one write is in flight at a time");
        state.note_written(&file, to, now);
        let earlier = state.entry.take();
        state.entry = copy.map(|copy| journal.extend(earlier, from, to, copy));
        Ok(())
    }

    fn dirty_file(&self, segment: Offset) -> Option<D::File> {
        let state = self.state.borrow();
        state
            .dirty_files
            .last()
            .filter(|dirty| dirty.base == segment)
            .map(|dirty| dirty.file.clone())
    }

    async fn create_segment(&self, base: Offset) -> Result<(), Error> {
        if !self
            .until(|state| state.dirty_files.len() < MAX_DIRTY_FILES)
            .await
        {
            return Ok(());
        }
        let path = self.path(base);
        let file = self.volume.disk.create(&path).await.at("create", &path)?;
        self.volume.cache_file(self.cache_key(base), file.clone());
        let mut state = self.state.borrow_mut();
        // A checkpoint may name the segment while it is still empty, so it is synced even then.
        state.dirty_files.push(DirtyFile {
            base,
            file,
            written_back: 0,
            size: 0,
        });
        state.written = Segment::empty(base).start();
        state.dirty_folder = true;
        Ok(())
    }
}

/// Takes batches off the queue, up to the next roll. Returns their bytes, and where they end.
fn take_batches<F>(state: &mut State<F>) -> (Vec<Bytes>, Point) {
    let most = state.queue.len().min(MAX_BATCHES);
    let mut headers = BytesMut::with_capacity(most * HEADER_BYTES);
    let mut buffers = Vec::with_capacity(most * 2);
    let mut end = state.written;
    let is_batch = |queued: &mut Queued| matches!(queued, Queued::Batch(_));
    while buffers.len() < most * 2
        && let Some(Queued::Batch(batch)) = state.queue.pop_front_if(is_batch)
    {
        end.offset = batch.next_offset();
        end.position += batch.size() as u32;
        headers.extend_from_slice(batch.header.as_bytes());
        buffers.extend([headers.split().freeze(), batch.records]);
    }
    (buffers, end)
}
