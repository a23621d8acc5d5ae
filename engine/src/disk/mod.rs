//! Everything that the engine asks of the machine: files, and the time.
//!
//! The engine assumes no more of a disk than POSIX gives. Written bytes and changed names may be
//! lost, in any part and any order, until the file or its folder is synced; a new file
//! needs both. Reads and writes may be short. After a failed sync, what was unsynced may be gone
//! from the disk and still show in reads until the cache is dropped.

mod compio;
mod descriptor;
pub(crate) mod files;
#[cfg(feature = "glommio")]
mod glommio;
mod host;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod sim;
#[cfg(feature = "tokio-uring")]
mod tokio_uring;
#[cfg(any(feature = "glommio", feature = "tokio-uring"))]
mod uncancelled;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;

pub use self::compio::{CompioClock, CompioDisk, CompioFile};
#[cfg(feature = "glommio")]
pub use self::glommio::{GlommioDisk, GlommioFile};
#[cfg(feature = "tokio-uring")]
pub use self::tokio_uring::{TokioUringDisk, TokioUringFile};

/// A file system, as seen from one thread.
///
/// An operation whose future is dropped may still happen. The implementation keeps its buffers
/// and its file alive until it has.
#[allow(async_fn_in_trait, reason = "the futures never leave their thread")]
pub trait Disk: 'static {
    /// An open file. It closes when the last clone is dropped. Cloning it must not call into the
    /// engine.
    type File: Clone;

    /// Opens an existing file for reading and writing.
    async fn open(&self, path: &Path) -> io::Result<Self::File>;
    /// Opens a file that is new, or has been emptied.
    async fn create(&self, path: &Path) -> io::Result<Self::File>;
    /// Reads up to `length` bytes. The result is empty only at the end of the file.
    async fn read(&self, file: &Self::File, position: u64, length: usize) -> io::Result<Bytes>;
    /// Writes a prefix of the bytes in `buffers`, of which there are at most 1,024. Returns the
    /// size of that prefix, and the buffers.
    async fn write(
        &self,
        file: &Self::File,
        position: u64,
        buffers: Vec<Bytes>,
    ) -> io::Result<(usize, Vec<Bytes>)>;
    /// Makes the file's size, and the writes that completed before this call, durable.
    async fn sync(&self, file: &Self::File) -> io::Result<()>;
    /// Sends a range's written bytes to the disk, so that a later sync has less to do. It makes
    /// nothing durable. A failure means that data may be lost, and the later sync may not report it
    /// again.
    async fn write_back(&self, _file: &Self::File, _range: Range<u64>) -> io::Result<()> {
        Ok(())
    }
    /// Reads a range into the page cache, and nothing beyond it. A failure shows in later reads.
    async fn prefetch(&self, _file: &Self::File, _range: Range<u64>) {}
    /// Opens an existing file for [`Disk::write_synced`] alone, in whatever way suits that best.
    async fn open_synced(&self, path: &Path) -> io::Result<Self::File> {
        self.open(path).await
    }
    /// Writes all of `blocks` and makes them durable. Their position, size and address in memory
    /// are multiples of 4,096.
    async fn write_synced(
        &self,
        file: &Self::File,
        position: u64,
        blocks: Bytes,
    ) -> io::Result<()> {
        files::write_all(self, file, position, vec![blocks]).await?;
        self.sync(file).await
    }
    /// Shortens the file, or lengthens it with zeros.
    async fn truncate(&self, file: &Self::File, length: u64) -> io::Result<()>;
    /// Makes later reads from `position` on come from the disk. The file must be synced.
    async fn drop_cache(&self, file: &Self::File, position: u64) -> io::Result<()>;
    /// Whether the byte at `position` is known to be in the page cache. It doesn't wait for the
    /// disk. Where this is never known, every read for a consumer is verified.
    fn is_cached(&self, _file: &Self::File, _position: u64) -> bool {
        false
    }

    /// The names and sizes of the files in a folder, in any order.
    async fn list(&self, folder: &Path) -> io::Result<Vec<(String, u64)>>;
    /// Makes a folder whose parent exists.
    async fn create_folder(&self, folder: &Path) -> io::Result<()>;
    /// Makes the names in a folder durable.
    async fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Renames a file or folder within its parent, replacing a file of that name.
    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Unlinks a file. Open handles go on working.
    async fn remove(&self, path: &Path) -> io::Result<()>;
    /// Removes a folder with all that is in it.
    async fn remove_folder(&self, folder: &Path) -> io::Result<()>;
    /// How many more bytes the file system that holds `folder` can take.
    async fn free_bytes(&self, folder: &Path) -> io::Result<u64>;
}

/// The time, as seen from one thread.
#[allow(async_fn_in_trait, reason = "the futures never leave their thread")]
pub trait Clock: 'static {
    /// The time since some fixed moment, which is the same on every thread. It never goes back.
    fn now(&self) -> Duration;
    /// Milliseconds since 1970.
    fn unix_ms(&self) -> i64;
    /// Completes once `duration` has passed.
    async fn sleep(&self, duration: Duration);
}
