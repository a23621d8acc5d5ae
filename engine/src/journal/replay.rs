//! Puts what the journals of an earlier process hold back into the segments, and removes them.
//!
//! Where damage may have destroyed entries, nothing tells whose they were. So the possible loss is
//! recorded in the [`Identity`] of every log in the data folder, and only then is the file set
//! aside.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::{StreamExt, stream};

use super::format::{self, FOLDER};
use super::read::{Image, JournalContents, Origin};
use super::restore::{find_gap, restore};
use crate::checkpoint;
use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::identity::{DurableEnd, Identity};

const LOGS_AT_ONCE: usize = 8;
const DAMAGED: &str = "damaged";

/// Where the runs of replayed batches end, by folder.
type DurableEnds = BTreeMap<String, Vec<DurableEnd>>;

/// What the replay of a data folder's journals couldn't finish. All its stores share this.
#[derive(Debug, Default)]
pub(crate) struct ReplayOutcome {
    /// The files that couldn't be replayed in full.
    files: Vec<UnfinishedFile>,
    /// A file or folder that couldn't be read.
    unreadable: Option<ReadFailure>,
    /// The folders in which a possible loss couldn't be recorded, and why.
    unrecorded: BTreeMap<String, String>,
    next_number: AtomicU64,
}

#[derive(Debug)]
struct UnfinishedFile {
    path: PathBuf,
    /// The folders of the logs that still need the file's entries.
    folders: BTreeSet<String>,
}

#[derive(Clone, Debug)]
struct ReadFailure {
    path: PathBuf,
    cause: String,
}

/// The result of replaying one file.
#[derive(Default)]
struct Replayed {
    ends: DurableEnds,
    failed: BTreeMap<String, Error>,
    /// Damage that may have destroyed entries.
    loss: Option<Error>,
}

impl ReplayOutcome {
    /// Replays every journal in the data folder, where no log may be open.
    pub async fn replay<D: Disk>(disk: &D, root: &Path) -> ReplayOutcome {
        let mut replay_outcome = ReplayOutcome::default();
        let folder = root.join(FOLDER);
        if let Err(error) = replay_outcome.replay_all(disk, root).await {
            replay_outcome.unreadable = Some(ReadFailure {
                path: folder,
                cause: error.to_string(),
            });
        }
        replay_outcome
    }

    async fn replay_all<D: Disk>(&mut self, disk: &D, root: &Path) -> Result<(), Error> {
        let folder = root.join(FOLDER);
        let mut names = match disk.list(&folder).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            listed => listed.at("list", &folder)?,
        };
        names.sort();
        let mut spent = Vec::new();
        let mut damaged = Vec::new();
        let mut ends = DurableEnds::new();
        let mut loss = None;
        for (name, _) in names {
            let path = folder.join(&name);
            let Some(number) = format::parse_name(&name) else {
                if path.extension().is_some_and(|it| it == files::UNFINISHED) {
                    spent.push(path);
                }
                continue;
            };
            *self.next_number.get_mut() = number + 1;
            let replayed = match replay_file(disk, root, &path, None).await {
                Ok(replayed) => replayed,
                Err(error) => {
                    self.unreadable = Some(ReadFailure {
                        path,
                        cause: error.to_string(),
                    });
                    continue;
                }
            };
            for (name, more) in replayed.ends {
                ends.entry(name).or_default().extend(more);
            }
            match &replayed.loss {
                _ if !replayed.failed.is_empty() => {
                    let folders = replayed.failed.into_keys().collect();
                    self.files.push(UnfinishedFile { path, folders });
                }
                Some(_) => damaged.push(path),
                None => spent.push(path),
            }
            loss = loss.or(replayed.loss);
        }

