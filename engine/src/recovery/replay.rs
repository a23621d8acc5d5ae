//! Reads the batches that follow a summary's end, and adds them to it.

use super::{Recovery, Sizes};
use crate::Offset;
use crate::checkpoint::Summary;
use crate::disk::{Clock, Disk};
use crate::error::{At, Error};
use crate::format::Batch;
use crate::segment::{self, Index, Scan, Segment};

impl<D: Disk + Clock> Recovery<'_, D> {
    /// Adds every batch after the summary's end to it. Stops at the first bad one.
    pub(super) async fn replay(
        &self,
        summary: &mut Summary,
        index: &mut Index,
        sizes: &Sizes,
    ) -> Result<(), Error> {
        let disk = &self.volume.disk;
        for (&base, &size) in sizes.range(summary.end().segment..) {
            let path = segment::log_path(self.folder, base);
            let end = summary.end();
            if base != end.segment {
                if base != end.offset {
                    let cause = format!("the segment before it ends at offset {}", end.offset);
                    return Err(Error::Damaged {
                        path,
                        position: 0,
                        cause,
                    });
                }
                summary.segments.push_back(Segment::empty(base));
                *index = Index::new(base, self.index_interval_bytes);
            }

            // After a failed sync the cache can show data that the disk lacks. So write back what
            // can be, drop the rest, and judge only what the disk returns.
            let file = self.synced_file(base).await?;
            let from = summary.end();
            disk.drop_cache(&file, from.position.into())
                .await
                .at("drop the cache of", &path)?;
            loop {
                let scan = Scan::new(disk, file.clone(), path.clone(), summary.end(), size);
                let fault = match self.extend(summary, index, scan, Offset(i64::MAX)).await {
                    Ok(()) => break,
                    Err(fault @ Error::Damaged { .. }) => fault,
                    Err(other) => return Err(other),
                };
                let Some(batch) = self.batch_before_header_change(summary, size).await? else {
                    return Err(fault);
                };
                self.extend_by_damaged(summary, index, &batch, &fault);
            }
        }
        Ok(())
    }

    /// Adds the scan's batches to the summary, as far as they end at or before `until`.
    pub(super) async fn extend(
        &self,
        summary: &mut Summary,
        index: &mut Index,
        mut scan: Scan<'_, D>,
        until: Offset,
    ) -> Result<(), Error> {
        let now_ms = self.volume.disk.unix_ms();
        while scan.at().offset < until
            && let Some(header) = scan.peek_before_change().await?
            && header.next_offset() <= until
        {
            let (batch, damage) = match scan.batch(&header).await {
                Ok(batch) => (batch, None),
                Err(error) => match scan.batch_before_change(&header) {
                    Some(batch) if batch.next_offset() > batch.base_offset() => {
                        (batch, Some(error))
                    }
                    _ => return Err(error),
                },
            };
            let epoch = header.leader_epoch();
            if !(summary.epochs.latest()..=self.newest_epoch).contains(&epoch) {
                return Err(scan.damaged(format!("leader epoch {epoch} is out of order")));
            }
            match damage {
                Some(fault) => self.extend_by_damaged(summary, index, &batch, &fault),
                None => summary.extend(index, &batch, now_ms),
            }
            scan.pass(&batch.header);
        }
        Ok(())
    }

    /// Adds a damaged range to the summary, for bytes that were `batch` before `fault` changed
    /// them.
    fn extend_by_damaged(
        &self,
        summary: &mut Summary,
        index: &mut Index,
        batch: &Batch,
        fault: &Error,
    ) {
        tracing::error!(
            path = %self.folder.display(),
            "{fault}. Offset {} can't be read",
            batch.base_offset()
        );
        let position = summary.end().position;
        summary.extend(index, batch, self.volume.disk.unix_ms());
        summary.damage.add_batch(batch, position);
    }
}
