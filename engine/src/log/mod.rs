//! One partition's log.
//!
//! [`Log::append`] gives a batch its offsets and queues it. Seven loops, which [`Log::run`] joins
//! into one task, do the rest: `write` hands queued batches to the kernel, `sync` and `flush` make
//! them durable, `upkeep` writes checkpoints and applies retention, `hint` writes hints, `compact`
//! compacts, and `mend` replaces damaged batches with other replicas'. The log's [`Ends`] keep this
//! order:
//!
//! ```text
//! checkpointed ≤ synced ≤ written ≤ log_end_offset    and    synced ≤ held ≤ written
//! ```
//!
//! In a busy store, what is written may be in the journal alone for a while: see `write_behind`.
//!
//! A crash keeps everything below `synced`, and some prefix of the rest. The first failure of a
//! write or sync stops the log for good: nothing more is held, and it has to be opened again.
//!
//! The embedder's code may call back into the log. So `on_held`, wakers, the clock and the
//! destructors of files and batches run only while no `RefCell` is borrowed.

mod age;
mod checkpoint;
mod cleaning;
mod cold;
mod compact;
mod damage;
mod donate;
mod fetch;
mod flush;
mod freshness;
mod hint;
mod lookup;
mod mend;
mod producers;
mod read;
mod retention;
mod scrub;
mod segment_files;
mod state;
mod swap;
mod sync;
mod time;
mod upkeep;
mod write;
mod write_behind;

use std::cell::{Cell, RefCell, RefMut};
use std::mem::take;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join3, join5};
use tokio::sync::Notify;

use crate::disk::{Clock, Disk};
use crate::error::Error;
use crate::format::Batch;
use crate::journal::JournalCursor;
use crate::producers::{Appended, ProducerError};
use crate::recovery::Recovered;
use crate::volume::{StoppedLog, Volume};
use crate::{LeaderEpoch, LogConfig, Offset};

pub use cleaning::{KeepDeletions, Outdated};
pub use donate::CopyReply;
pub use fetch::{Fetch, Fetched, Pieces, Records};
pub use mend::CopyRequest;
pub use read::{ReadLimit, Slice};
pub use scrub::ScrubProgress;
use state::{Phase, Queued, State};
pub use time::Found;
pub(crate) use write_behind::WriteBehind;

/// The ends of a log at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ends {
    /// The first segment's base offset: where the stored batches begin, not where they end. A
    /// replica that copies the log starts here.
    pub stored: Offset,
    /// The log start offset: the oldest that retention and [`Log::delete_before`] have left.
    pub start: Offset,
    /// The checkpoint on disk covers the records below this, so no recovery truncates them.
    pub checkpointed: Offset,
    /// The checkpoint or a hint covers the records below this. A power cut may lose the hint.
    pub hinted: Offset,
    /// Records below this are durable.
    pub synced: Offset,
    /// Records below this are written and satisfy the flush policy, so may be acknowledged.
    pub held: Offset,
    /// The kernel has the records below this, in a segment or in the journal. They can be read.
    pub written: Offset,
    /// The segments have the records below this. In a busy store it lags behind `written`.
    pub in_segments: Offset,
    /// The offset that the next record gets.
    pub log_end_offset: Offset,
}

/// Why a batch wasn't appended. None of it is stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AppendError {
    /// The batch doesn't follow its producer's last.
    #[error(transparent)]
    Producer(#[from] ProducerError),
    /// The batch is larger than a segment of this many bytes.
    #[error("the batch is larger than a segment of {0} bytes")]
    LargerThanSegment(u32),
    /// A copied batch doesn't start at the log's end, or is from an older epoch than that.
    #[error("the batch doesn't follow the log's last")]
    Misplaced,
    /// Only the reserved space is left on the disk.
    #[error("the disk is nearly full")]
    DiskFull,
    /// The log has failed, or is closing.
    #[error("the log has stopped")]
    Stopped,
}

