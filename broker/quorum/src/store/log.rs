//! The quorum's log and this node's vote.
//!
//! Both are [`Record`]s in one mirrored file, so they reach the disk in the order in which Raft
//! made them, and a start needs no new file. A change shows in memory at once, and is synced by the
//! [`Writer`] while the controller's thread goes on.
//!
//! Purging rewrites the file without its old entries. On a full disk that waits for a later purge.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::fs;
use std::io::{self, Write};
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use penstock_data_dir::device::Device;
use penstock_data_dir::replace_file;
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;

use super::batch::batch_len;
use super::file::{self, RESERVE_BYTES};
use super::format::{Entry, LOG_MAGIC, LogId, Quorum, Record, Vote};
use super::mirror::{self, Files};
use super::writer::{Disk, Progress, Writer};

/// What the records so far add up to.
#[derive(Default)]
pub(crate) struct State {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub observes: Option<String>,
    /// In index order.
    pub entries: VecDeque<Entry>,
}

impl State {
    fn apply(&mut self, record: Record) {
        match record {
            Record::Vote(vote) => self.vote = Some(vote),
            Record::Observes(cluster) => self.observes = Some(cluster),
            Record::Entry(entry) => {
                self.entries.truncate(self.count_below(entry.log_id.index));
                self.entries.push_back(entry);
            }
            Record::TruncateAfter(last) => {
                self.entries.truncate(self.count_below(last.next_index()))
            }
            Record::Purge(last) => {
                self.entries.drain(..self.count_below(last.index + 1));
                self.purged = Some(last);
            }
        }
    }

    fn count_below(&self, index: u64) -> usize {
        self.entries
            .partition_point(|entry| entry.log_id.index < index)
    }

    fn records(&self) -> Vec<Record> {
        let head = [self.vote.map(Record::Vote), self.purged.map(Record::Purge)];
        let entries = self.entries.iter().cloned().map(Record::Entry);
        head.into_iter().flatten().chain(entries).collect()
    }
}

/// A log that has been read, and can be looked over before anything is written to it.
pub(crate) struct StoredLog {
    pub state: State,
    path: PathBuf,
    /// `None` if there is no file yet.
    files: Option<Files>,
}

impl StoredLog {
    pub(crate) fn read(path: &Path) -> io::Result<StoredLog> {
        let mut state = State::default();
        let files = mirror::read(path, LOG_MAGIC)?.map(|contents| {
            (contents.values.into_iter()).for_each(|record| state.apply(record));
            contents.files
        });
        Ok(StoredLog {
            state,
            path: path.to_owned(),
            files,
        })
    }

    /// Creates the files, or mends them and cuts a torn tail.
    pub(crate) fn open(self) -> io::Result<Log> {
        let StoredLog { state, path, files } = self;
        let mut appender = match files {
            Some(files) => files.mend(RESERVE_BYTES)?,
            None => mirror::replace::<Record>(&path, LOG_MAGIC, &[], 0)?,
        };
        appender.make_room(RESERVE_BYTES / 2)?;
        let writer = Writer::start(Disk {
            path: path.clone(),
            appender,
            progress: watch::Sender::default(),
        })?;
        let state = Mutex::new(state);
        Ok(Log(Arc::new(Shared {
            state,
            device: Device::under(&path),
            path,
            writer,
        })))
    }
}

struct Shared {
    state: Mutex<State>,
    path: PathBuf,
    device: Option<Device>,
    writer: Writer,
}

/// A handle to the open log. Dropping the last one waits for the disk.
#[derive(Clone)]
pub(crate) struct Log(Arc<Shared>);

