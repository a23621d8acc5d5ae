//! The file `identity`, which names a partition folder's topic when the checkpoint is lost.
//!
//! It repeats the checkpoint's topic id and incarnation, and is brought up to date whenever the log
//! opens, before any append. A replay that finds a damaged journal also records that here, for the
//! log's next opening.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::checkpoint::{self, Summary, hint};
use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::segment::{self, LOG_EXTENSION, Segment};
use crate::side_file::{SideFile, Unreadable};
use crate::{LeaderEpoch, Offset};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub topic_id: Uuid,
    pub incarnation: Uuid,
    /// Set if a damaged journal may have had records of this log.
    pub journal_loss: Option<BTreeSet<DurableEnd>>,
}

/// The end of a run of batches that a journal's replay gave a log. All before it was durable, so a
/// fault there is damage and not a torn tail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DurableEnd {
    pub position: Position,
    pub offset: Offset,
    pub epoch: LeaderEpoch,
}

/// A place in a log's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub segment: Offset,
    pub byte: u32,
}

impl SideFile for Identity {
    const KIND: [u8; 4] = *b"PSID";
    const VERSION: u32 = 1;
}

/// What the folder of a log that isn't open holds. See [`Store::inspect`](crate::Store::inspect).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// No folder, or one with neither a checkpoint nor a segment.
    Nothing,
    /// Segments, and no file that names their topic.
    Unidentified {
        /// Whether they are the empty log that starts at offset 0.
        is_empty: bool,
    },
    /// A log whose topic is known.
    Log {
        /// The id of the log's topic.
        topic_id: Uuid,
        /// Whether synced records may be missing unnoticed, because the checkpoint is lost, a
        /// journal was damaged, or the newest segment is shorter than a hint says.
        may_lack_records: bool,
    },
}

impl Identity {
    pub fn of(summary: &Summary) -> Identity {
        Identity {
            topic_id: summary.topic_id,
            incarnation: summary.incarnation,
            journal_loss: None,
        }
    }

    pub fn path(folder: &Path) -> PathBuf {
        folder.join("identity")
    }

    /// The folder's identity, or `None` if the file is missing or damaged.
    pub async fn load<D: Disk>(disk: &D, folder: &Path) -> Result<Option<Identity>, Error> {
        let path = Identity::path(folder);
        match (files::load(disk, &path).await?).map(|bytes| Identity::decode(&bytes)) {
            Some(Ok(identity)) => Ok(Some(identity)),
            Some(Err(Unreadable::Version(version))) => Err(Error::NewerFormat { path, version }),
            _ => Ok(None),
        }
    }

    pub async fn save<D: Disk>(&self, disk: &D, folder: &Path) -> Result<(), Error> {
        files::replace(disk, &Identity::path(folder), self.encode()).await?;
        disk.sync_folder(folder).await.synced(folder)
    }

    /// Saves the identity of a log that is opening. A full disk needn't keep the log closed, since
    /// the checkpoint says the same, but an outdated file would have the wrong entries replayed.
    pub async fn refresh<D: Disk>(&self, disk: &D, folder: &Path) -> Result<(), Error> {
        match self.save(disk, folder).await {
            Err(error) if error.is_shortage() => {
                tracing::warn!(path = %folder.display(), "no identity written: {error}");
                files::remove(disk, &Identity::path(folder)).await?;
                disk.sync_folder(folder).await.synced(folder)
            }
            saved => saved,
        }
    }
}

pub(crate) async fn inspect<D: Disk>(disk: &D, folder: &Path) -> Result<Contents, Error> {
    let identity = Identity::load(disk, folder).await?;
    if let Some(summary) = checkpoint::load(disk, folder).await? {
        let has_lost_end = match hint::load_or_warn(disk, folder, &summary).await {
            Some(hinted) => is_short(disk, folder, hinted.active()).await?,
            None => false,
        };
        return Ok(Contents::Log {
            topic_id: summary.topic_id,
            may_lack_records: has_lost_end || identity.is_some_and(|it| it.journal_loss.is_some()),
        });
    }
    let segments = list_segments(disk, folder).await?;
    Ok(match identity {
        _ if segments.is_empty() => Contents::Nothing,
        Some(identity) => Contents::Log {
            topic_id: identity.topic_id,
            may_lack_records: true,
        },
        None => Contents::Unidentified {
            is_empty: segments == [(Offset(0), 0)],
        },
    })
}

/// Whether a segment's file is missing, or has fewer bytes than it should.
pub(crate) async fn is_short<D: Disk>(
    disk: &D,
    folder: &Path,
    segment: &Segment,
) -> Result<bool, Error> {
    let mut files = list_segments(disk, folder).await?.into_iter();
    Ok(!files.any(|(base, size)| base == segment.base && size >= segment.size.into()))
}

/// The base offset and size of each segment's file, in any order.
pub(crate) async fn list_segments<D: Disk>(
    disk: &D,
    folder: &Path,
) -> Result<Vec<(Offset, u64)>, Error> {
    let entries = match disk.list(folder).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listed => listed.at("list", folder)?,
    };
    let segment = |(name, size): (String, u64)| match segment::parse_name(&name)? {
        (base, LOG_EXTENSION) => Some((base, size)),
        _ => None,
    };
    Ok(entries.into_iter().filter_map(segment).collect())
}