/// The time of an append, which is read before the log's state is borrowed.
#[derive(Clone, Copy)]
struct AppendTime {
    monotonic: Duration,
    unix_ms: i64,
}

impl AppendTime {
    fn read(clock: &impl Clock) -> AppendTime {
        AppendTime {
            monotonic: clock.now(),
            unix_ms: clock.unix_ms(),
        }
    }
}

/// An open log. See [`Store::open`](crate::Store::open).
pub struct Log<D: Disk> {
    volume: Rc<Volume<D>>,
    folder: PathBuf,
    /// A number that is new for each opening of a log. It keeps their cache entries apart.
    serial: u64,
    state: RefCell<State<D::File>>,
    journal_cursor: Rc<JournalCursor>,
    /// Where the last hint that was written ends.
    hinted: Cell<Offset>,
    /// Wakes the readers that wait for the write buffer.
    buffer_written: Notify,
    /// Keeps several readers from rebuilding the same index. A mutex would read the real clock.
    index_lock: async_lock::Semaphore,
    /// Lets only one of upkeep (checkpoints and retention) and a swap change the folder at a time.
    folder_lock: async_lock::Semaphore,
    /// Keeps several readers from searching a segment for the same damage.
    inspection_lock: async_lock::Semaphore,
    /// Lets only one of compaction and mending write new segments at a time.
    rewrite_lock: async_lock::Semaphore,
    /// Each [`KeepDeletions`] holds a clone, so the reference count tells whether any is alive.
    deletion_keepers: Rc<()>,
}

impl<D: Disk + Clock> Log<D> {
    pub(crate) fn new(
        volume: Rc<Volume<D>>,
        folder: PathBuf,
        serial: u64,
        config: LogConfig,
        recovered: Recovered,
    ) -> Log<D> {
        let summary = &recovered.summary;
        let name = folder.strip_prefix(&volume.root);
        let name = name.unwrap_or(&folder).to_string_lossy().into_owned();
        Log {
            journal_cursor: Rc::new(JournalCursor::new(name, summary.incarnation, summary.end())),
            hinted: Cell::default(),
            buffer_written: Notify::new(),
            state: RefCell::new(State::new(recovered, config)),
            volume,
            folder,
            serial,
            index_lock: async_lock::Semaphore::new(1),
            folder_lock: async_lock::Semaphore::new(1),
            inspection_lock: async_lock::Semaphore::new(1),
            rewrite_lock: async_lock::Semaphore::new(1),
            deletion_keepers: Rc::default(),
        }
    }

    /// Does the log's I/O until it is closed or fails. Call it once, and poll it to its end: when
    /// it returns, no write is in flight and the folder may be opened, truncated or removed.
    ///
    /// `on_held` is called each time the held end moves.
    pub async fn run(&self, on_held: impl Fn()) -> Result<(), Error> {
        let writing = async {
            self.stop_on_error(self.write_loop(&on_held)).await;
            // Wake whoever waits for the write buffer, which may include the other loops.
            self.buffer_written.notify_waiters();
        };
        join5(
            writing,
            self.sync_loop(&on_held),
            self.stop_on_error(self.flush_loop(&on_held)),
            self.stop_on_error(self.upkeep_loop()),
            join3(self.compact_loop(), self.mend_loop(), self.hint_loop()),
        )
        .await;
        Box::pin(self.leave_journal()).await;
        self.release_batches_and_files();
        let mut state = self.state.borrow_mut();
        // In the middle of a swap, only the checkpoint on disk describes the files.
        if state.written > state.checkpointed
            && !state.has_failed_sync
            && state.summary.compaction.swap.is_none()
        {
            let summary = state.summary.clone();
            let written = state.written;
            let stopped = &mut self.volume.stopped.borrow_mut();
            stopped.insert(self.folder.clone(), StoppedLog { summary, written });
        }
        state.failure.take().map_or(Ok(()), Err)
    }

