//! What `/proc` says of a process, and of the file system under a folder.

use std::path::Path;
use std::{fs, io};

use rustix::time::{ClockId, clock_gettime};

use crate::error::{During, Error};
use crate::sys;

/// User and system time of a whole process. The kernel includes threads that have exited, and
/// io_uring's workers, which are threads of the process that owns the ring.
pub(crate) fn cpu_seconds(pid: u32) -> Result<f64, Error> {
    let time = sys::process_cpu_time(pid).during(format_args!("measure process {pid}"))?;
    Ok(time.as_secs_f64())
}

pub(crate) fn resident_bytes(pid: u32) -> Result<u64, Error> {
    let pages = from_proc(pid, "statm", |text| text.split(' ').nth(1)?.parse().ok())?;
    Ok(pages * rustix::param::page_size() as u64)
}

/// What a process has had read from a disk, rather than from the page cache.
pub(crate) fn bytes_read_from_disk(pid: u32) -> Result<u64, Error> {
    from_proc(pid, "io", |text| field(text, "read_bytes:")?.parse().ok())
}

/// The CPU time of the compiler threads of those of these processes that are JVMs.
pub(crate) fn compiler_seconds(pids: &[u32]) -> f64 {
    let each = pids
        .iter()
        .map(|&pid| threads_cpu_seconds(pid, "CompilerThre"));
    each.sum()
}

/// How long the average CPU has been kept waiting by a hypervisor. Zero if the kernel doesn't say.
pub(crate) fn stolen_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    stolen_ticks(&stat).unwrap_or(0.0) / rustix::param::clock_ticks_per_second() as f64
}

/// `/proc/stat` has a line of totals, whose eighth number is the steal time, and one for each CPU.
fn stolen_ticks(stat: &str) -> Option<f64> {
    let mut lines = stat.lines().filter(|line| line.starts_with("cpu"));
    let ticks: u64 = lines.next()?.split_whitespace().nth(8)?.parse().ok()?;
    Some(ticks as f64 / lines.count().max(1) as f64)
}

/// The CPU time of the live threads of a process that have `name` in theirs.
fn threads_cpu_seconds(pid: u32, name: &str) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let ran_ns = threads.filter_map(|thread| {
        let read = |file| fs::read_to_string(thread.path().join(file)).ok();
        read("comm").filter(|found| found.contains(name))?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    });
    ran_ns.sum::<u64>() as f64 / 1e9
}

fn from_proc(pid: u32, file: &str, parse: fn(&str) -> Option<u64>) -> Result<u64, Error> {
    fs::read(format!("/proc/{pid}/{file}"))
        .and_then(|bytes| {
            parse(&String::from_utf8_lossy(&bytes)).ok_or_else(|| io::ErrorKind::InvalidData.into())
        })
        .during(format_args!("measure process {pid}"))
}

/// The first word after `name` in a file of `name: value` lines.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()
}

/// How long the calling thread has run or waited for a core. The rest of its time it was idle.
pub(crate) fn thread_busy_ns() -> u64 {
    let scheduled = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let waited_ns = scheduled.split(' ').nth(1).and_then(|ns| ns.parse().ok());
    let ran = clock_gettime(ClockId::ThreadCPUTime);
    ran.tv_sec as u64 * 1_000_000_000 + ran.tv_nsec as u64 + waited_ns.unwrap_or(0)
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

    /// Why figures from `folder`, which is on this file system, would mislead.
    pub(crate) fn caveat(&self, folder: &Path) -> Option<String> {
        let (folder, kind) = (folder.display(), &self.kind);
        self.is_memory().then(|| {
            format!(
                "{folder} is on {kind}, where fsync is free: give --dir a folder on a real disk"
            )
        })
    }

    /// The `wanted` bytes, or half the free space. Some file systems report no size at all.
    pub(crate) fn budget(&self, wanted: u64) -> u64 {
        match self.free_bytes {
            0 => wanted,
            free => wanted.min(free / 2),
        }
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
    fn steal_time_is_that_of_the_average_cpu() {
        let stat = "cpu  1 2 3 4 5 6 7 80 9 10\ncpu0 1\ncpu1 1\nintr 5\n";
        assert_eq!(stolen_ticks(stat), Some(40.0));
        assert_eq!(stolen_ticks("cpu  1 2 3 4\n"), None);
    }

    #[test]
    fn the_deepest_and_latest_mount_names_the_file_system() {
        let mounts = "a / ext4 rw 0 0\nb /my\\040data xfs rw 0 0\nc /my\\040data tmpfs rw 0 0\nd /m btrfs rw";
        assert_eq!(mount_kind(mounts, Path::new("/my data/x")), Some("tmpfs"));
        assert_eq!(mount_kind(mounts, Path::new("/my")), Some("ext4"));
    }
}
