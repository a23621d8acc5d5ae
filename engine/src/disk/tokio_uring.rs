//! The disk of a thread that runs a tokio-uring runtime.
//!
//! Reads, writes and syncs go through the ring, and the rest to tokio's pool for blocking calls.

use std::io;
use std::os::fd::AsFd;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_uring::fs::File;

use super::descriptor::Descriptor;
use super::host::{Host, stopping};
use super::uncancelled::uncancelled;

/// A [`Disk`](super::Disk) and [`Clock`](super::Clock) for the tokio-uring runtime of the current
/// thread. Its operations panic outside one.
///
/// tokio-uring submits operations only when its thread has nothing else to do or its queue is
/// full, so a task that is always ready holds up every write.
#[derive(Debug)]
pub struct TokioUringDisk {}

/// An open file. It takes two descriptors.
#[derive(Clone, Debug)]
pub struct TokioUringFile(Rc<FilePair>);

/// A file's two descriptors. tokio-uring closes its own on the runtime's thread, so `ring` is
/// dropped first: the last close, which may take long, is then `descriptor`'s, on another thread.
#[derive(Debug)]
struct FilePair {
    ring: File,
    descriptor: Descriptor,
}

impl TokioUringDisk {
    /// A disk for the runtime of the current thread.
    pub fn for_current_runtime() -> TokioUringDisk {
        TokioUringDisk {}
    }
}

impl Host for TokioUringDisk {
    type File = TokioUringFile;

    fn adopt(&self, descriptor: Descriptor) -> io::Result<TokioUringFile> {
        let ring = File::from_std(descriptor.as_fd().try_clone_to_owned()?.into());
        Ok(TokioUringFile(Rc::new(FilePair { ring, descriptor })))
    }

    fn descriptor(file: &TokioUringFile) -> Descriptor {
        file.0.descriptor.clone()
    }

    async fn read_at(&self, file: &Self::File, position: u64, length: usize) -> io::Result<Bytes> {
        on_ring(file, async move |file| {
            let (result, buffer) = file.read_at(Vec::with_capacity(length), position).await;
            result.map(|_| buffer.into())
        })
        .await
    }

    async fn write_at(
        &self,
        file: &TokioUringFile,
        position: u64,
        buffers: Vec<Bytes>,
    ) -> io::Result<(usize, Vec<Bytes>)> {
        on_ring(file, async move |file| {
            let (result, buffers) = file.writev_at(buffers, position).await;
            Ok((result?, buffers))
        })
        .await
    }

    async fn sync_data(&self, file: &TokioUringFile) -> io::Result<()> {
        on_ring(file, async |file| file.sync_data().await).await
    }

    async fn in_pool<S: Send + 'static, T: Send + 'static>(
        &self,
        subject: S,
        work: impl FnOnce(S) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        join(spawn_blocking(move || work(subject))).await
    }

    async fn sleep_until(&self, deadline: Instant) {
        tokio::time::sleep_until(deadline.into()).await;
    }
}

async fn on_ring<T: 'static>(
    file: &TokioUringFile,
    operation: impl AsyncFnOnce(&File) -> io::Result<T> + 'static,
) -> io::Result<T> {
    let file = file.0.clone();
    let task = uncancelled(async move { operation(&file.ring).await });
    join(tokio_uring::spawn(task)).await
}

async fn join<T>(task: JoinHandle<io::Result<T>>) -> io::Result<T> {
    match task.await.map_err(|error| error.try_into_panic()) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => resume_unwind(panic),
        Err(Err(_)) => stopping(),
    }
}
