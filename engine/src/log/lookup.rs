//! Finds a segment's file, its index, and the place of a batch in it.

use std::rc::Rc;

use super::Log;
use crate::Offset;
use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::format::Header;
use crate::segment::{Index, IndexFile, Point, Scan, Segment};

impl<D: Disk + Clock> Log<D> {
    /// The start of the batch that holds `offset`.
    pub(super) async fn locate(&self, segment: &Segment, offset: Offset) -> Result<Point, Error> {
        {
            let state = self.state.borrow();
            if let Some(at) = state.recent_floor(offset) {
                return Ok(state.recent[at]);
            }
        }
        let (floor, _) = self
            .with_index(segment, |index| index.by_offset(offset))
            .await?;
        if floor.offset == offset {
            return Ok(floor);
        }
        let (scan, _) = self
            .walk(segment, floor, |header| header.next_offset() > offset)
            .await?;
        Ok(scan.at())
    }

    /// The written part of the segment that holds `offset`, which must be written.
    pub(super) fn written_segment(&self, offset: Offset) -> Result<Segment, Error> {
        let state = self.state.borrow();
        let segment = state.summary.segment_at(offset).ok_or(Error::OutOfRange)?;
        let end = segment.end().min(state.readable());
        Ok(Segment {
            next: end.offset,
            size: end.position,
            ..segment
        })
    }

    /// Reads headers from a boundary, and stops before the first batch that `wanted` accepts.
    pub(super) async fn walk(
        &self,
        segment: &Segment,
        from: Point,
        mut wanted: impl FnMut(&Header) -> bool,
    ) -> Result<(Scan<'_, D>, Option<Header>), Error> {
        let mut scan = self.scan(segment, from).await?;
        while let Some(header) = scan.peek().await? {
            scan.check_epoch(&header, &self.state.borrow().summary.epochs)?;
            if wanted(&header) {
                return Ok((scan, Some(header)));
            }
            scan.pass(&header);
        }
        Ok((scan, None))
    }

    /// The segment's file, once that has all the bytes that `segment` counts.
    pub(super) async fn file_of(&self, segment: &Segment) -> Result<D::File, Error> {
        self.await_written(segment.end()).await;
        self.check_unchanged(segment)?;
        self.file(segment.base).await
    }

    pub(super) async fn scan(&self, segment: &Segment, from: Point) -> Result<Scan<'_, D>, Error> {
        let file = self.file_if_present(segment).await?;
        let path = self.path(segment.base);
        let scan = Scan::of_maybe_missing(&self.volume.disk, file, path, from, segment.size.into());
        Ok(scan.around(self.state.borrow().summary.damage.within(segment)))
    }

    pub(super) async fn with_index<T>(
        &self,
        segment: &Segment,
        search: impl FnOnce(&Index) -> T,
    ) -> Result<T, Error> {
        self.check_unchanged(segment)?;
        {
            let state = self.state.borrow();
            if state.summary.active().base == segment.base {
                return Ok(search(&state.active_index));
            }
        }
        match self.resident_index(segment.base) {
            Some(index) => Ok(search(&index)),
            None => Ok(search(&*Box::pin(self.fetch_index(segment)).await?)),
        }
    }

    /// The segment's index, unless it would have to be rebuilt.
    pub(super) async fn index_without_reading(&self, segment: &Segment) -> Option<Rc<Index>> {
        let topic_id = {
            let state = self.state.borrow();
            if state.summary.active().base == segment.base {
                return Some(Rc::new(state.active_index.clone()));
            }
            state.summary.topic_id
        };
        if let Some(index) = self.resident_index(segment.base) {
            return Some(index);
        }
        let loaded = self
            .volume
            .load_index(&self.folder, topic_id, segment, segment.size.into());
        loaded.await.map(Rc::new)
    }

    fn resident_index(&self, base: Offset) -> Option<Rc<Index>> {
        let unsaved = self.state.borrow().unsaved_indexes.get(&base).cloned();
        unsaved.or_else(|| self.volume.caches.borrow_mut().index(self.cache_key(base)))
    }

    /// Loads or rebuilds the index of a rolled segment. The segment is synced, or its index would
    /// still be in `unsaved_indexes`.
    async fn fetch_index(&self, segment: &Segment) -> Result<Rc<Index>, Error> {
        let _permit = self.index_lock.acquire().await;
        let base = segment.base;
        self.check_unchanged(segment)?;
        if let Some(index) = self.resident_index(base) {
            return Ok(index);
        }
        let segment = self.written_segment(base)?;
        let topic_id = self.state.borrow().summary.topic_id;
        let loaded = self
            .volume
            .load_index(&self.folder, topic_id, &segment, segment.size.into())
            .await;
        let rebuilt = loaded.is_none();
        let index = Rc::new(match loaded {
            Some(index) => index,
            None => {
                let scan = self.scan(&segment, segment.start()).await?;
                let epochs = self.state.borrow().summary.epochs.clone();
                let interval_bytes = self.state.borrow().config.index_interval_bytes;
                let built = self
                    .volume
                    .build_index(scan, segment.next, &epochs, interval_bytes);
                let built = built.await?;
                self.check_unchanged(&segment)?;
                self.state.borrow_mut().summary.accept_index(built)
            }
        });
        self.check_unchanged(&segment)?;
        self.volume
            .caches
            .borrow_mut()
            .keep_index(self.cache_key(base), index.clone());
        if rebuilt && IndexFile::is_kept_for(&segment, &index) {
            self.update(|state| {
                state.unsaved_indexes.insert(base, index.clone());
                state.checkpoint_wanted = true;
            });
        }
        Ok(index)
    }
}
