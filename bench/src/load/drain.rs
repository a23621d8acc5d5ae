//! A consumer that reads a finished topic from end to end, as fast as its broker serves it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use penstock_engine::format::Batch;

use super::consumers::{PARTITION_MAX_BYTES, RESPONSE_MAX_BYTES};
use super::link::{Link, Reactor};
use super::window::SWEEP_NS;
use crate::cluster::Topic;
use crate::error::{Error, code_name};

pub(crate) struct Drain {
    topic: TopicName,
    partitions: usize,
    link: Link,
    version: i16,
    reactor: Reactor,
    began: Instant,
    timeout: Duration,
}

impl Drain {
    /// The topic must be on one broker.
    pub(crate) fn connect(topic: &Topic, timeout: Duration) -> Result<Drain, Error> {
        let (leader, reactor) = (&topic.leaders[0], Reactor::new()?);
        Ok(Drain {
            topic: topic.name.clone(),
            partitions: leader.partitions.len(),
            link: Link::open(leader, &reactor, 0, 256 << 10)?,
            version: leader.fetch_version,
            reactor,
            began: Instant::now(),
            timeout,
        })
    }

    /// Reads from the start until the end, or until `enough` is raised. Counts the bytes.
    pub(crate) fn read(&mut self, enough: &AtomicBool) -> Result<u64, Error> {
        let (mut offsets, mut bytes) = (vec![0; self.partitions], 0);
        while !enough.load(Relaxed) {
            let (response, before) = (self.fetch(&offsets)?, bytes);
            for data in response.responses.into_iter().flat_map(|t| t.partitions) {
                let offset = offsets.get_mut(data.partition_index as usize);
                let Some(offset) = offset.filter(|_| data.error_code == 0) else {
                    let cause = code_name(data.error_code);
                    return Err(self.link.fault(format_args!("refused a fetch: {cause}")));
                };
                let mut records = data.records.unwrap_or_default();
                let length = records.len();
                let damaged = |cause| {
                    self.link
                        .fault(format_args!("sent a damaged batch: {cause}"))
                };
                while let Some(batch) = Batch::split(&mut records).map_err(damaged)? {
                    *offset = batch.next_offset().0;
                }
                bytes += (length - records.len()) as u64;
            }
            if bytes == before {
                break;
            }
        }
        Ok(bytes)
    }

    fn fetch(&mut self, offsets: &[i64]) -> Result<FetchResponse, Error> {
        let partitions = (0..).zip(offsets).map(|(partition, &offset)| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(PARTITION_MAX_BYTES)
        });
        let topic = FetchTopic::default()
            .with_topic(self.topic.clone())
            .with_partitions(partitions.collect());
        let request = FetchRequest::default()
            .with_max_bytes(RESPONSE_MAX_BYTES)
            .with_topics(vec![topic]);
        let id = self.link.queue(self.version, &request)?;
        loop {
            let now_ns = self.began.elapsed().as_nanos() as u64;
            self.link.flush(now_ns)?;
            self.link.check_progress(true, now_ns, self.timeout)?;
            for (_, event) in self.reactor.wait(now_ns, now_ns + SWEEP_NS)? {
                self.link.fill(event, now_ns)?;
            }
            if let Some(response) = self.link.response::<FetchRequest>(self.version, id)? {
                return Ok(response);
            }
        }
    }
}
