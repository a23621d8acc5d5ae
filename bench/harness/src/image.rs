//! A disk that can be filled, hung, failed or robbed of its power: ext4 with a journal, on a
//! loop-mounted file of the caller's own.
//!
//! What has reached the file survives a power cut, whether or not a flush followed it. So this is
//! kinder than a disk with a volatile cache.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, major, minor, stat, statvfs, syncfs};

use crate::error::{During, Error};
use crate::wait::Wait;

/// A file that is written just before each cut and never synced, as proof that the cut bites.
const CANARY: &str = "unsynced";

const WAIT: Wait = Wait {
    patience: Duration::from_secs(120),
    interval: Duration::from_millis(25),
};

/// A mounted file system. Dropping it unmounts it, so a node on it must be dropped first.
#[derive(Debug)]
pub struct Image {
    file: PathBuf,
    root: PathBuf,
}

impl Image {
    /// Mounts a new file system on the empty folder `root`. Its file is sparse, and beside `root`.
    pub fn mount(root: &Path, bytes: u64) -> Result<Image, Error> {
        if !rustix::process::geteuid().is_root() {
            return Err(Error::NeedsRoot("this user is not root".into()));
        }
        let file = root.with_extension("image");
        (File::create_new(&file).and_then(|it| it.set_len(bytes)))
            .during(format_args!("make {}", file.display()))?;
        // Lazy initialisation would write to the device at times of its own.
        run(Command::new("mkfs.ext4")
            .args(["-q", "-F", "-b", "4096", "-m", "0", "-O", "has_journal"])
            .args(["-E", "lazy_itable_init=0,lazy_journal_init=0"])
            .arg(&file))
        .and_then(|()| attach(&file, root))
        .map_err(|cause| Error::NeedsRoot(cause.to_string()))?;
        Ok(Image {
            file,
            root: root.to_owned(),
        })
    }

    /// The room that is left for files.
    pub fn free_bytes(&self) -> Result<u64, Error> {
        let space = statvfs(&self.root).during("measure a disk")?;
        Ok(space.f_bavail * space.f_frsize)
    }

    /// Takes every free block, and gives the file that has them.
    pub fn fill(&self) -> Result<PathBuf, Error> {
        let path = self.root.join("filler");
        let filler = File::options().create(true).append(true).open(&path);
        let filler = filler.during("fill a disk")?;
        WAIT.retry(|| match self.take_free_blocks(&filler)? {
            0 => Ok(()),
            free => Err(io::Error::other(format!("{free} bytes stay free"))),
        })
        .during("fill a disk")?;
        Ok(path)
    }

    /// Has every write wait for as long as the result lives.
    pub fn freeze(&self) -> Result<Frozen, Error> {
        run(Command::new("fsfreeze").arg("-f").arg(&self.root)).during("hang a disk")?;
        Ok(Frozen(self.root.clone()))
    }

    /// Has every later operation fail with an I/O error.
    pub fn fail(&self) -> Result<(), Error> {
        let options = ["-o", "remount,abort"];
        run(Command::new("mount").args(options).arg(&self.root)).during("fail a disk")
    }

    /// Loses what is only in the page cache, on all of them alike. Their writers must be dead.
    pub fn cut_power<'a>(images: impl Iterator<Item = &'a Image> + Clone) -> Result<(), Error> {
        // An unmount takes its time, in which writeback could save the others' records.
        let copied = (images.clone()).try_for_each(|image| WAIT.retry(|| image.copy_at_rest()));
        let cut = copied.and_then(|()| images.into_iter().try_for_each(Image::mount_copy));
        cut.during("cut the power")
    }

    /// Gives the bytes that are free afterwards.
    fn take_free_blocks(&self, mut filler: &File) -> io::Result<u64> {
        let free_bytes = || self.free_bytes().map_err(io::Error::other);
        // This takes the bulk without writing it, and may run out of room before its end.
        let end = filler.metadata()?.len();
        let _ = fallocate(filler, FallocateFlags::empty(), end, free_bytes()?);
        loop {
            match filler.write_all(&[1; 4096]) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::StorageFull => break,
                Err(error) => return Err(error),
            }
        }
        // Blocks that were freed or only set aside come back once the journal commits.
        syncfs(filler)?;
        free_bytes()
    }

    /// A copy that races a write is a state which no power cut leaves.
    fn copy_at_rest(&self) -> io::Result<()> {
        let canary = self.root.join(CANARY);
        // ext4 flushes a file that is written anew over its old self.
        let _ = fs::remove_file(&canary);
        fs::write(canary, CANARY)?;
        let before = self.sectors_written_if_idle();
        run(Command::new("cp")
            .arg("--sparse=always")
            .args([&self.file, &self.file.with_extension("copy")]))?;
        match before.is_some() && before == self.sectors_written_if_idle() {
            true => Ok(()),
            false => Err(io::Error::other("the disk never came to rest")),
        }
    }

    fn mount_copy(&self) -> io::Result<()> {
        // The kernel closes a dead process's ring, and the files in it, in its own time.
        WAIT.retry(|| run(Command::new("umount").arg(&self.root)))?;
        fs::rename(self.file.with_extension("copy"), &self.file)?;
        attach(&self.file, &self.root)?;
        let survivor = fs::read(self.root.join(CANARY));
        let _ = fs::remove_file(self.root.join(CANARY));
        match survivor {
            Ok(bytes) if bytes == CANARY.as_bytes() => Err(io::Error::other(
                "an unsynced write survived, so this machine can't show a loss",
            )),
            _ => Ok(()),
        }
    }

    fn sectors_written_if_idle(&self) -> Option<u64> {
        let device = stat(&self.root).ok()?.st_dev;
        let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
        let counters = fs::read_to_string(path).ok()?;
        let counters = Vec::from_iter(counters.split_whitespace());
        let sectors_written = counters.get(6)?.parse().ok()?;
        let in_flight = *counters.get(8)?;
        (in_flight == "0").then_some(sectors_written)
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

/// A file system that takes no writes. It must be dropped before a node on it is, since a process
/// that waits for a write can't even be killed.
#[derive(Debug)]
pub struct Frozen(PathBuf);

impl Drop for Frozen {
    fn drop(&mut self) {
        if let Err(cause) = run(Command::new("fsfreeze").arg("-u").arg(&self.0)) {
            let _ = writeln!(io::stderr(), "warning: {}: {cause}", self.0.display());
        }
    }
}

/// The long commit interval leaves syncs and writeback as the only writes to the device.
fn attach(file: &Path, root: &Path) -> io::Result<()> {
    run(Command::new("mount")
        .args(["-t", "ext4", "-o", "loop,commit=600"])
        .args([file, root]))
}

fn run(command: &mut Command) -> io::Result<()> {
    // In a group of its own it misses Ctrl-C, which could otherwise leave a mount behind.
    let cause = match command.process_group(0).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    let program = command.get_program().display();
    Err(io::Error::other(format!("{program} failed: {cause}")))
}
