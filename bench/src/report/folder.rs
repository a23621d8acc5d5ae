//! The folder in which results are saved as they come.
//!
//! Each file is replaced by a rename, so a lab that is killed leaves every one whole.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::error::{During, Error};

#[derive(Debug)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    /// Makes the folder if need be, and finds out now whether it can be written.
    pub(crate) fn open(path: &Path) -> Result<Folder, Error> {
        fs::create_dir_all(path)
            .and_then(|()| tempfile::tempfile_in(path))
            .during(format_args!("save results in {}", path.display()))?;
        Ok(Folder(path.to_owned()))
    }

    pub(crate) fn save(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<(), Error> {
        let (path, partial) = (self.0.join(name), self.0.join(format!(".{name}.partial")));
        fs::write(&partial, contents)
            .and_then(|()| fs::rename(&partial, &path))
            .during(format_args!("write {}", path.display()))
    }

    pub(crate) fn save_json(&self, results: &impl Serialize) -> Result<(), Error> {
        let json = serde_json::to_string_pretty(results).during("encode the results")?;
        self.save("results.json", json + "\n")
    }
}
