//! A leader's end of the stream to one follower: the handshake, then what to push and from where.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use penstock_engine::format::Batch;
use penstock_engine::{Cleanup, LeaderEpoch, Offset};
use penstock_metadata::LogEnd;

use super::credit::Credit;
use super::credit::CreditWaiter;
use super::lag::Lag;
use super::message::wrap_bytes;
use super::{Action, Credits, Lane, Limits, Message, Peer, Push, Read, Shape, earlier};

/// A follower that isn't ready drops a handshake, so the first repeats come quickly.
const FIRST_REPEAT: Duration = Duration::from_millis(5);
const LAST_REPEAT: Duration = Duration::from_millis(500);
/// A stream with nothing acknowledged for this long is taken to have lost a message.
const STALL: Duration = Duration::from_secs(1);
/// An impaired follower is asked again this often, in case its news of recovery was lost.
const RECHECK_IMPAIRED: Duration = Duration::from_secs(5);
/// The high watermark rides on the next push, if there is one within this time.
const TELL_AFTER: Duration = Duration::from_millis(100);
const MAX_BATCHES_A_PUSH: usize = 256;

/// What a stream needs from its leader in order to act.
pub(super) struct Turn<'a, L> {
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

enum Phase {
    /// `None` stands for a probe.
    Handshake {
        question: Option<Message>,
        send_at: Duration,
    },
    Flowing(Flow),
}

struct Flow {
    /// Where the next push starts.
    next: Offset,
    lane: Lane,
    /// Whether the last read reached the written end.
    is_near_end: bool,
    /// Set aside for a read that is under way, with the time at which that began.
    reading: Option<(Credit, Duration)>,
    /// The high watermark and the cleaning that were last sent. `None` before the first push.
    told: Option<(Offset, Cleanup)>,
    tell_at: Option<Duration>,
    stalls_at: Option<Duration>,
    /// When news that is expected of the follower, of its start or its recovery, is taken as lost.
    unheard_at: Option<Duration>,
}

