//! Rebuilds a coordinator from its partition's log.

use std::rc::Rc;
use std::time::Duration;

use penstock_coordinator::state_machine::{StateMachine, Stored};
use penstock_engine::disk::Clock;
use penstock_engine::format::{Batch, Marker, Record, Scratch};
use penstock_engine::{Error, LeaderEpoch, Log, Offset, ReadLimit};

use crate::env::Env;
use crate::notify::Notify;
use crate::partition::Replica;

const READ_BYTES: u32 = 256 << 10;
/// How often a damaged batch is tried again. Passing over it would give groups stale offsets.
const MENDING_WAIT: Duration = Duration::from_millis(200);

pub(super) enum LoadError {
    /// The partition isn't being led here just now.
    NotLeading,
    /// The next batch is waiting to be mended.
    Damaged,
    Unreadable(String),
}

impl From<Error> for LoadError {
    fn from(error: Error) -> LoadError {
        match error {
            Error::Stopped => LoadError::NotLeading,
            Error::Corrupt { .. } => LoadError::Damaged,
            other => LoadError::Unreadable(other.to_string()),
        }
    }
}

/// Replays the whole log once all of it is committed, including any tail that an earlier leader or
/// a failed write left.
pub(super) async fn load<E: Env>(
    coordinator: &mut impl StateMachine,
    partition: &Replica<E>,
    epoch: LeaderEpoch,
    disk: &E::Disk,
) -> Result<(), LoadError> {
    let notify = Rc::new(Notify::default());
    let log = loop {
        let log = partition
            .log(epoch.0)
            .await
            .map_err(|_| LoadError::NotLeading)?;
        if partition.high_watermark() >= log.ends().log_end_offset {
            break log;
        }
        partition.watch(partition.high_watermark(), &notify);
        notify.notified().await;
    };
    // Compaction goes on meanwhile, and must not take the tombstone of a record that has been read.
    let _whole = log.keep_deletions();
    let mut next = log.ends().start;
    let end = log.ends().log_end_offset;
    while next < end {
        next = match replay_some(coordinator, partition, &log, disk, next, end).await {
            Err(LoadError::Damaged) => {
                disk.sleep(MENDING_WAIT).await;
                let led = partition.log(epoch.0).await;
                led.map(|_| next).map_err(|_| LoadError::NotLeading)?
            }
            replayed => replayed?,
        };
    }
    Ok(())
}

/// Replays the batches of one read, and gives the offset after them.
async fn replay_some<E: Env>(
    coordinator: &mut impl StateMachine,
    partition: &Replica<E>,
    log: &Log<E::Disk>,
    disk: &E::Disk,
    mut next: Offset,
    end: Offset,
) -> Result<Offset, LoadError> {
    let slice = log
        .read(next, end, ReadLimit::WholeBatches(READ_BYTES))
        .await
        .inspect_err(|error| partition.note_read_error(error))?
        .ok_or(LoadError::NotLeading)?;
    let mut bytes = slice
        .bytes(disk)
        .await
        .map_err(|cause| unreadable(next, &cause))?;
    let mut scratch = Scratch::default();
    // Since the last read, compaction may have put one empty batch in the place of several.
    next = slice.base_offset;
    while next < slice.next_offset {
        let Some(batch) = Batch::split(&mut bytes)
            .ok()
            .flatten()
            .filter(|batch| batch.base_offset() == next)
        else {
            // If the damage is on the disk, verifying the log gets it mended.
            log.verify(next, READ_BYTES).await;
            return Err(unreadable(next, &"the batch is damaged"));
        };
        replay_batch(coordinator, &batch, &mut scratch)?;
        next = batch.next_offset();
    }
    Ok(next)
}

fn replay_batch(
    coordinator: &mut impl StateMachine,
    batch: &Batch,
    scratch: &mut Scratch,
) -> Result<(), LoadError> {
    let producer = batch.producer().filter(|_| batch.is_transactional());
    let producer_id = producer.map(|(id, _)| id);
    if let Some((producer_id, Marker { commit, .. })) = producer_id.zip(batch.marker()) {
        let restored = coordinator.restore(Stored::Marker {
            producer_id,
            commit,
        });
        return restored.map_err(|cause| unreadable(batch.base_offset(), &cause));
    }
    if batch.is_control() {
        return Ok(());
    }
    let mut outcome = Ok(());
    let replay = |record: Record<'_>| {
        if outcome.is_ok() {
            let key = record.key.unwrap_or_default();
            let value = record.value;
            let restored = coordinator.restore(Stored::Record {
                key,
                value,
                producer_id,
            });
            outcome = restored.map_err(|cause| unreadable(record.offset, &cause));
        }
    };
    batch
        .for_each_record(scratch, replay)
        .map_err(|cause| unreadable(batch.base_offset(), &cause))?;
    outcome
}

fn unreadable(at: Offset, cause: &dyn ToString) -> LoadError {
    LoadError::Unreadable(format!("at offset {at}: {}", cause.to_string()))
}
