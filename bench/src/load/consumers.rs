//! One thread's consumers, which read the topic from its start and note every record.
//!
//! They stop when producing is over and they have reached its end. They give up on a record only
//! if the broker keeps answering without it; a broker that stops answering is an error, not a loss.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use penstock_engine::format::{Batch, BatchError, Scratch};

use super::ledger::{Ledger, Stamp};
use super::link::{Link, Reactor};
use super::window::{SWEEP_NS, Window};
use crate::cluster::Topic;
use crate::error::{Error, code_name};
use crate::measure::{Latencies, Timeline};
use crate::workload::Workload;

const MAX_WAIT_MS: i32 = 100;
pub(super) const PARTITION_MAX_BYTES: i32 = 1 << 20;
pub(super) const RESPONSE_MAX_BYTES: i32 = 16 << 20;

#[derive(Default)]
pub(super) struct Consumed {
    pub(super) read: Ledger,
    pub(super) latency: Latencies,
    pub(super) timeline: Timeline,
}

/// One consumer's link to one leader, with one fetch outstanding.
struct Fetcher {
    link: Link,
    version: i16,
    partitions: Vec<i32>,
    awaited: i32,
    unread: i64,
    /// When a record last came, or producing was last seen to go on.
    hopeful_ns: u64,
    finished: bool,
}

#[derive(Clone, Copy, Default)]
struct Position {
    offset: i64,
    high_watermark: i64,
    /// The broker no longer has this offset, so what follows it cannot be read.
    cut_off: bool,
}

pub(super) struct Consumers {
    fetchers: Vec<Fetcher>,
    reader: Reader,
}

struct Reader {
    topic: TopicName,
    record_size: usize,
    timeout: Duration,
    positions: Vec<Position>,
    scratch: Scratch,
    consumed: Consumed,
}

impl Consumers {
    /// Connects this thread's share of `consumers`.
    pub(super) fn connect(
        workload: &Workload,
        consumers: u32,
        topic: &Topic,
        thread: u32,
        reactor: &Reactor,
    ) -> Result<Consumers, Error> {
        let mut fetchers = Vec::new();
        for consumer in (thread..consumers).step_by(workload.threads as usize) {
            for leader in &topic.leaders {
                let mut partitions = leader.partitions.clone();
                partitions.retain(|&partition| partition as u32 % consumers == consumer);
                if partitions.is_empty() {
                    continue;
                }
                fetchers.push(Fetcher {
                    link: Link::open(leader, reactor, fetchers.len(), 256 << 10)?,
                    version: leader.fetch_version,
                    partitions,
                    awaited: 0,
                    unread: 0,
                    hopeful_ns: 0,
                    finished: false,
                });
            }
        }
        let reader = Reader {
            topic: topic.name.clone(),
            record_size: workload.record_size,
            timeout: workload.timeout,
            positions: vec![Position::default(); workload.partitions as usize],
            scratch: Scratch::default(),
            consumed: Consumed::default(),
        };
        Ok(Consumers { fetchers, reader })
    }

    pub(super) fn run(mut self, mut reactor: Reactor, window: &Window) -> Result<Consumed, Error> {
        for fetcher in &mut self.fetchers {
            fetcher.hopeful_ns = window.now();
            self.reader.fetch(fetcher, window)?;
        }
        let mut sweep_ns = 0;
        loop {
            let now_ns = window.now();
            if now_ns >= sweep_ns {
                if window.is_aborted() || self.fetchers.iter().all(|fetcher| fetcher.finished) {
                    return Ok(self.reader.consumed);
                }
                for Fetcher { link, finished, .. } in &mut self.fetchers {
                    link.check_progress(!*finished, now_ns, self.reader.timeout)?;
                }
                sweep_ns = now_ns + SWEEP_NS;
            }
            for (number, event) in reactor.wait(now_ns, sweep_ns)? {
                let fetcher = &mut self.fetchers[number];
                let link = &mut fetcher.link;
                link.flush(window.now())?;
                link.fill(event, window.now())?;
                if let Some(reply) =
                    link.response::<FetchRequest>(fetcher.version, fetcher.awaited)?
                {
                    self.reader.absorb(fetcher, reply, window)?;
                    self.reader.fetch(fetcher, window)?;
                }
            }
        }
    }
}