        if let Some(loss) = loss {
            tracing::error!(
                path = %root.display(),
                "{loss}, so any partition in {} may lack records",
                root.display()
            );
            self.record_loss_in_all(disk, root, &ends, &loss).await?;
        } else if self.unreadable.is_none() {
            self.record_gaps(disk, root, &ends).await;
        }
        if !self.unrecorded.is_empty() {
            return Ok(());
        }
        // Should a crash bring a file back, replaying it again does no harm.
        for path in damaged {
            if let Err(error) = disk.rename(&path, &path.with_extension(DAMAGED)).await {
                tracing::warn!(
                    path = %path.display(),
                    "can't set {} aside: {error}",
                    path.display()
                );
            }
        }
        for path in spent {
            if let Err(error) = files::remove(disk, &path).await {
                tracing::warn!(path = %path.display(), "{error}");
            }
        }
        Ok(())
    }

    async fn record_loss_in_all<D: Disk>(
        &mut self,
        disk: &D,
        root: &Path,
        ends: &DurableEnds,
        loss: &Error,
    ) -> Result<(), Error> {
        let mut names = disk.list(root).await.at("list", root)?;
        // `lost+found` is the file system's own, and only root may read it.
        names.retain(|(name, _)| name != "lost+found");
        names.sort();
        let record_one = async |(name, _): (String, u64)| {
            let ends = ends.get(&name).map_or(&[][..], Vec::as_slice);
            let error = record_loss(disk, &root.join(&name), ends).await.err()?;
            Some((name, format!("{loss}, and {error}")))
        };
        let outcomes = stream::iter(names).map(record_one).buffered(LOGS_AT_ONCE);
        self.unrecorded = outcomes.filter_map(async |failed| failed).collect().await;
        Ok(())
    }

    /// Records a possible loss for each log that has a fault before the end of its replayed
    /// entries. Those entries show that the fault is not a torn write.
    async fn record_gaps<D: Disk>(&mut self, disk: &D, root: &Path, ends: &DurableEnds) {
        let is_replayed = |name: &String| !self.files.iter().any(|it| it.folders.contains(name));
        let record_one = async |(name, ends): (&String, &Vec<DurableEnd>)| {
            let folder = root.join(name);
            let gap = match find_gap(disk, &folder, ends.iter().max()?).await {
                Ok(gap) => gap?,
                // Recovery reads the same bytes, and reports what it finds.
                Err(error) => {
                    tracing::warn!(path = %folder.display(), "{error}");
                    return None;
                }
            };
            tracing::error!(path = %folder.display(), "{gap}, and a journal has later records");
            let error = record_loss(disk, &folder, ends).await.err()?;
            Some((name.clone(), format!("{gap}, and {error}")))
        };
        let logs = stream::iter(ends.iter().filter(|(name, _)| is_replayed(name)));
        let outcomes = logs.map(record_one).buffered(LOGS_AT_ONCE);
        self.unrecorded = outcomes.filter_map(async |failed| failed).collect().await;
    }

    /// Fails if a journal couldn't be read. No log may open then, and no journal file be created,
    /// since it could take the name of one that wasn't seen.
    pub fn check(&self) -> Result<(), Error> {
        match self.unreadable.clone() {
            Some(ReadFailure { path, cause }) => Err(Error::Journal { path, cause }),
            None => Ok(()),
        }
    }

    /// Retries any replay that failed at start-up for the log in `folder`, which must not be open.
    pub async fn finish<D: Disk>(&self, disk: &D, folder: &Path) -> Result<(), Error> {
        self.check()?;
        let root = folder.parent().unwrap_or(folder);
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        if let Some(cause) = self.unrecorded.get(&*name).cloned() {
            return Err(Error::JournalDamaged { cause });
        }
        for file in self.files.iter().filter(|it| it.folders.contains(&*name)) {
            let replayed = replay_file(disk, root, &file.path, Some(&name)).await?;
            if let Some(error) = replayed.failed.into_values().next() {
                return Err(error);
            }
        }
        Ok(())
    }

    /// A number that no journal file has, and that was never given before.
    pub(super) fn next_number(&self) -> u64 {
        self.next_number.fetch_add(1, Relaxed)
    }
}

/// Whether a journal file has anything to replay. Damage is an error.
pub(crate) async fn has_entries<D: Disk>(disk: &D, path: &Path) -> Result<bool, Error> {
    let contents = JournalContents::of(path, &Image::load(disk, path).await?)?;
    match contents.fault {
        Some(fault) => Err(fault.in_file(path)),
        None => Ok(!contents.extents.is_empty()),
    }
}

/// Replays a file for one folder or for all.
async fn replay_file<D: Disk>(
    disk: &D,
    root: &Path,
    path: &Path,
    only: Option<&str>,
) -> Result<Replayed, Error> {
    let mut contents = JournalContents::of(path, &Image::load(disk, path).await?)?;
    let mut replayed = Replayed::default();
    match contents.fault.map(|fault| fault.in_file(path)) {
        Some(damage) if contents.has_loss => replayed.loss = Some(damage),
        Some(damage) => tracing::warn!(path = %path.display(), "{damage}; that cost no entry"),
        None => {}
    }
    if let Some(position) = contents.torn_at {
        let path = path.display();
        tracing::warn!(
            path = %path,
            "taking the last write to {path}, at byte {position}, for a torn one"
        );
    }
    (contents.extents).retain(|name, _| only.is_none_or(|only| only == name));
    if (contents.extents.values().flatten()).any(|extent| extent.origin != Origin::GoodFrame) {
        // A salvaged entry may name anything, a path that leads out of the data folder included.
        let listed = disk.list(root).await.at("list", root)?;
        let names = BTreeSet::from_iter(listed.into_iter().map(|(name, _)| name));
        contents.extents.retain(|name, _| names.contains(name));
    }

    let restore_one = async |(name, extents): (String, Vec<_>)| {
        let outcome = restore(disk, &root.join(&name), extents).await;
        (name, outcome)
    };
    let outcomes = stream::iter(contents.extents).map(restore_one);
    for (name, outcome) in outcomes.buffered(LOGS_AT_ONCE).collect::<Vec<_>>().await {
        match outcome {
            Ok(ends) => drop(replayed.ends.insert(name, ends)),
            Err(error) if is_not_a_folder(&error) => {}
            Err(error) => drop(replayed.failed.insert(name, error)),
        }
    }
    Ok(replayed)
}

/// Records in a log's identity that a journal may have lost records of it, and had others up to
/// `ends`. A folder that names no topic is left alone, since it isn't trusted anyway.
async fn record_loss<D: Disk>(disk: &D, folder: &Path, ends: &[DurableEnd]) -> Result<(), Error> {
    let stored = match Identity::load(disk, folder).await {
        Err(error) if is_not_a_folder(&error) => return Ok(()),
        loaded => loaded?,
    };
    let summary = checkpoint::load(disk, folder).await?;
    let Some(mut identity) = summary.as_ref().map(Identity::of).or(stored.clone()) else {
        return Ok(());
    };
    let earlier = stored.filter(|it| it.incarnation == identity.incarnation);
    let mut known = earlier.and_then(|it| it.journal_loss).unwrap_or_default();
    known.extend(ends);
    identity.journal_loss = Some(known);
    identity.save(disk, folder).await
}

fn is_not_a_folder(error: &Error) -> bool {
    matches!(error, Error::Io { source, .. } if source.kind() == ErrorKind::NotADirectory)
}
