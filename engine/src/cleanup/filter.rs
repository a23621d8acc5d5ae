//! Decides what a compaction pass keeps of each batch. It must see every batch from the log's
//! start, in order.

use rustc_hash::FxHashMap;

use super::OffsetMap;
use crate::Offset;
use crate::format::{Batch, BatchError, Scratch};
use crate::placeholder::Placeholder;
use crate::segment::DamageKind;

/// The offsets below which tombstones, and markers that have no data left, may go.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Horizon {
    pub tombstones: Offset,
    pub markers: Offset,
}

pub(crate) struct CompactionFilter {
    keys: OffsetMap,
    /// The end of the offsets that `keys` covers. Records from here on stay as they are.
    pub end: Offset,
    horizon: Horizon,
    /// The producers that have had data since their last marker, and whether any of it stays.
    open: FxHashMap<i64, bool>,
    pub first_tombstone: Option<Offset>,
    pub first_spent_marker: Option<Offset>,
    /// The bytes examined since the pass last paused.
    pub scanned_bytes: usize,
    /// How many records, markers and placeholders have been removed or changed.
    pub removed: u64,
    scratch: Scratch,
}

impl CompactionFilter {
    pub fn new(keys: OffsetMap, end: Offset, horizon: Horizon) -> CompactionFilter {
        CompactionFilter {
            keys,
            end,
            horizon,
            open: FxHashMap::default(),
            first_tombstone: None,
            first_spent_marker: None,
            scanned_bytes: 0,
            removed: 0,
            scratch: Scratch::default(),
        }
    }

    /// Returns what stays of a batch. A batch that `is_remembered` by a live producer stays even
    /// when empty, so that a replica which copies the log can still tell a retry from a new batch.
    pub fn apply(
        &mut self,
        batch: Batch,
        is_aborted: bool,
        is_remembered: bool,
    ) -> Result<Option<Batch>, BatchError> {
        if batch.base_offset() >= self.end {
            return Ok(Some(batch));
        } else if let Some(placeholder) = Placeholder::of(&batch) {
            let kept = self.apply_to_lost(&batch, placeholder);
            self.removed += u64::from(kept.as_ref().is_none_or(|it| it.parts() != batch.parts()));
            return Ok(kept);
        } else if batch.is_control() {
            return Ok(self.keeps_marker(&batch, is_remembered).then_some(batch));
        }
        let kept = batch.retain(&mut self.scratch, |record| {
            self.scanned_bytes += record.payload_bytes();
            let stays = match record.key {
                _ if is_aborted => false,
                _ if record.offset >= self.end => true,
                // A record without a key predates the topic's compaction. Kafka drops it too.
                None => false,
                Some(key) if self.keys.supersedes(key, record.offset) => false,
                Some(_) if record.value.is_some() => true,
                Some(_) if record.offset < self.horizon.tombstones => false,
                Some(_) => {
                    self.first_tombstone.get_or_insert(record.offset);
                    true
                }
            };
            self.removed += u64::from(!stays);
            stays
        })?;
        if let Some((producer, _)) = batch.producer().filter(|_| batch.is_transactional()) {
            *self.open.entry(producer).or_default() |= kept.is_some();
        }
        Ok(kept.or_else(|| is_remembered.then(|| batch.emptied())))
    }

    /// Returns what stays of the placeholder for lost offsets. The records that it aborts go in
    /// this pass, but where it stands for a commit marker it must outlast that transaction's
    /// records.
    fn apply_to_lost(&self, batch: &Batch, mut placeholder: Placeholder) -> Option<Batch> {
        let with_records = self.open.iter().filter(|(_, has_records)| **has_records);
        let mut producers = Vec::from_iter(with_records.map(|(id, _)| *id));
        producers.sort_unstable();
        placeholder.transactions = placeholder.transactions.compacted(&producers)?;
        placeholder.kind = DamageKind::Lost;
        let offsets = batch.base_offset()..batch.next_offset();
        let timestamp = batch.header.max_timestamp.get();
        Some(placeholder.to_batch(offsets, batch.leader_epoch(), timestamp))
    }

    /// Whether a transaction marker stays. It outlasts its transaction's records by at least one
    /// pass.
    fn keeps_marker(&mut self, batch: &Batch, is_remembered: bool) -> bool {
        let data = batch.producer().and_then(|(id, _)| self.open.remove(&id));
        if is_remembered || data == Some(true) {
            return true;
        }
        if data.is_none() && batch.base_offset() < self.horizon.markers {
            self.removed += 1;
            return false;
        }
        self.first_spent_marker.get_or_insert(batch.base_offset());
        true
    }
}
