//! A disk whose power can be cut: ext4 with a journal, on a loop-mounted file of the lab's own.
//!
//! What has reached the file survives, whether or not a flush followed it. So this is kinder than a
//! disk with a volatile cache.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, major, minor, stat, statvfs};

use crate::error::{During, Error};

/// A file that is written just before each cut and never synced, as proof that the cut bites.
const CANARY: &str = "unsynced";
const ATTEMPTS: usize = 200;

pub(crate) struct Image {
    bytes: u64,
    file: PathBuf,
    root: PathBuf,
}

impl Image {
    /// Mounts a new file system on the empty folder `root`. Its file is sparse.
    pub fn mount(root: &Path, bytes: u64) -> Result<Image, Error> {
        if !rustix::process::geteuid().is_root() {
            return Err(Error::NeedsRoot("this user is not root".into()));
        }
        let file = root.with_extension("image");
        (File::create_new(&file).and_then(|it| it.set_len(bytes)))
            .during(format_args!("make {}", file.display()))?;
        // Lazy initialisation would write to the device at times of its own.
        let eager = "lazy_itable_init=0,lazy_journal_init=0";
        run(Command::new("mkfs.ext4")
            .args(["-q", "-F", "-m", "0", "-O", "has_journal", "-E", eager])
            .arg(&file))
        .and_then(|()| attach(&file, root))
        .map_err(Error::NeedsRoot)?;
        Ok(Image {
            bytes,
            file,
            root: root.to_owned(),
        })
    }

    /// Loses what is only in the page cache, on all of them alike. Their writers must be dead.
    pub fn cut_power<'a>(images: impl Iterator<Item = &'a Image> + Clone) -> Result<(), Error> {
        // An unmount takes its time, in which writeback could save the others' records.
        let copied = (images.clone()).try_for_each(|image| persist(|| image.copy_at_rest()));
        let cut = copied.and_then(|()| images.into_iter().try_for_each(Image::mount_copy));
        cut.map_err(io::Error::other).during("cut the power")
    }

    /// A copy that races a write is a state which no power cut leaves.
    fn copy_at_rest(&self) -> Result<(), String> {
        let canary = self.root.join(CANARY);
        // ext4 flushes a file that is written anew over its old self.
        let _ = fs::remove_file(&canary);
        fs::write(canary, CANARY).map_err(|cause| cause.to_string())?;
        let (before, copy) = (self.writes_if_idle(), self.file.with_extension("copy"));
        run(Command::new("cp")
            .arg("--sparse=always")
            .args([&self.file, &copy]))?;
        let is_sound = before.is_some() && before == self.writes_if_idle();
        is_sound
            .then_some(())
            .ok_or("the disk never came to rest".to_owned())
    }

    fn mount_copy(&self) -> Result<(), String> {
        // The kernel closes a dead process's ring, and the files in it, in its own time.
        persist(|| run(Command::new("umount").arg(&self.root)))?;
        fs::rename(self.file.with_extension("copy"), &self.file).map_err(|it| it.to_string())?;
        attach(&self.file, &self.root)?;
        let survivor = fs::read(self.root.join(CANARY));
        let _ = fs::remove_file(self.root.join(CANARY));
        match survivor {
            Ok(bytes) if bytes == CANARY.as_bytes() => {
                Err("an unsynced write survived, so this machine can't show a loss".to_owned())
            }
            _ => Ok(()),
        }
    }

    /// Takes every free block, and gives the file that has them.
    pub fn fill(&self) -> Result<PathBuf, Error> {
        let path = self.root.join("filler");
        let filler = File::create(&path).during("fill a disk")?;
        let _ = fallocate(&filler, FallocateFlags::empty(), 0, self.bytes);
        match statvfs(&self.root).during("measure a disk")?.f_bavail {
            ..256 => Ok(path),
            free => Err(Error::Broker(format!(
                "a full disk still has {free} free blocks"
            ))),
        }
    }

    /// Has every write wait for as long as the result lives.
    pub fn freeze(&self) -> Result<Frozen, Error> {
        let frozen = run(Command::new("fsfreeze").arg("-f").arg(&self.root));
        frozen.map_err(io::Error::other).during("hang a disk")?;
        Ok(Frozen(self.root.clone()))
    }

    fn writes_if_idle(&self) -> Option<String> {
        let device = stat(&self.root).ok()?.st_dev;
        let counters = fs::read_to_string(format!(
            "/sys/dev/block/{}:{}/stat",
            major(device),
            minor(device)
        ))
        .ok()?;
        let counters = Vec::from_iter(counters.split_whitespace());
        let (sectors_written, in_flight) = (counters.get(6)?, counters.get(8)?);
        (*in_flight == "0").then(|| sectors_written.to_string())
    }
}

/// A file system that takes no writes. A process that waits for one can't even be killed.
pub(crate) struct Frozen(PathBuf);

impl Drop for Frozen {
    fn drop(&mut self) {
        if let Err(cause) = run(Command::new("fsfreeze").arg("-u").arg(&self.0)) {
            let _ = writeln!(io::stderr(), "warning: {}: {cause}", self.0.display());
        }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // A lazy unmount can't be refused as busy, and completes when the last file closes.
        if let Err(cause) = run(Command::new("umount").arg("-l").arg(&self.root)) {
            let _ = writeln!(io::stderr(), "warning: {}: {cause}", self.root.display());
        }
    }
}

/// The long commit interval leaves syncs and writeback as the only writes to the device.
fn attach(file: &Path, root: &Path) -> Result<(), String> {
    run(Command::new("mount")
        .args(["-t", "ext4", "-o", "loop,commit=600"])
        .args([file, root]))
}

fn persist(attempt: impl Fn() -> Result<(), String>) -> Result<(), String> {
    (1..ATTEMPTS).fold(attempt(), |outcome, _| {
        outcome.or_else(|_| {
            thread::sleep(Duration::from_millis(50));
            attempt()
        })
    })
}

fn run(command: &mut Command) -> Result<(), String> {
    // In a group of its own it misses Ctrl-C, which could otherwise leave a mount behind.
    let cause = match command.process_group(0).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(format!(
        "{} failed: {cause}",
        command.get_program().display()
    ))
}
