//! A replica that can't serve steps aside, and a leader that may have been replaced stops acting.
//!
//! A replica is *impaired* while its disk is full, failing or hung, and for a while after a read of
//! its own files has failed. Its log stays open. As leader it hands over to a sound member of the
//! ISR, and as follower it tells its leader, which takes it out of the ISR if the rest suffice. So
//! where no sound replica could take its place, it goes on serving what it can.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{Either, select};
use penstock_engine::{AppendError, Error};
use penstock_protocol::DiskFault;
use penstock_replication::{Envelope, Lane, Message, Peer, Records};

use super::messages::StreamId;
use super::replica::Replica;
use super::state::{State, Status};
use super::table::Replicas;
use crate::env::Env;
use crate::failure::Failure;

/// How long a failed read keeps a replica impaired. Nothing shows when its file is readable again.
const UNREADABLE_FOR: Duration = Duration::from_secs(60);

impl<E: Env> Replicas<E> {
    /// Tells the replicas what the probes have found, and whether the node is out of touch with
    /// the quorum. Call it a few times a second.
    pub fn observe_node(&self, is_isolated: bool) {
        let shared = &self.shared;
        let health = &self.shared.health;
        let mut has_changed = health.is_isolated.replace(is_isolated) != is_isolated;
        for ((store, shared), seen) in shared
            .stores
            .iter()
            .zip(&shared.log_dirs.disks)
            .zip(&health.disks)
        {
            let syncs = store.journal_syncs().micros.count() + store.segment_syncs().micros.count();
            (shared.syncs).fetch_add(syncs - seen.syncs.replace(syncs), Relaxed);
            let fault = shared.fault();
            has_changed |= seen.fault.replace(fault) != fault;
        }
        if has_changed {
            self.for_each(|partition| {
                partition.notify.notify_one();
                partition.opened.notify(usize::MAX);
            });
        }
    }
}

impl<E: Env> Replica<E> {
    /// Whether this replica is named leader, and has cause to think that another has taken over.
    pub fn may_be_deposed(&self) -> bool {
        let state = self.state.borrow();
        let has_failed = matches!(state.status, Status::Offline(_));
        state.may_be_deposed || (has_failed && state.metadata.replicas.len() > 1)
    }

    /// Whether more may be committed than this replica will hear of, as leader or as follower.
    pub fn may_be_outdated(&self) -> bool {
        self.may_be_deposed() || (self.shared.health.is_isolated.get() && self.is_following())
    }

    /// Does a read for a client, unless the disk hangs and another replica can serve instead.
    pub async fn unless_hung<T>(&self, read: impl Future<Output = T>) -> Result<T, Failure> {
        let abandoned = async {
            let is_needed =
                |state: &State<E::Disk>| state.leader.is_some() && !state.may_be_deposed;
            while !self.is_disk_unusable() || is_needed(&self.state.borrow()) {
                self.opened.listen().await;
            }
        };
        match select(pin!(read), pin!(abandoned)).await {
            Either::Left((outcome, _)) => Ok(outcome),
            Either::Right(_) => Err(Failure::NotLeader),
        }
    }

    /// Whether the disk is hung or failing. A full one still reads.
    pub(super) fn is_disk_unusable(&self) -> bool {
        matches!(self.disk_fault(), Some(DiskFault::Hung | DiskFault::Failed))
    }

    pub(super) fn is_impaired(&self, state: &State<E::Disk>) -> bool {
        self.disk_fault().is_some() || state.unreadable_until.is_some()
    }

    /// Impairs the replica if the fault is the disk's.
    pub fn note_read_error(&self, error: &Error) {
        if matches!(error, Error::Io { .. }) && !error.is_shortage() {
            self.state.borrow_mut().unreadable_until = Some(self.shared.now() + UNREADABLE_FOR);
            self.notify.notify_one();
            if let Some(log_dir) = self.log_dir() {
                self.shared.log_dirs.disks[log_dir]
                    .is_suspect
                    .store(true, Relaxed);
            }
        }
    }

    pub(super) fn note_append_error(&self, error: &AppendError) {
        if let (AppendError::DiskFull, Some(log_dir)) = (error, self.log_dir()) {
            self.shared.log_dirs.disks[log_dir]
                .has_refused
                .store(true, Relaxed);
        }
    }

    /// Tells the leader's state machine, before it is polled, whether this replica is impaired or
    /// isolated.
    pub(super) fn update_leader_health(&self, state: &mut State<E::Disk>, now: Duration) {
        state.unreadable_until.take_if(|until| *until <= now);
        let is_impaired = self.is_impaired(state);
        if let Some(leader) = &mut state.leader {
            leader.set_impaired(is_impaired);
            leader.set_isolated(self.shared.health.is_isolated.get(), now);
        }
    }

    /// Fails a leader's waiting produces and wakes its fetches, once another replica may be
    /// leading.
    pub(super) fn check_leadership(&self) {
        let mut state = self.state.borrow_mut();
        let may_be_deposed = state.leader.as_ref().is_some_and(|leader| {
            leader.is_in_doubt() || (self.is_disk_unusable() && leader.has_proposed_hand_over())
        });
        let was = std::mem::replace(&mut state.may_be_deposed, may_be_deposed);
        if may_be_deposed && !was {
            state.fail_appends(&Failure::NotLeader);
            // `StateCell` answers the produces when the borrow ends, before the fetches are woken.
            drop(state);
            self.state.borrow_mut().notify_watchers();
            self.opened.notify(usize::MAX);
        }
    }

    /// Answers a handshake that this replica can't take, because its log isn't open or its metadata
    /// is behind. An impaired one may stay so, and the leader would wait for it in vain.
    pub(super) fn answer_if_impaired(&self, state: &State<E::Disk>, envelope: &Envelope) {
        let is_handshake = matches!(
            envelope.message,
            Message::Probe { .. } | Message::Truncate { .. } | Message::Reset { .. }
        );
        if is_handshake && envelope.to_epoch == self.shared.broker_epoch && self.is_impaired(state)
        {
            let leader = Peer {
                epoch: envelope.from_epoch,
                ..Peer::of(envelope.from, &self.shared.image.borrow())
            };
            self.send(
                leader,
                Lane::Answers,
                StreamId::of(envelope),
                Message::Impaired(true),
                Records::Memory(Vec::new()),
            );
        }
    }

    fn disk_fault(&self) -> Option<DiskFault> {
        self.shared.health.disks[self.log_dir()?].fault.get()
    }
}
