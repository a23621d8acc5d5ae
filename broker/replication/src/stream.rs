//! A leader's end of the stream to one follower: which phase it is in, and what has been answered.
//!
//! A stream begins with a handshake, and returns to one whenever a message may have been lost.

use std::collections::VecDeque;
use std::time::Duration;

use penstock_engine::{Cleanup, Offset};
use penstock_metadata::LogEnd;

use crate::action::{Action, Read, ReadExtent};
use crate::deadline::earliest;
use crate::flow::{Flow, InFlightPush, LeaderProgress, PollContext};
use crate::lag::Lag;
use crate::log_view::LogView;
use crate::message::{Lane, Message, Push, wrap_bytes};
use crate::peer::Peer;

/// A follower that isn't ready drops a handshake, so the first repeats come quickly.
const FIRST_REPEAT: Duration = Duration::from_millis(5);
const LAST_REPEAT: Duration = Duration::from_millis(500);
/// A stream with nothing acknowledged for this long is taken to have lost a message.
const STALL: Duration = Duration::from_secs(1);
/// An impaired follower is asked again this often, in case its news of recovery was lost.
const RECHECK_IMPAIRED: Duration = Duration::from_secs(5);

enum Phase {
    Handshake {
        /// `None` stands for a probe.
        request: Option<Message>,
        send_at: Duration,
    },
    Flowing(Flow),
}

pub(super) struct Stream {
    pub peer: Peer,
    /// What the follower has acknowledged on this stream.
    pub acked: Option<Offset>,
    /// The follower's last acknowledgement on any stream of this leader. It proves nothing, and
    /// serves only to report lag and to choose among successors.
    pub last_acked: Option<Offset>,
    /// What the follower has reported of its cleaning on this stream. Earlier reports don't count,
    /// since it may have lost a disk.
    pub cleanup: Cleanup,
    pub lag: Lag,
    /// When the follower last showed that it is in this leader epoch.
    pub heard_at: Option<Duration>,
    /// The last stream on which the follower said that it is impaired, unless it has recovered.
    impaired_on: Option<u64>,
    number: u64,
    phase: Phase,
    repeat_after: Duration,
    in_flight: VecDeque<InFlightPush>,
}

impl Stream {
    pub fn new(peer: Peer) -> Stream {
        Stream {
            peer,
            acked: None,
            last_acked: None,
            cleanup: Cleanup::default(),
            lag: Lag::default(),
            heard_at: None,
            impaired_on: None,
            number: 1,
            phase: Phase::Handshake {
                request: None,
                send_at: Duration::ZERO,
            },
            repeat_after: FIRST_REPEAT,
            in_flight: VecDeque::new(),
        }
    }

    /// Starts a new stream at once, forgetting what the follower has acknowledged.
    pub fn restart(&mut self) {
        self.repeat_after = FIRST_REPEAT;
        self.begin_handshake(None, Duration::ZERO);
    }

    pub fn is_impaired(&self) -> bool {
        self.impaired_on.is_some()
    }

    /// Makes the follower answer, which it does only while it is in this leader epoch.
    pub fn request_answer(&mut self) {
        if matches!(self.phase, Phase::Flowing(Flow { reading: None, .. })) {
            self.restart();
        }
    }

    /// When the read that is under way began, unless it is one that the throttle may hold up.
    pub fn reading_since(&mut self) -> Option<&mut Duration> {
        match &mut self.phase {
            Phase::Flowing(Flow {
                lane: Lane::Live,
                reading: Some(read),
                ..
            }) => Some(&mut read.started_at),
            _ => None,
        }
    }

    pub fn receive(
        &mut self,
        number: u64,
        message: Message,
        log: &impl LogView,
        now: Duration,
    ) -> Option<Action> {
        if number != self.number {
            return None;
        }
        if !matches!(message, Message::Impaired(_)) {
            self.heard_at = Some(now);
        }
        match (message, &mut self.phase) {
            (Message::Impaired(true), _) => self.impaired_on = Some(number),
            (Message::Impaired(false), _) => {
                self.impaired_on = None;
                // It may be far behind, and a new stream chooses its lane by that.
                self.restart();
            }
            (Message::Position(end), Phase::Handshake { .. }) => match correction(end, log) {
                Some(request) => self.begin_handshake(Some(request), now),
                None => self.start_flow(end.offset, log),
            },
            (Message::Ack { held }, Phase::Flowing(flow))
                if held <= flow.next && Some(held) > self.acked =>
            {
                self.acked = Some(held);
                flow.stalls_at = None;
                self.last_acked = self.acked;
                self.impaired_on.take_if(|stream| *stream < number);
                while self
                    .in_flight
                    .pop_front_if(|push| push.end <= held)
                    .is_some()
                {
                    self.repeat_after = FIRST_REPEAT;
                }
            }
            (Message::Cleaned(cleanup), Phase::Flowing(flow)) => {
                flow.report_overdue_at = None;
                self.cleanup.start = self.cleanup.start.max(cleanup.start);
                self.cleanup.compacted = self.cleanup.compacted.max(cleanup.compacted);
            }
            (Message::Broken { corrupt }, phase) => {
                // A follower that refuses a handshake has no open log for earlier pushes to wait
                // in. Their credit must not be kept from other partitions while it is offline.
                if matches!(phase, Phase::Handshake { .. }) {
                    self.in_flight.clear();
                }
                self.begin_handshake(None, now + self.repeat_after);
                return corrupt.map(Action::Verify);
            }
            _ => {}
        }
        None
    }

