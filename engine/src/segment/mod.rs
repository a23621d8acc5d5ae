//! One file of a log: whole batches, back to back, named by the first offset.
//!
//! A segment is only ever appended to, cut, unlinked or replaced by another file. Its bytes never
//! change in place, because a socket may still refer to their pages long after `sendfile` returns.

mod cache;
mod damage;
mod index;
mod inspection;
mod scan;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Offset;
use crate::format::{Batch, HEADER_BYTES};
use crate::placeholder::Placeholder;
use crate::transactions::Transactions;

pub(crate) use cache::{CacheKey, Caches};
pub(crate) use damage::DamagedRanges;
pub use damage::{Damage, DamageKind, Search};
pub(crate) use index::{Index, IndexFile};
pub(crate) use inspection::Inspection;
pub(crate) use scan::Scan;

pub(crate) const LOG_EXTENSION: &str = "log";
pub(crate) const INDEX_EXTENSION: &str = "idx";
/// Ends the name of a file of the sound batches that were cut off with a torn tail.
pub(crate) const CUT_EXTENSION: &str = "cut";

/// A boundary between batches. The end of one segment sorts before the start of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Point {
    /// The offset of the first record after the boundary.
    pub offset: Offset,
    /// The base offset of the segment.
    pub segment: Offset,
    pub position: u32,
}

/// What is known of a segment without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub base: Offset,
    pub next: Offset,
    pub size: u32,
    /// The newest record timestamp, or −1.
    pub max_timestamp: i64,
    /// The wall clock at the first and last append, or at the recovery that found them. An append
    /// that rolls it moves the first back to its first batch's timestamp, if that is earlier.
    pub first_append_ms: i64,
    pub last_append_ms: i64,
    /// The number of the swap that made it, or 0. This tells it from an earlier file of the same
    /// name.
    pub rewrite: u64,
}

impl Segment {
    pub fn empty(base: Offset) -> Segment {
        Segment {
            base,
            next: base,
            size: 0,
            max_timestamp: -1,
            first_append_ms: 0,
            last_append_ms: 0,
            rewrite: 0,
        }
    }

    /// Whether a file could be named for it, and it has offsets exactly if it has bytes.
    pub fn is_sound(&self) -> bool {
        let offsets = self.next - self.base;
        let is_empty = self.size == 0 && offsets == 0;
        let has_batches = self.size as usize >= HEADER_BYTES && (1..=1 << 31).contains(&offsets);
        self.base >= Offset(0) && (is_empty || has_batches)
    }

    pub fn start(&self) -> Point {
        Point {
            offset: self.base,
            segment: self.base,
            position: 0,
        }
    }

    pub fn end(&self) -> Point {
        Point {
            offset: self.next,
            segment: self.base,
            position: self.size,
        }
    }

    /// Accounts for a batch added at the end, here, in the segment's index, and among the
    /// transactions. If it is a placeholder, returns the range that it stands for.
    pub fn extend(
        &mut self,
        index: &mut Index,
        batch: &Batch,
        transactions: &mut Transactions,
        now_ms: i64,
    ) -> Option<Damage> {
        let header = &batch.header;
        index.note(self);
        index.has_transactions |= batch.is_transactional();
        if let Some(aborted) = transactions.record(batch, self.base) {
            index.note_aborted(aborted);
        }
        let range = Placeholder::of(batch).map(|placeholder| {
            let range = placeholder.range(batch, self.size);
            for aborted in
                transactions.apply_effects(placeholder.transactions, range.until, self.base)
            {
                index.note_aborted(aborted);
            }
            range
        });
        if self.size == 0 {
            self.first_append_ms = now_ms;
        }
        self.last_append_ms = now_ms;
        self.next = header.next_offset();
        self.size += header.size() as u32;
        self.max_timestamp = self.max_timestamp.max(header.max_timestamp.get());
        range
    }
}

pub(crate) fn log_path(folder: &Path, base: Offset) -> PathBuf {
    folder.join(format!("{:020}.{LOG_EXTENSION}", base.0))
}

pub(crate) fn index_path(folder: &Path, base: Offset) -> PathBuf {
    log_path(folder, base).with_extension(INDEX_EXTENSION)
}

/// The base offset and extension of a file that is named for a segment.
pub(crate) fn parse_name(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.')?;
    let well_formed = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    well_formed.then_some((Offset(digits.parse().ok()?), extension))
}