    /// Drops what a stopped log will never write or sync, and its open files.
    fn release_batches_and_files(&self) {
        let mut state = self.state.borrow_mut();
        let dirty_files = take(&mut state.dirty_files);
        let queue = take(&mut state.queue);
        let swapped_file = state.swapped_file.take();
        let bases: Vec<Offset> = state.summary.segments.iter().map(|it| it.base).collect();
        state.entry = None;
        drop(state);
        self.volume
            .space
            .clear_unwritten(queue.iter().map(Queued::size).sum());
        drop(dirty_files);
        drop(queue);
        drop(swapped_file);
        for base in bases {
            self.volume.evict(self.cache_key(base));
        }
    }

    /// Gives a validated batch its offsets and queues it. It may be acknowledged only when
    /// [`Ends::held`] reaches [`Appended::next_offset`].
    ///
    /// A retry of one of a producer's last five batches is not appended again, and gets the
    /// original's offsets. The queue has no bound of its own: callers apply backpressure by
    /// limiting what they have in flight.
    ///
    /// # Panics
    ///
    /// If `epoch` is older than the log's last batch's.
    pub fn append(&self, batch: Batch, epoch: LeaderEpoch) -> Result<Appended, AppendError> {
        let time = AppendTime::read(&self.volume.disk);
        let state = self.state.borrow_mut();
        if state.phase != Phase::Open {
            return Err(AppendError::Stopped);
        }
        assert!(
            epoch >= state.summary.epochs.latest(),
            "leader epochs never go back"
        );
        if batch.size() > state.config.segment_bytes as usize {
            return Err(AppendError::LargerThanSegment(state.config.segment_bytes));
        }
        let summary = &state.summary;
        let end = state.summary.end().offset;
        if let Some(original) = summary.producers.check(&batch, &summary.transactions)? {
            return Ok(original);
        }
        (summary.producers).check_room(&batch, || time.unix_ms)?;
        let batch = batch.placed(end, epoch);
        let appended = Appended::of(&batch.header);
        self.enqueue(state, batch, time).map(|()| appended)
    }

    /// Queues a batch from another replica's log, with the offsets and epoch that it has there.
    /// The leader has applied the rules for producers and sizes, so they aren't applied again.
    pub fn append_copy(&self, batch: Batch) -> Result<(), AppendError> {
        let time = AppendTime::read(&self.volume.disk);
        let mut state = self.state.borrow_mut();
        let follows = batch.base_offset() == state.summary.end().offset
            && batch.next_offset() > batch.base_offset()
            && batch.leader_epoch() >= state.summary.epochs.latest();
        if state.phase != Phase::Open {
            Err(AppendError::Stopped)
        } else if follows {
            if batch.needs_reframing() {
                state.freshness.exclude_below(batch.next_offset());
            }
            self.enqueue(state, batch, time)
        } else {
            Err(AppendError::Misplaced)
        }
    }

    /// Whether the log takes appends: it has not failed, and isn't closing.
    pub fn is_open(&self) -> bool {
        self.state.borrow().phase == Phase::Open
    }

    /// The last high watermark given to [`Log::note_committed`], or an earlier one after a crash.
    pub fn committed(&self) -> Offset {
        self.state.borrow().summary.committed
    }

    /// Notes the high watermark, for later checkpoints to record. Until the high watermark passes a
    /// transaction's marker, the log keeps the transaction in memory, in case the marker is
    /// truncated.
    pub fn note_committed(&self, end: Offset) {
        let state = &mut *self.state.borrow_mut();
        state.summary.committed = end.min(state.held);
        state.summary.transactions.settle(state.summary.committed);
        state.is_summary_saved = false;
    }

    /// Changes the settings at once. What is held stays held, and a stricter flush policy applies
    /// to the records that are still unsynced.
    pub fn reconfigure(&self, config: LogConfig) {
        self.update(|state| {
            state.config = config;
            state.is_reconfigured = true;
        });
    }

    /// The size of the segments, with the batches that are still to be written.
    pub fn size_bytes(&self) -> u64 {
        let segments = &self.state.borrow().summary.segments;
        segments.iter().map(|segment| u64::from(segment.size)).sum()
    }

