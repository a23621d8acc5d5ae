//! A follower's end of the stream from its leader, for one leader epoch.
//!
//! A follower truncates its log only where the leader's epochs say that the two differ, never to
//! its own high watermark. It acknowledges only what a push has shown to match, never simply its
//! log end offset.

use bytes::Bytes;
use penstock_engine::format::Batch;
use penstock_engine::{Cleanup, LeaderEpoch, Offset};
use penstock_metadata::{NodeId, Partition};

use crate::log_view::LogView;
use crate::message::{Envelope, Message, Push, unwrap_bytes};

/// A cut of the follower's log, for which the log must be closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Truncation {
    /// Removes the records from this offset on.
    Truncate(Offset),
    /// Empties the log and starts it at this offset, with what the leader knows of the producers
    /// that wrote below it.
    Reset(Offset, Bytes),
}

impl Truncation {
    fn from_scratch() -> Truncation {
        Truncation::Reset(Offset(0), Bytes::new())
    }
}

/// What a message calls for, besides the answer that [`Follower::poll`] gives.
pub enum Step {
    Nothing,
    Append(Vec<Batch>),
    /// No message may be received, nor `poll` called, until this is durable.
    Truncate(Truncation),
}

#[derive(Clone, Copy, Default)]
enum Phase {
    /// There is no stream to go on with.
    #[default]
    Disconnected,
    /// The log is as the last handshake message left it.
    Positioned,
    Matched {
        end: Offset,
        acked: Option<Offset>,
    },
}

#[derive(Default)]
pub struct Follower {
    /// The newest stream of this epoch. It only rises, so a late handshake can't cut the log.
    stream: u64,
    phase: Phase,
    owes_position: bool,
    /// A `Message::Broken` that is still to be sent.
    pending_failure: Option<Message>,
    /// The leader's high watermark, capped at the offset up to which this log matches.
    high_watermark: Offset,
    leaders_start: Offset,
    /// What the leader has been told of this log's cleaning, on this stream.
    reported_cleanup: Cleanup,
    /// Whether the leader has been told, on this stream, that this replica is impaired.
    reported_impaired: bool,
}