pub(super) struct Stream {
    pub peer: Peer,
    /// What the follower has acknowledged on this stream.
    pub acked: Option<Offset>,
    /// The same on any stream of this leader. It proves nothing, and is only shown.
    pub last_acked: Option<Offset>,
    /// What it has told of its cleaning on this stream. It may have lost a disk since the last.
    pub cleanup: Cleanup,
    pub lag: Lag,
    /// When the follower last showed that it is in this leader epoch.
    pub heard_at: Option<Duration>,
    /// The last stream on which the follower said that it is impaired, unless it has recovered.
    impaired_on: Option<u64>,
    number: u64,
    phase: Phase,
    repeat_after: Duration,
    /// The end and the credit of each push that isn't acknowledged.
    in_flight: VecDeque<(Offset, Credit)>,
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
                question: None,
                send_at: Duration::ZERO,
            },
            repeat_after: FIRST_REPEAT,
            in_flight: VecDeque::new(),
        }
    }

    /// Starts a new stream at once, forgetting what the follower has acknowledged.
    pub fn restart(&mut self) {
        self.repeat_after = FIRST_REPEAT;
        self.ask(None, Duration::ZERO);
    }

    pub fn is_impaired(&self) -> bool {
        self.impaired_on.is_some()
    }

    /// Has the follower answer, which it does only while it is in this leader epoch.
    pub fn solicit(&mut self) {
        if matches!(self.phase, Phase::Flowing(Flow { reading: None, .. })) {
            self.restart();
        }
    }

    /// When the read that is under way began, unless it is one that the throttle may hold up.
    pub fn reading_since(&mut self) -> Option<&mut Duration> {
        match &mut self.phase {
            Phase::Flowing(Flow {
                lane: Lane::Live,
                reading: Some((_, since)),
                ..
            }) => Some(since),
            _ => None,
        }
    }

    pub fn receive(
        &mut self,
        number: u64,
        message: Message,
        log: &impl Shape,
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
                Some(question) => self.ask(Some(question), now),
                None => self.start_flow(end.offset, log),
            },
            (Message::Ack { held }, Phase::Flowing(flow))
                if held <= flow.next && Some(held) > self.acked =>
            {
                (self.acked, flow.stalls_at) = (Some(held), None);
                self.last_acked = self.acked;
                self.impaired_on.take_if(|stream| *stream < number);
                while self
                    .in_flight
                    .pop_front_if(|(end, _)| *end <= held)
                    .is_some()
                {
                    self.repeat_after = FIRST_REPEAT;
                }
            }
            (Message::Cleaned(cleanup), Phase::Flowing(flow)) => {
                flow.unheard_at = None;
                self.cleanup.start = self.cleanup.start.max(cleanup.start);
                self.cleanup.compacted = self.cleanup.compacted.max(cleanup.compacted);
            }
            (Message::Broken { corrupt }, phase) => {
                // A follower that refuses a handshake has no open log for earlier pushes to wait
                // in. Their credit must not be kept from other partitions while it is offline.
                if matches!(phase, Phase::Handshake { .. }) {
                    self.in_flight.clear();
                }
                self.ask(None, now + self.repeat_after);
                return corrupt.map(Action::Verify);
            }
            _ => {}
        }
        None
    }

    /// Takes the outcome of a read: the offsets and size of what it found. Gives the push to send
    /// with those records, if they are still wanted.
    pub fn found(
        &mut self,
        read: &Read,
        found: Option<(Offset, Offset, usize)>,
        (log, high_watermark): (&impl Shape, Offset),
        now: Duration,
    ) -> Option<Push> {
        let Phase::Flowing(flow) = &mut self.phase else {
            return None;
        };
        let (mut credit, _) = flow.reading.take_if(|_| read.stream == self.number)?;
        match found.zip(log.epoch_at(read.from)) {
            Some(((base, next, bytes), epoch)) if base == flow.next => {
                credit.resize(bytes);
                flow.is_near_end = next >= log.ends().written
                    || (next == read.until && log.epoch_at(next) == Some(epoch));
                self.in_flight.push_back((next, credit));
                return Some(flow.push(next, epoch, (high_watermark, log.cleanup())));
            }
            // The follower's empty log starts inside one of our batches.
            Some(_) => self.ask(
                Some(Message::Reset {
                    start: log.ends().stored,
                }),
                now,
            ),
            None => self.ask(None, now + self.repeat_after),
        }
        None
    }

    /// Does what is due, and gives the time at which more will be.
    pub fn poll(&mut self, turn: &mut Turn<'_, impl Shape>, is_in_sync: bool) -> Option<Duration> {
        if !self.peer.is_reachable {
            self.in_flight.clear();
            return None;
        }
        if matches!(&self.phase, Phase::Flowing(flow) if earlier(flow.stalls_at, flow.unheard_at).is_some_and(|at| at <= turn.now))
        {
            self.ask(None, turn.now);
        }
        match &mut self.phase {
            Phase::Handshake { question, send_at } => {
                if *send_at <= turn.now {
                    let message = question.unwrap_or(Message::Probe {
                        partition_epoch: turn.partition_epoch,
                    });
                    let batches = match message {
                        Message::Reset { start } => wrap_bytes(&turn.log.producers_before(start)),
                        _ => Vec::new(),
                    };
                    turn.send(self.peer, Lane::Live, self.number, message, batches);
                    *send_at = turn.now + self.repeat_after;
                    self.repeat_after = (self.repeat_after * 2).min(LAST_REPEAT);
                }
                Some(*send_at)
            }
            Phase::Flowing(flow) => {
                // The lanes don't keep order between them, so a stream changes lane only when empty.
                let belongs_live = is_in_sync || flow.is_near_end;
                if belongs_live && self.in_flight.is_empty() && flow.reading.is_none() {
                    flow.lane = Lane::Live;
                }
                let to = (self.peer, self.number);
                // A follower must first note that what it is about to copy has been compacted.
                let is_ready = self.acked.is_some() || turn.log.cleanup().reach <= flow.next;
                if self.impaired_on.is_some() && turn.has_enough_sound && !is_in_sync {
                    // It would tie up credit that replicas on its broker's other disks need.
                    self.in_flight.clear();
                } else if is_ready && (!belongs_live || flow.lane == Lane::Live) {
                    while flow.send_more(to, &mut self.in_flight, turn) {}
                }
                flow.tell(to, turn);
                if self.acked < Some(flow.next) {
                    flow.stalls_at.get_or_insert(turn.now + STALL);
                }
                let start = turn.log.cleanup().start;
                if self.cleanup.start < start && self.acked >= Some(start) {
                    flow.unheard_at.get_or_insert(turn.now + STALL);
                }
                if self.impaired_on.is_some() {
                    flow.unheard_at.get_or_insert(turn.now + RECHECK_IMPAIRED);
                }
                earlier(earlier(flow.stalls_at, flow.unheard_at), flow.tell_at)
            }
        }
    }

    fn ask(&mut self, question: Option<Message>, send_at: Duration) {
        self.number += 1;
        (self.acked, self.cleanup) = (None, Cleanup::default());
        self.phase = Phase::Handshake { question, send_at };
    }

    fn start_flow(&mut self, next: Offset, log: &impl Shape) {
        // Earlier pushes that did arrive still take up the follower's memory.
        self.in_flight.retain(|(end, _)| *end <= next);
        let is_near_end = next >= log.ends().written;
        let lane = if is_near_end {
            Lane::Live
        } else {
            Lane::CatchUp
        };
        let (reading, told, tell_at, stalls_at) = Default::default();
        self.phase = Phase::Flowing(Flow {
            next,
            lane,
            is_near_end,
            reading,
            told,
            tell_at,
            stalls_at,
            unheard_at: None,
        });
    }
}

