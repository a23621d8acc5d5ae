//! Gives clients the log to read from, on a leader or a follower, and wakes fetches that wait.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;
use penstock_engine::disk::Clock;
use penstock_engine::{Error, LeaderEpoch, Log, Offset};

use super::replica::Replica;
use super::state::Status;
use crate::env::Env;
use crate::failure::Failure;
use crate::notify::Notify;

impl<E: Env> Replica<E> {
    /// The leader's log once it is open, for a client that believes in `leader_epoch` (−1 for any).
    pub async fn log(&self, leader_epoch: i32) -> Result<Rc<Log<E::Disk>>, Failure> {
        loop {
            let theirs = LeaderEpoch(leader_epoch);
            let ours = self.leader_epoch();
            if leader_epoch != -1 && theirs != ours {
                return Err(if theirs < ours {
                    Failure::FencedLeaderEpoch
                } else {
                    Failure::UnknownLeaderEpoch
                });
            }
            if let Some(outcome) = self.state.borrow().leading_log(self.shared.node) {
                return outcome.cloned();
            }
            if !self.await_opening().await {
                return Err(Failure::NotLeader);
            }
        }
    }

    /// Waits for a change to a log that is opening. Gives false, at once, if the log isn't opening
    /// or readers have waited long enough for it.
    pub async fn await_opening(&self) -> bool {
        let timeout = match &self.state.borrow().status {
            Status::Opening(backlog) => {
                backlog.readers_wait_until.saturating_sub(self.shared.now())
            }
            _ => Duration::ZERO,
        };
        if !timeout.is_zero() {
            let timer = Box::pin(self.shared.disk().sleep(timeout));
            select(self.opened.listen(), timer).await;
        }
        !timeout.is_zero()
    }

    /// Whether this is a follower in the ISR, with its log open on a disk that reads.
    pub fn is_following(&self) -> bool {
        let state = self.state.borrow();
        let me = self.shared.node;
        state.metadata.leader != Some(me)
            && state.metadata.isr.contains(&me)
            && state.log().is_some()
            && !self.is_disk_unusable()
    }

    /// The log of a follower that can serve a consumer from `offset`. Only a leader may call an
    /// offset out of range, since the consumer then gives its position up.
    pub fn followed_log(&self, leader_epoch: i32, offset: Offset) -> Option<Rc<Log<E::Disk>>> {
        let is_current = leader_epoch == -1 || LeaderEpoch(leader_epoch) == self.leader_epoch();
        let has_offset = |log: &Rc<Log<E::Disk>>| {
            (log.ends().start..=log.ends().log_end_offset).contains(&offset)
        };
        self.open_log()
            .filter(|log| is_current && self.is_following() && has_offset(log))
    }

    /// Wakes `notify` when the high watermark isn't `seen`, or the replica's role has changed.
    pub fn watch(&self, seen: Offset, notify: &Rc<Notify>) {
        let is_following = self.is_following();
        let state = &mut *self.state.borrow_mut();
        if (state.leader.is_none() && !is_following) || state.high_watermark != seen {
            return notify.notify_one();
        }
        // Fetches that have ended are dropped here, so that an idle partition's list can't grow.
        if state.watchers.len() == state.watchers.capacity() {
            state.watchers.retain(|watcher| watcher.strong_count() > 0);
        }
        state.watchers.push(Rc::downgrade(notify));
    }

    /// What a client is told of a failed read.
    pub fn read_failure(&self, error: Error) -> Failure {
        match error {
            Error::OutOfRange => Failure::OffsetOutOfRange,
            Error::Corrupt { .. } | Error::Damaged { .. } => Failure::Corrupt,
            Error::Stopped => self.state.borrow().offline_failure(),
            other => {
                tracing::error!(
                    partition = %self.name,
                    "can't read partition {}: {other}",
                    self.name
                );
                self.note_read_error(&other);
                Failure::Storage
            }
        }
    }
}