impl Log {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("no holder panics")
    }

    /// Calls `done` once `records` are synced.
    fn submit(&self, records: Vec<Record>, done: impl FnOnce(io::Result<()>) + Send + 'static) {
        let mut state = self.state();
        records
            .iter()
            .for_each(|record| state.apply(record.clone()));
        self.0.writer.run(move |disk| disk.append(&records), done);
    }

    /// Blocks until `records` are synced.
    pub(crate) fn write(&self, records: Vec<Record>) -> io::Result<()> {
        let (done, result) = std::sync::mpsc::channel();
        self.submit(records, move |result| drop(done.send(result)));
        result.recv().map_err(io::Error::other)?
    }

    pub(crate) async fn save(&self, record: Record) -> io::Result<()> {
        let (done, result) = oneshot::channel();
        self.submit(vec![record], move |result| drop(done.send(result)));
        result.await.map_err(io::Error::other)?
    }

    /// Whether `bytes` more are sure to fit on the disk.
    pub(crate) async fn make_room(&self, bytes: u64) -> io::Result<bool> {
        let writer = &self.0.writer;
        if bytes + RESERVE_BYTES / 2 <= writer.progress.borrow().spare_bytes {
            return Ok(true);
        }
        let (done, result) = oneshot::channel();
        writer.run(
            move |disk| disk.appender.make_room(bytes),
            move |result| drop(done.send(result)),
        );
        result.await.map_err(io::Error::other)?
    }

    /// Whether the disk seems to have room for another file of `bytes`.
    pub(crate) fn disk_has(&self, bytes: u64) -> bool {
        file::free_bytes(&self.0.path).is_none_or(|free| free >= bytes)
    }

    /// A count that rises while the log's device completes writes, anyone's.
    pub(crate) fn device_writes(&self) -> Option<u64> {
        Some(self.0.device.as_ref()?.sectors()?.written)
    }

    pub(crate) fn progress(&self) -> watch::Ref<'_, Progress> {
        self.0.writer.progress.borrow()
    }

    /// Has the writer look at the disk's room, and make a small write if `writes`. The outcome
    /// shows in the [`Progress`].
    pub(crate) async fn probe(&self, writes: bool) {
        let (done, finished) = oneshot::channel();
        (self.0.writer).run(
            move |disk| disk.probe(writes),
            move |it| drop(done.send(it)),
        );
        let _ = finished.await;
    }

    /// Whether a new file can be written and synced beside the log, whatever became of the log.
    pub(crate) async fn folder_is_writable(&self) -> bool {
        let path = self.0.path.with_file_name("probe");
        let attempt = move || {
            replace_file(&path, |mut file| file.write_all(LOG_MAGIC))?;
            fs::remove_file(path)
        };
        matches!(spawn_blocking(attempt).await, Ok(Ok(())))
    }

    pub(crate) fn is_empty(&self) -> bool {
        let state = self.state();
        state.entries.is_empty() && state.purged.is_none() && state.observes.is_none()
    }

    /// Whether this node still follows `vote`, and has synced that leader's log up to `last`.
    pub(crate) fn has_synced(&self, vote: Vote, last: Option<LogId>) -> bool {
        // An entry that this leader made shows that the log before it is the leader's too.
        let synced = self.0.writer.progress.borrow().synced;
        self.state().vote == Some(vote)
            && synced.is_some_and(|synced| synced.leader_id == vote.leader_id)
            && last.next_index() <= synced.next_index()
    }

    /// Returns when a write has failed, even one that nobody waits for.
    pub(crate) async fn failure(&self) -> io::Error {
        let mut progress = self.0.writer.progress.clone();
        let failed = progress
            .wait_for(|progress| progress.failure.is_some())
            .await;
        io::Error::other(
            failed
                .ok()
                .and_then(|progress| progress.failure.clone())
                .unwrap_or_default(),
        )
    }

    /// Holds up the writer, as a slow disk does, until the result is dropped.
    #[cfg(test)]
    pub(crate) fn stall(&self) -> std::sync::mpsc::Sender<()> {
        let (hold, released) = std::sync::mpsc::channel();
        self.0.writer.run(move |_| Ok(released.recv()), drop);
        hold
    }

    /// Fails a write, as a dead disk does.
    #[cfg(test)]
    pub(crate) fn fail(&self) {
        let error = || io::Error::from_raw_os_error(libc::EIO);
        self.0.writer.run(move |_| Err::<(), _>(error()), drop);
    }
}

impl RaftLogReader<Quorum> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let state = self.state();
        let entries = state.entries.iter();
        Ok(entries
            .filter(|entry| range.contains(&entry.log_id.index))
            .cloned()
            .collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut entries = self.try_get_log_entries(start..end).await?;
        entries.truncate(batch_len(&entries));
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.state().vote)
    }
}

impl RaftLogStorage<Quorum> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Quorum>> {
        let state = self.state();
        Ok(LogState {
            last_purged_log_id: state.purged,
            last_log_id: state
                .entries
                .back()
                .map(|entry| entry.log_id)
                .or(state.purged),
        })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.save(Record::Vote(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Quorum>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let records = entries.into_iter().map(Record::Entry).collect();
        self.submit(records, move |result| callback.io_completed(result));
        Ok(())
    }

    /// Waits for the disk, since a snapshot that contradicts the removed entries may be next.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.save(Record::TruncateAfter(last)).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.submit(vec![Record::Purge(last)], drop);
        let records = self.state().records();
        self.0.writer.run(move |disk| disk.rewrite(&records), drop);
        Ok(())
    }
}
