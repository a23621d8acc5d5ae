//! What a folder's disk can do with no engine in the way: the ceilings for any broker on it.
//!
//! Each measurement makes plain blocking calls on a file of its own, until its time or its bytes
//! are spent. The file is removed however the measurement ends, unless the process is killed.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::Serialize;
use tempfile::NamedTempFile;

use crate::error::{During, Error};
use crate::measure::{FileSystem, Latencies, Percentiles};

/// The size of a small write. Direct I/O aligned to it suits every common device.
pub(crate) const BLOCK_BYTES: usize = 4 << 10;
/// The size of a sequential write.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;
/// Sequential writes are synced this often, so the last sync overruns the time by little.
pub(crate) const CHUNKS_PER_SYNC: u64 = 32;
/// The size of the file that is zeroed and then overwritten in a circle, as a journal is.
const ZEROED_CHUNKS: u64 = 16;

/// Measures the disk under one folder.
pub(crate) struct Probe<'a> {
    folder: &'a Path,
    duration: Duration,
    max_bytes: u64,
    stop: &'a AtomicBool,
}

/// Large writes to a growing file, syncs included.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Sequential {
    pub(crate) bytes_per_s: f64,
    pub(crate) bytes: u64,
    pub(crate) measured_s: f64,
}

/// Small writes, each durable before the next begins.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Durable {
    pub(crate) writes_per_s: f64,
    pub(crate) writes: u64,
    pub(crate) measured_s: f64,
    pub(crate) latency_us: Percentiles,
}

impl<'a> Probe<'a> {
    /// Each measurement takes about `duration`, or less once its file has `max_bytes` or half the
    /// free space. Raising `stop` ends it with [`Error::Interrupted`].
    pub(crate) fn new(
        folder: &'a Path,
        duration: Duration,
        max_bytes: u64,
        stop: &'a AtomicBool,
    ) -> Result<Probe<'a>, Error> {
        let max_bytes = FileSystem::under(folder)?.budget(max_bytes);
        if max_bytes < CHUNK_BYTES as u64 {
            return Err(Error::Options(format!(
                "measuring {} takes 1 MiB, within --max-disk and half the free space",
                folder.display()
            )));
        }
        Ok(Probe {
            folder,
            duration,
            max_bytes,
            stop,
        })
    }

    /// Sequential writes through the page cache, with `fdatasync`.
    pub(crate) fn buffered(&self) -> Result<Sequential, Error> {
        self.sequential(self.scratch()?.as_file())
    }

    /// Sequential writes past the page cache. `None` if the file system has no direct I/O.
    pub(crate) fn direct(&self) -> Result<Option<Sequential>, Error> {
        let scratch = self.scratch()?;
        let file = self.open_direct(&scratch, 0)?;
        file.map(|file| self.sequential(&file)).transpose()
    }

    /// An append and an `fdatasync`, which is what a segment costs.
    pub(crate) fn growing(&self) -> Result<Durable, Error> {
        let (scratch, block) = (self.scratch()?, Aligned::random(BLOCK_BYTES));
        self.durable(self.max_bytes / BLOCK_BYTES as u64, |number| {
            let file = scratch.as_file();
            file.write_all_at(block.bytes(), number * BLOCK_BYTES as u64)?;
            file.sync_data()
        })
    }

    /// A direct `O_DSYNC` write over zeros, which changes no metadata and is what a journal costs.
    /// `None` if the file system has no direct I/O.
    pub(crate) fn zeroed(&self) -> Result<Option<Durable>, Error> {
        let scratch = self.scratch()?;
        // rustix's `OFlags::DSYNC` is really `O_SYNC`, which also syncs the file's times.
        let Some(file) = self.open_direct(&scratch, libc::O_DSYNC)? else {
            return Ok(None);
        };
        let size = ZEROED_CHUNKS.min(self.max_chunks()) * CHUNK_BYTES as u64;
        let zeros = Aligned::zeros(size as usize);
        self.wrote(file.write_all_at(zeros.bytes(), 0))?;
        let block = Aligned::random(BLOCK_BYTES);
        let overwrite =
            |number| file.write_all_at(block.bytes(), number * BLOCK_BYTES as u64 % size);
        self.durable(u64::MAX, overwrite).map(Some)
    }

    fn sequential(&self, file: &File) -> Result<Sequential, Error> {
        let chunk = Aligned::random(CHUNK_BYTES);
        let start = Instant::now();
        let chunks = self.repeat(self.max_chunks(), |number| {
            if number > 0 && number.is_multiple_of(CHUNKS_PER_SYNC) {
                file.sync_data()?;
            }
            file.write_all_at(chunk.bytes(), number * CHUNK_BYTES as u64)
        })?;
        self.wrote(file.sync_data())?;
        let (bytes, measured_s) = (chunks * CHUNK_BYTES as u64, start.elapsed().as_secs_f64());
        Ok(Sequential {
            bytes_per_s: bytes as f64 / measured_s,
            bytes,
            measured_s,
        })
    }

    fn durable(&self, most: u64, write: impl Fn(u64) -> io::Result<()>) -> Result<Durable, Error> {
        let mut latencies = Latencies::default();
        let start = Instant::now();
        let writes = self.repeat(most, |number| {
            let began = Instant::now();
            write(number)?;
            latencies.record(0, began.elapsed().as_nanos() as u64, 1);
            Ok(())
        })?;
        let measured_s = start.elapsed().as_secs_f64();
        Ok(Durable {
            writes_per_s: writes as f64 / measured_s,
            writes,
            measured_s,
            latency_us: latencies.percentiles().expect("there is always one write"),
        })
    }

    /// Calls `write` at least once, and until the time is up or `most` calls are made. Counts them.
    fn repeat(
        &self,
        most: u64,
        mut write: impl FnMut(u64) -> io::Result<()>,
    ) -> Result<u64, Error> {
        let (start, mut count) = (Instant::now(), 0);
        while count == 0 || (count < most && start.elapsed() < self.duration) {
            if self.stop.load(Relaxed) {
                return Err(Error::Interrupted);
            }
            self.wrote(write(count))?;
            count += 1;
        }
        Ok(count)
    }

    /// The file has a name, because some file systems do less to sync one that has none.
    fn scratch(&self) -> Result<NamedTempFile, Error> {
        self.wrote(NamedTempFile::with_prefix_in(
            "penstock-bench-",
            self.folder,
        ))
    }

    fn open_direct(&self, scratch: &NamedTempFile, flags: i32) -> Result<Option<File>, Error> {
        let mut options = File::options();
        options.write(true).custom_flags(libc::O_DIRECT | flags);
        match options.open(scratch.path()) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(None),
            opened => self.wrote(opened).map(Some),
        }
    }

    fn max_chunks(&self) -> u64 {
        self.max_bytes / CHUNK_BYTES as u64
    }

    fn wrote<T>(&self, outcome: io::Result<T>) -> Result<T, Error> {
        outcome.during(format_args!("write in {}", self.folder.display()))
    }
}