    /// The log's ends.
    pub fn ends(&self) -> Ends {
        let state = self.state.borrow();
        Ends {
            stored: state.summary.start(),
            start: state.summary.visible_start(),
            checkpointed: state.checkpointed.offset,
            hinted: self.hinted.get().max(state.checkpointed.offset),
            synced: state.synced.offset,
            held: state.held,
            written: state.readable().offset,
            in_segments: state.written.offset,
            log_end_offset: state.summary.end().offset,
        }
    }

    /// The leader epoch of the record at `offset`, or of the last one before it.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.borrow().summary.epochs.at(offset)
    }

    /// The newest epoch up to `epoch` that has records (or `epoch` if none has), and its end.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset) {
        let summary = &self.state.borrow().summary;
        summary.epochs.end_of(epoch, summary.end().offset)
    }

    /// Starts deleting the segments that have passed retention and end at or before `limit`.
    pub fn apply_retention(&self, limit: Offset) {
        self.update(|state| {
            state.retention_limit = Some(limit.min(state.held));
            // A full disk may have kept the last checkpoint from being written.
            state.checkpoint_wanted |= state.saved_start < state.summary.deleted_before;
        });
    }

    /// Refuses further appends, and has [`Log::run`] return once all that was appended is synced
    /// and a checkpoint written, so that the next opening scans nothing.
    pub fn close(&self) {
        self.update(|state| state.phase = state.phase.max(Phase::Closing));
    }

    /// Has [`Log::run`] return as soon as the I/O in flight has ended. What isn't synced yet is
    /// left as a crash would leave it.
    pub fn abandon(&self) {
        self.update(|state| state.phase = Phase::Stopped);
    }

    /// Queues a batch if the disk has room for it. The borrow of the state ends before any task is
    /// woken, and before the batch's buffer is dropped.
    fn enqueue(
        &self,
        mut state: RefMut<'_, State<D::File>>,
        batch: Batch,
        time: AppendTime,
    ) -> Result<(), AppendError> {
        let space = &self.volume.space;
        let uses_reserve = state.config.uses_reserve || batch.is_control();
        if !space.take_without_waking(batch.size(), uses_reserve) {
            drop(state);
            space.request_measurement();
            return Err(AppendError::DiskFull);
        }
        state.enqueue(batch, time.unix_ms);
        let original = self.try_buffer(&mut state, time.monotonic);
        state.assert_invariants();
        drop(state);
        space.request_measurement();
        drop(original);
        self.journal_cursor.signal.notify();
        Ok(())
    }

    fn update<T>(&self, change: impl FnOnce(&mut State<D::File>) -> T) -> T {
        let outcome = change(&mut self.state.borrow_mut());
        self.journal_cursor.signal.notify();
        outcome
    }

    /// Waits for a condition. Returns false if the log stops first.
    async fn until(&self, condition: impl Fn(&State<D::File>) -> bool) -> bool {
        self.until_or(std::future::pending(), condition).await
    }

    /// Waits for a condition or a timer. Returns false if the log stops first.
    async fn until_or(
        &self,
        timer: impl Future<Output = ()>,
        condition: impl Fn(&State<D::File>) -> bool,
    ) -> bool {
        self.journal_cursor
            .signal
            .until_or(timer, || {
                self.is_stopped() || condition(&self.state.borrow())
            })
            .await;
        !self.is_stopped()
    }

    fn is_stopped(&self) -> bool {
        self.state.borrow().phase == Phase::Stopped
    }

    async fn stop_on_error(&self, work: impl Future<Output = Result<(), Error>>) {
        if let Err(error) = work.await {
            self.fail(error);
        }
    }

    fn fail(&self, error: Error) {
        self.update(|state| {
            state.phase = Phase::Stopped;
            // After a shortage the owner opens the log again, so a shortage must not hide a worse
            // error.
            if state.failure.as_ref().is_none_or(Error::is_shortage) {
                state.failure = Some(error);
            }
        });
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
