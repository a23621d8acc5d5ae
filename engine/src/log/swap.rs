//! Writes a segment's replacement, and puts it in place so that no crash or reader sees half.
//!
//! 1. The new file is written and synced under a name of its own.
//! 2. A checkpoint that names it is written. That syncs the records which supersede those that go,
//!    and puts the old segments below the checkpoint's end, where the journal's replay never
//!    writes. From here on the swap will happen: if need be, recovery finishes it.
//! 3. Readers are given the new file. Those that have an old one keep it.
//! 4. It takes the first old segment's name, and the other old ones are unlinked.
//!
//! Only the first two steps need room on the disk, and if they fail nothing has changed.

use std::mem::take;
use std::rc::Rc;

use super::Log;
use super::state::SwappedFile;
use crate::cleanup::Swap;
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
use crate::format::{Batch, Header};
use crate::recovery;
use crate::segment::{Damage, Index, Segment};
use crate::transactions::{CompletedTxn, Transactions};
use crate::{LeaderEpoch, Offset};

const WRITE_BYTES: usize = 512 << 10;
/// A sync of more than this at once would hold up the syncs of live traffic.
const SYNC_BYTES: u64 = 8 << 20;

/// A run of removed batches from one leader epoch, which one empty batch will stand for.
#[derive(Clone, Copy)]
struct Gap {
    /// The offset after the last of them.
    next: Offset,
    epoch: LeaderEpoch,
}

/// A new segment that is being written.
pub(super) struct Replacement<F> {
    pub segment: Segment,
    index: Index,
    transactions: Transactions,
    /// The ranges of its placeholders.
    damage: Vec<Damage>,
    /// The batches that have been removed since the last that stays.
    gap: Option<Gap>,
    unwritten: Vec<u8>,
    written_bytes: u64,
    file: Option<F>,
}

impl<F> Replacement<F> {
    fn new(base: Offset, rewrite: u64, index_interval_bytes: u32) -> Replacement<F> {
        Replacement {
            segment: Segment {
                rewrite,
                ..Segment::empty(base)
            },
            index: Index::new(base, index_interval_bytes),
            transactions: Transactions::default(),
            damage: Vec::new(),
            gap: None,
            unwritten: Vec::new(),
            written_bytes: 0,
            file: None,
        }
    }

    /// Adds what is `kept` of the next old batch.
    pub fn push(&mut self, old: &Header, kept: Option<Batch>) {
        let epoch = old.leader_epoch();
        if kept.is_some() || self.gap.is_some_and(|gap| gap.epoch != epoch) {
            self.end_gap();
        }
        match kept {
            Some(batch) => self.add(&batch),
            None => {
                self.gap = Some(Gap {
                    next: old.next_offset(),
                    epoch,
                })
            }
        }
    }

    pub fn end_gap(&mut self) {
        if let Some(Gap { next, epoch }) = self.gap.take() {
            self.add(&Batch::gap(self.segment.next, next, epoch));
        }
    }

    /// Has the index list these aborts too, though its own batches may not show them.
    pub fn learn_aborted(&mut self, aborted: &[CompletedTxn]) {
        self.index.learn_aborted(aborted, &self.segment);
    }

    fn add(&mut self, batch: &Batch) {
        let before = self.segment;
        let segment = &mut self.segment;
        let range = segment.extend(&mut self.index, batch, &mut self.transactions, 0);
        self.damage.extend(range);
        segment.first_append_ms = before.first_append_ms;
        segment.last_append_ms = before.last_append_ms;
        self.transactions.settle(segment.next);
        let (header, records) = batch.parts();
        self.unwritten.extend_from_slice(header);
        self.unwritten.extend_from_slice(records);
    }
}

impl<D: Disk + Clock> Log<D> {
    /// Writes out what has been added, if that is enough to be worth it.
    pub(super) async fn write_some(&self, new: &mut Replacement<D::File>) -> Result<(), Error> {
        if new.unwritten.len() >= WRITE_BYTES {
            self.write_out(new, false).await?;
        }
        Ok(())
    }

