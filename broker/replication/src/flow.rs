//! What a leader pushes next on a stream whose handshake is over, and from where.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use penstock_engine::format::Batch;
use penstock_engine::{Cleanup, LeaderEpoch, Offset};

use crate::action::{Action, Read};
use crate::credit::{Credit, CreditWaiter, Credits};
use crate::limits::Limits;
use crate::log_view::LogView;
use crate::message::{Lane, Message, Push};
use crate::peer::Peer;

/// A new high watermark waits this long for a push to carry it, and then goes in an empty one.
const SEND_PROGRESS_AFTER: Duration = Duration::from_millis(100);
const MAX_BATCHES_A_PUSH: usize = 256;

/// What a stream needs from its leader in order to act.
pub(super) struct PollContext<'a, L> {
    pub now: Duration,
    pub log: &'a L,
    /// Small batches that the leader doesn't hold yet, in order but not always adjacent.
    pub tail: &'a VecDeque<Batch>,
    pub high_watermark: Offset,
    pub partition_epoch: i32,
    /// Whether the partition can do without its impaired followers.
    pub has_enough_sound: bool,
    pub limits: &'a Limits,
    pub credits: &'a Credits,
    pub waiter: &'a Rc<dyn CreditWaiter>,
    pub actions: &'a mut Vec<Action>,
}

/// What every push tells the follower of the leader's log.
#[derive(Clone, Copy)]
pub(super) struct LeaderProgress {
    pub high_watermark: Offset,
    pub cleanup: Cleanup,
}

/// A read of the log that is under way.
pub(super) struct PendingRead {
    /// Set aside for the push that will carry what is read.
    pub credit: Credit,
    pub started_at: Duration,
}

/// A push that the follower hasn't acknowledged.
pub(super) struct InFlightPush {
    pub end: Offset,
    pub credit: Credit,
}

/// A stream whose handshake is over.
pub(super) struct Flow {
    /// Where the next push starts.
    pub next: Offset,
    pub lane: Lane,
    /// Whether the last read reached the written end.
    pub is_near_end: bool,
    pub reading: Option<PendingRead>,
    /// What the last push told the follower. `None` before the first push.
    pub sent_progress: Option<LeaderProgress>,
    /// When to send an empty push with the high watermark, unless another push goes first.
    pub send_progress_at: Option<Duration>,
    /// When a push or its acknowledgement is taken as lost.
    pub stalls_at: Option<Duration>,
    /// When the follower's report of its log start offset, or of its recovery, is taken as lost.
    pub report_overdue_at: Option<Duration>,
}

impl Flow {
    /// Pushes from memory, or starts a read. Says whether more might be sent at once.
    pub fn send_more(
        &mut self,
        peer: Peer,
        stream: u64,
        in_flight: &mut VecDeque<InFlightPush>,
        context: &mut PollContext<'_, impl LogView>,
    ) -> bool {
        let ends = context.log.ends();
        let lane = self.lane;
        let from = self.next;
        let later = context.tail.range(
            context
                .tail
                .partition_point(|batch| batch.base_offset() < from)..,
        );
        let next_in_memory = later
            .clone()
            .next()
            .map_or(ends.log_end_offset, Batch::base_offset);
        let is_in_memory = next_in_memory == from && from < ends.log_end_offset;
        if self.reading.is_some() || (!is_in_memory && from >= ends.written) {
            return false;
        }
        if in_flight
            .iter()
            .map(|push| push.credit.bytes())
            .sum::<usize>()
            >= context.limits.window_bytes
        {
            return false;
        }
        let Some(mut credit) = context.credits.try_acquire(peer.node, lane, context.waiter) else {
            return false;
        };
        let epoch = context.log.epoch_at(from).unwrap_or_default();

        if !is_in_memory {
            let until = ends
                .written
                .min(next_in_memory)
                .min(context.log.end_of_epoch(epoch).1);
            credit.resize(context.limits.push_bytes as usize);
            self.reading = Some(PendingRead {
                credit,
                started_at: context.now,
            });
            context.actions.push(Action::Read(Read {
                node: peer.node,
                stream,
                lane,
                from,
                until,
            }));
            return false;
        }
        let mut batches = Vec::new();
        let mut next = from;
        let mut bytes = 0;
        for batch in later.take(MAX_BATCHES_A_PUSH) {
            if batch.base_offset() != next || bytes >= context.limits.push_bytes as usize {
                break;
            }
            next = batch.next_offset();
            bytes += batch.size();
            batches.push(batch.clone());
        }
        credit.resize(bytes);
        in_flight.push_back(InFlightPush { end: next, credit });
        self.is_near_end = true;
        let push = self.push(next, epoch, context.progress());
        context.send(peer, lane, stream, Message::Push(push), batches);
        true
    }

    /// Sends an empty push if the follower hasn't heard that its log matches, or hasn't heard of
    /// the leader's latest cleaning or high watermark.
    pub fn send_progress(
        &mut self,
        peer: Peer,
        stream: u64,
        context: &mut PollContext<'_, impl LogView>,
    ) {
        let cleanup = context.log.cleanup();
        let is_due = match self.sent_progress {
            None => true,
            Some(sent)
                if sent.cleanup.start < cleanup.start
                    || sent.cleanup.compacted_everywhere < cleanup.compacted_everywhere =>
            {
                true
            }
            Some(sent) => {
                sent.high_watermark < context.high_watermark
                    && *self
                        .send_progress_at
                        .get_or_insert(context.now + SEND_PROGRESS_AFTER)
                        <= context.now
            }
        };
        if is_due {
            let push = self.push(self.next, LeaderEpoch::default(), context.progress());
            context.send(peer, self.lane, stream, Message::Push(push), Vec::new());
        }
    }

    pub fn push(&mut self, next: Offset, epoch: LeaderEpoch, progress: LeaderProgress) -> Push {
        self.sent_progress = Some(progress);
        self.send_progress_at = None;
        let LeaderProgress {
            high_watermark,
            cleanup,
        } = progress;
        Push {
            base: std::mem::replace(&mut self.next, next),
            next,
            epoch,
            high_watermark,
            cleanup,
        }
    }
}

impl<L: LogView> PollContext<'_, L> {
    fn progress(&self) -> LeaderProgress {
        LeaderProgress {
            high_watermark: self.high_watermark,
            cleanup: self.log.cleanup(),
        }
    }

    pub fn send(
        &mut self,
        to: Peer,
        lane: Lane,
        stream: u64,
        message: Message,
        batches: Vec<Batch>,
    ) {
        self.actions.push(Action::Send {
            to,
            lane,
            stream,
            message,
            batches,
        });
    }
}
