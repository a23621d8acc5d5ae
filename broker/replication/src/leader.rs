//! A partition's leader for one epoch, which drives its followers' streams and moves the high
//! watermark. `proposals` decides what it asks of the quorum.
//!
//! - The high watermark never passes what the leader itself holds, and stands still while the
//!   committed ISR is below its minimum.
//! - One change is proposed at a time. Until the metadata moves on, the high watermark waits for
//!   the committed and the proposed members together.
//! - A follower is proposed only when its current incarnation, on a stream begun in the current
//!   partition epoch, holds all below both the high watermark and the start of this epoch, and
//!   has durably deleted what the leader has.
//! - An impaired replica gives way only to sound ones: a leader hands over to one, and a follower
//!   is out of the ISR only while they meet the minimum.
//! - Any other leader comes from the ISR, and then no longer answers this one. So a leader that
//!   can't hear the quorum knows that it still leads for as long as its whole ISR answers.

mod proposals;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use penstock_engine::format::Batch;
use penstock_engine::{Cleanup, LeaderEpoch, Offset};
use penstock_metadata::{Change, Image, NodeId, Partition};

use crate::action::{Action, Read, ReadExtent};
use crate::credit::{CreditWaiter, Credits};
use crate::deadline::earliest;
use crate::flow::PollContext;
use crate::lag::{Lag, ReplicaLag};
use crate::limits::Limits;
use crate::log_view::LogView;
use crate::message::{Envelope, Push};
use crate::peer::Peer;
use crate::stream::Stream;

/// In a hand-over, how long writes are refused while the next leader copies the last of them.
const DRAIN: Duration = Duration::from_millis(200);
/// How much longer writes are refused while the quorum changes the leader. It is bounded because
/// the quorum may be down.
const HANDING_OVER: Duration = Duration::from_millis(500);
/// A deadline that is missed by this much shows that the leader itself wasn't running.
const OVERSLEPT: Duration = Duration::from_secs(1);
/// An isolated leader asks a member of its ISR for an answer after this much silence.
const REQUEST_ANSWER_AFTER: Duration = Duration::from_millis(500);
/// An isolated leader doubts that it still leads after this much silence from an ISR member.
const DOUBT_AFTER: Duration = Duration::from_millis(1500);

/// A change that has been asked of the quorum.
struct Proposal {
    change: Change,
    /// When to send it next. It may be lost, so it is repeated until the partition epoch moves.
    send_at: Duration,
}

/// A planned transfer of leadership to another replica.
#[derive(Clone, Copy)]
struct HandOver {
    begins_at: Duration,
    /// Whether `begins_at` had come at the last poll.
    has_begun: bool,
}

pub struct Leader {
    me: Peer,
    limits: Limits,
    /// The partition's metadata, as the quorum has committed it.
    partition: Partition,
    /// The log end offset when this leader took over.
    epoch_start: Offset,
    high_watermark: Offset,
    /// Where the log durably starts.
    log_start: Offset,
    streams: Vec<Stream>,
    /// Small batches that this replica doesn't hold yet, which are pushed from memory.
    tail: VecDeque<Batch>,
    own_lag: Lag,
    /// What has been asked of the quorum at this partition epoch.
    proposal: Option<Proposal>,
    hand_over: Option<HandOver>,
    /// Whether its own disk keeps it from serving.
    is_impaired: bool,
    /// Since when it could have been replaced without hearing of that.
    isolated_since: Option<Duration>,
    is_in_doubt: bool,
    deadline: Option<Duration>,
}

