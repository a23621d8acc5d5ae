//! Reads stored batches only to check them.
//!
//! `sendfile` verifies nothing, so without this a flipped bit waits for a consumer, or for the day
//! on which its replica is the last one.

use super::Log;
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::error::{At, Error};
use crate::segment::{Scan, Segment};

/// A stretch of a log that is as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scrubbed {
    /// Where the next stretch begins.
    pub next_offset: Offset,
    /// Its size.
    pub bytes: u32,
}

impl<D: Disk + Clock> Log<D> {
    /// Checks about `bytes` of one segment, from the batch that holds `from` or else the oldest.
    /// Gives `None` at the written end.
    ///
    /// Damage, which includes a sector that can't be read, is returned and leaves the log running.
    /// [`Log::condemn`] stops it.
    pub async fn scrub(&self, from: Offset, bytes: u32) -> Result<Option<Scrubbed>, Error> {
        loop {
            let ends = self.ends();
            let from = from.max(ends.stored);
            if from >= ends.written {
                return Ok(None);
            }
            let segment = self.written_segment(from)?;
            let outcome = self.scrub_segment(&segment, from, bytes).await;
            // What a deleted or replaced file holds no longer matters.
            match self.check_unchanged(&segment) {
                Err(Error::OutOfRange) => {}
                unchanged => return unchanged.and(outcome).map(Some),
            }
        }
    }

    /// Stops the log for damage that [`Log::scrub`] found, and has [`Log::run`] report it.
    pub fn condemn(&self, damage: Error) {
        self.fail(damage);
    }

    /// Checks about `bytes` of batches as a reader would get them, from the one that holds `from`.
    /// Damage stops the log, and [`Log::run`] reports it.
    pub async fn verify(&self, from: Offset, bytes: u32) {
        let checked = async {
            let segment = self.written_segment(from)?;
            let start = self.locate(&segment, from).await?;
            let mut scan = self.scan(&segment, start).await?;
            self.check_batches(&mut scan, bytes).await
        };
        if from < self.ends().written {
            let _ = self.stop_on_damage(checked.await);
        }
    }

    async fn scrub_segment(
        &self,
        segment: &Segment,
        from: Offset,
        bytes: u32,
    ) -> Result<Scrubbed, Error> {
        let start = if from == segment.base {
            // It is the disk's copy that is in doubt.
            self.uncache(segment).await?;
            segment.start()
        } else {
            self.locate(segment, from).await?
        };
        let mut scan = self.scan(segment, start).await?;
        match self.check_batches(&mut scan, bytes).await {
            Err(Error::Io { source, .. }) if source.raw_os_error() == Some(libc::EIO) => {
                return Err(scan.damaged(source));
            }
            checked => checked?,
        }
        let end = scan.at();
        if end.position == segment.size {
            // Nobody asked for these pages, so they shouldn't displace any that are wanted.
            self.uncache(segment).await?;
        }
        Ok(Scrubbed {
            next_offset: end.offset,
            bytes: end.position - start.position,
        })
    }

    /// Checks at least one batch, if there is one.
    async fn check_batches(&self, scan: &mut Scan<'_, D>, bytes: u32) -> Result<(), Error> {
        let start = scan.at().position;
        while scan.at().position - start <= bytes
            && let Some(header) = scan.peek().await?
        {
            scan.batch(&header).await?;
            scan.check_epoch(&header, &self.state.borrow().summary.epochs)?;
            scan.pass(&header);
        }
        Ok(())
    }

    /// Leaves alone a segment that may have unsynced bytes, or readers at its end.
    async fn uncache(&self, segment: &Segment) -> Result<(), Error> {
        if segment.base >= self.state.borrow().mark.segment {
            return Ok(());
        }
        let (file, path) = (self.file_of(segment).await?, self.path(segment.base));
        let dropped = self.volume.disk.drop_cache(&file, 0).await;
        dropped.at("drop the cached pages of", &path)
    }
}
