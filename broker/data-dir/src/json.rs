//! Reads and durably writes a data folder's JSON files, each of which has a version.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Problem;
use crate::files::replace_file;
use crate::format::{FORMAT_VERSION, IDENTITY, Identity};

/// `None` if there is no such file. The version is read first, so that a file of a later format is
/// not reported as damaged.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Problem> {
    #[derive(Deserialize)]
    struct AnyFormat {
        version: u32,
    }
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    let damaged = |error| Problem::Damaged(path.to_owned(), error);
    let any: AnyFormat = serde_json::from_slice(&bytes).map_err(damaged)?;
    match any.version {
        1..=FORMAT_VERSION => serde_json::from_slice(&bytes).map(Some).map_err(damaged),
        other => Err(Problem::Version(other)),
    }
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let text = serde_json::to_string_pretty(value)? + "\n";
    replace_file(path, |mut file| file.write_all(text.as_bytes())).map(drop)
}

impl Identity {
    /// Raises the stored version. Without room for that the folder opens all the same, since each
    /// file in it has a version of its own.
    pub(crate) fn upgraded(mut self, folder: &Path) -> Result<Identity, Problem> {
        if std::mem::replace(&mut self.version, FORMAT_VERSION) == FORMAT_VERSION {
            return Ok(self);
        }
        match write_json(&folder.join(IDENTITY), &self) {
            Err(error) if error.kind() != io::ErrorKind::StorageFull => {
                Err(Problem::Unwritable(error))
            }
            _ => Ok(self),
        }
    }

    pub(crate) fn write(self, folder: &Path) -> Result<Identity, Problem> {
        write_json(&folder.join(IDENTITY), &self).map_err(Problem::Unwritable)?;
        Ok(self)
    }
}
