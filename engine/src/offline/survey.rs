//! Reads a partition's folder from end to end, and notes every stretch that isn't as it should be.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::disk::{BlockingDisk, block_on};
use super::journals;
use crate::checkpoint::{self, Summary, hint};
use crate::cleanup::Swap;
use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::format::{Batch, HEADER_BYTES, Header};
use crate::placeholder::Placeholder;
use crate::segment::{self, DamageKind, LOG_EXTENSION, Point, Scan};
use crate::{LeaderEpoch, Offset};

const DISK: &BlockingDisk = &BlockingDisk::ReadOnly;
const SEARCH_BYTES: usize = 1 << 20;

/// What was found in a partition's folder.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// The folder.
    pub folder: PathBuf,
    /// The offsets that the log has, or had before it was damaged.
    pub offsets: Range<Offset>,
    /// The good batches.
    pub batches: u64,
    /// The records in them, markers included.
    pub records: u64,
    /// Whether any of them is part of a transaction.
    pub has_transactions: bool,
    /// The damage, in order.
    pub damage: Vec<Fault>,
    /// What a crash left unfinished after the checkpoint and its hints. Recovery cuts it.
    pub torn_tail: Option<Fault>,
    pub(super) stored: Option<Summary>,
    pub(super) parts: BTreeMap<Offset, Part>,
    epoch: LeaderEpoch,
}

/// A segment's file, which has no size if it is missing.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub path: PathBuf,
    pub size: Option<u64>,
}

/// A stretch of a segment that holds no good batch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fault {
    /// The segment's file.
    pub path: PathBuf,
    /// The stretch, which is empty where bytes are missing.
    pub bytes: Range<u64>,
    /// The offsets that belong there, as far as anything tells.
    pub offsets: Range<Offset>,
    /// What is wrong at its start.
    pub cause: String,
    /// The epoch of the batch before it.
    pub(super) epoch: LeaderEpoch,
}

/// What a survey meets on its way.
pub enum Seen<'a> {
    /// A good batch, with its file and its position there.
    Batch(&'a Path, u64, &'a Batch),
    /// A stretch that is damaged or torn.
    Fault(&'a Fault),
}

type Visit<'a> = dyn FnMut(Seen<'_>) -> ControlFlow<()> + 'a;

impl Survey {
    /// Reads the whole folder.
    pub fn of(folder: &Path) -> Result<Survey, Error> {
        Survey::walk(folder, Offset(0), |_| ControlFlow::Continue(()))
    }

