//! Checks the data folders: whether a start would accept them, their file systems, and free space.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use penstock_config::Config;
use penstock_data_dir::{DataDir, Preflight, nearest_existing};
use penstock_engine::offline::Journal;
use penstock_metadata::NodeId;
use penstock_quorum::Controller;
use rustix::fs::Access;

use super::finding::Finding;

const FOLDER: &str = "folder";
const FILE_SYSTEM: &str = "file-system";
const OWNERSHIP: &str = "run as the user that owns the data, or `chown -R` the folder to this one";

pub(super) fn check(config: &Config, shards: usize) -> Vec<Finding> {
    let mut findings = contents(config);
    for listed in &config.log_dirs {
        // `contents` has already reported a folder that can't be reached.
        let Ok(existing) = nearest_existing(listed) else {
            continue;
        };
        findings.push(match Mount::under(&existing) {
            Some(mount) => mount.judge(listed),
            None => {
                let found = format!("/proc doesn't say what {} is on", listed.display());
                Finding::warning(FILE_SYSTEM, found)
            }
        });
        findings.extend(free_space(config, shards, listed, &existing));
    }
    findings
}

fn contents(config: &Config) -> Vec<Finding> {
    let preflight = match Preflight::of(&config.log_dirs, NodeId(config.node_id)) {
        Ok(preflight) => preflight,
        Err(error) => {
            let advice = error.advice();
            let mut finding = Finding::problem(FOLDER, error);
            finding.advice = advice.map(str::to_owned);
            return vec![finding];
        }
    };
    if let Some(first) = &preflight.first {
        if let Some(file) = unwritable(&first.metadata_log().with_file_name(""), 1) {
            let found = format!("this user can't write {}", file.display());
            return vec![Finding::problem(FOLDER, found).advise(OWNERSHIP)];
        }
        if let Err(error) = Controller::check_storage(first, config) {
            return vec![Finding::problem(FOLDER, error)];
        }
    }
    let new = preflight.new.iter().map(|path| {
        let found = format!("{} is new, and can be set up", path.display());
        Finding::fine(FOLDER, found)
    });
    let missing = preflight.missing.iter().map(|path| {
        let path = path.display();
        let found = format!("{path} is missing, so its replicas would be offline");
        Finding::warning(FOLDER, found).advise("mount it and list it in log.dirs, or give it up")
    });
    let used = preflight.used.iter().map(|path| in_use(path));
    used.chain(new).chain(missing).collect()
}

/// Checks a folder that already has data. Nothing found here stops a start: the partitions that it
/// affects stay offline.
fn in_use(folder: &Path) -> Finding {
    if let Some(file) = unwritable(folder, 2) {
        let found = format!("this user can't write {}", file.display());
        return Finding::warning(FOLDER, found).advise(OWNERSHIP);
    }
    let journals = match Journal::find(folder) {
        Ok(journals) => journals,
        Err(error) => return Finding::warning(FOLDER, error),
    };
    if let Some(damaged) = journals.iter().find(|journal| journal.damage.is_some()) {
        let path = damaged.path.display();
        let found =
            format!("{path} is damaged, so partitions without a sound peer may lack records");
        return Finding::warning(FOLDER, found)
            .advise("the start replays what is sound in it, as `penstock log repair` does");
    }
    let replay = match journals.is_empty() {
        true => "",
        false => ", with a journal that the start will replay",
    };
    let folder = folder.display();
    let found = format!("{folder} is this node's, unlocked and in a known format{replay}");
    Finding::fine(FOLDER, found)
}

/// The first of `path` and what is up to `depth` levels below it that this user can't write.
fn unwritable(path: &Path, depth: u8) -> Option<PathBuf> {
    // A file system's root has a `lost+found`, which only the superuser may enter.
    if path.ends_with("lost+found") {
        return None;
    }
    let access = rustix::fs::access(path, Access::READ_OK | Access::WRITE_OK);
    if access.is_err_and(|errno| errno != rustix::io::Errno::NOENT) {
        return Some(path.to_owned());
    }
    let depth = depth.checked_sub(1)?;
    let mut entries = fs::read_dir(path).ok()?.flatten();
    entries.find_map(|entry| unwritable(&entry.path(), depth))
}

