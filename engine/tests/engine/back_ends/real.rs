//! The real back ends: the suite, and what only a real kernel can show.

use std::fs;
use std::path::Path;
use std::pin::pin;
use std::sync::mpsc;

use bytes::Bytes;
use compio::driver::{DriverType, ProactorBuilder};
use compio::runtime::RuntimeBuilder;
use futures_util::future::select;
use penstock_engine::disk::{Clock, CompioDisk, Disk};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use rustix::io::Errno;

use super::{BLOCK, blocks, suite, synced_writes, until};

/// A way to run a real disk.
trait Runtime: Sync {
    type Disk: Disk + Clock;

    fn disk() -> Self::Disk;
    /// Starts the runtime, runs `work`, and shuts the runtime down.
    fn run(&self, work: impl Future<Output = ()>);
}

fn real<R: Runtime>(runtime: R) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    runtime.run(suite(R::disk, root));
    runtime.run(async {
        failures(&R::disk(), root).await;
        descriptors(&R::disk(), root).await;
    });
    // On a busy machine the write may be over before the runtime ends, which shows nothing.
    (0..8).find(|_| shutdown_under_a_write(&runtime, root));
    // On a thread where glommio has learnt nothing of the device, and can't from an empty file.
    let empty = || runtime.run(async { synced_writes(&R::disk(), &root.join("empty"), 0).await });
    std::thread::scope(|scope| drop(scope.spawn(empty)));
}

/// Each operation reaches the kernel, and fails with its error number, which the engine acts on.
async fn failures<D: Disk>(disk: &D, root: &Path) {
    let invalid = |error: Option<std::io::Error>| {
        assert_eq!(Errno::from_io_error(&error.unwrap()), Some(Errno::INVAL));
    };
    let (path, too_far) = (root.join("failing"), (1 << 63) - BLOCK as u64);
    let file = disk.create(&path).await.unwrap();
    invalid(disk.read(&file, too_far, 2 * BLOCK).await.err());
    invalid(disk.write(&file, too_far, vec![blocks(2, 0)]).await.err());
    let file = disk.open_synced(&path).await.unwrap();
    invalid(disk.write_synced(&file, too_far, blocks(2, 0)).await.err());

    mkfifoat(CWD, root.join("pipe"), Mode::RWXU).unwrap();
    let pipe = disk.open(&root.join("pipe")).await.unwrap();
    invalid(disk.sync(&pipe).await.err());
}

/// The flags of each descriptor that this process has for a file.
fn flags_of(path: &Path) -> Vec<i32> {
    let path = path.canonicalize().unwrap();
    let flags = |entry: fs::DirEntry| {
        let is_it = || fs::read_link(entry.path()).is_ok_and(|target| target == path);
        let info = is_it().then(|| Path::new("/proc/self/fdinfo").join(entry.file_name()))?;
        let info = fs::read_to_string(info).ok()?;
        let octal = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        Some(i32::from_str_radix(octal.trim(), 8).unwrap())
    };
    let all = fs::read_dir("/proc/self/fd").unwrap().flatten();
    all.filter_map(flags).collect()
}

/// A synced file is opened so that every write is durable, and no file outlives its last user.
async fn descriptors<D: Disk + Clock>(disk: &D, root: &Path) {
    let path = root.join("descriptors");
    fs::write(&path, blocks(1, 0)).unwrap();
    let has_direct = rustix::fs::open(&path, OFlags::DIRECT, Mode::empty()).is_ok();
    let synced = disk.open_synced(&path).await.unwrap();
    let found = flags_of(&path);
    assert!(!found.is_empty());
    for flags in found {
        assert_eq!(flags & libc::O_SYNC, libc::O_DSYNC);
        assert_eq!(flags & libc::O_DIRECT != 0, has_direct);
    }
    drop((synced, disk.open(&path).await.unwrap()));
    until(disk, || flags_of(&path).is_empty()).await;
}

/// Spoils its bytes when it is dropped, as their next user would, and then passes them on.
struct Spoiling(Vec<u8>, mpsc::Sender<Vec<u8>>);

impl AsRef<[u8]> for Spoiling {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Spoiling {
    fn drop(&mut self) {
        self.0.rchunks_mut(BLOCK).for_each(|block| block.fill(0xee));
        let _ = self.1.send(std::mem::take(&mut self.0));
    }
}

/// A runtime may end with a write in flight, but may not give up its buffer while it is.
/// Gives whether it still was.
fn shutdown_under_a_write<R: Runtime>(runtime: &R, root: &Path) -> bool {
    const SIZE: usize = 64 << 20;
    let (path, (keeper, _kept)) = (root.join("last"), mpsc::channel());
    let size = || fs::metadata(&path).unwrap().len() as usize;
    let mut was_in_flight = false;
    runtime.run(async {
        let disk = R::disk();
        let file = disk.create(&path).await.unwrap();
        let buffer = Bytes::from_owner(Spoiling(vec![7; SIZE], keeper));
        let write = pin!(disk.write(&file, 0, vec![buffer]));
        let begun = pin!(until(&disk, || size() > 0));
        select(write, begun).await;
        was_in_flight = size() < SIZE / 2;
    });
    let written = fs::read(&path).unwrap();
    assert!(written.iter().step_by(BLOCK).all(|&byte| byte == 7));
    was_in_flight
}

struct Compio(DriverType);

impl Runtime for Compio {
    type Disk = CompioDisk;

    fn disk() -> CompioDisk {
        CompioDisk::for_current_runtime()
    }

    fn run(&self, work: impl Future<Output = ()>) {
        let (mut builder, mut proactor) = (RuntimeBuilder::new(), ProactorBuilder::new());
        proactor.driver_type(self.0);
        let runtime = builder.with_proactor(proactor).build().unwrap();
        assert_eq!(runtime.driver_type(), self.0);
        runtime.block_on(work);
    }
}

#[test]
fn compio_on_io_uring_is_a_disk() {
    real(Compio(DriverType::IoUring));
}

#[test]
fn compio_on_epoll_is_a_disk() {
    real(Compio(DriverType::Poll));
}

#[cfg(feature = "tokio-uring")]
#[test]
fn tokio_uring_is_a_disk() {
    struct TokioUring;

    impl Runtime for TokioUring {
        type Disk = penstock_engine::disk::TokioUringDisk;

        fn disk() -> Self::Disk {
            Self::Disk::for_current_runtime()
        }

        fn run(&self, work: impl Future<Output = ()>) {
            tokio_uring::start(work);
        }
    }
    real(TokioUring);
}

#[cfg(feature = "glommio")]
#[test]
fn glommio_is_a_disk() {
    struct Glommio;

    impl Runtime for Glommio {
        type Disk = penstock_engine::disk::GlommioDisk;

        fn disk() -> Self::Disk {
            Self::Disk::for_current_runtime()
        }

        fn run(&self, work: impl Future<Output = ()>) {
            glommio::LocalExecutor::default().run(work);
        }
    }
    real(Glommio);
}
