//! What the real disks have in common.
//!
//! A [`Host`] is a runtime that reads, writes and syncs files, and has threads for calls that
//! block. The rarer operations, on names and sizes, are such calls, and are the same on every host.

use std::fs::{self, File};
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use rustix::fs::{Advice, fadvise, ftruncate, statvfs};
use rustix::io::{ReadWriteFlags, pread, preadv2};

use super::descriptor::Descriptor;
use super::{Clock, Disk, files};

/// What a runtime supplies to become a [`Disk`] and a [`Clock`]. No other crate can name it.
#[allow(async_fn_in_trait, reason = "the futures never leave their thread")]
pub trait Host: 'static {
    type File: Clone;

    /// Makes an open file ready for this runtime's operations.
    fn adopt(&self, descriptor: Descriptor) -> io::Result<Self::File>;
    /// Like [`Host::adopt`], for a file at `path` that [`Disk::open_synced`] has opened.
    async fn adopt_synced(&self, descriptor: Descriptor, _path: &Path) -> io::Result<Self::File> {
        self.adopt(descriptor)
    }
    /// What [`Host::adopt`] was given.
    fn descriptor(file: &Self::File) -> Descriptor;

    async fn read_at(&self, file: &Self::File, position: u64, length: usize) -> io::Result<Bytes>;
    async fn write_at(
        &self,
        file: &Self::File,
        position: u64,
        buffers: Vec<Bytes>,
    ) -> io::Result<(usize, Vec<Bytes>)>;
    async fn sync_data(&self, file: &Self::File) -> io::Result<()>;

    /// Runs `work` on another thread.
    async fn in_pool<S: Send + 'static, T: Send + 'static>(
        &self,
        subject: S,
        work: impl FnOnce(S) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T>;

    async fn sleep_until(&self, deadline: Instant);
}

/// The error of an operation whose task the runtime has dropped.
pub(super) fn stopping<T>() -> io::Result<T> {
    Err(io::Error::other("the runtime is stopping"))
}

async fn open_with<H: Host>(host: &H, path: &Path, fresh: bool) -> io::Result<H::File> {
    let open = move |path| {
        File::options()
            .read(true)
            .write(true)
            .create(fresh)
            .truncate(fresh)
            .open(path)
    };
    let file = host.in_pool(path.to_owned(), open).await?;
    host.adopt(Descriptor::new(file))
}

