//! The disk of a thread that runs a compio runtime, on io_uring or on epoll.
//!
//! Reads, writes and syncs go through the ring. The rarer operations on names go to the runtime's
//! thread pool, as everything does on epoll. compio owns an operation's buffers and file until its
//! completion, even if the future is dropped. [`KernelBuffer`] extends that to the runtime's
//! shutdown.

use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use async_lock::{Semaphore, SemaphoreGuard};
use bytes::Bytes;
use compio::BufResult;
use compio::buf::{IntoInner, IoBuf, IoBufMut, IoVectoredBuf, SetLen};
use compio::driver::op::{self, BufResultExt};
use compio::runtime::{ResumeUnwind, Runtime, spawn_blocking, submit};

use super::Clock;
use super::descriptor::Descriptor;
use super::host::{self, Host, stopping};

/// compio spins when its pool's 256 threads are all busy, so stay well below that.
const POOL_OPERATIONS: usize = 64;

/// A [`Disk`](super::Disk) and [`Clock`] for the compio runtime of the current
/// thread.
#[derive(Debug)]
pub struct CompioDisk {
    pool: Semaphore,
    has_ring: bool,
}

/// The clock of every [`CompioDisk`], for any thread to read. Only a thread that runs a compio
/// runtime may sleep on it.
#[derive(Clone, Copy, Debug)]
pub struct CompioClock;

impl Clock for CompioClock {
    fn now(&self) -> Duration {
        host::now()
    }

    fn unix_ms(&self) -> i64 {
        host::unix_ms()
    }

    async fn sleep(&self, duration: Duration) {
        match Instant::now().checked_add(duration) {
            Some(deadline) => compio::time::sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }
}

/// An open file. It may be sent to other threads, for example to `sendfile` from it.
#[derive(Clone, Debug)]
pub struct CompioFile(Descriptor);

impl AsFd for CompioFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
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
        }
    }

    /// A permit for the thread pool, for an operation that uses the pool only on epoll.
    async fn pool_permit(&self) -> Option<SemaphoreGuard<'_>> {
        if self.has_ring {
            None
        } else {
            Some(self.pool.acquire().await)
        }
    }
}

impl Host for CompioDisk {
    type File = CompioFile;

    fn adopt(&self, descriptor: Descriptor) -> io::Result<CompioFile> {
        Ok(CompioFile(descriptor))
    }

    fn descriptor(file: &CompioFile) -> Descriptor {
        file.0.clone()
    }

    #[allow(unsafe_code)]
    async fn read_at(&self, file: &CompioFile, position: u64, length: usize) -> io::Result<Bytes> {
        let _permit = self.pool_permit().await;
        let read = op::ReadAt::new(
            file.clone(),
            position,
            KernelBuffer(Vec::with_capacity(length)),
        );
        // SAFETY: the kernel has filled as many bytes of the buffer as it reports.
        let BufResult(result, buffer) = unsafe { submit(read).await.into_inner().map_advanced() };
        result.map(|_| buffer.take_back().into())
    }

    async fn write_at(
        &self,
        file: &CompioFile,
        position: u64,
        buffers: Vec<Bytes>,
    ) -> io::Result<(usize, Vec<Bytes>)> {
        let _permit = self.pool_permit().await;
        let write = op::WriteVectoredAt::new(file.clone(), position, KernelBuffer(buffers));
        let BufResult(result, buffers) = submit(write).await.into_inner();
        Ok((result?, buffers.take_back()))
    }

    async fn sync_data(&self, file: &CompioFile) -> io::Result<()> {
        let _permit = self.pool_permit().await;
        submit(op::Sync::new(file.clone(), true)).await.0.map(drop)
    }

    async fn in_pool<S: Send + 'static, T: Send + 'static>(
        &self,
        subject: S,
        work: impl FnOnce(S) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let _permit = self.pool.acquire().await;
        let outcome = spawn_blocking(move || work(subject)).await.resume_unwind();
        outcome.unwrap_or_else(stopping)
    }

    async fn sleep_until(&self, deadline: Instant) {
        compio::time::sleep_until(deadline).await;
    }
}

/// Memory that the kernel may be using.
///
/// A runtime that is dropped closes its ring and frees the buffers in flight, but closing a ring
/// doesn't wait for them: the kernel could go on using freed memory. Completed buffers are dropped
/// inside the runtime, so a buffer that is dropped outside one is still in flight, and is leaked.
struct KernelBuffer<T>(Vec<T>);

impl<T> KernelBuffer<T> {
    fn take_back(mut self) -> Vec<T> {
        mem::take(&mut self.0)
    }
}

impl<T> Drop for KernelBuffer<T> {
    fn drop(&mut self) {
        if Runtime::try_with_current(|_| ()).is_err() {
            mem::forget(mem::take(&mut self.0));
        }
    }
}

impl IoVectoredBuf for KernelBuffer<Bytes> {
    fn iter_slice(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter_slice()
    }
}

impl IoBuf for KernelBuffer<u8> {
    fn as_init(&self) -> &[u8] {
        &self.0
    }
}

impl IoBufMut for KernelBuffer<u8> {
    fn as_uninit(&mut self) -> &mut [MaybeUninit<u8>] {
        self.0.as_uninit()
    }
}

#[allow(unsafe_code)]
impl SetLen for KernelBuffer<u8> {
    unsafe fn set_len(&mut self, length: usize) {
        // SAFETY: the caller promises that this many bytes are initialised.
        unsafe { self.0.set_len(length) }
    }
}
