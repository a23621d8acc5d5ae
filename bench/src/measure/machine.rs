//! What `/proc` says of a process, and of the file system under a folder.

use std::path::Path;
use std::{fs, io};

use crate::error::{During, Error};

/// User and system time of a whole process. The kernel includes threads that have exited, and
/// io_uring's workers, which are threads of the process that owns the ring.
pub(crate) fn cpu_seconds(pid: u32) -> Result<f64, Error> {
    let ticks = from_proc(pid, "stat", cpu_ticks)?;
    Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

pub(crate) fn resident_bytes(pid: u32) -> Result<u64, Error> {
    let pages = from_proc(pid, "statm", |text| text.split(' ').nth(1)?.parse().ok())?;
    Ok(pages * rustix::param::page_size() as u64)
}

fn from_proc(pid: u32, file: &str, parse: fn(&str) -> Option<u64>) -> Result<u64, Error> {
    fs::read(format!("/proc/{pid}/{file}"))
        .and_then(|bytes| {
            parse(&String::from_utf8_lossy(&bytes)).ok_or_else(|| io::ErrorKind::InvalidData.into())
        })
        .during(format_args!("measure process {pid}"))
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // The second field is the process's name, which may itself hold spaces and brackets.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    Some(fields.next()?.parse::<u64>().ok()? + fields.next()?.parse::<u64>().ok()?)
}

pub(crate) struct FileSystem {
    pub(crate) kind: String,
    pub(crate) free_bytes: u64,
}

impl FileSystem {
    pub(crate) fn under(folder: &Path) -> Result<FileSystem, Error> {
        let action = format!("examine the file system of {}", folder.display());
        let folder = folder.canonicalize().during(&action)?;
        let space = rustix::fs::statvfs(&folder).during(&action)?;
        let mounts = fs::read("/proc/self/mounts").during(&action)?;
        let mounts = String::from_utf8_lossy(&mounts);
        Ok(FileSystem {
            kind: mount_kind(&mounts, &folder).unwrap_or("unknown").to_owned(),
            free_bytes: space.f_bavail.saturating_mul(space.f_frsize),
        })
    }

    pub(crate) fn is_memory(&self) -> bool {
        matches!(self.kind.as_str(), "tmpfs" | "ramfs" | "devtmpfs")
    }
}

/// The deepest mount above `folder` counts, and of two on one point the later.
fn mount_kind<'a>(mounts: &'a str, folder: &Path) -> Option<&'a str> {
    let above = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let point = fields.next()?.replace("\\040", " ");
        let kind = fields.next()?;
        folder.starts_with(&point).then_some((point.len(), kind))
    });
    above.max_by_key(|(depth, _)| *depth).map(|(_, kind)| kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_found_behind_any_process_name() {
        let stat = "7 (a) b (c) S 1 7 7 0 -1 4194560 90 0 0 0 120 35 9 9 20 0 3 0";
        assert_eq!(cpu_ticks(stat), Some(155));
    }

    #[test]
    fn the_deepest_and_latest_mount_names_the_file_system() {
        let mounts = "a / ext4 rw 0 0\nb /my\\040data xfs rw 0 0\nc /my\\040data tmpfs rw 0 0\nd /m btrfs rw";
        assert_eq!(mount_kind(mounts, Path::new("/my data/x")), Some("tmpfs"));
        assert_eq!(mount_kind(mounts, Path::new("/my")), Some("ext4"));
    }
}