impl Leader {
    /// Takes over `log`, of which all below `high_watermark` is known to be committed.
    pub fn new(
        me: NodeId,
        limits: Limits,
        partition: &Partition,
        image: &Image,
        log: &impl LogView,
        high_watermark: Offset,
    ) -> Leader {
        let followers = partition.replicas.iter().filter(|node| **node != me);
        Leader {
            me: Peer::of(me, image),
            limits,
            partition: partition.clone(),
            epoch_start: log.ends().log_end_offset,
            high_watermark,
            log_start: log.cleanup().start,
            streams: followers
                .map(|node| Stream::new(Peer::of(*node, image)))
                .collect(),
            tail: VecDeque::new(),
            own_lag: Lag::default(),
            proposal: None,
            hand_over: None,
            is_impaired: false,
            isolated_since: None,
            is_in_doubt: false,
            deadline: None,
        }
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.partition.leader_epoch
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Whether the high watermark is at least any that an earlier leader showed.
    pub fn is_settled(&self) -> bool {
        self.high_watermark >= self.epoch_start
    }

    pub fn has_min_isr(&self) -> bool {
        self.partition.isr.len() >= self.partition.min_isr
    }

    /// How far each follower is behind.
    pub fn lags(&self, log: &impl LogView, now: Duration) -> impl Iterator<Item = ReplicaLag> {
        let ends = log.ends();
        self.streams.iter().map(move |stream| {
            let node = stream.peer.node;
            // A member of the ISR holds all below the high watermark, even if it hasn't said so.
            let implied = (self.partition.isr.contains(&node)).then_some(self.high_watermark);
            let reached = stream.last_acked.max(implied).unwrap_or(ends.start);
            let records = (ends.log_end_offset - reached.max(ends.start)).max(0);
            ReplicaLag {
                node,
                records: records as u64,
                time: stream.lag.age(now),
            }
        })
    }

    /// How far every replica has compacted, in sync or not.
    pub fn compacted_everywhere(&self, own: &Cleanup) -> Offset {
        let others = self.streams.iter().map(|stream| stream.cleanup.compacted);
        others.fold(own.compacted, Offset::min)
    }

    /// Whether a replica may still have to copy what all the others have compacted.
    pub fn is_being_copied(&self, own: &Cleanup) -> bool {
        let reached = |stream: &Stream| stream.acked.unwrap_or_default();
        (self.streams.iter()).any(|stream| reached(stream) < own.compacted_everywhere)
    }

    /// The least log start offset of the replicas that could be elected. It is unknown below the
    /// minimum ISR, where some of those may be out of reach.
    pub fn low_watermark(&self, own: &Cleanup) -> Option<Offset> {
        let counts =
            |stream: &&Stream| is_counted(&self.partition, &self.proposal, stream.peer.node);
        let others = self
            .streams
            .iter()
            .filter(counts)
            .map(|it| it.cleanup.start);
        self.has_min_isr()
            .then(|| others.fold(own.start, Offset::min))
    }

    pub fn is_handing_over(&self, now: Duration) -> bool {
        self.hand_over.is_some_and(|planned| {
            planned.has_begun && now < planned.begins_at + DRAIN + HANDING_OVER
        })
    }

    pub fn has_proposed_hand_over(&self) -> bool {
        matches!(
            self.proposal,
            Some(Proposal {
                change: Change::HandOver(_),
                ..
            })
        )
    }

    /// Whether it hears from neither the quorum nor all of its ISR, as of the last poll.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    pub fn set_impaired(&mut self, is_impaired: bool) {
        self.is_impaired = is_impaired;
    }

    pub fn set_isolated(&mut self, is_isolated: bool, now: Duration) {
        self.isolated_since = is_isolated.then(|| self.isolated_since.unwrap_or(now));
    }

    /// Whether a batch of this size should be passed to [`Leader::appended`].
    pub fn pushes_from_memory(&self, bytes: usize) -> bool {
        !self.streams.is_empty() && bytes < self.limits.zero_copy_min_bytes
    }

    /// Takes a copy of the batch that was just appended, with its offsets.
    pub fn appended(&mut self, batch: Batch) {
        assert!(
            self.tail
                .back()
                .is_none_or(|last| last.next_offset() <= batch.base_offset()),
            "the tail is in offset order"
        );
        self.tail.push_back(batch);
    }

    /// Takes later metadata of the same leader epoch, in which replicas can only have been added.
    pub fn update(&mut self, partition: &Partition, image: &Image) {
        assert!(
            partition.leader_epoch == self.epoch(),
            "a leader serves one leader epoch"
        );
        let has_moved = partition.partition_epoch != self.partition.partition_epoch;
        for stream in &mut self.streams {
            let node = stream.peer.node;
            let peer = Peer::of(stream.peer.node, image);
            // What was proved before the change may no longer be true: the change may be this very
            // replica withdrawing.
            let needs_proof = has_moved && !partition.isr.contains(&node);
            if std::mem::replace(&mut stream.peer, peer) != peer || needs_proof {
                stream.restart();
            }
            if !self.partition.isr.contains(&node) {
                stream.lag.reset();
            }
        }
        for node in &partition.replicas {
            if !self.partition.replicas.contains(node) {
                self.streams.push(Stream::new(Peer::of(*node, image)));
            }
        }
        if has_moved {
            self.proposal = None;
            self.hand_over = None;
        }
        self.partition = partition.clone();
    }

    /// Notes that messages to `node` may have been lost.
    pub fn link_broke(&mut self, node: NodeId) {
        self.stream(node).map(Stream::restart);
    }

    /// Takes a message of this leader epoch.
    pub fn receive(
        &mut self,
        envelope: &Envelope,
        log: &impl LogView,
        now: Duration,
    ) -> Option<Action> {
        let stream = self
            .stream(envelope.from)
            .filter(|stream| stream.peer.epoch == envelope.from_epoch)?;
        stream.receive(envelope.stream, envelope.message, log, now)
    }

    /// Takes what a [`Read`] found, and gives the push to send those records with, and its
    /// receiver.
    pub fn complete_read(
        &mut self,
        read: &Read,
        found: Option<ReadExtent>,
        log: &impl LogView,
        now: Duration,
    ) -> Option<(Peer, Push)> {
        let high_watermark = self.high_watermark;
        let stream = self.stream(read.node)?;
        Some((
            stream.peer,
            stream.complete_read(read, found, log, high_watermark, now)?,
        ))
    }

