//! What compaction keeps, and what it remembers between passes. `log/compact.rs` does the I/O.
//!
//! A *pass* notes the last offset of each key in the part of the log that is new since the pass
//! before, as far as its memory goes. Then it rewrites the segments from the log's start, oldest
//! first, without the records that those keys supersede.
//!
//! - Records keep their offsets and their bytes, and batches keep their bounds.
//! - Where whole batches go, one *gap* stands for them: a batch of no records that spans their
//!   offsets, within one leader epoch. So each batch still begins where the last one ended, which
//!   is the only check that a base offset has.
//! - A tombstone or marker goes only when every replica has compacted past it. No replica then
//!   has the records that it cancels, so none can bring them back.

mod filter;
mod offset_map;
mod progress;

pub(crate) use filter::{CompactionFilter, Horizon};
pub(crate) use offset_map::OffsetMap;
pub use progress::Cleanup;
pub(crate) use progress::{Progress, Swap};
