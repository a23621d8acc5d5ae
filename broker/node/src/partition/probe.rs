//! Finds out whether a data folder's disk is full, failing or hung.
//!
//! Once or twice a second, one shard writes a block to the disk and reads it back. The block's file
//! has no name, so it leaves nothing in the folder. A disk is hung only if that takes long while
//! nothing else gets through either, so one that is merely slow under load is not.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use penstock_engine::disk::{Clock, Disk};
use penstock_protocol::DiskFault;

use crate::env::DeviceCounters;

pub const PROBE_FILE_NAME: &str = "probe.tmp";
const BLOCK_BYTES: usize = 4096;
/// A wait is counted in ticks, so that the time for which this process was paused is left out.
const TICK: Duration = Duration::from_millis(250);
/// The pause between probes, for a disk that is idle and for one that producers are waiting for.
const IDLE_PAUSE_TICKS: u32 = 4;
const BUSY_PAUSE_TICKS: u32 = 2;
const HUNG_AFTER_TICKS: u32 = 10;
/// A refused append keeps a disk full for this long. Its batch may be larger than the room.
const FULL_FOR: Duration = Duration::from_secs(3);

/// What a node's shards know of one data folder's disk.
#[derive(Default)]
pub struct DiskState {
    fault: AtomicU8,
    /// Whether an append has been refused for want of room since the last probe.
    pub(super) has_refused: AtomicBool,
    /// Whether a read or write has failed since the last probe.
    pub(super) is_suspect: AtomicBool,
    /// The syncs that have completed, on all shards.
    pub(super) syncs: AtomicU64,
}

impl DiskState {
    pub fn fault(&self) -> Option<DiskFault> {
        DiskFault::from_byte(self.fault.load(Relaxed))
    }

    /// Gives true if the fault has changed.
    pub fn set_fault(&self, fault: Option<DiskFault>) -> bool {
        let byte = fault.map_or(0, DiskFault::to_byte);
        self.fault.swap(byte, Relaxed) != byte
    }
}

pub struct Probe<'a, D> {
    pub disk: &'a D,
    pub folder: &'a Path,
    pub state: &'a DiskState,
    pub reserved_bytes: u64,
    /// Gives the device's counters, which stand still where the kernel doesn't report them.
    pub counters: &'a dyn Fn() -> DeviceCounters,
}

struct Handles<F> {
    reader: F,
    writer: F,
}

impl<D: Disk + Clock> Probe<'_, D> {
    /// Keeps the disk's state current, for ever.
    pub async fn run(&self) {
        let mut handles = None;
        let mut full_until = Duration::ZERO;
        loop {
            let is_reading = Cell::new(false);
            let attempt = self.attempt(&mut handles, &is_reading);
            let outcome = self.watch(attempt, &is_reading).await;
            let now = self.disk.now();
            if self.state.has_refused.swap(false, Relaxed) {
                full_until = now + FULL_FOR;
            }
            match outcome {
                Ok(free) if now < full_until || free <= self.full_at() => {
                    self.report(Some(DiskFault::Full), &format!("{free} bytes are free"))
                }
                Ok(_) => self.report(None, ""),
                Err(error) => self.report_error(&error),
            }
            self.pause().await;
        }
    }

    async fn pause(&self) {
        let state = self.state;
        let syncs = self.state.syncs.load(Relaxed);
        for ticks in 1..=IDLE_PAUSE_TICKS {
            self.disk.sleep(TICK).await;
            let is_busy = state.syncs.load(Relaxed) != syncs;
            if state.is_suspect.swap(false, Relaxed)
                || state.has_refused.load(Relaxed)
                || (is_busy && ticks >= BUSY_PAUSE_TICKS)
            {
                return;
            }
        }
    }

    /// The free bytes at or below which the disk is full. A full disk needs some room beyond its
    /// reserve to count as sound, or its replicas would join their ISRs only to leave them again.
    fn full_at(&self) -> u64 {
        let was_full = self.state.fault() == Some(DiskFault::Full);
        let margin = if was_full { self.reserved_bytes / 8 } else { 0 };
        self.reserved_bytes.saturating_add(margin)
    }

    /// Gives the free bytes. After an error, the next attempt has a new file.
    async fn attempt(
        &self,
        kept: &mut Option<Handles<D::File>>,
        is_reading: &Cell<bool>,
    ) -> io::Result<u64> {
        let handles = match kept.take() {
            Some(handles) => handles,
            None => self.open().await?,
        };
        self.disk.write_synced(&handles.writer, 0, block()).await?;
        self.disk.drop_cache(&handles.reader, 0).await?;
        let free = self.disk.free_bytes(self.folder).await?;
        is_reading.set(true);
        self.disk.read(&handles.reader, 0, BLOCK_BYTES).await?;
        *kept = Some(handles);
        Ok(free)
    }

    async fn open(&self) -> io::Result<Handles<D::File>> {
        let path = self.folder.join(PROBE_FILE_NAME);
        let reader = self.disk.create(&path).await?;
        let writer = self.disk.open_synced(&path).await;
        self.disk.remove(&path).await?;
        writer.map(|writer| Handles { reader, writer })
    }

    /// Waits for an attempt, and reports the disk as hung if nothing moves meanwhile.
    async fn watch<T>(&self, attempt: impl Future<Output = T>, is_reading: &Cell<bool>) -> T {
        let mut attempt = pin!(attempt);
        let mut seen = None;
        let mut idle_ticks = 0;
        loop {
            let tick = pin!(self.disk.sleep(TICK));
            if let Either::Left((outcome, _)) = select(attempt.as_mut(), tick).await {
                return outcome;
            }
            // A frozen file system still reads, so only progress of the awaited kind counts.
            let progress = match is_reading.get() {
                true => (self.counters)().read,
                false => (self.counters)().written + self.state.syncs.load(Relaxed),
            };
            let has_moved = seen.replace(progress).is_some_and(|seen| seen != progress);
            idle_ticks = if has_moved { 0 } else { idle_ticks + 1 };
            if idle_ticks == HUNG_AFTER_TICKS {
                let cause = format!("nothing has completed for {:?}", TICK * idle_ticks);
                self.report(Some(DiskFault::Hung), &cause);
            }
        }
    }

    fn report_error(&self, error: &io::Error) {
        let lacks_descriptors = [rustix::io::Errno::MFILE, rustix::io::Errno::NFILE]
            .map(|errno| Some(errno.raw_os_error()))
            .contains(&error.raw_os_error());
        let fault = match error.kind() {
            // Running out of file descriptors says nothing of the disk.
            _ if lacks_descriptors => return,
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => DiskFault::Full,
            _ => DiskFault::Failed,
        };
        self.report(Some(fault), &error.to_string());
    }

    fn report(&self, fault: Option<DiskFault>, cause: &str) {
        if !self.state.set_fault(fault) {
            return;
        }
        let folder = self.folder.display();
        match fault {
            Some(fault) => tracing::warn!(path = %folder, "the disk of {folder} {fault}: {cause}"),
            None => tracing::info!(path = %folder, "the disk of {folder} is sound again"),
        }
    }
}

/// A block of zeros at an address that suits direct I/O.
fn block() -> Bytes {
    let bytes = Bytes::from(vec![0; 2 * BLOCK_BYTES]);
    let start = bytes.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
    bytes.slice(start..start + BLOCK_BYTES)
}
