//! What a real power cut takes under each flush policy, with producers in mid-stream.
//!
//! Writes that reached the device survive here even without a flush, so the engine's simulated
//! disk is the stricter test. This one covers the real binary on a real file system.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use penstock_client::{Client, ClientError};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::batch::Batch;
use crate::broker::{Broker, wait_until};
use crate::driver::{Driver, PRODUCE, Topic};
use crate::image::Image;

const SEED: u64 = 0xc07;
const PARTITIONS: usize = 4;
const PRODUCERS: usize = 3;
/// A producer's unanswered batches for each partition.
const IN_FLIGHT: usize = 2;
const FLUSH_MESSAGES: usize = 10;

/// A batch of one record, and its offset if it was acknowledged.
struct Sent {
    partition: usize,
    batch: Batch,
    offset: Option<i64>,
}

/// Produces until the broker dies.
fn produce(mut client: Client, topic: &Topic, id: i64, acknowledged: &AtomicUsize) -> Vec<Sent> {
    let mut sent: Vec<Sent> = Vec::new();
    let mut window = || -> Result<(), ClientError> {
        let mut pending = Vec::new();
        for index in sent.len()..sent.len() + PARTITIONS * IN_FLIGHT {
            let (partition, sequence) = (index % PARTITIONS, (index / PARTITIONS) as i32);
            let batch = Batch::of(&[format!("{id}/{index:0200}")]).sequenced(id, 0, sequence);
            let request = topic.produce(&[(partition as i32, batch.encode())]);
            sent.push(Sent {
                partition,
                batch,
                offset: None,
            });
            pending.push((index, client.send(PRODUCE, &request)?));
        }
        for (index, pending) in pending {
            let answer = &client.receive(pending)?.responses[0].partition_responses[0];
            assert_eq!(answer.error_code, 0);
            sent[index].offset = Some(answer.base_offset);
            acknowledged.fetch_add(1, Relaxed);
        }
        Ok(())
    };
    loop {
        match window() {
            Ok(()) => {}
            Err(ClientError::Closed) => return sent,
            Err(error) => panic!("{error}"),
        }
    }
}

struct Fixture {
    // The broker must go before its image does.
    broker: Broker,
    image: Image,
    topic: Topic,
    random: SmallRng,
    shards: usize,
    has_met_journal: bool,
    /// What each partition held after the last cut.
    stored: [Vec<Batch>; PARTITIONS],
}

impl Fixture {
    fn start(flush_messages: Option<&str>) -> Option<Fixture> {
        println!("seed {SEED}");
        let image = Image::mount_or_skip()?;
        let broker = Broker::start_in(
            &image.root(),
            &[
                "log.dir.reserved.bytes=1048576",
                "num.shards=3",
                "log.journal.bytes=1048576",
            ],
        );
        let mut configs = vec![("segment.bytes", "16384")];
        configs.extend(flush_messages.map(|count| ("flush.messages", count)));
        let topic = Driver::connect(&broker.address()).create(PARTITIONS as i32, &configs);
        Some(Fixture {
            broker,
            image,
            topic,
            random: SmallRng::seed_from_u64(SEED),
            shards: 3,
            has_met_journal: false,
            stored: Default::default(),
        })
    }

