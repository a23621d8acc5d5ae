//! Takes a producer's batch into a leader's log, or says why not.

use penstock_engine::disk::Disk;
use penstock_engine::format::Batch;
use penstock_engine::{AppendError, Appended, ProducerError};

use super::refusals::Sequence;
use super::replica::Replica;
use super::state::{MAX_BACKLOG_BYTES, QueuedAppend, State, Status};
use super::table::Replicas;
use super::waiting::{Acknowledge, Acks, AppendTimes, DelayedProduce, Outcome};
use crate::env::Env;
use crate::failure::Failure;

impl<E: Env> Replica<E> {
    /// Appends a validated batch, and calls `acknowledge` once `acks` is satisfied or can't be. A
    /// retry is acknowledged when its original satisfies the retry's `acks`.
    pub fn append(&self, batch: Batch, acks: Acks, acknowledge: Acknowledge) {
        let state = &mut *self.state.borrow_mut();
        if let Some(refusal) = self.enqueue_or_refuse(state, batch, acks, acknowledge) {
            state.outcomes.push_back(refusal);
        }
    }

    /// Like `append`, but runs no callback before it returns. If the batch is refused, this gives
    /// false, and `acknowledge` is never called.
    #[must_use]
    pub(crate) fn try_append(&self, batch: Batch, acks: Acks, acknowledge: Acknowledge) -> bool {
        let refusal =
            self.enqueue_or_refuse(&mut self.state.borrow_mut(), batch, acks, acknowledge);
        refusal.is_none()
    }

    /// Makes a produce wait, for the log to open or for its `acks`. Gives the refusal if it can't,
    /// and otherwise `None`.
    fn enqueue_or_refuse(
        &self,
        state: &mut State<E::Disk>,
        batch: Batch,
        acks: Acks,
        acknowledge: Acknowledge,
    ) -> Option<Outcome> {
        if let Status::Opening(backlog) = &mut state.status
            && state.metadata.leader == Some(self.shared.node)
            && backlog.bytes < MAX_BACKLOG_BYTES
        {
            backlog.bytes += batch.size();
            backlog.appends.push(QueuedAppend {
                batch,
                acks,
                acknowledge,
            });
            return None;
        }
        let sequence = Sequence::of(&batch);
        let place = match self.assign(state, batch, acks) {
            Ok(place) => place,
            Err(failure) => {
                let failure = state.refuse_batch(sequence, failure);
                return Some(Outcome::failed(acknowledge, failure));
            }
        };
        if let Some(sequence) = sequence {
            state.refusals.note_stored(sequence);
        }
        let now = self.shared.now();
        let (waiting, deadline) = match acks {
            Acks::Leader => (&mut state.awaiting_held, None),
            Acks::All { timeout } => {
                let has_followers = state.metadata.replicas.len() > 1;
                (
                    &mut state.awaiting_commit,
                    has_followers.then(|| now + timeout),
                )
            }
        };
        waiting.add(DelayedProduce {
            place,
            sequence,
            deadline,
            acknowledge,
            times: AppendTimes::new(now),
        });
        self.notify.notify_one();
        None
    }

    /// Takes note of a batch that failed before it got here, and gives what to tell its producer.
    pub fn refuse_batch(&self, sequence: Option<Sequence>, failure: Failure) -> Failure {
        self.state.borrow_mut().refuse_batch(sequence, failure)
    }

    /// Takes note of a batch that another shard refused, and that its producer will send again.
    pub fn note_refusal(&self, refused: Sequence) {
        (self.state.borrow_mut().refusals).note(refused.producer_id, refused);
    }

    /// Appends a batch to the log, which gives it its offsets, if this leader may take it now.
    fn assign(
        &self,
        state: &mut State<E::Disk>,
        batch: Batch,
        acks: Acks,
    ) -> Result<Appended, Failure> {
        let log = state
            .leading_log(self.shared.node)
            .unwrap_or(Err(Failure::NotLeader))?
            .clone();
        // The broker is stopping and has a successor, or another leader may have taken over.
        let refuses_writes =
            (self.shared.is_leaving.get() && state.metadata.isr.len() > 1) || state.may_be_deposed;
        let leader = state
            .leader
            .as_mut()
            .filter(|leader| !refuses_writes && !leader.is_handing_over(self.shared.now()));
        let leader = leader.ok_or(Failure::NotLeader)?;
        if acks != Acks::Leader && !leader.has_min_isr() {
            return Err(Failure::NotEnoughReplicas);
        }
        // A log takes any sequence from a producer that it doesn't know, so it wouldn't notice that
        // this batch has overtaken a refused one.
        if let Some(sent) = Sequence::of(&batch)
            && log.producer(sent.producer_id).is_none()
            && state.refusals.must_follow_refused(sent)
        {
            return Err(Failure::AheadOfRefused);
        }
        let end = log.ends().log_end_offset;
        let copy = (leader.pushes_from_memory(batch.size())).then(|| batch.clone());
        let appended = log.append(batch, leader.epoch());
        let place = appended.inspect_err(|error| self.note_append_error(error))?;
        // A retry gets the offsets of its original, and is not pushed again.
        if let Some(copy) = copy.filter(|_| place.base_offset == end) {
            leader.appended(copy.placed(end, leader.epoch()));
        }
        Ok(place)
    }
}

impl<E: Env> Replicas<E> {
    /// Forgets the refused batches that were already known at the last call.
    pub fn age_refusals(&self) {
        self.for_each(|partition| partition.state.borrow_mut().refusals.age());
    }
}

impl<D: Disk> State<D> {
    fn refuse_batch(&mut self, sequence: Option<Sequence>, failure: Failure) -> Failure {
        let Some(sent) = sequence else {
            return failure;
        };
        match failure {
            Failure::Append(AppendError::Producer(ProducerError::OutOfOrder { .. }))
                if self.refusals.must_follow_refused(sent) =>
            {
                return Failure::AheadOfRefused;
            }
            Failure::AheadOfRefused => {}
            _ if failure.is_retriable() => self.refusals.note(sent.producer_id, sent),
            _ => {}
        }
        failure
    }

    /// Answers every produce that waits. Those in the backlog get `backlog_failure`, since no log
    /// has them.
    pub(super) fn fail_appends(&mut self, backlog_failure: &Failure) {
        let mut note = |sent: Sequence| self.refusals.note(sent.producer_id, sent);
        if let Status::Opening(backlog) = &mut self.status {
            backlog.bytes = 0;
            for QueuedAppend {
                batch, acknowledge, ..
            } in backlog.appends.drain(..)
            {
                Sequence::of(&batch).into_iter().for_each(&mut note);
                self.outcomes
                    .push_back(Outcome::failed(acknowledge, backlog_failure.clone()));
            }
        }
        for waiting in [&mut self.awaiting_held, &mut self.awaiting_commit] {
            // The log may be reopened without these batches.
            waiting.sequences().for_each(&mut note);
            waiting.fail(&Failure::Interrupted, &mut self.outcomes);
        }
    }
}
