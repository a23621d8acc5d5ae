//! Names the records for which a batch was refused, so that a client blames only those.

use std::cell::Cell;

use kafka_protocol::messages::produce_response::BatchIndexAndErrorMessage;
use penstock_engine::format::{Batch, BatchError, Rules, Scratch};

/// An entry takes more memory than a small record does, so one reply has at most this many. That
/// is twice the records that a batch of the default size holds uncompressed.
const MAX_NAMED: usize = 1 << 18;
/// Later entries have no message of their own, and clients show the partition's.
const MAX_EXPLAINED: usize = 1 << 12;

/// Counts the bad records that one reply names.
#[derive(Default)]
pub(super) struct BadRecords {
    named: Cell<usize>,
}

impl BadRecords {
    /// Every bad record of a batch. If the reply has no room for them all it names none, since a
    /// client would take the rest for good.
    pub fn name(
        &self,
        batch: &Batch,
        rules: &Rules,
        needs_keys: bool,
        scratch: &mut Scratch,
    ) -> Vec<BatchIndexAndErrorMessage> {
        let mut entries = Vec::new();
        let mut named = self.named.get();
        let visited = batch.for_each_bad_record(rules, needs_keys, scratch, |fault| {
            named += 1;
            if let BatchError::Timestamp { index, .. } | BatchError::NullKey { index } = fault
                && named <= MAX_NAMED
            {
                let message = (named <= MAX_EXPLAINED).then(|| fault.to_string().into());
                let entry = BatchIndexAndErrorMessage::default().with_batch_index(index);
                entries.push(entry.with_batch_index_error_message(message));
            }
        });
        if visited.is_err() || named > MAX_NAMED {
            return Vec::new();
        }
        self.named.set(named);
        entries
    }
}
