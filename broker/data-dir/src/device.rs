//! The kernel's counts of a device's completed I/O, which tell a slow disk from a hung one.

use std::path::{Path, PathBuf};

use rustix::fs::{major, minor, stat};

/// The block device under a folder.
pub struct Device {
    counters: PathBuf,
}

#[derive(Clone, Copy)]
pub struct Sectors {
    pub read: u64,
    pub written: u64,
}

impl Device {
    /// It may wait for the disk.
    pub fn under(folder: &Path) -> Option<Device> {
        let device = stat(folder).ok()?.st_dev;
        let counters = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device)).into();
        Some(Device { counters })
    }

    /// `None` for a file system without one device of its own, such as Btrfs or NFS. The kernel
    /// answers from memory, so this doesn't block.
    pub fn sectors(&self) -> Option<Sectors> {
        const READ: usize = 2;
        const WRITTEN: usize = 6;
        let text = std::fs::read_to_string(&self.counters).ok()?;
        let field = |at| text.split_whitespace().nth(at)?.parse().ok();
        Some(Sectors {
            read: field(READ)?,
            written: field(WRITTEN)?,
        })
    }
}
