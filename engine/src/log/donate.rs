//! Gives another replica a sound copy of batches that are damaged there.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Log;
use crate::Offset;
use crate::cleanup::Cleanup;
use crate::disk::{Clock, Disk};
use crate::epochs::Epochs;
use crate::error::Error;
use crate::format::Batch;
use crate::segment::DamageKind;
use crate::side_file::SideFile;
use crate::transactions::CompletedTxn;

/// What a replica says when it is asked for a copy of some offsets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CopyReply {
    /// The first sound batches that it has among those offsets, encoded for [`Log::receive_copy`].
    Found(Bytes),
    /// It had some of them, and they are damaged there too.
    Damaged,
    /// It never had them, or has deleted them.
    Absent,
    /// It can't tell at present.
    Unknown,
}

/// The contents of [`CopyReply::Found`].
#[derive(Serialize, Deserialize)]
pub(super) struct Donation {
    /// Consecutive batches, as they are stored.
    pub batches: Vec<u8>,
    /// The aborted transactions that touch them, as far as the donor has their markers.
    pub aborted: Vec<CompletedTxn>,
    /// The donor has the marker of every transaction that begins below this.
    pub last_stable: Offset,
    pub cleanup: Cleanup,
    /// The donor's leader epochs. Its log may end in markers that the other replica's never has.
    pub epochs: Epochs,
}

impl Donation {
    /// Forgets the aborts whose markers aren't in the log that has these `epochs`, and ends at
    /// `end`.
    pub fn keep_shared_aborts(&mut self, epochs: &Epochs, end: Offset) {
        self.aborted.retain(|ended| {
            let is_shared = epochs.at(ended.marker) == self.epochs.at(ended.marker);
            if ended.marker < end && !is_shared {
                self.last_stable = self.last_stable.min(ended.first_offset);
            }
            ended.marker < end && is_shared
        });
    }
}

impl SideFile for Donation {
    const KIND: [u8; 4] = *b"PSDN";
    const VERSION: u32 = 1;
}

impl<D: Disk + Clock> Log<D> {
    /// Answers another replica's [request](Log::take_copy_request), with about `bytes` at most.
    pub async fn donate(&self, wanted: Range<Offset>, bytes: u32) -> CopyReply {
        let attempt = async || self.first_sound(wanted.clone(), bytes).await;
        self.retry_on_damage(attempt)
            .await
            .unwrap_or(CopyReply::Unknown)
    }

    async fn first_sound(&self, wanted: Range<Offset>, bytes: u32) -> Result<CopyReply, Error> {
        let ends = self.ends();
        let mut from = wanted.start.max(ends.stored);
        let mut until = wanted.end.min(ends.written);
        let mut refusal = match until < wanted.end.min(ends.log_end_offset) {
            true => CopyReply::Unknown,
            false => CopyReply::Absent,
        };
        while let Some(range) = self.damage_after(from).filter(|_| from < until) {
            if range.from > from {
                until = until.min(range.from);
                break;
            }
            from = range.until;
            if range.kind == DamageKind::Local && refusal == CopyReply::Absent {
                refusal = CopyReply::Damaged;
            }
        }
        if from >= until {
            return Ok(refusal);
        }

        let segment = self.written_segment(from)?;
        let start = self.locate(&segment, from).await?;
        let mut scan = self.scan(&segment, start).await?;
        let mut batches = Vec::new();
        while scan.at().offset < until
            && batches.len() < bytes as usize
            && let Some(header) = scan.peek().await?
        {
            let mut batch = scan.batch(&header).await?;
            scan.check_epoch(&header, &self.state.borrow().summary.epochs)?;
            // Compaction may have merged batches here that the other replica still has apart.
            if batch.record_count() == 0 && batch.producer().is_none() {
                let base = batch.base_offset().max(from);
                let next = batch.next_offset().min(until);
                batch = Batch::gap(base, next, batch.leader_epoch());
            }
            let (head, records) = batch.parts();
            batches.extend_from_slice(head);
            batches.extend_from_slice(records);
            scan.pass(&header);
        }
        let aborted = self.aborted_in(from..scan.at().offset).await?;
        self.check_unchanged(&segment)?;
        let end = self.ends().log_end_offset;
        let donation = Donation {
            batches,
            aborted,
            last_stable: self.last_stable(end),
            cleanup: self.cleanup(),
            epochs: self.state.borrow().summary.epochs.clone(),
        };
        Ok(CopyReply::Found(donation.encode()))
    }
}