    /// Reads from the segment that holds `from`, until `visit` has seen enough.
    pub fn walk(
        folder: &Path,
        from: Offset,
        mut visit: impl FnMut(Seen<'_>) -> ControlFlow<()>,
    ) -> Result<Survey, Error> {
        block_on(async {
            let mut survey = Survey::begin(folder).await?;
            let bases = Vec::from_iter(survey.parts.keys().copied());
            let first = bases
                .partition_point(|base| *base <= from)
                .saturating_sub(1);
            for (index, &base) in bases.iter().enumerate().skip(first) {
                let next = bases.get(index + 1).copied();
                if survey
                    .read_segment(base, next, &mut visit)
                    .await?
                    .is_break()
                {
                    break;
                }
            }
            Ok(survey)
        })
    }

    /// Whether the folder has a usable checkpoint. Without one, a broker reads the whole log, and
    /// assumes that the replica may lack records.
    pub fn has_checkpoint(&self) -> bool {
        self.stored.is_some()
    }

    /// Lists the segments that recovery would go by.
    async fn begin(folder: &Path) -> Result<Survey, Error> {
        let mut stored = checkpoint::load(DISK, folder).await?;
        // Until the journals are replayed, the segments may rightly lack what a hint describes.
        if let Some(summary) = stored.as_ref().filter(|it| it.compaction.swap.is_none())
            && let Some(hinted) = hint::load_or_warn(DISK, folder, summary).await
            && journals::numbers(&folder.join(".."))?.is_empty()
        {
            stored = Some(hinted);
        }
        let mut parts = BTreeMap::new();
        for (name, size) in DISK.list(folder).await.at("list", folder)? {
            if let Some((base, LOG_EXTENSION)) = segment::parse_name(&name) {
                let path = folder.join(&name);
                let size = Some(size);
                parts.insert(base, Part { path, size });
            }
        }
        if let Some(summary) = &mut stored {
            if let Some(swap) = summary.compaction.swap.take() {
                let old = summary.apply(&swap);
                let new = swap.segment;
                parts.retain(|base, _| *base == new.base || !old.contains(base));
                let path = Swap::path(folder, &new);
                if let Ok(size) = path.metadata().map(|found| Some(found.len())) {
                    parts.insert(new.base, Part { path, size });
                }
            }
            while summary.segments.len() > 1
                && summary.segments[0].next <= summary.deleted_before
                && !parts.contains_key(&summary.start())
            {
                summary.forget_oldest();
            }
            parts.retain(|base, _| *base >= summary.start());
            for base in summary.segments.iter().map(|segment| segment.base) {
                let path = segment::log_path(folder, base);
                parts.entry(base).or_insert(Part { path, size: None });
            }
        }
        let first = parts.keys().next().copied().unwrap_or_default();
        let start = stored.as_ref().map_or(first, Summary::visible_start);
        Ok(Survey {
            folder: folder.to_owned(),
            offsets: start..start,
            stored,
            parts,
            ..Survey::default()
        })
    }

    /// Reads the segment at `base`. `next` is the base offset of the segment after it.
    async fn read_segment(
        &mut self,
        base: Offset,
        next: Option<Offset>,
        visit: &mut Visit<'_>,
    ) -> Result<ControlFlow<()>, Error> {
        let part = self.parts[&base].clone();
        let checkpointed = self.stored.as_ref().map(Summary::end);
        let due = next
            .or(checkpointed.map(|checkpointed| checkpointed.offset))
            .unwrap_or(base);
        let size = part.size.unwrap_or(0);
        let limit = next.unwrap_or(Offset(i64::MAX));
        let mut from = segment::Segment::empty(base).start();
        loop {
            let mut at = from;
            let mut cause = "the file is missing".to_owned();
            let mut is_torn = false;
            if part.size.is_some() {
                let mut scan = part.scan(from).await?;
                let outcome = self.read_batches(&mut scan, &part.path, limit, visit).await;
                at = scan.at();
                self.offsets.end = self.offsets.end.max(at.offset);
                cause = match outcome {
                    Ok(flow) if flow.is_break() || at.offset >= due => return Ok(flow),
                    Ok(_) => format!("the file ends at offset {}, before {due}", at.offset),
                    Err(Error::Damaged { cause, .. }) => cause,
                    Err(other) => return Err(other),
                };
                is_torn = match checkpointed {
                    Some(checkpointed) => {
                        (base, at.position) >= (checkpointed.segment, checkpointed.position)
                    }
                    None => next.is_none() && scan.is_cut_short().await?,
                };
            }
            let resumed = match is_torn || part.size.is_none() {
                true => None,
                false => self.search(&part, at, limit).await?,
            };
            let end = if is_torn {
                at.offset
            } else {
                due.max(at.offset)
            };
            let fault = Fault {
                path: part.path.clone(),
                bytes: at.position.into()..resumed.map_or(size, |to| to.position.into()),
                offsets: at.offset..resumed.map_or(end, |to| to.offset),
                cause,
                epoch: self.epoch,
            };
            let flow = visit(Seen::Fault(&fault));
            if is_torn {
                self.torn_tail = Some(fault);
                return Ok(ControlFlow::Break(()));
            }
            self.offsets.end = self.offsets.end.max(fault.offsets.end);
            self.damage.push(fault);
            match resumed {
                Some(resumed) if flow.is_continue() => from = resumed,
                _ => return Ok(flow),
            }
        }
    }

    async fn read_batches(
        &mut self,
        scan: &mut Scan<'_, BlockingDisk>,
        path: &Path,
        limit: Offset,
        visit: &mut Visit<'_>,
    ) -> Result<ControlFlow<()>, Error> {
        while let Some((header, batch)) = self.next_batch(scan, limit).await? {
            self.epoch = batch.leader_epoch();
            if Placeholder::of(&batch).is_some_and(|it| it.kind != DamageKind::Lost) {
                let position = u64::from(scan.at().position);
                let fault = Fault {
                    path: path.to_owned(),
                    bytes: position..position + batch.size() as u64,
                    offsets: batch.base_offset()..batch.next_offset(),
                    cause: "a placeholder stands for batches that were damaged".to_owned(),
                    epoch: self.epoch,
                };
                let flow = visit(Seen::Fault(&fault));
                self.damage.push(fault);
                if flow.is_break() {
                    return Ok(flow);
                }
                scan.pass(&header);
                continue;
            }
            self.batches += 1;
            self.records += batch.record_count().max(0) as u64;
            self.has_transactions |= batch.is_transactional();
            if visit(Seen::Batch(path, scan.at().position.into(), &batch)).is_break() {
                return Ok(ControlFlow::Break(()));
            }
            scan.pass(&header);
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The scan's next batch, with every check that the log allows. The scan doesn't pass it.
    async fn next_batch(
        &self,
        scan: &mut Scan<'_, BlockingDisk>,
        limit: Offset,
    ) -> Result<Option<(Header, Batch)>, Error> {
        let Some(header) = scan.peek().await? else {
            return Ok(None);
        };
        let batch = scan.batch(&header).await?;
        let covering = self
            .stored
            .as_ref()
            .filter(|stored| scan.at() < stored.end());
        if let Some(stored) = covering {
            scan.check_epoch(&header, &stored.epochs)?;
        }
        if header.leader_epoch() < self.epoch {
            let epoch = header.leader_epoch();
            return Err(scan.damaged(format!("leader epoch {epoch} is out of order")));
        } else if header.next_offset() > limit {
            return Err(scan.damaged(format!("the next segment starts at offset {limit}")));
        }
        Ok(Some((header, batch)))
    }

    /// Where good batches go on after the bad one at `bad`, if they do in this file.
    async fn search(&self, part: &Part, bad: Point, limit: Offset) -> Result<Option<Point>, Error> {
        let file = part.open().await?;
        let read = async |position: u32, length| {
            let bytes = files::read_all(DISK, &file, position.into(), length).await;
            bytes.at("read", &part.path)
        };
        // If the bad batch's header is right, nothing within its records can pose as a batch.
        if let Ok(Some(header)) = Header::parse(&read(bad.position, HEADER_BYTES).await?)
            && header.base_offset() == bad.offset
            && let Some(position) = bad.position.checked_add(header.size() as u32)
        {
            let after = Point {
                offset: header.next_offset(),
                position,
                ..bad
            };
            let is_plausible =
                after.offset > bad.offset && u64::from(position) < part.size.unwrap_or(0);
            if is_plausible && self.is_good(part, after, limit, false).await? {
                return Ok(Some(after));
            }
        }
        let size = part.size.unwrap_or(0).min(u32::MAX.into()) as u32;
        for start in (bad.position.saturating_add(1)..size).step_by(SEARCH_BYTES) {
            let window = read(start, SEARCH_BYTES + HEADER_BYTES).await?;
            for (index, position) in (start..size)
                .take(SEARCH_BYTES.min(window.len()))
                .enumerate()
            {
                if let Ok(Some(header)) = Header::parse(&window[index..])
                    && let offset = header.base_offset()
                    && (bad.offset..limit).contains(&offset)
                    && let found = (Point {
                        offset,
                        position,
                        ..bad
                    })
                    && self.is_good(part, found, limit, true).await?
                {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// Whether a good batch starts at `at`. Its checksum leaves out its base offset, so one that
    /// `needs_witness` must also end where the next batch, the next segment or the checkpoint says.
    async fn is_good(
        &self,
        part: &Part,
        at: Point,
        limit: Offset,
        needs_witness: bool,
    ) -> Result<bool, Error> {
        let check = async {
            let mut scan = part.scan(at).await?;
            let Some((header, _)) = self.next_batch(&mut scan, limit).await? else {
                return Ok(false);
            };
            scan.pass(&header);
            let is_checkpoint_end = self
                .stored
                .as_ref()
                .is_some_and(|stored| stored.end() == scan.at());
            Ok(!needs_witness
                || is_checkpoint_end
                || scan.at().offset == limit
                || scan.peek().await?.is_some())
        };
        match check.await {
            Err(Error::Damaged { .. }) => Ok(false),
            checked => checked,
        }
    }
}

impl Part {
    async fn open(&self) -> Result<Rc<File>, Error> {
        DISK.open(&self.path).await.at("open", &self.path)
    }

    pub async fn scan(&self, from: Point) -> Result<Scan<'static, BlockingDisk>, Error> {
        let file = self.open().await?;
        let size = self.size.unwrap_or(0);
        Ok(Scan::new(DISK, file, self.path.clone(), from, size))
    }
}
