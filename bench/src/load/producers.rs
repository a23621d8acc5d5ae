//! One thread's producers: when each sends, and how much.
//!
//! A producer has a link to every leader, and sends only while all of them have room. Nothing is
//! retried, so any duplicate is the broker's.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use kafka_protocol::messages::{ApiVersionsRequest, ProduceRequest};

use super::batches::{Batches, Pick, Produced, Receipt};
use super::link::{Link, Reactor};
use super::pass::Pass;
use super::schedule::Schedule;
use super::window::{SWEEP_NS, Window};
use crate::cluster::Topic;
use crate::error::Error;
use crate::workload::Acks;

/// How long after the window a producer that is behind its schedule may go on sending.
const CATCH_UP_NS: u64 = 2_000_000_000;
/// At the top rate, producers pause while the consumers are this far behind, so that the rate is
/// one at which records are both written and read.
const MAX_UNREAD_BYTES: i64 = 32 << 20;
const PAUSE_NS: u64 = 1_000_000;

struct Producer {
    /// One per leader.
    channels: Vec<Channel>,
    /// `None` sends whenever there is room.
    schedule: Option<Schedule>,
    sent: u64,
    has_timer: bool,
    finished: bool,
}

struct Channel {
    link: Link,
    version: i16,
    awaited: VecDeque<(i32, Receipt)>,
    /// `acks=0` requests queued since the socket last took everything.
    unflushed: usize,
    /// A last request after those with `acks=0`; its answer shows that they were handled.
    barrier: Option<i32>,
}

impl Channel {
    fn awaits_response(&self) -> bool {
        !self.awaited.is_empty() || self.barrier.is_some()
    }
}

enum Step {
    Send(u64),
    WaitUntil(u64),
    Finish,
}

pub(super) struct Producers<'a> {
    pass: Pass<'a>,
    producers: Vec<Producer>,
    batches: Batches,
    picks: Vec<Pick>,
    timers: BinaryHeap<Reverse<(u64, usize)>>,
}