    /// Takes what a read found. Gives the push to send with those records, if they are still
    /// wanted.
    pub fn complete_read(
        &mut self,
        read: &Read,
        found: Option<ReadExtent>,
        log: &impl LogView,
        high_watermark: Offset,
        now: Duration,
    ) -> Option<Push> {
        let Phase::Flowing(flow) = &mut self.phase else {
            return None;
        };
        let mut credit = flow.reading.take_if(|_| read.stream == self.number)?.credit;
        match found.zip(log.epoch_at(read.from)) {
            Some((extent, epoch)) if extent.base_offset == flow.next => {
                let next = extent.next_offset;
                credit.resize(extent.bytes);
                flow.is_near_end = next >= log.ends().written
                    || (next == read.until && log.epoch_at(next) == Some(epoch));
                self.in_flight.push_back(InFlightPush { end: next, credit });
                let progress = LeaderProgress {
                    high_watermark,
                    cleanup: log.cleanup(),
                };
                return Some(flow.push(next, epoch, progress));
            }
            // The follower's empty log starts inside one of our batches.
            Some(_) => self.begin_handshake(
                Some(Message::Reset {
                    start: log.ends().stored,
                }),
                now,
            ),
            None => self.begin_handshake(None, now + self.repeat_after),
        }
        None
    }

    /// Does what is due, and gives the time at which more will be.
    pub fn poll(
        &mut self,
        context: &mut PollContext<'_, impl LogView>,
        is_in_sync: bool,
    ) -> Option<Duration> {
        if !self.peer.is_reachable {
            self.in_flight.clear();
            return None;
        }
        if let Phase::Flowing(flow) = &self.phase
            && earliest(flow.stalls_at, flow.report_overdue_at).is_some_and(|at| at <= context.now)
        {
            self.begin_handshake(None, context.now);
        }
        match &mut self.phase {
            Phase::Handshake { request, send_at } => {
                if *send_at <= context.now {
                    let message = request.unwrap_or(Message::Probe {
                        partition_epoch: context.partition_epoch,
                    });
                    let batches = match message {
                        Message::Reset { start } => {
                            wrap_bytes(&context.log.producers_before(start))
                        }
                        _ => Vec::new(),
                    };
                    context.send(self.peer, Lane::Live, self.number, message, batches);
                    *send_at = context.now + self.repeat_after;
                    self.repeat_after = (self.repeat_after * 2).min(LAST_REPEAT);
                }
                Some(*send_at)
            }
            Phase::Flowing(flow) => {
                // The lanes don't keep order between them, so a stream changes lane only when it
                // has nothing in flight.
                let belongs_live = is_in_sync || flow.is_near_end;
                if belongs_live && self.in_flight.is_empty() && flow.reading.is_none() {
                    flow.lane = Lane::Live;
                }
                // A follower must first note that what it is about to copy has been compacted.
                let is_ready = self.acked.is_some() || context.log.cleanup().reach <= flow.next;
                if self.impaired_on.is_some() && context.has_enough_sound && !is_in_sync {
                    // An impaired follower would tie up credit that replicas on its broker's other
                    // disks need.
                    self.in_flight.clear();
                } else if is_ready && (!belongs_live || flow.lane == Lane::Live) {
                    while flow.send_more(self.peer, self.number, &mut self.in_flight, context) {}
                }
                flow.send_progress(self.peer, self.number, context);
                if self.acked < Some(flow.next) {
                    flow.stalls_at.get_or_insert(context.now + STALL);
                }
                let start = context.log.cleanup().start;
                if self.cleanup.start < start && self.acked >= Some(start) {
                    flow.report_overdue_at.get_or_insert(context.now + STALL);
                }
                if self.impaired_on.is_some() {
                    flow.report_overdue_at
                        .get_or_insert(context.now + RECHECK_IMPAIRED);
                }
                earliest(
                    earliest(flow.stalls_at, flow.report_overdue_at),
                    flow.send_progress_at,
                )
            }
        }
    }

    /// Begins a new stream, whose handshake sends `request`, or else a probe, at `send_at`.
    fn begin_handshake(&mut self, request: Option<Message>, send_at: Duration) {
        self.number += 1;
        self.acked = None;
        self.cleanup = Cleanup::default();
        self.phase = Phase::Handshake { request, send_at };
    }

    fn start_flow(&mut self, next: Offset, log: &impl LogView) {
        // Earlier pushes that did arrive still take up the follower's memory.
        self.in_flight.retain(|push| push.end <= next);
        let is_near_end = next >= log.ends().written;
        let lane = if is_near_end {
            Lane::Live
        } else {
            Lane::CatchUp
        };
        self.phase = Phase::Flowing(Flow {
            next,
            lane,
            is_near_end,
            reading: None,
            sent_progress: None,
            send_progress_at: None,
            stalls_at: None,
            report_overdue_at: None,
        });
    }
}

/// What a follower whose log ends at `theirs` must do, or `None` if it is a prefix of ours.
///
/// An epoch and an offset name one batch for ever, so logs that share a last batch share all
/// before it.
fn correction(theirs: LogEnd, log: &impl LogView) -> Option<Message> {
    let ends = log.ends();
    let reset = Some(Message::Reset { start: ends.stored });
    let Some(their_epoch) = theirs.epoch else {
        return reset.filter(|_| !(ends.stored..=ends.log_end_offset).contains(&theirs.offset));
    };
    let (epoch, end) = log.end_of_epoch(their_epoch);
    // Logs that part at their very first batch need only a cut. A reset would make the follower
    // withdraw as suspect, though what it loses was never committed.
    let is_end_known = end == Offset(0) || log.epoch_at(end + -1).is_some();
    if !is_end_known || end.min(theirs.offset) < ends.stored {
        reset
    } else if epoch == their_epoch && theirs.offset <= end {
        None
    } else {
        Some(Message::Truncate { epoch, end })
    }
}
