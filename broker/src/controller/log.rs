//! The quorum's log and this node's vote.
//!
//! Both are [`Record`]s in one file (see [`file`]), so they reach the disk in the order Raft made
//! them, and a start needs no new file. A change is synced before it shows in memory. After a
//! failed write or sync nothing more is written: a second sync could succeed without the data.
//!
//! Purging rewrites the file without its old entries. On a full disk that waits for a later purge.

use std::{
    collections::VecDeque,
    fmt::Debug,
    io,
    ops::RangeBounds,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use openraft::{
    LogIdOptionExt, LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use serde::{Deserialize, Serialize};

use super::{
    file::{self, Appender, Magic, RESERVE_BYTES},
    types::{Entry, LogId, Quorum, Vote},
};
use crate::data_dir::is_disk_full;

const MAGIC: Magic = b"PNSTKLOG";

#[derive(Serialize, Deserialize)]
pub(super) enum Record {
    Vote(Vote),
    Entry(Entry),
    /// Removes the entries after this one, or all of them.
    TruncateAfter(Option<LogId>),
    /// Removes the entries up to and including this one.
    Purge(LogId),
}

/// What the records so far add up to.
#[derive(Default)]
pub(super) struct State {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    /// In index order.
    pub entries: VecDeque<Entry>,
}

impl State {
    fn apply(&mut self, record: Record) {
        match record {
            Record::Vote(vote) => self.vote = Some(vote),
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
pub(super) struct StoredLog {
    pub state: State,
    path: PathBuf,
    /// `None` if there is no file yet.
    end: Option<u64>,
}

impl StoredLog {
    pub(super) fn read(path: &Path) -> io::Result<StoredLog> {
        let contents = file::read(path, MAGIC)?;
        let end = contents.as_ref().map(|contents| contents.end);
        let mut state = State::default();
        for record in contents.into_iter().flat_map(|contents| contents.values) {
            state.apply(record);
        }
        Ok(StoredLog {
            state,
            path: path.to_owned(),
            end,
        })
    }

    /// Creates the file, or cuts its torn tail.
    pub(super) fn open(self) -> io::Result<Log> {
        let StoredLog { state, path, end } = self;
        let mut appender = match end {
            Some(end) => Appender::open(&path, MAGIC, end)?,
            None => file::replace::<Record>(&path, MAGIC, &[], 0)?,
        };
        appender.make_room(RESERVE_BYTES / 2)?;
        let writer = Writer {
            state,
            path,
            appender: Some(appender),
        };
        Ok(Log(Arc::new(Mutex::new(writer))))
    }
}

struct Writer {
    state: State,
    path: PathBuf,
    /// `None` after an error.
    appender: Option<Appender>,
}

/// A handle to the open log. Its calls block the controller's thread while the disk works.
#[derive(Clone)]
pub(super) struct Log(Arc<Mutex<Writer>>);

impl Log {
    fn lock(&self) -> MutexGuard<'_, Writer> {
        self.0.lock().expect("the log's writer doesn't panic")
    }

    /// Runs `action`, and gives up the file for good if it fails.
    fn with_file<T>(
        &self,
        action: impl FnOnce(&mut Appender, &mut Writer) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut writer = self.lock();
        let Some(mut appender) = writer.appender.take() else {
            let path = writer.path.display();
            return Err(io::Error::other(format!(
                "{path} is closed after an earlier error"
            )));
        };
        let value = action(&mut appender, &mut writer)?;
        writer.appender = Some(appender);
        Ok(value)
    }

    pub(super) fn write(&self, records: Vec<Record>) -> io::Result<()> {
        self.with_file(|appender, writer| {
            appender.append(&records)?;
            for record in records {
                writer.state.apply(record);
            }
            Ok(())
        })
    }

    /// Whether `bytes` more are sure to fit on the disk.
    pub(super) fn make_room(&self, bytes: u64) -> io::Result<bool> {
        self.with_file(|appender, _| appender.make_room(bytes))
    }

    fn rewrite(&self) -> io::Result<()> {
        self.with_file(|appender, writer| {
            match file::replace(&writer.path, MAGIC, &writer.state.records(), RESERVE_BYTES) {
                Ok(new) => *appender = new,
                Err(error) if is_disk_full(&error) => {
                    tracing::warn!("keeping old metadata records for now: {error}")
                }
                Err(error) => return Err(error),
            }
            Ok(())
        })
    }
}

impl RaftLogReader<Quorum> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let writer = self.lock();
        let entries = writer.state.entries.iter();
        Ok(entries
            .filter(|entry| range.contains(&entry.log_id.index))
            .cloned()
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.lock().state.vote)
    }
}

impl RaftLogStorage<Quorum> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Quorum>> {
        let state = &self.lock().state;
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
        self.write(vec![Record::Vote(*vote)])
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Quorum>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        self.write(entries.into_iter().map(Record::Entry).collect())?;
        callback.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write(vec![Record::TruncateAfter(last)])
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.write(vec![Record::Purge(last)])?;
        self.rewrite()
    }
}
