//! The one thread that writes the quorum's log, in the order in which it is given work.
//!
//! After a failed write or sync nothing more is written: a second sync could succeed without the
//! data. Dropping the writer waits for the work that it has been given.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use penstock_data_dir::is_disk_full;
use tokio::sync::watch;

use super::file::RESERVE_BYTES;
use super::format::{LOG_MAGIC, LogId, Record};
use super::mirror::{self, Mirror};

/// What the writer has done so far.
#[derive(Default)]
pub(crate) struct Progress {
    /// The entry that was synced last.
    pub synced: Option<LogId>,
    /// Allocated past the end of the file.
    pub spare_bytes: u64,
    pub failure: Option<String>,
    /// When the job that is under way began.
    pub busy_since: Option<Instant>,
    /// How long the last job took.
    pub last_took: Duration,
    /// Whether the last probe found too little room to renew the reserves of the log and its copy.
    pub is_full: bool,
}

pub(crate) struct Disk {
    pub path: PathBuf,
    pub appender: Mirror,
    pub progress: watch::Sender<Progress>,
}

type Job = Box<dyn FnOnce(&mut Disk) + Send>;

pub(crate) struct Writer {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    pub progress: watch::Receiver<Progress>,
}

impl Writer {
    pub(crate) fn start(mut disk: Disk) -> io::Result<Writer> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let progress = disk.progress.subscribe();
        let work = move || queue.into_iter().for_each(|job| job(&mut disk));
        let thread = thread::Builder::new().name("quorum-log".to_owned());
        Ok(Writer {
            jobs: Some(jobs),
            thread: Some(thread.spawn(work)?),
            progress,
        })
    }

    /// Queues `action`, and has the writer's thread call `done` with its result.
    pub(crate) fn run<T>(
        &self,
        action: impl FnOnce(&mut Disk) -> io::Result<T> + Send + 'static,
        done: impl FnOnce(io::Result<T>) + Send + 'static,
    ) {
        let job = move |disk: &mut Disk| {
            let failure = disk.progress.borrow().failure.clone();
            let began = Instant::now();
            disk.progress
                .send_modify(|progress| progress.busy_since = Some(began));
            let result =
                failure.map_or_else(|| action(disk), |earlier| Err(io::Error::other(earlier)));
            disk.progress.send_modify(|progress| {
                progress.busy_since = None;
                progress.last_took = began.elapsed();
                progress.spare_bytes = disk.appender.spare_bytes();
                progress.failure = result.as_ref().err().map(ToString::to_string);
            });
            done(result);
        };
        let sent = self.jobs.as_ref().map(|jobs| jobs.send(Box::new(job)));
        assert!(
            matches!(sent, Some(Ok(()))),
            "the log's writer doesn't panic"
        );
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Disk {
    pub(crate) fn append(&mut self, records: &[Record]) -> io::Result<()> {
        self.appender.append(records)?;
        if let Some(Record::Entry(last)) = records.last() {
            self.progress
                .send_modify(|progress| progress.synced = Some(last.log_id));
        }
        Ok(())
    }

    pub(crate) fn probe(&mut self, writes: bool) -> io::Result<()> {
        let is_full = (self.appender.free_bytes()).is_some_and(|free| free < 2 * RESERVE_BYTES);
        self.progress
            .send_modify(|progress| progress.is_full = is_full);
        // A file system that copies on write needs a free block even to overwrite one.
        if writes && !is_full {
            self.appender.probe()?;
        }
        Ok(())
    }

    /// Replaces the file with a shorter one that means the same, unless the disk is full.
    pub(crate) fn rewrite(&mut self, records: &[Record]) -> io::Result<()> {
        match mirror::replace(&self.path, LOG_MAGIC, records, RESERVE_BYTES) {
            Ok(new) => self.appender = new,
            Err(error) if is_disk_full(&error) => {
                tracing::warn!(
                    path = %self.path.display(),
                    "keeping old metadata records for now: {error}"
                )
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
