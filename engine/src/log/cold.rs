//! Brings records that have left the page cache back into it, in the scheduler's turns.
//!
//! Left to itself the kernel reads far ahead of each reader, and commits queue behind all of that.

use super::{Log, Slice};
use crate::disk::{Clock, Disk};

impl<D: Disk + Clock> Log<D> {
    /// Brings a slice that is about to be sent into the page cache, paced so that commits aren't
    /// delayed. [`Log::read`] does this itself. [`Log::read_stored`] doesn't, since its caller may
    /// first have to wait for a throttle.
    pub async fn prefetch(&self, slice: &Slice<D::File>) {
        if self.needs_turns(slice) {
            Box::pin(self.read_in_turns(slice)).await;
        }
    }

    /// Whether the slice would be read from a disk that has commits to protect.
    fn needs_turns(&self, slice: &Slice<D::File>) -> bool {
        let disk = &self.volume.disk;
        let now = self.volume.disk.now();
        // Asking about a byte just after cached ones would itself start the kernel reading ahead.
        let last = slice.position + u64::from(slice.length) - 1;
        self.volume.scheduler.is_pacing(now)
            && !(self.state.borrow().freshness).is_fresh(slice.base_offset, now)
            && !disk.is_cached(&slice.file, last)
    }

    async fn read_in_turns(&self, slice: &Slice<D::File>) {
        let disk = &self.volume.disk;
        let piece_bytes = self.volume.piece_bytes();
        let end = slice.position + u64::from(slice.length);
        for from in (slice.position..end).step_by(piece_bytes as usize) {
            let Some(_turn) = self.volume.scheduler.turn(disk).await else {
                return;
            };
            (disk.prefetch(&slice.file, from..end.min(from + piece_bytes))).await;
        }
    }
}