    /// Does what is due. Call it after any event, when the log's ends move, when `waiter` is woken,
    /// and at the time that it returns.
    pub fn poll(
        &mut self,
        now: Duration,
        log: &impl LogView,
        credits: &Credits,
        waiter: &Rc<dyn CreditWaiter>,
        actions: &mut Vec<Action>,
    ) -> Option<Duration> {
        let ends = log.ends();
        self.advance_high_watermark(ends.held);
        if self.streams.is_empty() {
            return None;
        }
        self.log_start = log.cleanup().start;
        // Time for which this leader was paused must not count as lag, or as a stuck read.
        let overslept = self
            .deadline
            .is_some_and(|deadline| now > deadline.saturating_add(OVERSLEPT));
        let lags = self
            .streams
            .iter_mut()
            .map(|stream| (&mut stream.lag, stream.acked));
        for (lag, reached) in lags.chain([(&mut self.own_lag, Some(ends.held))]) {
            if overslept {
                lag.reset();
            }
            lag.observe(reached, ends.log_end_offset, now);
        }

        if overslept {
            self.streams
                .iter_mut()
                .filter_map(Stream::reading_since)
                .for_each(|since| *since = now);
        }

        let mut deadline = earliest(
            self.confirm_leadership(now),
            self.maybe_propose(now, ends.log_end_offset, actions),
        );
        let high_watermark = self.high_watermark;
        let partition_epoch = self.partition.partition_epoch;
        let has_enough_sound = self.has_enough_sound();
        let tail = &self.tail;
        let limits = &self.limits;
        let mut context = PollContext {
            now,
            log,
            tail,
            high_watermark,
            partition_epoch,
            has_enough_sound,
            limits,
            credits,
            waiter,
            actions,
        };
        for stream in &mut self.streams {
            let is_in_sync = is_counted(&self.partition, &self.proposal, stream.peer.node);
            deadline = earliest(deadline, stream.poll(&mut context, is_in_sync));
        }
        if self.proposal.is_none() {
            deadline = earliest(deadline, self.resigns_at());
        }
        // A follower that still lacks a batch that is held gets it from the segment file.
        while self
            .tail
            .pop_front_if(|batch| batch.next_offset() <= ends.held)
            .is_some()
        {}
        self.deadline = deadline;
        deadline
    }

    fn stream(&mut self, node: NodeId) -> Option<&mut Stream> {
        self.streams
            .iter_mut()
            .find(|stream| stream.peer.node == node)
    }

    fn advance_high_watermark(&mut self, held: Offset) {
        let counted = self
            .streams
            .iter()
            .filter(|stream| is_counted(&self.partition, &self.proposal, stream.peer.node));
        let held_by_all = counted
            .map(|stream| stream.acked)
            .fold(Some(held), Option::min);
        if let Some(held_by_all) = held_by_all.filter(|_| self.has_min_isr()) {
            self.high_watermark = self.high_watermark.max(held_by_all);
        }
    }

    /// While isolated, keeps asking the ISR whether this still leads. Gives when to look again.
    fn confirm_leadership(&mut self, now: Duration) -> Option<Duration> {
        self.is_in_doubt = false;
        let since = self.isolated_since?;
        let mut deadline = None;
        let is_member = |stream: &&mut Stream| self.partition.isr.contains(&stream.peer.node);
        for stream in self.streams.iter_mut().filter(is_member) {
            let silent_since = stream.heard_at.map_or(since, |at| at.max(since));
            let request_at = silent_since + REQUEST_ANSWER_AFTER;
            let doubt_at = silent_since + DOUBT_AFTER;
            if request_at <= now {
                stream.request_answer();
            }
            self.is_in_doubt |= doubt_at <= now;
            let next = [request_at, doubt_at].into_iter().find(|at| *at > now);
            deadline = earliest(deadline, next);
        }
        deadline
    }

    /// The followers in the ISR that have answered, and aren't impaired.
    fn sound_members(&self) -> impl Iterator<Item = &Stream> {
        self.streams.iter().filter(|stream| {
            self.partition.isr.contains(&stream.peer.node)
                && stream.heard_at.is_some()
                && !stream.is_impaired()
        })
    }

    fn has_enough_sound(&self) -> bool {
        !self.is_impaired && self.sound_members().count() + 1 >= self.partition.min_isr
    }
}

/// Whether the high watermark waits for `node`, because it is in the committed or the proposed ISR.
fn is_counted(partition: &Partition, proposal: &Option<Proposal>, node: NodeId) -> bool {
    let is_proposed = match proposal.as_ref().map(|proposal| &proposal.change) {
        Some(Change::Isr(members)) => members.iter().any(|(member, _)| *member == node),
        _ => false,
    };
    partition.isr.contains(&node) || is_proposed
}