impl Reader {
    /// Asks for more, unless there is no more to wait for.
    fn fetch(&mut self, fetcher: &mut Fetcher, window: &Window) -> Result<(), Error> {
        let position = |partition: i32| self.positions[partition as usize];
        let now_ns = window.now();
        fetcher.partitions.retain(|&p| !position(p).cut_off);
        fetcher.finished = fetcher.partitions.is_empty();
        if let Some(ends) = window.end_offsets.get() {
            let at_end =
                |&p: &i32| position(p).offset >= position(p).high_watermark.max(ends[p as usize]);
            fetcher.finished = fetcher.partitions.iter().all(at_end)
                || Duration::from_nanos(now_ns - fetcher.hopeful_ns) > self.timeout;
        } else {
            fetcher.hopeful_ns = now_ns;
        }
        if fetcher.finished {
            return Ok(());
        }
        // A broker fills a response in request order, so no partition may always come last.
        fetcher.partitions.rotate_left(1);
        let partitions = fetcher.partitions.iter().map(|&partition| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(position(partition).offset)
                .with_partition_max_bytes(PARTITION_MAX_BYTES)
        });
        let topic = FetchTopic::default()
            .with_topic(self.topic.clone())
            .with_partitions(partitions.collect());
        let request = FetchRequest::default()
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(RESPONSE_MAX_BYTES)
            .with_topics(vec![topic]);
        fetcher.awaited = fetcher.link.queue(fetcher.version, &request)?;
        fetcher.link.flush(now_ns).map(drop)
    }

    fn absorb(
        &mut self,
        fetcher: &mut Fetcher,
        response: FetchResponse,
        window: &Window,
    ) -> Result<(), Error> {
        let now_ns = window.now();
        let link = &fetcher.link;
        let refused = |code| link.fault(format_args!("refused a fetch: {}", code_name(code)));
        if response.error_code != 0 {
            return Err(refused(response.error_code));
        }
        let mut unread = 0;
        for data in response.responses.into_iter().flat_map(|t| t.partitions) {
            let partition = data.partition_index;
            let Some(position) = self.positions.get_mut(partition as usize) else {
                return Err(link.fault("answered for a partition that the topic lacks"));
            };
            position.cut_off = data.error_code == ResponseError::OffsetOutOfRange.code();
            if position.cut_off {
                continue;
            } else if data.error_code != 0 {
                return Err(refused(data.error_code));
            }
            position.high_watermark = data.high_watermark;
            let before = position.offset;
            let records = data.records.unwrap_or_default();
            let after = (self.read(partition, records, now_ns, window.start()))
                .map_err(|cause| link.fault(format_args!("sent a damaged batch: {cause}")))?;
            if after > before {
                fetcher.hopeful_ns = now_ns;
            }
            unread += (data.high_watermark - after).max(0);
        }
        window.unread.fetch_add(unread - fetcher.unread, Relaxed);
        fetcher.unread = unread;
        Ok(())
    }

    /// Notes each record, and returns the partition's new offset.
    fn read(
        &mut self,
        partition: i32,
        mut records: Bytes,
        now_ns: u64,
        start_ns: u64,
    ) -> Result<i64, BatchError> {
        let offset = &mut self.positions[partition as usize].offset;
        let Consumed {
            read,
            latency,
            timeline,
        } = &mut self.consumed;
        let mut run = 0..0;
        while let Some(batch) = Batch::split(&mut records)? {
            let (mut first_due_ns, mut count) = (now_ns, 0);
            batch.for_each_record(&mut self.scratch, |record| {
                // A value of another length is not the one that was sent, which is then missed.
                let value = record.value.filter(|value| value.len() == self.record_size);
                let Some(stamp) = value.and_then(Stamp::read) else {
                    return;
                };
                if record.offset.0 < *offset {
                    return;
                }
                if stamp.id != run.end {
                    read.add(partition, run.clone());
                    run.start = stamp.id;
                }
                run.end = stamp.id.saturating_add(1);
                (first_due_ns, count) = (first_due_ns.min(stamp.due_ns), count + 1);
                if stamp.due_ns >= start_ns {
                    latency.record(stamp.due_ns, now_ns, 1);
                }
            })?;
            timeline.record(first_due_ns, now_ns, count);
            *offset = batch.next_offset().0.max(*offset);
        }
        read.add(partition, run);
        Ok(*offset)
    }
}
