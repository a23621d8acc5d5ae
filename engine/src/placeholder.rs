//! The batch that stands for offsets whose records a replica doesn't have.
//!
//! A log has no gaps, so a replica that copies a damaged log, or rewrites a damaged segment, stores
//! one of these. It also says what the missing batches did to transactions and producers. Without
//! that, a missing marker would leave its transaction open for ever, or show it as committed.
//!
//! It is a control batch without a producer, and has one record. The key is a version, 0, and the
//! control type "PS", which Kafka doesn't use. The value is a [`Placeholder`], in the envelope of a
//! [side file](crate::side_file). Consumers are never sent one.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::format::Batch;
use crate::producers::Producers;
use crate::segment::{Damage, DamageKind, Search};
use crate::side_file::SideFile;
use crate::transactions::TransactionEffects;
use crate::{LeaderEpoch, Offset};

const KEY: &[u8] = b"\0\0PS";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Placeholder {
    pub kind: DamageKind,
    /// See [`Damage::undecided_from`].
    pub undecided_from: Offset,
    pub transactions: TransactionEffects,
    /// The producers whose remembered batches are among the missing ones, as they stood after the
    /// last.
    pub producers: Producers,
}

impl SideFile for Placeholder {
    const KIND: [u8; 4] = *b"PSPH";
    const VERSION: u32 = 1;

    fn is_sound(&self) -> bool {
        self.producers.is_sound()
    }
}

impl Placeholder {
    /// What `batch` says, if it is a placeholder.
    pub fn of(batch: &Batch) -> Option<Placeholder> {
        let record = batch.control_record().filter(|it| it.key == Some(KEY))?;
        Placeholder::decode(record.value?).ok()
    }

    pub fn to_batch(&self, offsets: Range<Offset>, epoch: LeaderEpoch, timestamp: i64) -> Batch {
        Batch::spanning_control(offsets, epoch, timestamp, KEY, &self.encode())
    }

    /// The range that `batch`, which is this placeholder, covers at `position` in its segment.
    pub fn range(&self, batch: &Batch, position: u32) -> Damage {
        Damage {
            from: batch.base_offset(),
            until: batch.next_offset(),
            kind: self.kind,
            search: match self.kind {
                DamageKind::Lost => Search::Exhausted,
                _ => Search::Pending,
            },
            start: position,
            end: position + batch.size() as u32,
            has_placeholder: true,
            epoch: batch.leader_epoch(),
            max_timestamp: batch.header.max_timestamp.get(),
            undecided_from: self.undecided_from.min(batch.base_offset()),
        }
    }
}
