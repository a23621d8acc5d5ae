//! Measurements with no broker and no network: of a disk, and of the engine on it.

mod back_end;
mod disk;
mod drive;
mod engine;
mod load;
pub(crate) mod probe;

use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use crate::error::{During, Error};
use crate::measure::FileSystem;
use crate::report::{FORMAT_VERSION, Origin};
use crate::workload::within;

pub use back_end::BackEnd;
pub use disk::DiskReport;
pub use engine::EngineReport;
pub use load::EngineLoad;

/// What was measured, and where. It opens both the table and the JSON.
#[derive(Debug, Serialize)]
struct Heading {
    version: u32,
    kind: &'static str,
    origin: Origin,
    dir: String,
    file_system: String,
    warnings: Vec<String>,
}

impl Heading {
    fn new(kind: &'static str, origin: Origin, folder: &Path) -> Result<Heading, Error> {
        let file_system = FileSystem::under(folder)?;
        let folder = std::path::absolute(folder).during("find the current folder")?;
        Ok(Heading {
            version: FORMAT_VERSION,
            kind,
            origin,
            dir: folder.display().to_string(),
            warnings: Vec::from_iter(file_system.caveat(&folder)),
            file_system: file_system.kind,
        })
    }
}

impl Display for Heading {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.origin)?;
        writeln!(f, "Folder:  {} ({})", self.dir, self.file_system)
    }
}

fn check_limits(duration: Duration, max_disk: u64) -> Result<(), Error> {
    let (shortest, longest) = (Duration::from_millis(10), Duration::from_hours(24));
    within("--duration", duration, shortest, longest)?;
    within("--max-disk", max_disk, 1 << 20, 1 << 60)
}