/// Bytes that start on a block boundary in memory, as direct I/O requires.
struct Aligned(Vec<u8>);

impl Aligned {
    fn zeros(length: usize) -> Aligned {
        Aligned(vec![0; length + BLOCK_BYTES])
    }

    /// No file system can compress these.
    fn random(length: usize) -> Aligned {
        let mut aligned = Aligned::zeros(length);
        fastrand::fill(&mut aligned.0);
        aligned
    }

    fn bytes(&self) -> &[u8] {
        let start = self.0.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        &self.0[start..][..self.0.len() - BLOCK_BYTES]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOR_EVER: Duration = Duration::MAX;

    #[test]
    fn a_measurement_ends_at_its_bytes_and_leaves_nothing() {
        let (folder, stop) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
        let probe = Probe::new(folder.path(), FOR_EVER, (2 << 20) - 1, &stop).unwrap();
        assert_eq!(probe.buffered().unwrap().bytes, 1 << 20);
        let direct = probe.direct().unwrap();
        assert!(direct.is_none_or(|direct| direct.bytes == 1 << 20));
        assert_eq!(probe.growing().unwrap().writes, 511);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn a_measurement_ends_at_its_time_with_at_least_one_write() {
        let (folder, stop) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
        let probe = Probe::new(folder.path(), Duration::ZERO, 2 << 20, &stop).unwrap();
        assert_eq!(probe.buffered().unwrap().bytes, 1 << 20);
        assert_eq!(probe.growing().unwrap().writes, 1);
        let zeroed = probe.zeroed().unwrap();
        assert!(zeroed.is_none_or(|zeroed| zeroed.writes == 1));
    }

    #[test]
    fn an_interrupted_measurement_leaves_nothing() {
        let (folder, stop) = (tempfile::tempdir().unwrap(), AtomicBool::new(true));
        let probe = Probe::new(folder.path(), FOR_EVER, 1 << 20, &stop).unwrap();
        assert!(matches!(probe.buffered(), Err(Error::Interrupted)));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