impl<'a> Producers<'a> {
    pub(super) fn connect(
        pass: Pass<'a>,
        topic: &Topic,
        thread: u32,
        reactor: &Reactor,
    ) -> Result<Producers<'a>, Error> {
        let workload = pass.workload;
        let mut producers = Vec::new();
        for number in (thread..workload.producers).step_by(workload.threads as usize) {
            let mut channels = Vec::new();
            for leader in &topic.leaders {
                let link = producers.len() * topic.leaders.len() + channels.len();
                channels.push(Channel {
                    link: Link::open(leader, reactor, link, 4096)?,
                    version: leader.produce_version,
                    awaited: VecDeque::new(),
                    unflushed: 0,
                    barrier: None,
                });
            }
            producers.push(Producer {
                channels,
                schedule: (pass.pace).map(|pace| Schedule::new(pace, number, workload.producers)),
                sent: 0,
                has_timer: false,
                finished: false,
            });
        }
        Ok(Producers {
            pass,
            producers,
            batches: Batches::new(pass, topic, thread),
            picks: Vec::new(),
            timers: BinaryHeap::new(),
        })
    }

    pub(super) fn run(mut self, reactor: Reactor, window: &Window) -> Result<Produced, Error> {
        match self.drive(reactor, window) {
            Err(error) if !window.has_crashed.load(SeqCst) => Err(error),
            _ => Ok(self.batches.produced),
        }
    }

    fn drive(&mut self, mut reactor: Reactor, window: &Window) -> Result<(), Error> {
        let leaders = self.producers[0].channels.len();
        let mut sweep_ns = 0;
        loop {
            let now_ns = window.now();
            if now_ns >= sweep_ns {
                if window.is_aborted() || self.sweep(window)? {
                    return Ok(());
                }
                sweep_ns = now_ns + SWEEP_NS;
            }
            // A timer set in this loop is later than `now_ns`, so the sockets get their turn.
            while let Some(&Reverse((wake_ns, producer))) = self.timers.peek()
                && wake_ns < now_ns
            {
                self.timers.pop();
                self.producers[producer].has_timer = false;
                self.pump(producer, window)?;
            }
            let timer_ns = self.timers.peek().map_or(u64::MAX, |timer| timer.0.0);
            for (link, event) in reactor.wait(window.now(), timer_ns.min(sweep_ns))? {
                let (producer, leader) = (link / leaders, link % leaders);
                let channel = &mut self.producers[producer].channels[leader];
                channel.link.fill(event, window.now())?;
                settle(channel, &mut self.batches, window)?;
                self.pump(producer, window)?;
            }
        }
    }

    /// Looks at every producer, and says whether all are done.
    fn sweep(&mut self, window: &Window) -> Result<bool, Error> {
        let mut done = true;
        for number in 0..self.producers.len() {
            self.pump(number, window)?;
            let producer = &mut self.producers[number];
            for channel in &mut producer.channels {
                let (awaits, timeout) = (channel.awaits_response(), self.pass.workload.timeout);
                channel.link.check_progress(awaits, window.now(), timeout)?;
                done &= producer.finished && !awaits;
            }
        }
        Ok(done)
    }

    /// Sends what is due and fits, in one write per link.
    fn pump(&mut self, number: usize, window: &Window) -> Result<(), Error> {
        let now_ns = window.now();
        let mut wake_ns = None;
        while wake_ns.is_none() && self.may_send(number) {
            match self.next_step(&self.producers[number], now_ns, window) {
                Step::Send(records) => self.send(number, records, now_ns, window)?,
                Step::WaitUntil(time_ns) => wake_ns = Some(time_ns),
                Step::Finish => self.finish(number, now_ns, window)?,
            }
        }
        for channel in &mut self.producers[number].channels {
            if channel.link.flush(now_ns)? {
                channel.unflushed = 0;
            }
        }
        // With `acks=0` the write itself makes room, and no event will announce that.
        if self.may_send(number) && !self.producers[number].has_timer {
            self.producers[number].has_timer = true;
            let wake_ns = wake_ns.unwrap_or(now_ns);
            self.timers.push(Reverse((wake_ns, number)));
        }
        Ok(())
    }

    fn may_send(&self, number: usize) -> bool {
        let producer = &self.producers[number];
        let has_room = |c: &Channel| c.awaited.len() + c.unflushed < self.pass.workload.in_flight;
        !producer.finished && producer.channels.iter().all(has_room)
    }

    fn next_step(&self, producer: &Producer, now_ns: u64, window: &Window) -> Step {
        let workload = self.pass.workload;
        let (batch, end_ns) = (u64::from(workload.batch_records), window.end());
        if window.is_spent() {
            return Step::Finish;
        }
        let Some(schedule) = producer.schedule else {
            let unread = window.unread.load(Relaxed);
            return if now_ns >= end_ns {
                Step::Finish
            } else if unread.saturating_mul(workload.record_size as i64) > MAX_UNREAD_BYTES {
                Step::WaitUntil(now_ns + PAUSE_NS)
            } else {
                Step::Send(batch)
            };
        };
        let full = batch.min(schedule.due_before(end_ns).saturating_sub(producer.sent));
        if full == 0 || now_ns > end_ns + CATCH_UP_NS {
            return Step::Finish;
        }
        let lingered_ns = schedule.due(producer.sent) + workload.linger.as_nanos() as u64;
        let send_ns = lingered_ns.min(schedule.due(producer.sent + full - 1));
        if send_ns > now_ns {
            return Step::WaitUntil(send_ns);
        }
        Step::Send(full.min(schedule.due_before(now_ns + 1) - producer.sent))
    }

    fn send(&mut self, number: usize, records: u64, now_ns: u64, w: &Window) -> Result<(), Error> {
        let producer = &mut self.producers[number];
        let due = |record| producer.schedule.map_or(now_ns, |s| s.due(record));
        let dues_ns = (producer.sent..producer.sent + records).map(due);
        self.batches.pick(dues_ns, &mut self.picks);
        producer.sent += records;
        for picks in self.picks.chunk_by(|a, b| a.leader == b.leader) {
            let channel = &mut producer.channels[picks[0].leader];
            let (request, receipt) = self.batches.request(picks, w);
            let id = channel.link.queue(channel.version, &request)?;
            if self.pass.acks == Acks::None {
                channel.unflushed += 1;
                self.batches.assume_stored(receipt);
            } else {
                channel.awaited.push_back((id, receipt));
            }
        }
        Ok(())
    }

    fn finish(&mut self, number: usize, now_ns: u64, window: &Window) -> Result<(), Error> {
        let producer = &mut self.producers[number];
        producer.finished = true;
        if self.pass.acks == Acks::None {
            for channel in &mut producer.channels {
                channel.barrier = Some(channel.link.queue(0, &ApiVersionsRequest::default())?);
            }
        }
        // Leaving out the records that were never sent would leave out the slowest.
        if let Some(schedule) = producer.schedule {
            let first = producer.sent.max(schedule.due_before(window.start()));
            let end = schedule.due_before(window.end()).max(first);
            let step = (end - first).div_ceil(1000).max(1);
            let produced = &mut self.batches.produced;
            produced.unsent += end - first;
            for from in (first..end).step_by(step as usize) {
                let records = step.min(end - from);
                let due_ns = schedule.due(from + records - 1);
                produced.unsent_latency.record(due_ns, now_ns, records);
            }
        }
        Ok(())
    }
}

fn settle(channel: &mut Channel, batches: &mut Batches, window: &Window) -> Result<(), Error> {
    let link = &mut channel.link;
    while let Some((id, receipt)) = channel.awaited.front()
        && let Some(response) = link.response::<ProduceRequest>(channel.version, *id)?
    {
        let acknowledged = (batches.settle(receipt, &response, window))
            .ok_or_else(|| link.fault("answered for other partitions than were sent"))?;
        window.acknowledged.fetch_add(acknowledged, Relaxed);
        channel.awaited.pop_front();
    }
    if let Some(id) = channel.barrier
        && link.response::<ApiVersionsRequest>(0, id)?.is_some()
    {
        channel.barrier = None;
    }
    Ok(())
}
