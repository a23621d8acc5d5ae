//! A small ext4 file system with a journal, on a loop-mounted file of the test's own.
//!
//! It needs root, loop devices and `mkfs.ext4`. Without them a test says that it was skipped and
//! passes, unless `PENSTOCK_TEST_REQUIRE_ROOT=1` makes that a failure. The image is unmounted when
//! it is dropped, which also detaches its loop device, so a broker on it must be dropped first.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use rustix::fs::{major, minor, stat, statvfs, syncfs};
use tempfile::TempDir;

use crate::broker::wait_until;

const IMAGE_BYTES: u64 = 24 << 20;

pub struct Image {
    folder: TempDir,
    mounted: bool,
}

impl Image {
    /// A mounted, empty file system, or `None` if the test is to be skipped.
    pub fn mount_or_skip() -> Option<Image> {
        let cause = match Image::create() {
            Ok(image) => return Some(image),
            Err(cause) => cause,
        };
        assert!(
            std::env::var_os("PENSTOCK_TEST_REQUIRE_ROOT").is_none_or(|value| value != "1"),
            "PENSTOCK_TEST_REQUIRE_ROOT=1, but no image can be mounted: {cause}"
        );
        let test = thread::current();
        let line = format!("skipped {}: {cause}\n", test.name().unwrap_or("a test"));
        // Unlike `eprintln!`, this is not captured, so it shows although the test passes.
        io::stderr().write_all(line.as_bytes()).unwrap();
        None
    }

    fn create() -> Result<Image, String> {
        if !rustix::process::geteuid().is_root() {
            return Err("mounting an image needs root".to_owned());
        }
        let mut image = Image {
            folder: TempDir::new().unwrap(),
            mounted: false,
        };
        fs::create_dir(image.root()).unwrap();
        let file = File::create(image.file()).unwrap();
        file.set_len(IMAGE_BYTES).unwrap();
        // Lazy initialisation would write to the device at times of its own.
        run(Command::new("mkfs.ext4")
            .args(["-q", "-F", "-b", "4096", "-m", "0", "-O", "has_journal"])
            .args(["-E", "lazy_itable_init=0,lazy_journal_init=0"])
            .arg(image.file()))?;
        image.mount()?;
        Ok(image)
    }

    /// Where the file system is mounted.
    pub fn root(&self) -> PathBuf {
        self.folder.path().join("mounted")
    }

    pub fn free_bytes(&self) -> u64 {
        let space = statvfs(self.root()).unwrap();
        space.f_bavail * space.f_frsize
    }

    /// Gives every free block to the file at the path returned.
    pub fn fill(&self) -> PathBuf {
        let path = self.root().join("filler");
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .unwrap();
        wait_until("the disk to fill", || {
            let error = loop {
                if let Err(error) = file.write_all(&[1; 4096]) {
                    break error;
                }
            };
            assert_eq!(error.kind(), ErrorKind::StorageFull);
            // Blocks that were freed or only set aside come back once the journal commits.
            syncfs(&file).unwrap();
            self.free_bytes() == 0
        });
        path
    }

    /// Mounts in this file system's place what has reached its device, without what is only in
    /// the page cache. Whatever wrote to it must be dead.
    pub fn cut_power(&mut self) {
        let copy = self.folder.path().join("copy");
        // A copy that races a write is a state which no power cut leaves.
        wait_until("a copy that no write disturbed", || {
            let before = self.sectors_written_if_idle();
            fs::copy(self.file(), &copy).unwrap();
            before.is_some() && before == self.sectors_written_if_idle()
        });
        // The kernel closes a dead process's ring, and the files in it, in its own time.
        wait_until("the image to unmount", || {
            run(Command::new("umount").arg(self.root())).is_ok()
        });
        self.mounted = false;
        fs::rename(copy, self.file()).unwrap();
        self.mount().unwrap();
    }

    /// Has every later operation on this file system fail with an I/O error.
    pub fn fail(&self) {
        run(Command::new("mount")
            .args(["-o", "remount,abort"])
            .arg(self.root()))
        .unwrap();
    }

    /// Has every write to this file system wait, for as long as the result lives.
    pub fn freeze(&self) -> Frozen {
        run(Command::new("fsfreeze").arg("--freeze").arg(self.root())).unwrap();
        Frozen(self.root())
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("image")
    }

    /// The long commit interval leaves syncs as the only reason to write to the device.
    fn mount(&mut self) -> Result<(), String> {
        run(Command::new("mount")
            .args(["-t", "ext4", "-o", "loop,commit=600"])
            .args([self.file(), self.root()]))?;
        self.mounted = true;
        Ok(())
    }

    fn sectors_written_if_idle(&self) -> Option<u64> {
        let device = stat(self.root()).unwrap().st_dev;
        let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
        let counters = fs::read_to_string(path).unwrap();
        let counters: Vec<_> = counters.split_whitespace().collect();
        let (sectors_written, in_flight) = (counters[6], counters[8]);
        (in_flight == "0").then(|| sectors_written.parse().unwrap())
    }
}

/// It must be dropped before a broker on the image is, since a frozen write can't be killed.
pub struct Frozen(PathBuf);

impl Drop for Frozen {
    fn drop(&mut self) {
        run(Command::new("fsfreeze").arg("--unfreeze").arg(&self.0)).unwrap();
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // A lazy unmount can't be refused as busy, and completes when the last file closes.
        if self.mounted
            && let Err(cause) = run(Command::new("umount").arg("-l").arg(self.root()))
        {
            eprintln!("{cause}");
            assert!(thread::panicking(), "the image is still mounted");
        }
    }
}

fn run(command: &mut Command) -> Result<(), String> {
    let cause = match command.output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(format!(
        "{} failed: {cause}",
        command.get_program().display()
    ))
}
