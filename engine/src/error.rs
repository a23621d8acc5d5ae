//! What can go wrong with a log's files.

use std::io;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::Offset;
use crate::segment::{self, Damage};

/// Why a log couldn't be opened or read, or has stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    /// An operation on a file failed.
    #[error("can't {action} {}: {source}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    /// A sync failed, so data that was written may be gone.
    #[error("can't sync {}: {source}", path.display())]
    Sync { path: PathBuf, source: io::Error },
    /// Data that was synced is no longer as it was written. Nothing has been truncated.
    #[error("{} is damaged at byte {position}: {cause}", path.display())]
    Damaged {
        path: PathBuf,
        position: u64,
        cause: String,
    },
    /// The read starts in a [damaged range](crate::Damage). The rest of the log can be read.
    #[error("offsets {from} to {} have no sound copy on this replica", *until + -1)]
    Corrupt { from: Offset, until: Offset },
    /// A later release wrote the file.
    #[error("{} has format version {version}, which this release can't read", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
    /// The folder holds a partition of another topic with the same name.
    #[error("{} belongs to another topic, with id {topic_id}", path.display())]
    OtherTopic { path: PathBuf, topic_id: Uuid },
    /// The log may have records in a journal that can't be replayed before the next start.
    #[error("the journal in {} can't be replayed: {cause}", path.display())]
    Journal { path: PathBuf, cause: String },
    /// A journal is damaged, so the log may lack records that were synced, and that couldn't be
    /// noted in its folder. The next start tries again.
    #[error("the log may lack records: {cause}")]
    JournalDamaged { cause: String },
    /// The offset is below the log start offset or above the log end offset.
    #[error("the offset is outside the log")]
    OutOfRange,
    /// The log has failed or been closed.
    #[error("the log has stopped")]
    Stopped,
}

impl Error {
    /// Whether the machine ran out of disk space or descriptors, and nothing written was lost.
    /// Opening the log again will work once there is room.
    pub fn is_shortage(&self) -> bool {
        let Error::Io { source, .. } = self else {
            return false;
        };
        matches!(
            source.kind(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
        ) || lacks_descriptors(source)
    }

    pub(crate) fn corrupt(range: &Damage) -> Error {
        let from = range.from;
        let until = range.until;
        Error::Corrupt { from, until }
    }

    pub(crate) fn is_damage(&self) -> bool {
        matches!(self, Error::Damaged { .. })
    }

    /// Whether the disk failed a read, as it does for a bad sector.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(self, Error::Io { action: "read", source, .. } if source.raw_os_error() == Some(libc::EIO))
    }

    pub(crate) fn unreadable_as_damage(self) -> Error {
        match self {
            Error::Io { ref path, .. } if self.is_unreadable() => Error::Damaged {
                path: path.clone(),
                position: 0,
                cause: self.to_string(),
            },
            other => other,
        }
    }

    /// The base offset of the segment whose file the error is about.
    pub(crate) fn segment(&self) -> Option<Offset> {
        let (Error::Damaged { path, .. } | Error::Io { path, .. }) = self else {
            return None;
        };
        let (base, extension) = segment::parse_name(path.file_name()?.to_str()?)?;
        (extension == segment::LOG_EXTENSION).then_some(base)
    }
}

fn lacks_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, Error>;
    fn synced(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|source| Error::Io {
            action,
            path: path.to_owned(),
            source,
        })
    }

    fn synced(self, path: &Path) -> Result<T, Error> {
        // Syncing a folder opens it first. Running out of descriptors there is not a failed sync.
        if self.as_ref().is_err_and(lacks_descriptors) {
            return self.at("open", path);
        }
        self.map_err(|source| Error::Sync {
            path: path.to_owned(),
            source,
        })
    }
}
