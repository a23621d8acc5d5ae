//! A leader's part in cleaning: moving the log's start on every replica, and telling when all of
//! them have compacted past a tombstone.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, select};
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::{LeaderEpoch, Log, Offset};

use super::replica::Replica;
use super::state::State;
use crate::env::Env;
use crate::failure::Failure;
use crate::notify::Notify;

/// A deletion of records that has begun. It belongs to one leader epoch.
#[derive(Clone, Copy)]
pub struct Deletion {
    epoch: LeaderEpoch,
    before: Offset,
}

impl<E: Env> Replica<E> {
    /// Moves the log's start up to `before`, or with `None` to the high watermark.
    pub async fn begin_deletion(&self, before: Option<Offset>) -> Result<Deletion, Failure> {
        let log = self.log(-1).await?;
        let high_watermark = self.high_watermark();
        // An earlier leader may have shown a higher high watermark, so the client is to ask again.
        if self.is_unsettled() && before.is_none_or(|before| before > high_watermark) {
            return Err(Failure::NotLeader);
        }
        let before = before.unwrap_or(high_watermark);
        if !(Offset(0)..=high_watermark).contains(&before) {
            return Err(Failure::OffsetOutOfRange);
        }
        log.delete_before(before);
        let epoch = self.leader_epoch();
        Ok(Deletion { epoch, before })
    }

    /// Waits until no replica that could be elected has the deleted records, and gives the low
    /// watermark: the least log start offset among those replicas.
    pub async fn await_deletion(
        &self,
        deletion: Deletion,
        timeout: Duration,
    ) -> Result<Offset, Failure> {
        let notify = Rc::new(Notify::default());
        let mut timer = pin!(self.shared.disk().sleep(timeout));
        loop {
            let led = self.log(deletion.epoch.0).await;
            led.map_err(|_| Failure::NotLeader)?;
            let low_watermark = self.state.borrow().low_watermark;
            if let Some(start) = low_watermark.filter(|start| *start >= deletion.before) {
                return Ok(start);
            }
            self.watch(self.high_watermark(), &notify);
            if let Either::Left(_) = select(timer.as_mut(), pin!(notify.notified())).await {
                return Err(Failure::TimedOut);
            }
        }
    }
}

impl<D: Disk + Clock> State<D> {
    /// For a leader: updates the low watermark, and tells the log how far every replica has
    /// compacted.
    pub(super) fn update_cleanup_progress(&mut self, log: &Log<D>) {
        let (Some(leader), own) = (&self.leader, log.cleanup()) else {
            return;
        };
        log.note_compacted_everywhere(leader.compacted_everywhere(&own));
        self.keeps_deletions = leader.is_being_copied(&own).then(|| log.keep_deletions());
        let low_watermark = leader.low_watermark(&own);
        if std::mem::replace(&mut self.low_watermark, low_watermark) < low_watermark {
            self.notify_watchers();
        }
    }
}
