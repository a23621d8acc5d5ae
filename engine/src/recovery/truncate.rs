//! Removes the end of a log that isn't open, as a follower must when its leader lacks it.
//!
//! The checkpoint is lowered before any file is cut. A crash in between leaves the old records, or
//! some of them, beyond the checkpoint, where the next recovery treats them as any other tail. The
//! same checkpoint begins a new incarnation, so the journal never brings them back.

use uuid::Uuid;

use super::Recovery;
use crate::Offset;
use crate::checkpoint::Summary;
use crate::disk::{Clock, Disk, files};
use crate::error::{At, Error};
use crate::placeholder::Placeholder;
use crate::segment::{DamagedRanges, Index, Point, Segment, index_path, log_path};
use crate::snapshot::ProducerSnapshot;
use crate::transactions::Transactions;
use crate::volume::StoppedLog;

impl<D: Disk + Clock> Recovery<'_, D> {
    /// Durably removes the batch that holds `offset`, and all after it.
    pub async fn truncate(&self, offset: Offset) -> Result<(), Error> {
        let summary = self.run().await?.summary;
        if offset >= summary.end().offset {
            return Ok(());
        }
        let mut shortened = self.shortened_around_damage(summary, offset).await?;
        shortened.incarnation = Uuid::new_v4();
        self.save(&shortened).await?;
        let sizes = self.list_segments(Some(&shortened)).await?;
        self.cut(shortened.end(), &sizes).await?;
        // The cut may have made the file of a missing segment.
        self.sync_folder().await
    }

    /// If this process had written records beyond the end of `sound`, the fault there is damage and
    /// not a torn write. Then this moves the checkpoint from `checkpointed` past them, and returns
    /// true.
    pub(super) async fn cover_written(
        &self,
        sound: &Summary,
        checkpointed: Point,
    ) -> Result<bool, Error> {
        let stopped = self.volume.stopped.borrow().get(self.folder).cloned();
        let is_ahead = |it: &StoppedLog| {
            it.summary.incarnation == sound.incarnation && it.written.offset > sound.end().offset
        };
        let Some(StoppedLog {
            mut summary,
            written,
        }) = stopped.filter(is_ahead)
        else {
            return Ok(false);
        };
        // Later segments may have no files yet.
        summary.segments.retain(|it| it.base <= written.segment);
        let summary = self
            .shortened_around_damage(summary, written.offset)
            .await?;
        for segment in summary
            .segments
            .iter()
            .filter(|it| it.base >= checkpointed.segment)
        {
            self.synced_file(segment.base).await?;
            files::remove(&self.volume.disk, &index_path(self.folder, segment.base)).await?;
        }
        self.sync_folder().await?;
        self.save(&summary).await?;
        self.volume.stopped.borrow_mut().remove(self.folder);
        Ok(true)
    }

    async fn shortened_around_damage(
        &self,
        mut summary: Summary,
        offset: Offset,
    ) -> Result<Summary, Error> {
        loop {
            match self.shortened(summary.clone(), offset).await {
                Ok(shortened) => return Ok(shortened),
                Err(error) => self.record_damage(&mut summary, error).await?,
            }
        }
    }

    /// The summary of what a truncation at `offset` leaves.
    async fn shortened(&self, mut summary: Summary, offset: Offset) -> Result<Summary, Error> {
        let last = summary.segment_at(offset).ok_or(Error::OutOfRange)?;
        summary.damage.forget_from(offset);
        let kept = *self
            .reread(&[last], offset, Transactions::default(), &summary)
            .await?
            .active();

        summary.segments.retain(|segment| segment.base < last.base);
        summary.segments.push_back(Segment {
            first_append_ms: last.first_append_ms,
            ..kept
        });
        summary.epochs.forget_from(kept.next);
        summary.committed = summary.committed.min(kept.next);
        summary.deleted_before = summary.deleted_before.min(kept.next);
        summary.compaction.forget_from(kept.next);
        let rewound = summary.producers.rewound(summary.start());
        let replay_from = summary.producers.forget_from(kept.next);
        let mut holding = Vec::from(summary.segments.clone());
        holding.retain(|segment| segment.next > replay_from);
        if !holding.is_empty() {
            let reread = self.reread(&holding, kept.next, Transactions::default(), &summary);
            let mut producers = reread.await?.producers;
            // Any of these may have had a later batch in the range, so `rewound` knows better.
            if let Some(range) = summary.damage.all().last() {
                producers.forget_idle_before(range.from);
            }
            summary.producers.fill_from(producers);
        }
        summary.producers.fill_from(rewound);
        if !summary.transactions.rewind(kept.next) {
            let segments = Vec::from(summary.segments.clone());
            // Retention may have taken the first batches of some that are open.
            let earlier = Transactions::with_open(summary.transactions.open_at(summary.start()));
            // This must fail at a damaged range rather than go around it, and miss a marker there.
            let undamaged = Summary {
                damage: DamagedRanges::default(),
                ..summary.clone()
            };
            let reread = self.reread(&segments, kept.next, earlier, &undamaged);
            summary.transactions = reread.await?.transactions;
            summary.transactions.settle(summary.committed);
        }
        Ok(summary)
    }

    /// Durably empties the log, and has it begin at `start` knowing only these producers.
    ///
    /// What is below `start` goes last. Were it cut first, a crash would leave a log whose end has
    /// gone back, and which could give out committed offsets again.
    pub async fn reset(&self, start: Offset, snapshot: ProducerSnapshot) -> Result<(), Error> {
        if start < Offset(0) {
            return Err(Error::OutOfRange);
        }
        let old_start = self.run().await?.summary.start();
        self.truncate(start.max(old_start)).await?;
        // Until the checkpoint names it, recovery removes the new segment, or takes it for a roll.
        let path = log_path(self.folder, start);
        self.volume.disk.create(&path).await.at("create", &path)?;
        self.synced_file(start).await?;
        self.sync_folder().await?;
        let summary = Summary {
            producers: snapshot.producers,
            transactions: Transactions::with_open(snapshot.open_transactions),
            ..Summary::empty(self.topic_id, start)
        };
        self.save(&summary).await?;
        // Recovery removes every other segment.
        self.run().await.map(drop)
    }

    /// Builds a summary from consecutive `segments` alone, up to `until`, starting from the state
    /// `transactions`. It skips the damaged ranges in `known`.
    async fn reread(
        &self,
        segments: &[Segment],
        until: Offset,
        transactions: Transactions,
        known: &Summary,
    ) -> Result<Summary, Error> {
        let damage = &known.damage;
        let mut summary = Summary::empty(self.topic_id, Offset(0));
        summary.segments.clear();
        summary.transactions = transactions;
        for segment in segments {
            summary.segments.push_back(Segment::empty(segment.base));
            let mut index = Index::new(segment.base, u32::MAX);
            let scan = self.scan(segment.start(), segment.size.into()).await?;
            let scan = scan.around(damage.within(segment));
            self.extend(&mut summary, &mut index, scan, until).await?;
            let end = summary.end();
            // No checksum covers an epoch, and the next segment would be blamed for one too high.
            let found = summary.epochs.latest();
            let expected = known.epochs.at(end.offset + -1);
            if let Some(expected) = expected.filter(|expected| found > *expected) {
                return Err(Error::Damaged {
                    path: log_path(self.folder, segment.base),
                    position: end.position.into(),
                    cause: format!("found leader epoch {found} where {expected} belongs"),
                });
            }
            if end.offset < until.min(segment.next) {
                // A damaged header may only claim to pass `until`, with sound batches after it.
                let scan = self.scan(end, segment.size.into()).await?;
                let mut scan = scan.around(damage.within(segment));
                let Some(header) = scan.peek().await? else {
                    continue;
                };
                // A placeholder that is cut still stands for the markers before the cut.
                if let Some(placeholder) = Placeholder::of(&scan.batch(&header).await?) {
                    let effects = placeholder.transactions.before(until);
                    summary
                        .transactions
                        .apply_effects(effects, until, segment.base);
                }
            }
        }
        Ok(summary)
    }
}