/// Starts writing a range's dirty pages, and waits for them. Neither the file's metadata nor the
/// device's cache is flushed.
#[allow(unsafe_code)]
fn sync_file_range(descriptor: RawFd, range: Range<u64>) -> io::Result<()> {
    let position = range.start as i64;
    let length = (range.end - range.start) as i64;
    let flags = libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: the call takes only numbers, and changes no descriptor and no file's contents.
    match unsafe { libc::sync_file_range(descriptor, position, length, flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether `sync_file_range` works here, since some sandboxes lack or forbid it. The probe uses an
/// invalid descriptor, so that an error from a real write-back never has to be ignored.
static HAS_SYNC_FILE_RANGE: LazyLock<bool> = LazyLock::new(|| {
    sync_file_range(-1, 0..1).is_err_and(|error| error.raw_os_error() == Some(libc::EBADF))
});

impl<H: Host> Disk for H {
    type File = H::File;

    async fn open(&self, path: &Path) -> io::Result<H::File> {
        open_with(self, path, false).await
    }

    async fn create(&self, path: &Path) -> io::Result<H::File> {
        open_with(self, path, true).await
    }

    fn read(
        &self,
        file: &H::File,
        position: u64,
        length: usize,
    ) -> impl Future<Output = io::Result<Bytes>> {
        self.read_at(file, position, length)
    }

    fn write(
        &self,
        file: &H::File,
        position: u64,
        buffers: Vec<Bytes>,
    ) -> impl Future<Output = io::Result<(usize, Vec<Bytes>)>> {
        self.write_at(file, position, buffers)
    }

    fn sync(&self, file: &H::File) -> impl Future<Output = io::Result<()>> {
        self.sync_data(file)
    }

    async fn write_back(&self, file: &H::File, range: Range<u64>) -> io::Result<()> {
        if !*HAS_SYNC_FILE_RANGE {
            return Ok(());
        }
        let write_back = move |file: Descriptor| sync_file_range(file.as_fd().as_raw_fd(), range);
        self.in_pool(H::descriptor(file), write_back).await
    }

    async fn prefetch(&self, file: &H::File, range: Range<u64>) {
        let prefetch = move |file: Descriptor| {
            let length = NonZeroU64::new(range.end - range.start);
            fadvise(&file, range.start, length, Advice::WillNeed)?;
            // The advice only starts the read, and this waits for it.
            Ok(pread(&file, &mut [0], range.start.midpoint(range.end))?)
        };
        let _ = self.in_pool(H::descriptor(file), prefetch).await;
    }

    async fn open_synced(&self, path: &Path) -> io::Result<H::File> {
        let open = |path: PathBuf| {
            let with = |flags| File::options().write(true).custom_flags(flags).open(&path);
            match with(libc::O_DSYNC | libc::O_DIRECT) {
                // The file system has no direct I/O.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => with(libc::O_DSYNC),
                opened => opened,
            }
        };
        let file = self.in_pool(path.to_owned(), open).await?;
        self.adopt_synced(Descriptor::new(file), path).await
    }

    async fn write_synced(&self, file: &H::File, position: u64, blocks: Bytes) -> io::Result<()> {
        files::write_all(self, file, position, vec![blocks]).await
    }

    async fn truncate(&self, file: &H::File, length: u64) -> io::Result<()> {
        let truncate = move |file| Ok(ftruncate(file, length)?);
        self.in_pool(H::descriptor(file), truncate).await
    }

    async fn drop_cache(&self, file: &H::File, position: u64) -> io::Result<()> {
        // The kernel keeps a folio that the range only partly covers, and folios reach 2 MiB.
        let from = position & !((2 << 20) - 1);
        let advise = move |file| Ok(fadvise(file, from, None, Advice::DontNeed)?);
        self.in_pool(H::descriptor(file), advise).await
    }

    fn is_cached(&self, file: &H::File, position: u64) -> bool {
        let mut byte = [0];
        let buffers = &mut [io::IoSliceMut::new(&mut byte)];
        preadv2(
            H::descriptor(file),
            buffers,
            position,
            ReadWriteFlags::NOWAIT,
        ) == Ok(1)
    }

    async fn list(&self, folder: &Path) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((
                entry.file_name().to_string_lossy().into_owned(),
                entry.metadata()?.len(),
            ))
        };
        let list = move |folder| fs::read_dir(folder)?.map(describe).collect();
        self.in_pool(folder.to_owned(), list).await
    }

    async fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.in_pool(folder.to_owned(), fs::create_dir).await
    }

    async fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.in_pool(folder.to_owned(), |folder| File::open(folder)?.sync_all())
            .await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.in_pool((from.to_owned(), to.to_owned()), |(from, to)| {
            fs::rename(from, to)
        })
        .await
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        self.in_pool(path.to_owned(), fs::remove_file).await
    }

    async fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        self.in_pool(folder.to_owned(), fs::remove_dir_all).await
    }

    async fn free_bytes(&self, folder: &Path) -> io::Result<u64> {
        let status = self
            .in_pool(folder.to_owned(), |at| Ok(statvfs(at)?))
            .await?;
        // Some network and FUSE file systems report no size at all.
        Ok(if status.f_blocks == 0 {
            u64::MAX
        } else {
            status.f_bavail * status.f_frsize
        })
    }
}

/// The time since the process first asked.
pub(super) fn now() -> Duration {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed()
}

pub(super) fn unix_ms() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_millis() as i64)
}

impl<H: Host> Clock for H {
    fn now(&self) -> Duration {
        now()
    }

    fn unix_ms(&self) -> i64 {
        unix_ms()
    }

    async fn sleep(&self, duration: Duration) {
        match Instant::now().checked_add(duration) {
            Some(deadline) => self.sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }
}