fn free_space(config: &Config, shards: usize, listed: &Path, existing: &Path) -> Option<Finding> {
    const CHECK: &str = "room";
    // Some file systems report no size at all.
    let space = rustix::fs::statvfs(existing).ok();
    let space = space.filter(|space| space.f_blocks > 0)?;
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    let found = format!("{} has {} MiB free", listed.display(), free >> 20);
    let reserve = config.disk_reserved_bytes;
    let journals = config.journal_bytes * shards as u64;
    let is_new = !DataDir::exists(listed);
    let finding = if is_new && free == 0 {
        Finding::problem(CHECK, format!("{found}, too little to set it up"))
    } else if shards > 0 && free < reserve {
        let found = format!("{found}, under log.dir.reserved.bytes: every produce would fail");
        Finding::warning(CHECK, found)
    } else if shards > 0 && free - reserve < journals {
        let found = format!("{found}, which log.dir.reserved.bytes and the journals can use up");
        Finding::warning(CHECK, found)
    } else {
        return Some(Finding::fine(CHECK, found));
    };
    Some(finding.advise("free some space, or give log.dirs a larger disk"))
}

/// A line of `/proc/self/mountinfo`.
struct Mount {
    kind: String,
    options: String,
}

impl Mount {
    fn under(path: &Path) -> Option<Mount> {
        let flags = rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, rustix::fs::Mode::empty()).ok()?);
        let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
        let id = about.lines().find_map(|it| it.strip_prefix("mnt_id:"))?;
        let mounts = fs::read("/proc/self/mountinfo").ok()?;
        Mount::find(&String::from_utf8_lossy(&mounts), id.trim())
    }

    fn find(mounts: &str, id: &str) -> Option<Mount> {
        let line = mounts.lines().find(|it| it.split(' ').next() == Some(id))?;
        let mut fields = line.split_once(" - ")?.1.split(' ').map(str::to_owned);
        Some(Mount {
            kind: fields.next()?,
            options: fields.nth(1)?,
        })
    }

    fn judge(&self, folder: &Path) -> Finding {
        const LOCAL: &str = "give log.dirs a folder on a local disk, such as one with ext4 or XFS";
        const VOLUME: &str = "mount a volume there";
        let has = |names: &[&str]| self.options.split(',').any(|it| names.contains(&it));
        let on = format!("{} is on {}", folder.display(), self.kind);
        let problem = |why| Finding::problem(FILE_SYSTEM, format!("{on}, {why}"));
        let warning = |why| Finding::warning(FILE_SYSTEM, format!("{on}, {why}"));
        match self.kind.split('.').next().unwrap_or_default() {
            "tmpfs" | "ramfs" | "devtmpfs" | "rootfs" => {
                problem("which is memory: a restart of the machine loses everything").advise(LOCAL)
            }
            "overlay" if has(&["volatile", "fsync=volatile"]) => {
                problem("mounted to ignore syncs").advise(VOLUME)
            }
            "overlay" => warning("so it goes when its container does").advise(VOLUME),
            "nfs" | "nfs4" | "cifs" | "smb3" | "9p" | "ceph" | "lustre" | "virtiofs" | "fuse"
            | "fuseblk" => {
                warning("where syncs and the lock are only as good as its server").advise(LOCAL)
            }
            _ if has(&["nobarrier", "barrier=0"]) => {
                warning("mounted so that a sync doesn't flush the disk's cache")
                    .advise("mount it with barriers, unless that cache outlasts a power cut")
            }
            _ => Finding::fine(FILE_SYSTEM, on),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::finding::Severity::*;
    use super::*;

    #[test]
    fn a_file_system_is_judged_by_its_kind_and_options() {
        let mounts = "\
            1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw,errors=remount-ro\n\
            12 1 8:2 / /a\\040-\\040b rw - ext4 /dev/sda2 rw,nobarrier\n\
            13 1 0:3 / /c rw - nfs4 files.example:/c rw,vers=4.2\n\
            14 1 0:4 / /d rw - fuse.sshfs files.example:/d rw\n\
            15 1 0:5 / /e rw - overlay overlay rw,lowerdir=/volatile\n\
            16 1 0:6 / /f rw - overlay overlay rw,lowerdir=/l,fsync=volatile\n\
            17 1 0:7 / /g rw - tmpfs  rw";
        let judged = ["1", "12", "13", "14", "15", "16", "17"]
            .map(|id| Mount::find(mounts, id).unwrap().judge(Path::new("data")));
        assert_eq!(
            judged.map(|finding| finding.severity),
            [Fine, Warning, Warning, Warning, Warning, Problem, Problem]
        );
        assert!(Mount::find(mounts, "2").is_none());
    }
}
