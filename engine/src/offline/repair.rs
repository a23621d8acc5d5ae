//! Builds a sound folder beside a damaged one, and exchanges the two in one step.
//!
//! The original's files are never written. A crash leaves the original in its place, or the whole
//! repair. The new folder has no checkpoint: that is how a broker knows that a replica may have
//! lost records, and it rebuilds from the batches all that a checkpoint would say.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use uuid::Uuid;

use super::disk::{BlockingDisk, block_on};
use super::survey::{Fault, Part, Survey};
use crate::Offset;
use crate::error::{At, Error};
use crate::format::{Batch, BatchError, Scratch};
use crate::identity::Identity;
use crate::segment::{Point, Segment, log_path};

/// Which good batches a repair keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Those before the first lost offset. Such a log is a prefix of its peers', as replication
    /// needs.
    Prefix,
    /// All, with empty batches for the lost offsets. Replication can't tell that such a log differs
    /// from its peers', so this is for a partition's only replica.
    All,
}

/// The end of the name of something that a repair has replaced.
fn suffix() -> String {
    format!(
        "{}.damaged",
        UNIX_EPOCH.elapsed().unwrap_or_default().as_millis()
    )
}

impl Survey {
    /// The damage at which a repair would end the log.
    pub fn cut(&self, keep: Keep) -> Option<&Fault> {
        let loses =
            |fault: &&Fault| fault.offsets.end > fault.offsets.start.max(self.offsets.start);
        let first = self.damage.iter().find(loses);
        first.filter(|_| keep == Keep::Prefix)
    }

    /// Replaces the folder with a sound one, and returns the original's new path. The survey must
    /// be of the whole folder, made after the journals were replayed.
    ///
    /// Whole segments that stay as they are, but for the last, are hard links to the original's.
    pub fn repair(&self, keep: Keep) -> Result<PathBuf, Error> {
        let name = self
            .folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        // A file name has at most 255 bytes, and it is the end that tells partitions apart.
        let short = &name[name.ceil_char_boundary(name.len().saturating_sub(200))..];
        let spare = self.folder.with_file_name(format!("{short}.{}", suffix()));
        fs::create_dir(&spare).at("create", &spare)?;
        let exchanged = self.build(&spare, keep).and_then(|()| {
            let exchanged = renameat_with(CWD, &spare, CWD, &self.folder, RenameFlags::EXCHANGE);
            exchanged.map_err(Into::into).at("replace", &self.folder)
        });
        if let Err(error) = exchanged {
            let _ = fs::remove_dir_all(&spare);
            return Err(error);
        }
        sync(&spare.with_file_name("."))?;
        Ok(spare)
    }

    fn build(&self, into: &Path, keep: Keep) -> Result<(), Error> {
        let original = self.folder.metadata().at("read", &self.folder)?;
        let end = self.cut(keep).or(self.torn_tail.as_ref());
        for (&base, part) in &self.parts {
            let path = log_path(into, base);
            let ends_here = end.is_some_and(|end| end.path == part.path);
            let is_last = ends_here || self.parts.keys().next_back() == Some(&base);
            let faults = self.damage.iter().chain(&self.torn_tail);
            let faults = Vec::from_iter(faults.filter(|fault| fault.path == part.path));
            let is_shared = faults.is_empty() && !is_last && base >= self.offsets.start;
            if !is_shared || fs::hard_link(&part.path, &path).is_err() {
                block_on(self.rewrite(base, part, &faults, end, &path))?;
                copy_ownership(&path, part.path.metadata().as_ref().unwrap_or(&original))?;
            }
            sync(&path)?;
            if is_last {
                break;
            }
        }
        self.identify(into, &original)?;
        copy_ownership(into, &original)?;
        sync(into)
    }

    /// Gives the new folder the original's topic id, if that is known, in a new incarnation.
    fn identify(&self, into: &Path, original: &fs::Metadata) -> Result<(), Error> {
        let known = match &self.stored {
            Some(summary) => Some(Identity::of(summary)),
            None => block_on(Identity::load(&BlockingDisk::ReadOnly, &self.folder))?,
        };
        let Some(Identity { topic_id, .. }) = known else {
            return Ok(());
        };
        let identity = Identity {
            topic_id,
            incarnation: Uuid::new_v4(),
            journal_loss: None,
        };
        block_on(identity.save(&BlockingDisk::Writable, into))?;
        copy_ownership(&Identity::path(into), original)
    }

    /// Writes the segment's good batches up to `end`, with gaps for its other faults.
    async fn rewrite(
        &self,
        base: Offset,
        part: &Part,
        faults: &[&Fault],
        end: Option<&Fault>,
        to: &Path,
    ) -> Result<(), Error> {
        let mut out = BufWriter::new(File::create_new(to).at("create", to)?);
        let mut write = |batch: Batch| {
            let (header, records) = batch.parts();
            out.write_all(header)
                .and_then(|()| out.write_all(records))
                .at("write", to)
        };
        let mut from = Segment::empty(base).start();
        let mut scratch = Scratch::with_limit(i32::MAX as usize);
        for fault in faults.iter().copied().map(Some).chain([None]) {
            let until = fault.map_or(part.size.unwrap_or(0), |fault| fault.bytes.start);
            if u64::from(from.position) < until {
                let mut scan = part.scan(from).await?;
                while u64::from(scan.at().position) < until
                    && let Some(header) = scan.peek().await?
                {
                    let batch = scan.batch(&header).await?;
                    write(
                        self.without_deleted(batch, &mut scratch)
                            .map_err(|cause| scan.damaged(cause))?,
                    )?;
                    scan.pass(&header);
                }
            }
            let Some(fault) =
                fault.filter(|fault| end.is_none_or(|end| !std::ptr::eq(*fault, end)))
            else {
                break;
            };
            let Fault { offsets, epoch, .. } = fault;
            for start in (offsets.start.0..offsets.end.0)
                .step_by(i32::MAX as usize)
                .map(Offset)
            {
                write(Batch::gap(
                    start,
                    offsets.end.min(start + i32::MAX.into()),
                    *epoch,
                ))?;
            }
            let position = u32::try_from(fault.bytes.end).unwrap_or(u32::MAX);
            from = Point {
                offset: offsets.end,
                position,
                ..from
            };
        }
        out.flush().at("write", to)
    }

    /// Only the checkpoint hid the records before the log's start, so they must not be copied.
    fn without_deleted(&self, batch: Batch, scratch: &mut Scratch) -> Result<Batch, BatchError> {
        if batch.base_offset() >= self.offsets.start {
            return Ok(batch);
        }
        let kept = batch.retain(scratch, |record| record.offset >= self.offsets.start)?;
        let gap = || {
            Batch::gap(
                batch.base_offset(),
                batch.next_offset(),
                batch.leader_epoch(),
            )
        };
        Ok(kept.unwrap_or_else(gap))
    }
}

/// Gives a new file or folder the original's owner, since root may be repairing for a broker that
/// isn't root, and its permissions too if that is of the same kind.
fn copy_ownership(path: &Path, original: &fs::Metadata) -> Result<(), Error> {
    let new = path.metadata().at("read", path)?;
    if (new.uid(), new.gid()) != (original.uid(), original.gid()) {
        chown(path, Some(original.uid()), Some(original.gid())).at("hand over", path)?;
    }
    if new.is_dir() == original.is_dir() {
        fs::set_permissions(path, original.permissions()).at("hand over", path)?;
    }
    Ok(())
}

fn sync(path: &Path) -> Result<(), Error> {
    File::open(path)
        .and_then(|file| file.sync_all())
        .synced(path)
}