impl Follower {
    pub fn stream(&self) -> u64 {
        self.stream
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Where the leader's log starts, and so where this one should.
    pub fn leaders_start(&self) -> Offset {
        self.leaders_start
    }

    /// Takes a message from the leader. `partition` is the newest that this broker knows.
    pub fn receive(
        &mut self,
        envelope: &Envelope,
        records: Bytes,
        log: &impl LogView,
        partition: &Partition,
        me: NodeId,
    ) -> Step {
        let stream = envelope.stream;
        let truncation = match envelope.message {
            Message::Push(push) if stream == self.stream => {
                return self.receive_push(push, records, log);
            }
            Message::Probe {
                partition_epoch: theirs,
            } if theirs <= partition.partition_epoch => {
                let has_new_leader = self.stream == 0;
                let is_useless = needs_earlier_leader(log) || partition.outdated.contains(&me);
                (has_new_leader && is_useless).then(Truncation::from_scratch)
            }
            Message::Truncate { epoch, end } => Some(truncation_for(epoch, end, log)),
            Message::Reset { start } if start >= Offset(0) => {
                Some(Truncation::Reset(start, unwrap_bytes(records)))
            }
            _ => return Step::Nothing,
        };
        if stream > self.stream {
            *self = Follower {
                stream,
                phase: Phase::Positioned,
                owes_position: true,
                ..Follower::default()
            };
            return truncation.map_or(Step::Nothing, Step::Truncate);
        }
        // The leader repeats a handshake until it has the answer.
        if stream == self.stream {
            match self.phase {
                Phase::Positioned => self.owes_position = true,
                Phase::Disconnected => self.give_up(None),
                Phase::Matched { .. } => {}
            }
        }
        Step::Nothing
    }

    /// Ends the stream, and has the leader told.
    pub fn give_up(&mut self, corrupt: Option<Offset>) {
        self.phase = Phase::Disconnected;
        self.owes_position = false;
        self.pending_failure = Some(Message::Broken { corrupt });
    }

    /// The next message that is due to the leader. Call it until there is none, after any event and
    /// when the log has changed.
    pub fn poll(&mut self, log: &impl LogView, is_impaired: bool) -> Option<Message> {
        if std::mem::replace(&mut self.reported_impaired, is_impaired) != is_impaired {
            return Some(Message::Impaired(is_impaired));
        }
        if std::mem::take(&mut self.owes_position) {
            return Some(Message::Position(log.end()));
        }
        let Phase::Matched { end, acked } = &mut self.phase else {
            return self.pending_failure.take();
        };
        // The leader sends no compacted batch before the stream's first acknowledgement.
        if acked.is_none() && !log.may_copy_until(*end) {
            return None;
        }
        let held = log.ends().held.min(*end);
        if acked.replace(held) < Some(held) {
            return Some(Message::Ack { held });
        }
        let cleanup = log.cleanup();
        let reported = std::mem::replace(&mut self.reported_cleanup, cleanup);
        (reported.start < cleanup.start || reported.compacted < cleanup.compacted)
            .then_some(Message::Cleaned(cleanup))
    }

    fn receive_push(&mut self, push: Push, records: Bytes, log: &impl LogView) -> Step {
        let acked = match self.phase {
            Phase::Disconnected => return Step::Nothing,
            Phase::Positioned => None,
            // An empty push can be overtaken when the stream changes lane.
            Phase::Matched { end, .. } if push.base == push.next && push.next < end => {
                return Step::Nothing;
            }
            Phase::Matched { acked, .. } => acked,
        };
        if push.base != log.ends().log_end_offset {
            self.give_up(None);
            return Step::Nothing;
        }
        let Some(batches) = verified_batches(&push, records) else {
            self.give_up(Some(push.base));
            return Step::Nothing;
        };
        if log.follow(&push).is_err() {
            self.give_up(None);
            return Step::Truncate(Truncation::from_scratch());
        }
        if !batches.is_empty() && !log.may_copy_until(push.next) {
            self.give_up(None);
            return Step::Nothing;
        }
        self.leaders_start = self.leaders_start.max(push.cleanup.start);
        self.phase = Phase::Matched {
            end: push.next,
            acked,
        };
        self.high_watermark = push.high_watermark.min(push.next);
        Step::Append(batches)
    }
}

/// Whether this log is a partial copy of a compacted log, which only the leader that it was copied
/// from can complete. Another leader may lack the markers of its transactions and, after an unclean
/// election, the records that superseded those which this log never got. Any number of epochs may
/// have passed since such an election, so the present epoch proves nothing.
fn needs_earlier_leader(log: &impl LogView) -> bool {
    let cleanup = log.cleanup();
    let end = log.ends().log_end_offset;
    cleanup.compacted_everywhere.max(cleanup.reach) > end
}

/// Cuts at the earlier of the two ends of the newest epoch that the logs may share.
fn truncation_for(epoch: LeaderEpoch, leaders_end: Offset, log: &impl LogView) -> Truncation {
    let end = leaders_end.min(log.end_of_epoch(epoch).1);
    // After an unclean election, the cut may take records for which compaction has removed others.
    if end < log.ends().stored.max(log.cleanup().reach) {
        Truncation::from_scratch()
    } else {
        Truncation::Truncate(end)
    }
}

/// The batches, if they are intact and are exactly what the push says.
fn verified_batches(push: &Push, mut records: Bytes) -> Option<Vec<Batch>> {
    let mut batches = Vec::new();
    let mut next = push.base;
    while !records.is_empty() {
        let batch = Batch::split(&mut records).ok()??;
        if batch.base_offset() != next
            || batch.next_offset() <= next
            || batch.leader_epoch() != push.epoch
        {
            return None;
        }
        next = batch.next_offset();
        batches.push(batch);
    }
    (next == push.next).then_some(batches)
}
