//! The disk of a thread that runs a compio runtime, on io_uring or on epoll.
//!
//! Reads, writes and syncs go through the ring. The rarer operations on names go to the runtime's
//! thread pool, as everything does on epoll.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant, SystemTime};

use async_lock::{Semaphore, SemaphoreGuard};
use bytes::Bytes;
use compio::BufResult;
use compio::buf::IntoInner;
use compio::driver::op::{self, BufResultExt};
use compio::runtime::{ResumeUnwind, Runtime, spawn_blocking, submit};

use super::{Clock, Disk, files};

/// compio spins when its pool's 256 threads are all busy, so stay well below that.
const POOL_OPERATIONS: usize = 64;

/// A [`Disk`] and [`Clock`] for the compio runtime of the current thread.
#[derive(Debug)]
pub struct CompioDisk {
    pool: Semaphore,
    has_ring: bool,
    origin: Instant,
}

/// An open file. It may be sent to other threads, for example to `sendfile` from it.
#[derive(Clone, Debug)]
pub struct CompioFile(Arc<ClosedElsewhere>);

impl AsFd for CompioFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file().as_fd()
    }
}

impl CompioFile {
    fn file(&self) -> &File {
        self.0.0.as_ref().expect("open until dropped")
    }
}

/// The last close of a deleted segment frees all its blocks, which can take most of a second, so
/// files are closed on a thread of their own.
#[derive(Debug)]
struct ClosedElsewhere(Option<File>);

impl Drop for ClosedElsewhere {
    fn drop(&mut self) {
        static CLOSER: LazyLock<mpsc::Sender<Option<File>>> = LazyLock::new(|| {
            let (sender, files) = mpsc::channel();
            // Without the thread, sending fails and the file closes in place.
            let _ = std::thread::Builder::new()
                .name("closer".into())
                .spawn(move || files.into_iter().for_each(drop));
            sender
        });
        let _ = CLOSER.send(self.0.take());
    }
}

impl CompioDisk {
    /// # Panics
    ///
    /// Outside a compio runtime.
    pub fn for_current_runtime() -> CompioDisk {
        CompioDisk {
            pool: Semaphore::new(POOL_OPERATIONS),
            has_ring: Runtime::with_current(|runtime| runtime.driver_type().is_iouring()),
            origin: Instant::now(),
        }
    }

    /// A turn in the thread pool, for an operation that needs one only on epoll.
    async fn turn(&self) -> Option<SemaphoreGuard<'_>> {
        if self.has_ring {
            None
        } else {
            Some(self.pool.acquire().await)
        }
    }

    async fn in_pool<S: Send + 'static, T: Send + 'static>(
        &self,
        subject: S,
        work: impl FnOnce(S) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let _turn = self.pool.acquire().await;
        let outcome = spawn_blocking(move || work(subject)).await.resume_unwind();
        outcome.unwrap_or_else(|| Err(io::Error::other("the runtime is stopping")))
    }

    async fn open_with(&self, path: &Path, fresh: bool) -> io::Result<CompioFile> {
        let open = move |path| {
            File::options()
                .read(true)
                .write(true)
                .create(fresh)
                .truncate(fresh)
                .open(path)
        };
        let file = self.in_pool(path.to_owned(), open).await?;
        Ok(CompioFile(Arc::new(ClosedElsewhere(Some(file)))))
    }
}

impl Disk for CompioDisk {
    type File = CompioFile;

    async fn open(&self, path: &Path) -> io::Result<CompioFile> {
        self.open_with(path, false).await
    }

    async fn create(&self, path: &Path) -> io::Result<CompioFile> {
        self.open_with(path, true).await
    }

    #[allow(unsafe_code)]
    async fn read(&self, file: &CompioFile, position: u64, length: usize) -> io::Result<Bytes> {
        let _turn = self.turn().await;
        let read = op::ReadAt::new(file.clone(), position, Vec::with_capacity(length));
        // SAFETY: the kernel has filled as many bytes of the buffer as it reports.
        let BufResult(result, buffer) = unsafe { submit(read).await.into_inner().map_advanced() };
        result.map(|_| buffer.into())
    }

    async fn write(
        &self,
        file: &CompioFile,
        position: u64,
        buffers: Vec<Bytes>,
    ) -> io::Result<(usize, Vec<Bytes>)> {
        let _turn = self.turn().await;
        let write = op::WriteVectoredAt::new(file.clone(), position, buffers);
        let BufResult(result, buffers) = submit(write).await.into_inner();
        Ok((result?, buffers))
    }

    async fn sync(&self, file: &CompioFile) -> io::Result<()> {
        let _turn = self.turn().await;
        submit(op::Sync::new(file.clone(), true)).await.0.map(drop)
    }

    async fn open_synced(&self, path: &Path) -> io::Result<CompioFile> {
        let open = |path: PathBuf| {
            let with = |flags| File::options().write(true).custom_flags(flags).open(&path);
            match with(libc::O_DSYNC | libc::O_DIRECT) {
                // The file system has no direct I/O.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => with(libc::O_DSYNC),
                opened => opened,
            }
        };
        let file = self.in_pool(path.to_owned(), open).await?;
        Ok(CompioFile(Arc::new(ClosedElsewhere(Some(file)))))
    }

    async fn write_synced(
        &self,
        file: &CompioFile,
        position: u64,
        blocks: Bytes,
    ) -> io::Result<()> {
        files::write_all(self, file, position, vec![blocks]).await
    }

    async fn truncate(&self, file: &CompioFile, length: u64) -> io::Result<()> {
        self.in_pool(file.clone(), move |file| file.file().set_len(length))
            .await
    }

    async fn drop_cache(&self, file: &CompioFile, position: u64) -> io::Result<()> {
        // The kernel keeps a folio that the range only partly covers, and folios reach 2 MiB.
        let from = position & !((2 << 20) - 1);
        let advise = move |file| {
            Ok(rustix::fs::fadvise(
                file,
                from,
                None,
                rustix::fs::Advice::DontNeed,
            )?)
        };
        self.in_pool(file.clone(), advise).await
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
            .in_pool(folder.to_owned(), |at| Ok(rustix::fs::statvfs(at)?))
            .await?;
        // Some network and FUSE file systems report no size at all.
        Ok(if status.f_blocks == 0 {
            u64::MAX
        } else {
            status.f_bavail * status.f_frsize
        })
    }
}

impl Clock for CompioDisk {
    fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    fn unix_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |since| since.as_millis() as i64)
    }

    async fn sleep(&self, duration: Duration) {
        match Instant::now().checked_add(duration) {
            Some(deadline) => compio::time::sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }
}