    /// Cuts the power under new producers, a few segments on, and starts the broker again.
    fn cut(&mut self) -> Vec<Sent> {
        let (address, topic) = (self.broker.address(), &self.topic);
        let (enough, acknowledged) = (self.random.random_range(500..1000), &AtomicUsize::new(0));
        let sent = thread::scope(|scope| {
            // A failure drops this, so that the producers end and the scope can.
            let doomed = KillOnDrop(&mut self.broker);
            let producers = [(); PRODUCERS].map(|()| {
                let mut driver = Driver::connect(&address);
                let (id, client) = (driver.new_producer_id(), driver.client);
                scope.spawn(move || produce(client, topic, id, acknowledged))
            });
            wait_until("enough acknowledgements", || {
                acknowledged.load(Relaxed) >= enough || producers.iter().any(|p| p.is_finished())
            });
            drop(doomed);
            producers.map(|producer| producer.join().unwrap())
        });
        assert!(acknowledged.load(Relaxed) >= enough);
        self.image.cut_power();
        self.has_met_journal |= self.broker.folder().join("journal").exists();
        // The journals of any number of shards are replayed by any other.
        self.shards = self.shards % 3 + 1;
        self.broker
            .restart(&[&format!("num.shards={}", self.shards)]);
        let found = Driver::connect(&address).wait_for_topic(topic);
        assert_eq!(found.id, topic.id);
        sent.into_iter().flatten().collect()
    }

    /// The most acknowledged records that a partition lacks. Under any policy, what was there
    /// before is unchanged, and the rest is what was sent: in order, once, and at its offset.
    fn worst_loss(&mut self, sent: &[Sent]) -> usize {
        let mut driver = Driver::connect(&self.broker.address());
        let mut losses = [0; PARTITIONS];
        for (partition, before) in self.stored.iter_mut().enumerate() {
            let now = driver.read_all(&self.topic, partition as i32);
            assert!(now.starts_with(before), "older records changed");
            let mut by_producer = HashMap::<_, Vec<_>>::new();
            for sent in sent.iter().rev().filter(|sent| sent.partition == partition) {
                let unseen = by_producer.entry(sent.batch.producer_id).or_default();
                unseen.push(sent);
            }
            for (offset, batch) in (0..).zip(&now).skip(before.len()) {
                let next = by_producer.get_mut(&batch.producer_id).and_then(Vec::pop);
                let next = next.expect("a record that nobody sent");
                let expected = Batch {
                    leader_epoch: batch.leader_epoch,
                    ..next.batch.clone().stored_at(next.offset.unwrap_or(offset))
                };
                assert_eq!((batch.base_offset, batch), (offset, &expected));
            }
            let unseen = by_producer.values().flatten();
            losses[partition] = unseen.filter(|sent| sent.offset.is_some()).count();
            *before = now;
        }
        println!("acknowledged records lost, by partition: {losses:?}");
        losses.into_iter().max().unwrap()
    }
}

struct KillOnDrop<'a>(&'a mut Broker);

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        self.0.kill();
    }
}

#[test]
fn by_default_nothing_acknowledged_is_lost_and_retries_double_nothing() {
    let Some(mut fixture) = Fixture::start(None) else {
        return;
    };
    for _ in 0..3 {
        let mut sent = fixture.cut();
        let mut driver = Driver::connect(&fixture.broker.address());
        for Sent {
            partition,
            batch,
            offset,
        } in &mut sent
        {
            if offset.is_none() {
                let retried = driver.produce(&fixture.topic, *partition as i32, batch);
                *offset = Some(retried.expect("a retry must follow what was acknowledged"));
            }
        }
        assert_eq!(fixture.worst_loss(&sent), 0);
    }
    assert!(fixture.has_met_journal);
}

#[test]
fn flush_messages_loses_fewer_than_that_from_each_partition() {
    let Some(mut fixture) = Fixture::start(Some(&FLUSH_MESSAGES.to_string())) else {
        return;
    };
    for _ in 0..3 {
        let sent = fixture.cut();
        assert!(fixture.worst_loss(&sent) < FLUSH_MESSAGES);
    }
}

/// The control: this fixture does see more loss than either test above allows. A cut just after a
/// roll loses little, since rolled segments are synced, so it may take several.
#[test]
fn without_syncs_records_are_lost() {
    let Some(mut fixture) = Fixture::start(Some(&i64::MAX.to_string())) else {
        return;
    };
    assert!((0..10).any(|_| {
        let sent = fixture.cut();
        fixture.worst_loss(&sent) >= FLUSH_MESSAGES
    }));
}
