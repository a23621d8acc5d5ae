//! The file in which the sound batches of a torn tail are kept for an operator.

use std::path::Path;

use bytes::Bytes;

use crate::disk::{Disk, files};
use crate::error::{At, Error};
use crate::format::Batch;
use crate::space::Space;

const WRITE_BYTES: usize = 1 << 20;
/// How long the sound batches of a torn tail are kept for an operator.
const CUT_KEPT_MS: i64 = 7 * 24 * 60 * 60 * 1000;

/// Whether a file of a torn tail's batches, whose name ends in `<time>.cut`, is old enough to go.
pub(super) fn has_cut_expired(extension: &str, now_ms: i64) -> bool {
    let cut_ms = extension.split('.').next().and_then(|it| it.parse().ok());
    cut_ms.is_some_and(|cut_ms| now_ms.saturating_sub(cut_ms) > CUT_KEPT_MS)
}

/// A file of batches, which is made when there is a first one to write.
pub(super) struct CutFile<'a, D: Disk> {
    pub disk: &'a D,
    pub space: &'a Space,
    pub path: &'a Path,
    pub file: Option<D::File>,
    pub written_bytes: u64,
    pub unwritten: Vec<u8>,
}

impl<D: Disk> CutFile<'_, D> {
    pub async fn push(&mut self, batch: &Batch) -> Result<(), Error> {
        let (header, records) = batch.parts();
        self.unwritten.extend_from_slice(header);
        self.unwritten.extend_from_slice(records);
        if self.unwritten.len() >= WRITE_BYTES {
            self.write_out().await?;
        }
        Ok(())
    }

    pub async fn write_out(&mut self) -> Result<(), Error> {
        let bytes = Bytes::from(std::mem::take(&mut self.unwritten));
        if bytes.is_empty() {
            return Ok(());
        }
        let file = match self.file.take() {
            Some(file) => file,
            None => self.disk.create(self.path).await.at("create", self.path)?,
        };
        let file = self.file.insert(file);
        let position = self.written_bytes;
        let size = bytes.len();
        if !self.space.take(size, false) {
            return Err(std::io::ErrorKind::StorageFull.into()).at("write", self.path);
        }
        self.written_bytes += size as u64;
        let written = files::write_all(self.disk, file, position, vec![bytes]).await;
        self.space.clear_unwritten(size);
        written.at("write", self.path)
    }
}
