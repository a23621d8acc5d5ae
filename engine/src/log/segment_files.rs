//! Opens a log's segment files through the store's cache, while segments are deleted and replaced.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::Log;
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::error::{At, Error};
use crate::segment::{self, CacheKey, Segment};

impl<D: Disk + Clock> Log<D> {
    pub(super) fn cache_key(&self, base: Offset) -> CacheKey {
        CacheKey {
            serial: self.serial,
            base,
        }
    }

    pub(super) fn path(&self, base: Offset) -> PathBuf {
        segment::log_path(&self.folder, base)
    }

    /// A segment's file, from the cache if it is there.
    pub(super) async fn file(&self, base: Offset) -> Result<D::File, Error> {
        if let Some(file) = self.volume.caches.borrow_mut().file(self.cache_key(base)) {
            return Ok(file);
        }
        if let Some(swapped) = &self.state.borrow().swapped_file
            && swapped.base == base
        {
            return Ok(swapped.file.clone());
        }
        let path = self.path(base);
        let segment = self.written_segment(base)?;
        let opened = self.volume.disk.open(&path).await;
        self.check_unchanged(&segment)?;
        if opened
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            let position = 0;
            let cause = "the file is missing".to_owned();
            return Err(Error::Damaged {
                path,
                position,
                cause,
            });
        }
        let file = opened.at("open", &path)?;
        self.volume.cache_file(self.cache_key(base), file.clone());
        Ok(file)
    }

    /// Fails if retention has deleted the segment at `base`, or the log has stopped. Either can
    /// happen while a file is being opened, and a stopped log's folder may have passed to another
    /// log.
    pub(super) fn check_still_there(&self, base: Offset) -> Result<(), Error> {
        if self.is_stopped() {
            Err(Error::Stopped)
        } else if base < self.state.borrow().summary.start() {
            Err(Error::OutOfRange)
        } else {
            Ok(())
        }
    }

    /// Like `check_still_there`, but also fails if a swap has replaced the segment. That too is
    /// [`Error::OutOfRange`], upon which a reader starts again.
    pub(super) fn check_unchanged(&self, segment: &Segment) -> Result<(), Error> {
        self.check_still_there(segment.base)?;
        let now = self.state.borrow().summary.segment_at(segment.base);
        now.filter(|now| now.rewrite == segment.rewrite)
            .map(drop)
            .ok_or(Error::OutOfRange)
    }
}
