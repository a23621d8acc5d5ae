//! The size and the free space of a data folder's file system.

use std::path::Path;

pub(super) struct DiskSpace {
    pub size_bytes: u64,
    pub free_bytes: u64,
}

impl DiskSpace {
    /// Measures the file system under `folder`. On a dead disk this may block for ever.
    pub fn of(folder: &Path) -> Option<DiskSpace> {
        let disk = rustix::fs::statvfs(folder).ok()?;
        Some(DiskSpace {
            size_bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
            free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
        })
    }
}