impl Flow {
    /// Pushes from memory, or starts a read. Says whether more might be sent at once.
    fn send_more(
        &mut self,
        (peer, stream): (Peer, u64),
        in_flight: &mut VecDeque<(Offset, Credit)>,
        turn: &mut Turn<'_, impl Shape>,
    ) -> bool {
        let (ends, lane, from) = (turn.log.ends(), self.lane, self.next);
        let later = turn.tail.range(
            turn.tail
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
            .map(|(_, credit)| credit.bytes())
            .sum::<usize>()
            >= turn.limits.window_bytes
        {
            return false;
        }
        let Some(mut credit) = turn.credits.ask(peer.node, lane, turn.waiter) else {
            return false;
        };
        let epoch = turn.log.epoch_at(from).unwrap_or_default();

        if !is_in_memory {
            let until = ends
                .written
                .min(next_in_memory)
                .min(turn.log.end_of_epoch(epoch).1);
            credit.resize(turn.limits.push_bytes as usize);
            self.reading = Some((credit, turn.now));
            turn.actions.push(Action::Read(Read {
                node: peer.node,
                stream,
                lane,
                from,
                until,
            }));
            return false;
        }
        let (mut batches, mut next, mut bytes) = (Vec::new(), from, 0);
        for batch in later.take(MAX_BATCHES_A_PUSH) {
            if batch.base_offset() != next || bytes >= turn.limits.push_bytes as usize {
                break;
            }
            (next, bytes) = (batch.next_offset(), bytes + batch.size());
            batches.push(batch.clone());
        }
        credit.resize(bytes);
        in_flight.push_back((next, credit));
        self.is_near_end = true;
        let push = self.push(next, epoch, turn.news());
        turn.send(peer, lane, stream, Message::Push(push), batches);
        true
    }

    /// Sends an empty push if the follower hasn't heard that it matches, or the latest news.
    fn tell(&mut self, (peer, stream): (Peer, u64), turn: &mut Turn<'_, impl Shape>) {
        let now = turn.log.cleanup();
        let is_due = match self.told {
            None => true,
            Some((_, told))
                if told.start < now.start
                    || told.compacted_everywhere < now.compacted_everywhere =>
            {
                true
            }
            Some((told, _)) => {
                told < turn.high_watermark
                    && *self.tell_at.get_or_insert(turn.now + TELL_AFTER) <= turn.now
            }
        };
        if is_due {
            let push = self.push(self.next, LeaderEpoch::default(), turn.news());
            turn.send(peer, self.lane, stream, Message::Push(push), Vec::new());
        }
    }

    fn push(&mut self, next: Offset, epoch: LeaderEpoch, news: (Offset, Cleanup)) -> Push {
        (self.told, self.tell_at) = (Some(news), None);
        let (high_watermark, cleanup) = news;
        Push {
            base: std::mem::replace(&mut self.next, next),
            next,
            epoch,
            high_watermark,
            cleanup,
        }
    }
}

impl<L: Shape> Turn<'_, L> {
    fn news(&self) -> (Offset, Cleanup) {
        (self.high_watermark, self.log.cleanup())
    }

    fn send(&mut self, to: Peer, lane: Lane, stream: u64, message: Message, batches: Vec<Batch>) {
        self.actions.push(Action::Send {
            to,
            lane,
            stream,
            message,
            batches,
        });
    }
}

/// What a follower whose log ends at `theirs` must do, or `None` if it is a prefix of ours.
///
/// An epoch and an offset name one batch for ever, so logs that share a last batch share all
/// before it.
fn correction(theirs: LogEnd, log: &impl Shape) -> Option<Message> {
    let ends = log.ends();
    let reset = Some(Message::Reset { start: ends.stored });
    let Some(their_epoch) = theirs.epoch else {
        return reset.filter(|_| !(ends.stored..=ends.log_end_offset).contains(&theirs.offset));
    };
    let (epoch, end) = log.end_of_epoch(their_epoch);
    if log.epoch_at(end + -1).is_none() || end.min(theirs.offset) < ends.stored {
        reset
    } else if epoch == their_epoch && theirs.offset <= end {
        None
    } else {
        Some(Message::Truncate { epoch, end })
    }
}