    /// Has `fill` write a new segment from `base` on. If `fill` returns true, that replaces the
    /// segments with the same offsets, in a [`Swap`] with this `reach`. Returns the offset at which
    /// it ends.
    pub(super) async fn replace(
        &self,
        base: Offset,
        reach: Offset,
        fill: impl AsyncFnOnce(&mut Replacement<D::File>) -> Result<bool, Error>,
    ) -> Result<Offset, Error> {
        let mut new = {
            let state = self.state.borrow();
            let rewrite = state.summary.compaction.rewrites + 1;
            Replacement::new(base, rewrite, state.config.index_interval_bytes)
        };
        let path = Swap::path(&self.folder, &new.segment);
        let filled = fill(&mut new).await;
        let next = new.segment.next;
        let outcome = match filled {
            Ok(true) => self.swap(new, reach).await,
            other => other.map(drop),
        };
        // Whatever the outcome, the temporary file is needed only if a checkpoint may name it.
        if self.state.borrow().summary.compaction.swap.is_none() {
            files::remove(&self.volume.disk, &path).await?;
        }
        outcome.map(|()| next)
    }

    async fn swap(&self, mut new: Replacement<D::File>, reach: Offset) -> Result<(), Error> {
        let file = self.write_out(&mut new, true).await?;
        let disk = &self.volume.disk;
        let segment = new.segment;
        let _permit = self.folder_lock.acquire().await;
        self.check_still_there(segment.base)?;
        let swap = Swap { segment, reach };
        let swapped = async {
            disk.sync_folder(&self.folder).await.synced(&self.folder)?;
            self.update(|state| {
                state.summary.compaction.swap = Some(swap);
                state.summary.damage.swapped_in = new.damage;
                state.checkpoint_wanted = true;
            });
            if !self.checkpoint().await? {
                self.state.borrow_mut().summary.compaction.swap = None;
                return Ok(false);
            }
            let old = self.switch(&swap, file, new.index);
            recovery::finish_swap(disk, &self.folder, &segment, &old).await?;
            let mut state = self.state.borrow_mut();
            let swapped_file = state.swapped_file.take();
            state.summary.compaction.swap = None;
            state.checkpoint_wanted = true;
            drop(state);
            drop(swapped_file);
            Ok(true)
        };
        match swapped.await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            // Only recovery can tell what is on the disk now.
            Err(error) => self.fail(error),
        }
        Err(Error::Stopped)
    }

    /// Has readers use the new segment from now on. Returns the base offsets of the old ones.
    fn switch(&self, swap: &Swap, file: D::File, index: Index) -> Vec<Offset> {
        let mut state = self.state.borrow_mut();
        let segment = &swap.segment;
        debug_assert!(
            segment.next <= state.checkpointed.offset,
            "only segments below the checkpoint's end are swapped"
        );
        let old = state.summary.apply(swap);
        for base in &old {
            state.unsaved_indexes.remove(base);
        }
        state.unsaved_indexes.insert(segment.base, Rc::new(index));
        state.recent.retain(|start| start.offset >= segment.next);
        state.swapped_file = Some(SwappedFile {
            base: segment.base,
            file,
        });
        drop(state);
        for base in &old {
            self.volume.evict(self.cache_key(*base));
        }
        old
    }

    async fn write_out(
        &self,
        new: &mut Replacement<D::File>,
        is_last: bool,
    ) -> Result<D::File, Error> {
        let disk = &self.volume.disk;
        let space = &self.volume.space;
        let path = Swap::path(&self.folder, &new.segment);
        let file = match new.file.clone() {
            Some(file) => file,
            None => disk.create(&path).await.at("create", &path)?,
        };
        new.file = Some(file.clone());
        let position = new.written_bytes;
        let size = new.unwritten.len();
        if size > 0 {
            // Compaction makes room, so it may use the reserve.
            if !space.take(size, true) {
                return Err(std::io::ErrorKind::StorageFull.into()).at("write", &path);
            }
            let bytes = vec![take(&mut new.unwritten).into()];
            let written = files::write_all(disk, &file, position, bytes).await;
            space.clear_unwritten(size);
            written.at("write", &path)?;
            new.written_bytes += size as u64;
        }
        // If a write-back or a sync fails the file is given up, so it spoils nothing that is kept.
        let piece_bytes = self.volume.piece_bytes();
        for from in (position..new.written_bytes).step_by(piece_bytes as usize) {
            let Some(_turn) = self.turn_unless(|_| false).await else {
                break;
            };
            let piece = from..new.written_bytes.min(from + piece_bytes);
            disk.write_back(&file, piece).await.at("write", &path)?;
        }
        if is_last || new.written_bytes / SYNC_BYTES > position / SYNC_BYTES {
            let _turn = self.turn_unless(|_| false).await;
            disk.sync(&file).await.at("sync", &path)?;
        }
        Ok(file)
    }
}
