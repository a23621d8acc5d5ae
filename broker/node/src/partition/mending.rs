//! Carries a damaged log's requests for copies to the other replicas, and answers theirs.
//!
//! These messages pass between any two replicas, whatever their roles and leader epochs. A damaged
//! replica keeps its role meanwhile, since it may have the only copy of other batches.
//!
//! While a replica that hasn't answered may have a copy, the quorum lists this one as *mending*,
//! and so finishes no reassignment that would remove the other.

use std::time::Duration;

use bytes::Bytes;
use penstock_engine::{CopyReply, CopyRequest, Log, Search};
use penstock_metadata::{self as metadata, Change, NodeId};
use penstock_replication::{
    CopyOutcome, Envelope, Lane, Message, Peer, Records, unwrap_bytes, wrap_bytes,
};

use super::messages::StreamId;
use super::replica::Replica;
use super::state::State;
use crate::env::Env;
use crate::failure::Failure;

impl<E: Env> Replica<E> {
    /// Tells an open log who its peers are, and so has it ask them again for what is damaged. This
    /// replica counts as one while it has [earlier logs](super::earlier).
    pub(super) fn update_copy_sources(&self, state: &State<E::Disk>) {
        let is_donor = |node: &&NodeId| **node != self.shared.node || self.has_earlier_logs();
        if let Some(log) = state.log() {
            let donors = state.metadata.replicas.iter().filter(is_donor);
            log.mend_from(donors.map(|node| node.0).collect());
        }
    }

    /// Gives up the batches that couldn't be copied, if `next` finishes a move to other brokers
    /// altogether. Their bytes go with the old replicas, so consumers would wait at them for ever.
    pub(super) fn give_up_damage_if_moved(
        &self,
        state: &State<E::Disk>,
        next: &metadata::Partition,
    ) {
        let has_left = |node: &NodeId| !next.replicas.contains(node);
        let moved =
            (state.metadata.reassignment.as_ref()).filter(|it| it.original.iter().all(has_left));
        if let Some(log) = moved.and(state.log()) {
            log.give_up_copied_damage();
        }
    }

    /// Does what the log's damage calls for, and gives the time at which to look again.
    pub(super) fn handle_damage(&self, log: &Log<E::Disk>) -> Option<Duration> {
        let mut borrowed = self.state.borrow_mut();
        let state = &mut *borrowed;
        let is_listed = state.metadata.mending.contains(&self.shared.node);
        if !is_listed && log.damage_after(log.ends().stored).is_none() {
            return None;
        }
        match log.take_copy_request() {
            Some(own) if own.peer == self.shared.node.0 => state.copy_requests.push(own),
            Some(request) => self.request_copy(log, &request),
            None => {}
        }
        // A produce whose batch is damaged fails, because followers may have been given a
        // placeholder for that batch, and acknowledged that.
        state
            .awaiting_commit
            .fail_where(&Failure::TimedOut, &mut state.outcomes, |place| {
                let damage = log.damage_after(place.base_offset);
                damage.is_some_and(|range| range.from < place.next_offset)
            });
        // When the borrow ends, `StateCell` runs the callbacks of the produces decided above.
        drop(borrowed);

        let state = &mut *self.state.borrow_mut();
        let is_mending = log.has_search(Search::Incomplete)
            || (is_listed && log.has_search(Search::Pending))
            || self.owes_verification(state);
        (is_mending != is_listed)
            .then(|| self.propose_with_retry(state, Change::Mending(is_mending)))
    }

    /// Whether this replica is being added, and mustn't yet count as a copy of what it holds. If it
    /// joined the ISR now, the replica that can mend it might be removed in the same step.
    pub(super) fn withholds_acks(&self, state: &State<E::Disk>, log: &Log<E::Disk>) -> bool {
        let metadata = &state.metadata;
        let me = self.shared.node;
        metadata.reassignment.is_some()
            && !metadata.isr.contains(&me)
            && !metadata.mending.contains(&me)
            && (log.has_search(Search::Pending) || log.has_search(Search::Incomplete))
    }

    /// Takes a message about copies, and says whether it was one.
    pub(super) fn receive_mending(
        &self,
        state: &mut State<E::Disk>,
        envelope: &Envelope,
        records: &Bytes,
    ) -> bool {
        let request = |from, until| CopyRequest {
            peer: envelope.from.0,
            offsets: from..until,
        };
        match (envelope.message, state.log().cloned()) {
            (Message::WantCopy { from, until }, Some(_)) => {
                state
                    .copy_requests
                    .retain(|earlier| earlier.peer != envelope.from.0);
                state.copy_requests.push(request(from, until));
                self.notify.notify_one();
            }
            (Message::WantCopy { from, until }, None) => {
                self.reply_with_copy(&request(from, until), CopyReply::Unknown);
            }
            (
                Message::Copy {
                    from,
                    until,
                    outcome,
                },
                Some(log),
            ) => {
                let reply = match outcome {
                    CopyOutcome::Found => CopyReply::Found(unwrap_bytes(records.clone())),
                    CopyOutcome::Damaged => CopyReply::Damaged,
                    CopyOutcome::Absent => CopyReply::Absent,
                    CopyOutcome::Unknown => CopyReply::Unknown,
                };
                log.receive_copy(&request(from, until), reply);
            }
            (Message::Copy { .. }, None) => {}
            _ => return false,
        }
        true
    }

    /// Answers `request`, whose peer is the replica that made it.
    pub(super) async fn donate(&self, log: &Log<E::Disk>, request: CopyRequest) {
        let wanted = request.offsets.clone();
        if request.peer == self.shared.node.0 {
            let reply = Box::pin(self.copy_from_earlier(log, wanted)).await;
            return log.receive_copy(&request, reply);
        }
        let may_yet_have_it = self.has_earlier_logs();
        let reply = match log.donate(wanted, self.shared.limits.push_bytes).await {
            CopyReply::Damaged | CopyReply::Absent if may_yet_have_it => CopyReply::Unknown,
            reply => reply,
        };
        self.reply_with_copy(&request, reply);
    }

    fn request_copy(&self, log: &Log<E::Disk>, request: &CopyRequest) {
        let peer = Peer::of(NodeId(request.peer), &self.shared.image.borrow());
        if !peer.is_reachable {
            return log.receive_copy(request, CopyReply::Unknown);
        }
        let from = request.offsets.start;
        let until = request.offsets.end;
        let message = Message::WantCopy { from, until };
        let records = Records::Memory(Vec::new());
        self.send(peer, Lane::Answers, StreamId::NONE, message, records);
    }

    fn reply_with_copy(&self, request: &CopyRequest, reply: CopyReply) {
        let (outcome, batches) = match reply {
            CopyReply::Found(bytes) => (CopyOutcome::Found, wrap_bytes(&bytes)),
            CopyReply::Damaged => (CopyOutcome::Damaged, Vec::new()),
            CopyReply::Absent => (CopyOutcome::Absent, Vec::new()),
            CopyReply::Unknown => (CopyOutcome::Unknown, Vec::new()),
        };
        let peer = Peer::of(NodeId(request.peer), &self.shared.image.borrow());
        let from = request.offsets.start;
        let until = request.offsets.end;
        let message = Message::Copy {
            from,
            until,
            outcome,
        };
        self.send(
            peer,
            Lane::CatchUp,
            StreamId::NONE,
            message,
            Records::Memory(batches),
        );
    }
}
