//! The disk of a thread that runs a glommio executor.
//!
//! Reads, writes and syncs go through the ring, and the rest to the executor's pool for blocking
//! calls. Segments are buffered: appends are of any size, and readers count on the page cache.
//! The journal is written by direct I/O, from glommio's registered memory.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use glommio::GlommioError;
use glommio::io::{BufferedFile, DmaFile, OpenOptions};
use rustix::fs::{OFlags, fcntl_getfl};

use super::descriptor::Descriptor;
use super::host::{Host, stopping};
use super::uncancelled::uncancelled;

/// A [`Disk`](super::Disk) and [`Clock`](super::Clock) for the glommio executor of the current
/// thread. Its operations panic outside one.
///
/// glommio has no vectored writes and reads into memory of its own, so every byte is copied once.
#[derive(Debug)]
pub struct GlommioDisk(());

/// An open file.
#[derive(Clone, Debug)]
pub struct GlommioFile(Rc<Opened>);

#[derive(Debug)]
struct Opened {
    descriptor: Descriptor,
    /// A view of `descriptor`. It is never dropped, since that would close the descriptor, and on
    /// the executor's thread.
    buffered: ManuallyDrop<BufferedFile>,
    /// The same file once more, if writes are to be direct.
    direct: Option<DmaFile>,
}

impl Opened {
    #[allow(unsafe_code)]
    fn new(descriptor: Descriptor, direct: Option<DmaFile>) -> Opened {
        // SAFETY: the descriptor stays open as long as the view, which never closes it.
        let buffered = unsafe { BufferedFile::from_raw_fd(descriptor.as_fd().as_raw_fd()) };
        Opened {
            descriptor,
            buffered: ManuallyDrop::new(buffered),
            direct,
        }
    }

    async fn write(&self, position: u64, buffers: &[Bytes]) -> io::Result<usize> {
        let (Some(direct), [blocks, ..]) = (&self.direct, buffers) else {
            let written = self.buffered.write_at(buffers.concat(), position).await;
            return written.map_err(cause);
        };
        let mut copy = direct.alloc_dma_buffer(blocks.len());
        copy.as_bytes_mut().copy_from_slice(blocks);
        match direct.write_at(copy, position).await.map_err(cause) {
            // glommio learns whether a device can be polled by reading the first direct file that
            // it opens there. If that was empty, it polls one that can't be, and nothing is
            // written.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                let file = self.descriptor.clone();
                let blocks = blocks.clone();
                let write = move || Ok(rustix::io::pwrite(file, &blocks, position)?);
                glommio::executor().spawn_blocking(write).await
            }
            written => written,
        }
    }
}

impl GlommioDisk {
    /// A disk for the executor of the current thread.
    pub fn for_current_runtime() -> GlommioDisk {
        GlommioDisk(())
    }
}

impl Host for GlommioDisk {
    type File = GlommioFile;

    fn adopt(&self, descriptor: Descriptor) -> io::Result<GlommioFile> {
        Ok(GlommioFile(Rc::new(Opened::new(descriptor, None))))
    }

    async fn adopt_synced(&self, descriptor: Descriptor, path: &Path) -> io::Result<GlommioFile> {
        if !fcntl_getfl(&descriptor)?.contains(OFlags::DIRECT) {
            return self.adopt(descriptor);
        }
        // glommio does direct I/O only on a file that it has opened, and can read.
        let path = path.to_owned();
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(libc::O_DSYNC);
        let direct = in_task(async move { options.dma_open(path).await.map_err(cause) }).await?;
        Ok(GlommioFile(Rc::new(Opened::new(descriptor, Some(direct)))))
    }

    fn descriptor(file: &GlommioFile) -> Descriptor {
        file.0.descriptor.clone()
    }

    async fn read_at(&self, file: &GlommioFile, position: u64, length: usize) -> io::Result<Bytes> {
        let file = file.0.clone();
        in_task(async move {
            let read = file.buffered.read_at(position, length).await;
            Ok(Bytes::copy_from_slice(&read.map_err(cause)?))
        })
        .await
    }

    async fn write_at(
        &self,
        file: &GlommioFile,
        position: u64,
        buffers: Vec<Bytes>,
    ) -> io::Result<(usize, Vec<Bytes>)> {
        let file = file.0.clone();
        in_task(async move { Ok((file.write(position, &buffers).await?, buffers)) }).await
    }

    async fn sync_data(&self, file: &GlommioFile) -> io::Result<()> {
        let file = file.0.clone();
        in_task(async move { file.buffered.fdatasync().await.map_err(cause) }).await
    }

    async fn in_pool<S: Send + 'static, T: Send + 'static>(
        &self,
        subject: S,
        work: impl FnOnce(S) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        // glommio never drops a result that no one awaits, and this one may be an open file.
        in_task(glommio::executor().spawn_blocking(move || work(subject))).await
    }

    async fn sleep_until(&self, deadline: Instant) {
        glommio::timer::sleep(deadline.saturating_duration_since(Instant::now())).await;
    }
}

async fn in_task<T: 'static>(work: impl Future<Output = io::Result<T>> + 'static) -> io::Result<T> {
    let task = glommio::spawn_local(uncancelled(work)).detach();
    task.await.unwrap_or_else(stopping)
}

/// Unwraps glommio's error. Its own conversion loses the error number, by which the engine tells a
/// shortage of space or descriptors from a fault.
fn cause(error: GlommioError<()>) -> io::Error {
    match error {
        GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    }
}
