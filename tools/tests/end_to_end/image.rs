//! A small disk image in a temporary folder, for a test that is skipped where none can be mounted.
//!
//! A broker on the image must be dropped before the image is.

use std::path::PathBuf;
use std::{fs, iter, thread};

use penstock_harness::testing::skip_for_lack_of_root;
use penstock_harness::{self as harness, Frozen};
use tempfile::TempDir;

const IMAGE_BYTES: u64 = 24 << 20;

/// Each method is that of [`harness::Image`], and fails the test on an error.
pub struct Image {
    // It is unmounted before its mount point goes.
    image: harness::Image,
    mount_point: MountPoint,
}

impl Image {
    /// A mounted, empty file system, or `None` if the test is to be skipped.
    pub fn mount_or_skip() -> Option<Image> {
        let mount_point = MountPoint(TempDir::new().unwrap());
        fs::create_dir(mount_point.path()).unwrap();
        match harness::Image::mount(&mount_point.path(), IMAGE_BYTES) {
            Err(harness::Error::NeedsRoot(cause)) => {
                skip_for_lack_of_root(&cause);
                None
            }
            mounted => Some(Image {
                image: mounted.unwrap(),
                mount_point,
            }),
        }
    }

    pub fn root(&self) -> PathBuf {
        self.mount_point.path()
    }

    pub fn free_bytes(&self) -> u64 {
        self.image.free_bytes().unwrap()
    }

    pub fn fill(&self) -> PathBuf {
        self.image.fill().unwrap()
    }

    pub fn cut_power(&mut self) {
        harness::Image::cut_power(iter::once(&self.image)).unwrap();
    }

    pub fn fail(&self) {
        self.image.fail().unwrap();
    }

    pub fn freeze(&self) -> Frozen {
        self.image.freeze().unwrap()
    }
}

/// A temporary folder that holds the mount point and the image's file.
struct MountPoint(TempDir);

impl MountPoint {
    fn path(&self) -> PathBuf {
        self.0.path().join("mounted")
    }
}

impl Drop for MountPoint {
    fn drop(&mut self) {
        let is_removed = fs::remove_dir(self.path()).is_ok();
        assert!(
            is_removed || thread::panicking(),
            "the image is still mounted"
        );
    }
}
