//! A consumer, and the checks of each fetch that it makes.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::fetch_response::PartitionData;
use penstock_check::{Place, RecordId};
use penstock_engine::disk::sim::SimDisk;
use penstock_engine::format::Batch;
use penstock_engine::{LeaderEpoch, Log, Offset};
use penstock_metadata::NodeId;

use super::cluster::Cluster;
use super::leader_cache::LeaderCache;
use super::ms;
use super::node::Serving;
use super::plan::pick;
use super::records::{Key, is_tombstone, records_in};
use super::requests::{self, FETCH_VERSION};
use super::state::slot::Slot;

const REQUEST_TIMEOUT: Duration = ms(400);
const MAX_BYTES: i32 = 1500;

#[derive(Clone, Copy)]
struct Fetch {
    topic: usize,
    node: NodeId,
    epoch: LeaderEpoch,
    from: Offset,
}

impl Cluster {
    /// Reads for as long as the run lasts, and now and then starts again from the beginning.
    pub async fn consume(self: Rc<Self>, topic: usize) {
        let mut cache = LeaderCache::default();
        let mut position = Offset(0);
        loop {
            self.sleep(self.some_millis(20..=300)).await;
            let Some(node) = cache.leader(&self, topic) else {
                continue;
            };
            let fetch = Fetch {
                topic,
                node,
                epoch: cache.epoch,
                from: position,
            };
            let (reply, answer) = oneshot::channel();
            self.on_node(node, move |cluster, serving| {
                let next = cluster.fetch(serving, fetch);
                cluster.spawn(async move {
                    let _ = reply.send(next.await);
                });
            });
            match self.within(REQUEST_TIMEOUT, answer).await {
                Some(Ok(Some(_))) if self.chance(0.03) => position = Offset(0),
                Some(Ok(Some(next))) => position = next,
                _ => cache.forget(),
            }
        }
    }

    /// Hands a fetch to a broker, and checks the response at the moment when it is sent. Returns
    /// the offset to fetch next.
    fn fetch(
        self: &Rc<Self>,
        serving: &Serving,
        fetch: Fetch,
    ) -> impl Future<Output = Option<Offset>> + use<> {
        let Fetch {
            topic,
            node,
            epoch,
            from,
        } = fetch;
        let request = requests::fetch(self.plan.name(topic), epoch, from, MAX_BYTES)
            .with_max_wait_ms(pick(&mut self.rng(), [0, 100]));
        let response = serving.accept(self).ask(FETCH_VERSION, &request);
        // A leader below the minimum ISR can't learn its high watermark, and serves an older one.
        let is_excused = move |cluster: &Cluster| {
            let replica = cluster
                .replica(topic, node)
                .filter(|it| it.leader_epoch() == epoch);
            replica.is_none_or(|it| it.is_unsettled() && !it.has_min_isr())
        };
        let was_excused = is_excused(self);
        let damage_count = self.ledger(topic).damage_count;
        self.ledger(topic).fetches += 1;
        let number = self.ledger(topic).fetches;
        let cluster = self.clone();
        async move {
            let data = response.await?.responses.remove(0).partitions.remove(0);
            let log = cluster.replica(topic, node)?.open_log()?;
            match Code::try_from_code(data.error_code) {
                None => {}
                Some(Code::OffsetOutOfRange) => return Some(log.ends().start),
                Some(Code::CorruptMessage) => {
                    cluster.count("fetches refused as corrupt", 1);
                    return log.damage_after(from).map(|range| range.until);
                }
                Some(_) => return None,
            }
            // A fetch takes its high watermark before it reads the log. So a later fetch may have
            // shown a higher one already, which isn't the high watermark going back.
            let is_overtaken = cluster.ledger(topic).fetches > number;
            if !was_excused && !is_excused(&cluster) {
                cluster.check_high_watermark(fetch, &data, is_overtaken);
            }
            assert!(
                data.log_start_offset <= data.high_watermark,
                "t{topic} starts after its high watermark, {}",
                data.high_watermark
            );
            // Damage during the fetch changes the simulated pages that the response refers to. A
            // real disk that goes bad doesn't change pages that were just read, so fetch again.
            if cluster.ledger(topic).damage_count != damage_count {
                return Some(from);
            }
            Some(cluster.check_batches(fetch, &log, data.records.unwrap_or_default()))
        }
    }

    fn check_high_watermark(&self, fetch: Fetch, data: &PartitionData, is_overtaken: bool) {
        let end = Place {
            leader_epoch: fetch.epoch.0,
            offset: data.high_watermark,
        };
        if !is_overtaken {
            self.ledger(fetch.topic).history.shown(end);
        }
        self.check_commit(fetch.topic, end);
    }

    /// Checks the batches that were served, adds their records to the history, and returns the
    /// offset after them.
    fn check_batches(&self, fetch: Fetch, log: &Log<SimDisk>, mut bytes: Bytes) -> Offset {
        let topic = fetch.topic;
        let mut next = fetch.from;
        while !bytes.is_empty() {
            let batch = Batch::split(&mut bytes).ok().flatten();
            let Some(batch) = batch.filter(|batch| batch.next_offset() > next) else {
                panic!("t{topic} served a corrupt batch at offset {next}");
            };
            self.check_header(topic, &batch);
            for (offset, record) in records_in(&batch) {
                self.check_gap(topic, log, next..offset);
                next = next.max(offset + 1);
                self.count("records read", 1);
                let place = Place {
                    leader_epoch: fetch.epoch.0,
                    offset: offset.0,
                };
                self.ledger(topic).history.read(record, place);
            }
            self.check_gap(topic, log, next..batch.next_offset());
            next = batch.next_offset();
        }
        self.trace(format_args!("t{topic} read {}..{next}", fetch.from));
        next
    }

    /// Checks that a consumer skipped only what faults have taken or compaction may remove.
    fn check_gap(&self, topic: usize, log: &Log<SimDisk>, gap: Range<Offset>) {
        let ledger = self.ledger(topic);
        for offset in (gap.start.0..gap.end.0).map(Offset) {
            let epoch = log.epoch_at(offset).unwrap_or_default();
            let slot = Slot { offset, epoch };
            let is_superseded = |record: RecordId| {
                let mut later = ledger.archive.range(slot..);
                later.any(|(at, it)| at.offset > offset && Key::of(*it) == Key::of(record))
            };
            let is_compactable = self.plan.topics[topic].is_compacted
                && (ledger.archive.get(&slot))
                    .is_some_and(|it| is_tombstone(*it) || is_superseded(*it));
            assert!(
                is_compactable || ledger.copies.is_gone(&slot),
                "t{topic} had a consumer pass over offset {offset}, which has a sound copy"
            );
        }
    }
}
