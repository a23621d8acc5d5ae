//! Keeps a log closed while only the running journal is sure to have some of its records. Such a
//! log is *pinned*.
//!
//! After a failed sync, the log stays pinned until the next start replays the journal. A failed
//! write, as on a full disk, can be repeated, and each opening of the log tries that.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use uuid::Uuid;

use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::segment::{self, Point};

/// Batches that a segment lacks. All before them are synced.
#[derive(Clone)]
pub(crate) struct Unwritten {
    pub from: Point,
    pub batches: Vec<Bytes>,
}

/// What a stopped log's segments need before they have all that it journaled.
#[derive(Clone)]
pub(crate) enum Remedy {
    Replay,
    Write(Unwritten),
}

/// One store's pinned logs, by incarnation.
#[derive(Default)]
pub(crate) struct PinnedLogs(RefCell<BTreeMap<Uuid, Remedy>>);

impl PinnedLogs {
    pub fn insert(&self, incarnation: Uuid, remedy: Remedy) {
        self.0.borrow_mut().insert(incarnation, remedy);
    }

    /// Unpins a log. Fails unless its segments have, or can now be given, all that was journaled.
    pub async fn release<D: Disk>(
        &self,
        disk: &D,
        folder: &Path,
        incarnation: Uuid,
    ) -> Result<(), Error> {
        let remedy = self.0.borrow().get(&incarnation).cloned();
        let Unwritten { from, batches } = match remedy {
            None => return Ok(()),
            Some(Remedy::Write(unwritten)) => unwritten,
            Some(Remedy::Replay) => {
                return Err(Error::Journal {
                    path: folder.parent().unwrap_or(folder).into(),
                    cause: "it is in use, and has records that failed to sync".to_owned(),
                });
            }
        };
        let path = segment::log_path(folder, from.segment);
        let file = disk.open(&path).await.at("open", &path)?;
        let written = files::write_all(disk, &file, from.position.into(), batches).await;
        written.at("write", &path)?;
        // A sync that fails, or whose outcome is never seen, must not be tried again.
        self.insert(incarnation, Remedy::Replay);
        disk.sync(&file).await.synced(&path)?;
        self.0.borrow_mut().remove(&incarnation);
        Ok(())
    }
}
